package master_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/servertest"
)

func TestOffersAreWhatIsFreeOnEachNode(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *cluster) {
		s := c.subscribe()
		require.InDelta(t, 8, s.offeredCPUs(), 0)
		s.run("a", "sleep 1m")
		s.run("b", "sleep")
		require.InDelta(t, 6, s.offeredCPUs(), 0)

		pass(time.Minute + settle)
		s.acknowledge(s.expect("a", finished))
		pass(time.Minute)
		require.InDelta(t, 7, s.offeredCPUs(), 0)
	})
}

func TestADeclinedOfferComesBackWhenItsFilterEndsOrOnRevive(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe()
		s.decline(time.Minute)
		pass(time.Minute - settle)
		require.Zero(t, s.offeredCPUs())
		pass(2 * settle)
		require.InDelta(t, 4, s.offeredCPUs(), 0)

		s.decline(time.Hour)
		s.call(`type: REVIVE`)
		require.InDelta(t, 4, s.offeredCPUs(), 0)
	})
}

func TestASuppressedFrameworkLeavesTheOffersToOthers(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		quiet := c.subscribe()
		quiet.call(`type: SUPPRESS`)
		quiet.decline(0)
		pass(time.Minute)
		require.Zero(t, quiet.offeredCPUs())
		require.InDelta(t, 4, c.subscribe().offeredCPUs(), 0)
	})
}

func TestAnOfferIsTakenBackOnlyIfAnotherFrameworkWaits(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		hoarder := c.subscribe()
		held := hoarder.offers[0].GetId().GetValue()
		pass(10 * offerTimeout)
		hoarder.read()
		require.Equal(t, held, hoarder.offers[0].GetId().GetValue())

		other := c.subscribe()
		pass(settle)
		require.Zero(t, hoarder.offeredCPUs())
		require.InDelta(t, 4, other.offeredCPUs(), 0)
	})
}

func TestWhatAnotherClientTakesIsRescinded(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe(partitionAware)
		stale := s.offers[0]
		node := c.nodes[0]
		_, err := node.LaunchTask(node.Ctx, servertest.Text(&pb.LaunchTaskRequest{},
			`spec {id: "local" command {shell: "sleep"} resources {name: "cpus" scalar: 3}}`))
		require.NoError(t, err)
		pass(settle)
		require.InDelta(t, 1, s.offeredCPUs(), 0)

		s.launchOn(stale, "a", "sleep", 1)
		dropped := s.expect("a", mesos.TaskState_TASK_DROPPED)
		require.Equal(t, mesos.TaskStatus_REASON_INVALID_OFFERS, dropped.GetReason())
		require.Equal(t, 1, c.liveTasks())
	})
}

func TestATaskThatAsksForMoreThanItsOfferIsAnError(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *cluster) {
		s := c.subscribe()
		s.launchOn(s.takeOffer(), "a", "sleep", 4.5)
		require.Contains(t, s.expect("a", mesos.TaskState_TASK_ERROR).GetMessage(), "asks for cpus 4.5")
		require.Zero(t, c.liveTasks())
		pass(settle)
		require.InDelta(t, 4, s.offeredCPUs(), 0)
	})
}
