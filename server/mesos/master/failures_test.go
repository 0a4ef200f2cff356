package master_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
)

func TestARestartOfANodesDaemonShowsInNoUpdate(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe()
		s.run("a", "sleep")
		c.nodes[0].Kill()
		pass(nodeTimeout - settle)
		require.Zero(t, s.offeredCPUs())

		c.nodes[0].Start()
		pass(2 * nodeTimeout)
		s.expectNoUpdate()
		require.InDelta(t, 3, s.offeredCPUs(), 0)
	})
}

func TestTheTasksOfASilentNodeAreUnreachableUntilItReturns(t *testing.T) {
	for capability, state := range map[string]mesos.TaskState{partitionAware: mesos.TaskState_TASK_UNREACHABLE, "": lost} {
		t.Run(state.String(), func(t *testing.T) {
			inCluster(t, 1, func(t *testing.T, c *cluster) {
				s := c.subscribe(capability)
				agent := s.run("a", "sleep")
				c.nodes[0].Kill()
				pass(nodeTimeout + settle)
				s.expect("a", state)
				require.Equal(t, []string{agent}, s.failedAgents)

				c.nodes[0].Start()
				pass(settle)
				s.expect("a", running)
				require.InDelta(t, 3, s.offeredCPUs(), 0)
			})
		})
	}
}

func TestAKillWaitsForItsNode(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe()
		s.run("a", "sleep")
		c.nodes[0].Kill()
		s.kill("a")
		pass(settle)
		s.expectNoUpdate()

		c.nodes[0].Start()
		pass(settle)
		s.expect("a", killed)
		require.Zero(t, c.liveTasks())
	})
}

func TestARebootEndsTasksAndFreesTheirResourcesOnce(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe(partitionAware)
		s.run("a", "sleep")
		c.nodes[0].Kill()
		c.nodes[0].Host.Reboot()
		c.nodes[0].Start()
		pass(settle)
		gone := s.expect("a", mesos.TaskState_TASK_GONE)
		require.Equal(t, mesos.TaskStatus_REASON_AGENT_RESTARTED, gone.GetReason())
		s.acknowledge(gone)
		pass(time.Minute)
		s.expectNoUpdate()
		require.InDelta(t, 4, s.offeredCPUs(), 0)
	})
}

func TestAnUpdateOutlivesTheMasterUntilItIsAcknowledged(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe()
		s.run("a", "sleep 1s")
		pass(settle)
		first := s.expect("a", finished)

		c.restartMaster()
		s = c.subscribe(s.sameID())
		again := s.expect("a", finished)
		require.Equal(t, first.GetUuid(), again.GetUuid())
		s.acknowledge(again)

		c.restartMaster()
		s = c.subscribe(s.sameID())
		pass(time.Minute)
		s.expectNoUpdate()
	})
}

func TestAFrameworkThatStaysAwayIsTornDownAtItsFailoverTimeout(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe(`failover_timeout: 60`)
		s.run("a", "sleep")
		s.stream.Close()
		pass(time.Minute - settle)
		require.Equal(t, 1, c.liveTasks())
		pass(2 * settle)
		require.Zero(t, c.liveTasks())
		require.Equal(t, "Framework has been removed", c.subscribe(s.sameID()).refusal)
	})
}

func TestANewMasterGivesFrameworksTheRecoveryTimeout(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		c.subscribe().run("a", "sleep")
		c.restartMaster()
		pass(recoveryTimeout - settle)
		require.Equal(t, 1, c.liveTasks())
		pass(2 * settle)
		require.Zero(t, c.liveTasks())
	})
}

func TestAFailoverEndsTheOldSubscription(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		old := c.subscribe(patient)
		old.run("a", "sleep")
		next := c.subscribe(patient, old.sameID())
		require.ErrorContains(t, old.try(`type: TEARDOWN`), "Mesos-Stream-Id")
		require.Equal(t, "Framework failed over", old.refusal)
		require.InDelta(t, 3, next.offeredCPUs(), 0)
		require.Contains(t, c.subscribe(patient, old.sameID(), `principal: "other"`).refusal, "another principal")
	})
}

func TestATeardownReachesANodeThatWasAway(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe(patient)
		s.run("a", "sleep")
		c.nodes[0].Kill()
		s.call(`type: TEARDOWN`)
		pass(time.Minute)
		require.Equal(t, 1, c.liveTasks())

		c.nodes[0].Start()
		pass(settle)
		require.Zero(t, c.liveTasks())
	})
}

// To call a task unknown too early could have its scheduler run it twice.
func TestReconciliationWaitsForANodeThatMayHaveTheTask(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *cluster) {
		s := c.subscribe(patient, partitionAware)
		s.run("a", "sleep")
		home := c.nodes[0]
		if len(home.Host.Runs()) == 0 {
			home = c.nodes[1]
		}
		home.Kill()
		c.restartMaster()
		s = c.subscribe(patient, partitionAware, s.sameID())
		s.reconcile("a")
		pass(settle)
		s.expectNoUpdate()

		home.Start()
		pass(settle)
		require.Equal(t, mesos.TaskStatus_REASON_RECONCILIATION, s.expect("a", running).GetReason())
		s.reconcile("never-launched")
		s.expect("never-launched", mesos.TaskState_TASK_UNKNOWN)
	})
}
