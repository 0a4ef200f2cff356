//go:build linux

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func TestTheKeeperUpgradesInPlace(t *testing.T) {
	n := newNode(t)
	adopted := n.launch("adopted", gate+"exit 41")
	testbed.Kill(t, n.KeeperPID(t))
	tasks := map[uint32]*pb.Task{42: n.launch("child", gate+"exit 42"), 43: n.launch("pending", gate+"exit 43")}
	oom, keeper := n.launch("oom", gate+"("+hog+"); "+forever, asking("mem:16")), n.KeeperPID(t)

	n.StopDaemon()
	n.open(tasks[43])
	n.Bin = filepath.Join(n.Dir, "bin")
	for range 2 {
		n.KillDaemon()
		testbed.Install(t, testbed.Bin, n.Bin)
		require.False(t, testbed.RunsInstalled(keeper, n.Bin))
		n.Start()
		n.until("the keeper runs the new program", func() bool { return testbed.RunsInstalled(keeper, n.Bin) })
		require.Equal(t, keeper, n.KeeperPID(t))
	}

	n.open(tasks[42])
	n.open(adopted)
	if end := n.wait(adopted); testbed.StatusOutlivesParent() {
		require.EqualValues(t, 41, end.GetExitCode())
	}
	for code, task := range tasks {
		require.Equal(t, code, n.wait(task).GetExitCode())
	}
	if n.Driver != "none" {
		n.open(oom)
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, n.wait(oom).GetReason())
	}
	after := n.launch("after", "exec ls /proc/self/fd")
	n.wait(after)
	require.Equal(t, "0\n1\n2\n3\n", n.logs(after), "a descriptor leaked across the upgrade")
}

func TestABrokenKeeperProgramIsNotUpgradedTo(t *testing.T) {
	n := newNode(t)
	task, keeper := n.launch("a", gate+"exit 42"), n.KeeperPID(t)
	n.StopDaemon()
	n.Flags = []string{"--keeper", "/bin/false"}
	n.Start()
	n.Flags = nil
	require.Equal(t, finished, n.wait(n.launch("b", "true")).GetState())
	require.Contains(t, n.Log(), "the keeper stays at its version")
	require.Equal(t, keeper, n.KeeperPID(t))
	n.open(task)
	require.EqualValues(t, 42, n.wait(task).GetExitCode())
}
