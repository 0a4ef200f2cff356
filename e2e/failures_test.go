//go:build linux

package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
)

// A teardown with a grace timer pending crashed the Mesos agent.
func TestMESOS303(t *testing.T) {
	n := newCgroupNode(t)
	n.register("f")
	const grace = 2 * time.Second
	quick := n.launch("web", "trap 'sleep 0.2; exit' TERM; echo ready; sleep 3600 & wait", in("f"), withGrace(grace))
	n.awaitOutput(quick, "ready")
	n.kill(quick, nil)
	require.NoError(t, n.teardown("f")) // the task ends well before its timer
	require.NoError(t, n.teardown("f"))

	// The timer must neither crash the daemon nor hit a new task of the same name.
	n.register("f")
	successor := n.launch("web", stubborn+"setsid sleep 3600 & echo $!; wait", in("f"), withGrace(time.Hour))
	detached := n.printedPID(successor)
	// This task's timer is as long and is set later, so when it has fired the first was due.
	clock := n.launch("clock", stubborn+forever, withGrace(grace))
	n.awaitOutput(clock, "ready")
	n.kill(clock, nil)
	require.Equal(t, "SIGKILL", n.wait(clock).GetSignal().GetName())
	require.True(t, n.Running(), "the daemon crashed")
	require.Equal(t, running, n.state(successor))

	// A teardown outlives the daemon, and reaches the whole tree.
	idle := n.launch("idle", forever, in("f"))
	done := make(chan error, 1)
	go func() { done <- n.teardown("f") }()
	require.Equal(t, pb.Reason_REASON_FRAMEWORK_REMOVED, n.wait(idle).GetReason())
	n.Restart()
	require.Equal(t, pb.FrameworkState_FRAMEWORK_STATE_TEARING_DOWN, n.frameworks()["f"].GetState())
	_, err := n.try(request("late", forever, in("f")))
	requireCode(t, err, codes.FailedPrecondition, "torn down")
	n.kill(successor, graceOf(0))
	require.NoError(t, <-done)
	end := n.wait(successor)
	require.Equal(t, killed, end.GetState())
	require.Equal(t, pb.Reason_REASON_FRAMEWORK_REMOVED, end.GetReason())
	require.False(t, testbed.Alive(detached))
	require.NotContains(t, n.frameworks(), "f")
	n.awaitClean()
}

// Mesos freed lost tasks' resources twice, and offered more than there was.
func TestMESOS711(t *testing.T) {
	n := newCgroupNode(t, "--resources", "cpus:3;mem:300;ports:[1-3]")
	n.register("f")
	stays := n.launch("stays", forever, in("f"), asking("cpus:1;mem:100;ports:[2]"))
	a := n.launch("a", forever, in("f"), asking("cpus:1;mem:100;ports:[1]"))
	b := n.launch("b", forever, in("f"), asking("cpus:1;mem:100;ports:[3]"))
	requireOneLive := func() {
		t.Helper()
		info := n.info()
		for name, want := range map[string][2]string{"cpus": {"1", "2"}, "mem": {"100", "200"}, "ports": {"[2-2]", "[1-1,3-3]"}} {
			require.Equal(t, want, [2]string{n.amount(info.GetUsed(), name), n.amount(info.GetFree(), name)}, name)
		}
		_, err := n.try(request("greedy", forever, asking("cpus:2.001")))
		requireCode(t, err, codes.ResourceExhausted, "cpus")
	}

	n.lose(a, b)
	requireOneLive()
	// Each of these tells the node once more that the tasks are over.
	require.Equal(t, gone, n.wait(a).GetState())
	n.kill(a, nil)
	for _, updates := range n.receive("f", 2, lost) {
		if end := last(updates); end.GetStatus().GetState() == lost {
			require.NoError(t, n.Ack(n.Ctx, end))
			require.NoError(t, n.Ack(n.Ctx, end))
		}
	}
	require.Equal(t, map[string]pb.TaskState{"a": lost, "b": lost}, n.reconcile("f", "a", "b"))
	n.until("the records are gone", func() bool {
		_, errA := os.Stat(n.recordDir(a))
		_, errB := os.Stat(n.recordDir(b))
		return errA != nil && errB != nil
	})
	requireOneLive()
	n.Restart()
	requireOneLive()
	require.Equal(t, running, n.state(stays))
}

// The Mesos agent kept a framework's old capabilities, and went on sending TASK_LOST.
func TestMESOS7487(t *testing.T) {
	n := newCgroupNode(t)
	n.register("f")
	n.lose(n.launch("a", forever, in("f")))
	first := last(n.receive("f", 1, lost, gone)["a"])
	require.Equal(t, lost, first.GetStatus().GetState())

	requireSeenAs := func(want pb.TaskState) {
		t.Helper()
		again := last(n.receive("f", 1, lost, gone)["a"])
		require.Equal(t, want, again.GetStatus().GetState())
		require.Equal(t, first.GetUuid(), again.GetUuid())
		require.Equal(t, map[string]pb.TaskState{"a": want, "never": want}, n.reconcile("f", "a", "never"))
	}
	update := func(capabilities ...pb.Capability) {
		_, err := n.UpdateFramework(n.Ctx, &pb.UpdateFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "f", Capabilities: capabilities}})
		require.NoError(t, err)
	}
	update(partitionAware)
	requireSeenAs(gone)
	n.Restart()
	requireSeenAs(gone)
	update()
	requireSeenAs(lost)
}

// With the memory cgroup already gone, Mesos's cleanup failed and replaced the OOM result.
func TestMESOS9950(t *testing.T) {
	n := newCgroupNode(t)
	n.register("f")
	task := n.launch("hog", gate+hog, in("f"), asking("mem:16"))
	n.KillDaemon()
	n.open(task)
	n.awaitOutcome(task)
	n.until("the memory cgroup is gone", func() bool { return cgroup.Remove(n.group(task).Memory) == nil })
	n.Start()

	requireOOM := func(end *pb.Status) {
		t.Helper()
		require.Equal(t, failed, end.GetState())
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, end.GetReason())
		require.EqualValues(t, 16<<20, end.GetOutOfMemory().GetLimitBytes())
	}
	end := last(n.receive("f", 1, failed, lost)["hog"])
	requireOOM(end.GetStatus())
	require.NoError(t, n.Ack(n.Ctx, end))
	n.awaitClean()
	require.NotContains(t, n.Log(), "WARN")
	requireOOM(n.get(task).GetStatus())
}
