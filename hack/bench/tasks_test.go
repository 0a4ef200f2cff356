//go:build linux

package bench

import (
	"context"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/hack/bench/figures"
	"tasklet/platform_linux/kernel/proc"
)

var idle = []string{"/bin/sleep", "3600"}

type node struct {
	*testbed.Node
	b        *testing.B
	launched int
}

func newNode(b *testing.B) *node {
	testbed.NeedCgroups(b)
	n := testbed.NewNode(b, testbed.Driver(), "--resources", "cpus:100;mem:100Gi")
	return &node{Node: n.RunOnTmpfs().Start(), b: b}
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
	times.Time(func() {
		got, err := n.LaunchTask(n.Ctx, req)
		require.NoError(n.b, err)
		task = got.GetTask()
	})
	require.Equal(n.b, pb.TaskState_TASK_RUNNING, task.GetStatus().GetState(), task.GetStatus().GetMessage())
	return task
}

// pssKiB waits for the daemon to settle.
func (n *node) pssKiB() float64 {
	time.Sleep(settle)
	return pssKiB(n.b, ownProcesses(n.b, n.Node))
}

// ownProcesses are the daemon, the keeper, and the keeper's helpers.
func ownProcesses(b *testing.B, n *testbed.Node) []int {
	keeper := n.KeeperPID(b)
	return append(slices.DeleteFunc(proc.ChildrenOf(keeper), func(pid int) bool { return !strings.Contains(program(pid), "tasklet") }), n.DaemonPID(), keeper)
}

func (n *node) list(want int) {
	fresh, err := client.New(n.Socket, client.Options{})
	require.NoError(n.b, err)
	defer fresh.Close()
	tasks, err := fresh.Tasks(n.Ctx, "", false)
	require.NoError(n.b, err)
	require.Len(n.b, slices.DeleteFunc(tasks, func(t *pb.Task) bool { return t.GetStatus().GetState() != pb.TaskState_TASK_RUNNING }), want)
}

// recover times a new daemon from its start until a client has listed every task as running.
func (n *node) recover(times *samples, want int) {
	times.Time(func() {
		n.Start()
		n.list(want)
	})
}

// forkAndExec times the least that a Go program does to run another: until the
// exec has succeeded, and until that program, which does nothing, has exited.
func forkAndExec(b *testing.B, started, exited *samples) {
	command := exec.Command("/bin/true")
	exited.Time(func() {
		started.Time(func() { require.NoError(b, command.Start()) })
		require.NoError(b, command.Wait())
	})
}

// load is a node's figures with some number of tasks.
type load struct {
	launches, listings, recoveries, withKeeper samples
	pssKiB                                     float64
}

// growTo adds tasks in batches, with the peer between them, and then measures.
func (n *node) growTo(tasks int, started, exited *samples) (l load) {
	const batch, repeats = 50, 5
	for n.launched < tasks {
		time.Sleep(100 * time.Millisecond) // so that the peer has the machine to itself
		for range batch / 2 {
			forkAndExec(n.b, started, exited)
		}
		for range batch {
			n.launch(&l.launches)
		}
	}
	l.pssKiB = n.pssKiB()
	for range repeats {
		l.listings.Time(func() { n.list(tasks) })
		n.KillDaemon()
		n.recover(&l.recoveries, tasks)
		keeper := n.KeeperPID(n.b)
		n.KillDaemon()
		testbed.Kill(n.b, keeper)
		n.recover(&l.withKeeper, tasks)
	}
	return l
}

// exits times each of count tasks from a SIGKILL until a subscriber has its last update.
func (n *node) exits(count int) (times samples) {
	ctx, cancel := context.WithCancel(n.Ctx)
	defer cancel()
	updates, err := n.Subscribe(ctx, &pb.SubscribeRequest{})
	require.NoError(n.b, err)
	_, err = updates.Header()
	require.NoError(n.b, err)
	until := func(state pb.TaskState) {
		for event := (*pb.SubscribeResponse)(nil); event.GetUpdate().GetStatus().GetState() != state; {
			event, err = updates.Recv()
			require.NoError(n.b, err)
		}
	}
	for range count {
		task := n.launch(&samples{})
		until(pb.TaskState_TASK_RUNNING)
		time.Sleep(20 * time.Millisecond)
		times.Time(func() {
			require.NoError(n.b, unix.Kill(int(task.GetPid()), unix.SIGKILL))
			until(pb.TaskState_TASK_FAILED)
		})
	}
	n.launched -= count
	return times
}

// idleCPU is in percent of a core, over one period of the daemon's listing.
func (n *node) idleCPU() float64 {
	const span = 100 * time.Second
	time.Sleep(settle)
	pids := ownProcesses(n.b, n.Node)
	before := cpuTime(n.b, pids)
	time.Sleep(span)
	return 100 * (cpuTime(n.b, pids) - before).Seconds() / span.Seconds()
}

func BenchmarkNode(b *testing.B) {
	const few, some, many = 200, 1000, 2000
	n := newNode(b)
	empty := n.pssKiB()
	var started, exited samples
	small := n.growTo(few, &started, &exited)
	middle := n.growTo(some, &started, &exited)
	exits, cpu := n.exits(few), n.idleCPU()
	nearly := n.growTo(many-few, &started, &exited)
	large := n.growTo(many, &started, &exited)
	launches := slices.Concat(small.launches, middle.launches, nearly.launches, large.launches)

	s := section("Task API, cgroupfs: tasklet's time over that of a bare fork and exec")
	s.times("Launch until running, against a program's whole run", launches, exited, 6)
	s.times("The same, against its run until exec", launches, started, 6)
	s.times("Exit until a subscriber has the update, against the whole run", exits, exited, 3)
	s.times("The same, against the run until exec", exits, started, 3)
	s.print(figures.Row{What: "Idle CPU with 1,000 tasks", Value: cpu, Unit: "% of a core", AtMost: 0.5})
	s.print(figures.Row{What: "PSS for each idle task", Ours: mib(empty) + " with none", Value: (large.pssKiB - empty) / many, Unit: "KiB", AtMost: 32})

	s = "Task API, cgroupfs: 2,000 tasks over 200, which stand in the peer's column"
	s.times("Launch", large.launches, small.launches, 1.5)
	s.print(figures.Row{What: "PSS", Ours: mib(large.pssKiB), Peer: mib(small.pssKiB), Value: large.pssKiB / small.pssKiB, AtMost: many / few})
	s.times("Listing", large.listings, small.listings, many/few)
	s.times("Recovery of the daemon", large.recoveries, small.recoveries, many/few)
	s.times("Recovery of daemon and keeper", large.withKeeper, small.withKeeper, many/few)
}
