//go:build linux

// Package bench measures a real daemon beside a peer in the same run. Each
// benchmark runs once, and prints its figures with their targets.
package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

var idle = []string{"/bin/sleep", "3600"}

type samples []time.Duration

func (s *samples) time(work func()) {
	began := time.Now()
	work()
	*s = append(*s, time.Since(began))
}

func (s samples) ms(percentile int) float64 {
	return slices.Sorted(slices.Values(s))[len(s)*percentile/100].Seconds() * 1000
}

func (s samples) String() string { return fmt.Sprintf("%.2f ms (p99 %.2f)", s.ms(50), s.ms(99)) }

func report(what, detail string, got, target float64, unit string) {
	verdict := "met"
	if got > target {
		verdict = "MISSED"
	}
	fmt.Printf("%-46s %8.2f %-4s target %g: %-6s  %s\n", what, got, unit, target, verdict, detail)
}

type node struct {
	*testbed.Node
	b        *testing.B
	launched int
}

func newNode(b *testing.B) *node {
	testbed.NeedCgroups(b)
	return &node{Node: testbed.NewNode(b, testbed.Driver(), "--resources", "cpus:100;mem:100Gi").Start(), b: b}
}

// launch times one launch, with a CPU request and a memory limit, until it runs.
func (n *node) launch(times *samples) (task *pb.Task) {
	n.launched++
	req := &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{
		Id: "task-" + strconv.Itoa(n.launched), Command: &pb.Command{Argv: idle},
		Resources: []*pb.Resource{
			{Name: "cpus", Value: &pb.Resource_Scalar{Scalar: 0.01}},
			{Name: "mem", Value: &pb.Resource_Scalar{Scalar: 32}},
		},
	}}
	times.time(func() {
		got, err := n.LaunchTask(n.Ctx, req)
		require.NoError(n.b, err)
		task = got.GetTask()
	})
	require.Equal(n.b, pb.TaskState_TASK_RUNNING, task.GetStatus().GetState(), task.GetStatus().GetMessage())
	return task
}

// pssKiB sums the daemon, the keeper and its spare launchers.
func (n *node) pssKiB() (total float64) {
	time.Sleep(time.Second)
	keeper := strconv.Itoa(n.KeeperPID(n.b))
	pids := []string{strconv.Itoa(n.DaemonPID()), keeper}
	lists, _ := filepath.Glob("/proc/" + keeper + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if name, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.HasPrefix(string(name), "tasklet") {
				pids = append(pids, child)
			}
		}
	}
	for _, pid := range pids {
		text, err := os.ReadFile("/proc/" + pid + "/smaps_rollup")
		require.NoError(n.b, err)
		_, rest, _ := strings.Cut(string(text), "\nPss:")
		kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		require.NoError(n.b, err)
		total += kib
	}
	return total
}

// recover times a new daemon from its start until a client has listed every task as running.
func (n *node) recover(times *samples, want int) {
	times.time(func() {
		n.Start()
		fresh, err := client.New(n.Socket, client.Options{})
		require.NoError(n.b, err)
		defer fresh.Close()
		tasks, err := fresh.Tasks(n.Ctx, "", false)
		require.NoError(n.b, err)
		require.Len(n.b, slices.DeleteFunc(tasks, func(t *pb.Task) bool { return t.GetStatus().GetState() != pb.TaskState_TASK_RUNNING }), want)
	})
}

// forkAndExec times the least that a Go program does to run another: until the
// exec has succeeded, and until that program, which does nothing, has exited.
func forkAndExec(b *testing.B, started, exited *samples) {
	command := exec.Command("/bin/true")
	exited.time(func() {
		started.time(func() { require.NoError(b, command.Start()) })
		require.NoError(b, command.Wait())
	})
}

func BenchmarkNode(b *testing.B) {
	const rounds, perRound = 10, 200
	n := newNode(b)
	empty := n.pssKiB()
	var started, exited, launches samples
	for range rounds {
		time.Sleep(100 * time.Millisecond) // so that the peer has the machine to itself
		for range perRound / 4 {
			forkAndExec(b, &started, &exited)
		}
		for range perRound {
			n.launch(&launches)
		}
	}
	const tasks = rounds * perRound
	full := n.pssKiB()
	var alone, both samples
	for range 5 {
		n.KillDaemon()
		n.recover(&alone, tasks)
		keeper := n.KeeperPID(b)
		n.KillDaemon()
		testbed.Kill(b, keeper)
		n.recover(&both, tasks)
	}

	fmt.Printf("\n%d tasks, driver %s\n", tasks, n.Driver)
	report("launch / bare fork and exec, until exit", fmt.Sprintf("%v / %v", launches, exited), launches.ms(50)/exited.ms(50), 10, "x")
	report("launch / bare fork and exec, until exec", fmt.Sprintf("%v / %v", launches, started), launches.ms(50)/started.ms(50), 10, "x")
	report("PSS of daemon and keeper for each idle task", fmt.Sprintf("%.1f MiB empty, %.1f MiB full", empty/1024, full/1024), (full-empty)/tasks, 64, "KiB")
	report("recovery, daemon killed", "slowest of 5", alone.ms(99), 1000, "ms")
	report("recovery, daemon and keeper killed", "slowest of 5", both.ms(99), 1000, "ms")
}

// systemdRun times systemd-run until its command has printed.
func systemdRun(b *testing.B, times *samples) {
	command := exec.Command("systemd-run", "--quiet", "--scope", "/bin/echo")
	output, err := command.StdoutPipe()
	require.NoError(b, err)
	times.time(func() {
		require.NoError(b, command.Start())
		_, err := output.Read(make([]byte, 1))
		require.NoError(b, err)
	})
	require.NoError(b, command.Wait())
}

func BenchmarkSystemd(b *testing.B) {
	if testbed.Driver() != "systemd" {
		b.Skip("runs in a guest with systemd: make bench")
	}
	const pairs, settle = 100, 60 * time.Millisecond
	n, standing := newNode(b), 0
	fmt.Println("\ndriver systemd")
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
		report(fmt.Sprintf("launch / systemd-run --scope, at %d tasks", load), fmt.Sprintf("%v / %v", ours, peer), ours.ms(50)/peer.ms(50), 1, "x")
	}
}
