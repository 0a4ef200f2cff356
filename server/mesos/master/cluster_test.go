package master_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	"tasklet/server/mesos/master"
	"tasklet/server/servertest"
)

const (
	nodeTimeout     = 30 * time.Second
	offerTimeout    = 20 * time.Second
	recoveryTimeout = 10 * time.Minute

	// settle is long enough for the master to dial a node again, poll it and apply its timeouts.
	settle = 2 * time.Second

	// These are parts of a FrameworkInfo.
	partitionAware = `capabilities {type: PARTITION_AWARE}`
	patient        = `failover_timeout: 3600`

	running  = mesos.TaskState_TASK_RUNNING
	finished = mesos.TaskState_TASK_FINISHED
	killed   = mesos.TaskState_TASK_KILLED
	lost     = mesos.TaskState_TASK_LOST
)

var pass = servertest.Pass

// cluster is a master in front of nodes in memory, each with 4 CPUs.
type cluster struct {
	t      *testing.T
	nodes  []*servertest.Node
	master *master.Master
}

// inCluster runs a test in a bubble, where time passes only when everything waits.
func inCluster(t *testing.T, nodeCount int, test func(t *testing.T, c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t}
		for range nodeCount {
			c.nodes = append(c.nodes, servertest.NewNode(t).Start())
		}
		c.openMaster()
		defer func() { c.master.Close() }()
		test(t, c)
	})
}

// openMaster gives each node its index as its endpoint.
func (c *cluster) openMaster() {
	config := master.Config{
		NodeTimeout:     nodeTimeout,
		OfferTimeout:    offerTimeout,
		RecoveryTimeout: recoveryTimeout,
		Heartbeat:       5 * time.Second,
		Dial: func(ctx context.Context, endpoint string) (net.Conn, error) {
			index, err := strconv.Atoi(endpoint)
			if err != nil {
				return nil, err
			}
			return c.nodes[index].Dial(ctx)
		},
	}
	for index := range c.nodes {
		config.Nodes = append(config.Nodes, strconv.Itoa(index))
	}
	var err error
	c.master, err = master.Open(c.t.Context(), config)
	require.NoError(c.t, err)
	synctest.Wait()
}

func (c *cluster) restartMaster() {
	c.master.Close()
	synctest.Wait()
	c.openMaster()
}

// liveTasks counts the main processes that run on all nodes.
func (c *cluster) liveTasks() (count int) {
	for _, node := range c.nodes {
		for _, unit := range node.Host.Units() {
			if unit.Kind.HasWorkload() && unit.Outcome == nil {
				count++
			}
		}
	}
	return count
}

// scheduler is one subscription. Its helpers fail the test on an error, and return when the
// cluster is at rest.
type scheduler struct {
	t      *testing.T
	master *master.Master
	stream *master.Stream
	id     string

	// offers are those that it holds, and updates those that the test has not looked at.
	offers  []*mesos.Offer
	updates []*mesos.TaskStatus
	// failedAgents and refusal come from FAILURE and ERROR events.
	failedAgents []string
	refusal      string
}

// subscribe takes parts of a FrameworkInfo.
func (c *cluster) subscribe(parts ...string) *scheduler {
	c.t.Helper()
	info := servertest.Text(&mesos.FrameworkInfo{}, append([]string{`name: "test" user: ""`}, parts...)...)
	stream, err := c.master.Subscribe(&mesos.Call_Subscribe{FrameworkInfo: info})
	require.NoError(c.t, err)
	s := &scheduler{t: c.t, master: c.master, stream: stream}
	s.read()
	return s
}

// sameID is the part of a FrameworkInfo with which the framework subscribes again.
func (s *scheduler) sameID() string { return fmt.Sprintf(`id {value: %q}`, s.id) }

// read takes in every event that waits.
func (s *scheduler) read() {
	synctest.Wait()
	noWaiting, cancel := context.WithCancel(s.t.Context())
	cancel()
	for {
		event, err := s.stream.Next(noWaiting)
		if err != nil {
			return
		}
		s.handle(event)
	}
}

