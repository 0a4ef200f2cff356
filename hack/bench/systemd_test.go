//go:build linux

package bench

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// systemdRun times systemd-run until its command has printed.
func systemdRun(b *testing.B, times *samples) {
	command := exec.Command("systemd-run", "--quiet", "--scope", "/bin/echo")
	output, err := command.StdoutPipe()
	require.NoError(b, err)
	times.Time(func() {
		require.NoError(b, command.Start())
		_, err := output.Read(make([]byte, 1))
		require.NoError(b, err)
	})
	require.NoError(b, command.Wait())
}

func BenchmarkSystemd(b *testing.B) {
	if !underSystemd() {
		b.Skip("runs in a guest with systemd: make bench")
	}
	const pairs, settle = 100, 60 * time.Millisecond
	n, standing := newNode(b), 0
	for _, load := range []int{0, 500} {
		for ; standing < load; standing++ {
			n.launch(&samples{})
		}
		var ours, peer samples
		for range pairs {
			task := n.launch(&ours)
			_, err := n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
			require.NoError(b, err)
			time.Sleep(settle)
			systemdRun(b, &peer)
			time.Sleep(settle)
		}
		section("Task API, systemd: tasklet's time over that of `systemd-run --scope`").times(fmt.Sprintf("Launch beside %d tasks", load), ours, peer, 1)
	}
}

// BenchmarkScopes uses runc, since crun refuses the guest's hybrid cgroups.
func BenchmarkScopes(b *testing.B) {
	if !underSystemd() {
		b.Skip("runs in a guest with systemd: make bench")
	}
	runc, err := exec.LookPath("runc")
	require.NoError(b, err)
	ours, peer, _ := newContenders(b, runc)
	d := duel{"CRI, runc, the systemd driver: containerd's figure over tasklet's", ours, peer}
	removals := d.serial("Sandbox, create and start", sleeper, 5, 0)
	d.faster("Stop and remove", *removals[ours], *removals[peer], 0)
}
