package agent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/fake"
	"tasklet/server/servertest"
)

func TestAKillAsksOnceAndForcesAtItsDeadlineThroughARestart(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		task := n.launch("a", stubborn, inF)
		n.kill(task, time.Minute)
		pass(20 * time.Second)
		n.Restart()
		pass(40*time.Second - moment)
		n.is(killing, task)
		pass(moment)
		require.Equal(t, "SIGKILL", n.is(killed, task).GetSignal().GetName())
		require.Equal(t, []string{"SIGTERM", "SIGKILL"}, n.Host.Signals(unitOf(task)))
	})
}

func TestASecondKillCanOnlyShortenTheGracePeriod(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		task := n.launch("a", stubborn)
		n.kill(task, time.Minute)
		pass(10 * time.Second)
		n.kill(task, 30*time.Second)
		n.kill(task, time.Hour)
		pass(20*time.Second - moment)
		n.is(killing, task)
		pass(moment)
		n.is(killed, task)
	})
}

// MESOS-303.
func TestAGraceTimerDoesNotHitALaterTaskWithTheSameID(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		first := n.launch("a", "trap 5; sleep")
		n.kill(first, time.Minute)
		require.EqualValues(t, 5, n.is(killed, first).GetExitCode())
		second := n.launch("a", "sleep")
		n.kill(first, 0)
		pass(2 * time.Minute)
		n.is(running, second)
	})
}

func TestAKillInterruptsAStart(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Host.Hold(fake.Start)
		task := n.launch("a", "sleep", noWait)
		n.kill(task, time.Hour)
		require.Equal(t, pb.Reason_REASON_TASK_KILLED_DURING_LAUNCH, n.is(killed, task).GetReason())
		require.Empty(t, n.Host.Runs())
	})
}

func TestAKillThatIsNotOnRecordIsRefused(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep")
		n.Host.Fail(fake.SetNotes, errHost)
		_, err := n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
		requireCode(t, codes.Unavailable, err)
		pass(time.Minute)
		n.is(running, task)
	})
}

func TestAStopThatFailsIsRepeated(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		task := n.launch("a", "sleep")
		repair := n.Host.Fail(fake.Stop, errHost)
		n.kill(task, 10*time.Minute)
		pass(time.Minute)
		n.is(killing, task)
		repair()
		pass(10 * time.Second)
		n.is(killed, task)
	})
}

func TestMaxCompletionTimeCountsFromTheStart(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", stubborn, `spec {max_completion_time {seconds: 60}}`)
		pass(30 * time.Second)
		n.Restart()
		pass(30*time.Second - moment)
		n.is(running, task)
		pass(moment)
		require.Equal(t, pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED, n.is(failed, task).GetReason())
	})
}

func TestASignalIsNamedAsTheClientsDoing(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep")
		signal := func(name string) error {
			_, err := n.SignalTask(n.Ctx, &pb.SignalTaskRequest{Task: client.Ref(task), Signal: name})
			return err
		}
		requireCode(t, codes.InvalidArgument, signal("no-such-thing"))
		n.done(signal("hup"))
		require.Contains(t, n.is(failed, task).GetMessage(), "SIGHUP, which was sent at a client's request")
		requireCode(t, codes.FailedPrecondition, signal("hup"))
	})
}

func (n node) drain(text string) {
	n.t.Helper()
	_, err := n.DrainNode(n.Ctx, servertest.Text(&pb.DrainNodeRequest{}, text))
	n.done(err)
}

func (n node) reactivate() error {
	_, err := n.ReactivateNode(n.Ctx, &pb.ReactivateNodeRequest{})
	return err
}

func TestADrainLastsUntilItsUpdatesAreAcknowledged(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		task := n.launch("a", stubborn, inF, `spec {kill_policy {grace_period {seconds: 3600}}}`)
		n.drain(`max_grace_period {seconds: 20}`)
		n.Restart()
		n.refuses(codes.FailedPrecondition, request("b", "sleep"))
		pass(20*time.Second - moment)
		n.is(killing, task)
		pass(moment)
		require.Equal(t, pb.Reason_REASON_AGENT_DRAINING, n.is(killed, task).GetReason())

		require.EqualValues(t, 1, n.info().GetDrain().GetRemainingTasks())
		requireCode(t, codes.FailedPrecondition, n.reactivate())
		n.subscribe().take(starting, running, killed)
		n.done(n.reactivate())
		n.is(running, n.launch("b", "sleep"))
	})
}

func TestANodeMarkedGoneStaysDrainedThroughARebootAndGetsANewID(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		before, task := n.info().GetId(), n.launch("a", "sleep")
		n.drain(`mark_gone: true`)
		n.is(pb.TaskState_TASK_GONE_BY_OPERATOR, task)
		n.Kill()
		n.Host.Reboot()
		n.Start()
		require.Equal(t, before, n.info().GetId())
		n.refuses(codes.FailedPrecondition, request("b", "sleep"))
		n.done(n.reactivate())
		require.NotEqual(t, before, n.info().GetId())
	})
}