func (s *scheduler) handle(event *mesos.Event) {
	switch event.GetType() {
	case mesos.Event_SUBSCRIBED:
		s.id = event.GetSubscribed().GetFrameworkId().GetValue()
	case mesos.Event_OFFERS:
		s.offers = append(s.offers, event.GetOffers().GetOffers()...)
	case mesos.Event_RESCIND:
		s.offers = slices.DeleteFunc(s.offers, func(offer *mesos.Offer) bool {
			return offer.GetId().GetValue() == event.GetRescind().GetOfferId().GetValue()
		})
	case mesos.Event_UPDATE:
		s.updates = append(s.updates, event.GetUpdate().GetStatus())
	case mesos.Event_FAILURE:
		s.failedAgents = append(s.failedAgents, event.GetFailure().GetAgentId().GetValue())
	case mesos.Event_ERROR:
		s.refusal = event.GetError().GetMessage()
	default:
	}
}

// try makes a call that is given in protobuf's text form.
func (s *scheduler) try(text string) error {
	return s.send(servertest.Text(&mesos.Call{}, text))
}

func (s *scheduler) send(call *mesos.Call) error {
	call.FrameworkId = mesos.NewID(s.id)
	require.NoError(s.t, master.Check(call))
	err := s.master.Call(s.t.Context(), master.Caller{StreamID: s.stream.ID}, call)
	s.read()
	return err
}

func (s *scheduler) call(text string) {
	s.t.Helper()
	require.NoError(s.t, s.try(text))
}

// offeredCPUs sums the offers that the scheduler holds.
func (s *scheduler) offeredCPUs() (sum float64) {
	s.read()
	for _, offer := range s.offers {
		sum += offer.Scalar("cpus")
	}
	return sum
}

// takeOffer removes the oldest offer from those that the scheduler holds.
func (s *scheduler) takeOffer() *mesos.Offer {
	s.t.Helper()
	s.read()
	require.NotEmpty(s.t, s.offers)
	offer := s.offers[0]
	s.offers = s.offers[1:]
	return offer
}

func (s *scheduler) decline(refuse time.Duration) {
	s.t.Helper()
	s.call(fmt.Sprintf(`type: DECLINE decline {offer_ids {value: %q} filters {refuse_seconds: %g}}`, s.takeOffer().GetId().GetValue(), refuse.Seconds()))
}

// launchOn accepts an offer for a task whose command is a script of runtime/fake.
func (s *scheduler) launchOn(offer *mesos.Offer, id, script string, cpus float64) {
	s.t.Helper()
	s.call(fmt.Sprintf(`type: ACCEPT accept {
		offer_ids {value: %q}
		filters {refuse_seconds: 0}
		operations {type: LAUNCH launch {task_infos {
			name: "test" task_id {value: %q} agent_id {value: %q} command {value: %q}
			resources {name: "cpus" type: SCALAR scalar {value: %g}}
		}}}}`, offer.GetId().GetValue(), id, offer.GetAgentId().GetValue(), script, cpus))
}

// run launches a task with one CPU, and acknowledges its updates until it runs. It returns the agent's ID.
func (s *scheduler) run(id, script string) string {
	s.t.Helper()
	offer := s.takeOffer()
	s.launchOn(offer, id, script, 1)
	s.acknowledge(s.expect(id, mesos.TaskState_TASK_STARTING))
	s.acknowledge(s.expect(id, running))
	return offer.GetAgentId().GetValue()
}

// expect requires that the next update is of this task and state.
func (s *scheduler) expect(id string, state mesos.TaskState) *mesos.TaskStatus {
	s.t.Helper()
	s.read()
	require.NotEmpty(s.t, s.updates, "no %v of %s has come", state, id)
	update := s.updates[0]
	s.updates = s.updates[1:]
	require.Equal(s.t, id+" "+state.String(), update.GetTaskId().GetValue()+" "+update.GetState().String(), update.GetMessage())
	return update
}

func (s *scheduler) expectNoUpdate() {
	s.t.Helper()
	s.read()
	require.Empty(s.t, s.updates)
}

func (s *scheduler) acknowledge(update *mesos.TaskStatus) {
	s.t.Helper()
	require.NoError(s.t, s.send(&mesos.Call{
		Type:        mesos.Call_ACKNOWLEDGE.Enum(),
		Acknowledge: &mesos.Call_Acknowledge{AgentId: update.GetAgentId(), TaskId: update.GetTaskId(), Uuid: update.GetUuid()},
	}))
}

func (s *scheduler) kill(id string) {
	s.t.Helper()
	s.call(fmt.Sprintf(`type: KILL kill {task_id {value: %q}}`, id))
}

func (s *scheduler) reconcile(id string) {
	s.t.Helper()
	s.call(fmt.Sprintf(`type: RECONCILE reconcile {tasks {task_id {value: %q}}}`, id))
}
