package master_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/mesos/translate"
	"tasklet/server/resources"
)

// Schedulers in two roles reserve, unreserve, launch and kill at random, through restarts of the daemon and the shim.
// What is on offer must always be free on the node, and in the end all that is free must be on offer.
func TestNothingIsOfferedTwice(t *testing.T) {
	for seed := range uint64(8) {
		inCluster(t, 1, func(t *testing.T, c *cluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			roles := []string{"a", "a", "b"}
			schedulers := make([]*scheduler, len(roles))
			subscribe := func() {
				for i, role := range roles {
					schedulers[i] = c.subscribe(patient, fmt.Sprintf(`role: %q id {value: "f%d"}`, role, i))
				}
			}
			subscribe()
			for step := range 80 {
				i := random.IntN(len(roles))
				s := schedulers[i]
				switch roll := random.IntN(20); {
				case roll == 0:
					c.nodes[0].Restart()
					pass(settle)
				case roll == 1:
					c.restartMaster()
					subscribe()
				case roll < 5:
					pass(time.Duration(random.Int64N(int64(offerTimeout))))
				case s.offeredCPUs() > 0:
					s.acceptAtRandom(random, roles[i], fmt.Sprint(step))
				}
				offered, free := c.offeredAndFree(schedulers, roles)
				short, lacks := free.Lacks(offered)
				require.False(t, lacks, "seed %d, step %d: %s is on offer, and %s is free", seed, step, short.Name, free)
			}
			for _, s := range schedulers {
				s.call("type: REVIVE")
			}
			offered, free := c.offeredAndFree(schedulers, roles)
			require.Equal(t, free.Plain().Get(resources.CPUs), offered.Plain().Get(resources.CPUs), "seed %d", seed)
		})
	}
}

// acceptAtRandom does something with one of the CPUs of an offer.
func (s *scheduler) acceptAtRandom(random *rand.Rand, role, taskID string) {
	offer := s.takeOffer()
	cpus := slices.DeleteFunc(offer.GetResources(), func(r *mesos.Resource) bool { return r.GetName() != "cpus" })
	if len(cpus) == 0 {
		return
	}
	one := cpus[random.IntN(len(cpus))]
	one.Scalar.Value = new(1.0)
	operation := &mesos.Offer_Operation{}
	switch {
	case random.IntN(2) == 0:
		operation.Type = mesos.Offer_Operation_LAUNCH.Enum()
		operation.Launch = &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{{
			Name: &taskID, TaskId: mesos.NewID(taskID), AgentId: offer.GetAgentId(),
			Command: &mesos.CommandInfo{Value: new("sleep 15s")}, Resources: []*mesos.Resource{one},
		}}}
	case one.GetReservation() == nil:
		one.Role = &role
		one.Reservation = &mesos.Resource_ReservationInfo{}
		operation.Type = mesos.Offer_Operation_RESERVE.Enum()
		operation.Reserve = &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{one}}
	default:
		operation.Type = mesos.Offer_Operation_UNRESERVE.Enum()
		operation.Unreserve = &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{one}}
	}
	require.NoError(s.t, s.send(&mesos.Call{Type: mesos.Call_ACCEPT.Enum(), Accept: &mesos.Call_Accept{
		OfferIds: []*mesos.ID{offer.GetId()}, Operations: []*mesos.Offer_Operation{operation}, Filters: &mesos.Filters{RefuseSeconds: new(0.0)},
	}}))
	for _, update := range s.updates {
		require.NotContains(s.t, []mesos.TaskState{mesos.TaskState_TASK_ERROR, mesos.TaskState_TASK_FAILED, lost}, update.GetState(), update.GetMessage())
	}
}

// offeredAndFree has each resource under its reservation.
func (c *cluster) offeredAndFree(schedulers []*scheduler, roles []string) (offered, free resources.List) {
	for i, s := range schedulers {
		s.read()
		for _, offer := range s.offers {
			list, err := translate.Request(offer.GetResources(), roles[i]) // It refuses another role's reservation.
			require.NoError(c.t, err)
			offered = resources.Add(offered, list)
		}
	}
	got, err := c.nodes[0].GetNode(c.t.Context(), &pb.GetNodeRequest{})
	require.NoError(c.t, err)
	free, err = resources.FromReservedProto(append(got.GetNode().GetReservations().GetFree(), &pb.ReservedResources{Resources: got.GetNode().GetFree()}))
	require.NoError(c.t, err)
	return offered, free
}
