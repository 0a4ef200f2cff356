package agent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/fake"
)

const partitionAware = `capabilities: CAPABILITY_PARTITION_AWARE`

func TestEachUpdateWaitsForTheAcknowledgementOfTheLast(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register(`capabilities: CAPABILITY_TASK_KILLING_STATE`)
		s := n.subscribe()
		n.kill(n.launch("a", "sleep", inF), time.Second)
		first := s.next(starting)
		n.acknowledge(&pb.Update{TaskId: "a", Uuid: make([]byte, 16)})
		require.Empty(t, s.updates)
		n.acknowledge(first)
		n.acknowledge(first)
		require.Equal(t, killed, s.take(running, killing).GetLatestState())

		n.refuses(codes.AlreadyExists, request("a", "sleep", inF))
		require.Len(t, n.records(), 1)
		s.take(killed)
		require.Empty(t, n.records())
		pass(time.Minute)
		require.Empty(t, s.updates)
	})
}

func TestAnUpdateIsResentWithGrowingPauses(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		n.launch("a", "sleep", inF)
		first := s.next(starting)
		for _, pause := range []time.Duration{10 * time.Second, 20 * time.Second, 40 * time.Second} {
			pass(pause - moment)
			require.Empty(t, s.updates)
			pass(moment)
			require.Equal(t, first.GetUuid(), s.next(starting).GetUuid())
		}
	})
}

func TestARestartKeepsAcknowledgementsAndUUIDs(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		task := n.launch("a", "sleep", inF)
		s.take(starting)
		before := s.next(running)
		n.Kill()
		n.exit(task, 7)
		n.Start()
		s = n.subscribe()
		require.Equal(t, before.GetUuid(), s.take(running).GetUuid())
		require.EqualValues(t, 7, s.take(failed).GetStatus().GetExitCode())
	})
}

func TestAnAcknowledgementThatIsNotOnRecordDoesNotCount(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		n.launch("a", "sleep", inF)
		n.Host.Fail(fake.SetNotes, errHost)
		_, err := n.Acknowledge(n.Ctx, &pb.AcknowledgeRequest{FrameworkId: "f", TaskId: "a", Uuid: s.next(starting).GetUuid()})
		requireCode(t, codes.Unavailable, err)
		pass(10 * time.Second)
		s.next(starting)
	})
}

// MESOS-7487.
func TestAWaitingUpdateFollowsTheFrameworksCapabilities(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		n.done(n.Host.End(unitOf(n.launch("a", "sleep", inF)), runtime.Outcome{}))
		s.take(starting, running)
		before := s.next(lost)
		n.register(partitionAware)
		require.Equal(t, before.GetUuid(), s.next(gone).GetUuid())
	})
}

func TestAWatcherGetsEachUpdateOnceAndDelaysNoFailover(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register(`failover_timeout {seconds: 120}`)
		s := n.subscribe(`watch: true`)
		require.Zero(t, n.framework().GetSubscribers())
		n.launch("a", "exit 0", inF)
		pass(time.Minute)
		var states []pb.TaskState
		for range len(s.updates) {
			states = append(states, (<-s.updates).GetStatus().GetState())
		}
		require.Equal(t, []pb.TaskState{starting, running, finished}, states)
		pass(time.Minute)
		require.Nil(t, n.framework())
	})
}

func TestAReconciliationNeverOvertakesAnUpdate(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register(partitionAware)
		n.launch("a", "exit 0", inF)
		require.Equal(t, map[string]pb.TaskState{"a": starting}, n.reconcile())
		n.subscribe().take(starting, running, finished)
		require.Empty(t, n.reconcile())
		require.Equal(t, map[string]pb.TaskState{"a": finished, "never": gone}, n.reconcile("a", "never"))
	})
}

func TestTheFailoverTimeoutCountsFromTheLastSubscribersLeaving(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register(`failover_timeout {seconds: 10}`)
		task := n.launch("a", "sleep", inF)
		first, second := n.subscribe(), n.subscribe()
		first.cancel()
		pass(2 * time.Minute)
		second.cancel()
		pass(9 * time.Second)
		third := n.subscribe()
		pass(5 * time.Second)
		third.cancel()
		pass(10*time.Second - moment)
		n.is(running, task)
		pass(moment)
		require.Equal(t, pb.Reason_REASON_FRAMEWORK_REMOVED, n.is(killed, task).GetReason())
		require.Nil(t, n.framework())
	})
}

func TestAFrameworkHasAMinuteToSubscribeAfterARestart(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		n.register(`failover_timeout {}`)
		n.subscribe()
		task := n.launch("a", "sleep", inF)
		n.Stop()
		pass(time.Hour)
		n.Start()
		pass(time.Minute - moment)
		n.is(running, task)
		pass(moment)
		n.is(killed, task)
	})
}

func TestATeardownResumesAfterARestartAndIsRemembered(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		task, bystander := n.launch("a", stubborn, inF), n.launch("a", "sleep")
		teardown := &pb.TeardownFrameworkRequest{FrameworkId: "f"}
		go func() { _, _ = n.TeardownFramework(n.Ctx, teardown) }()
		requireCode(t, codes.FailedPrecondition, <-s.ended)
		pass(time.Second)
		n.Restart()
		require.Equal(t, pb.FrameworkState_FRAMEWORK_STATE_TEARING_DOWN, n.framework().GetState())
		n.refuses(codes.FailedPrecondition, request("b", "sleep", inF))
		_, err := n.TeardownFramework(n.Ctx, teardown)
		n.done(err)
		n.is(killed, task)
		require.Equal(t, []runtime.ID{unitOf(bystander)}, n.records())

		n.Restart()
		_, err = n.TeardownFramework(n.Ctx, teardown)
		n.done(err)
		again := &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "f"}}
		_, err = n.RegisterFramework(n.Ctx, again)
		requireCode(t, codes.FailedPrecondition, err)
		again.ReuseId = true
		_, err = n.RegisterFramework(n.Ctx, again)
		n.done(err)
	})
}
