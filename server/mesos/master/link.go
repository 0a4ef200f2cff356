package master

import (
	"bytes"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/allocator"
	"tasklet/server/mesos/translate"
	"tasklet/server/resources"
)

// link is one framework's business with one node.
type link struct {
	id        string
	framework *framework
	node      *node
	wake      chan struct{}

	// session is the one in which tasks was last listed.
	session *session
	// lostSince is set from when the node is unreachable until tasks is listed again.
	lostSince time.Time
	// announce, if set, is why the next listing is to be reported to the framework.
	announce pb.Reason
	tasks    map[string]*task
	// held caches the sums of tasks by role.
	held    map[string]resources.List
	refused map[string]allocator.Filters
	outbox  outbox
}

// outbox has, by task ID, what the node has yet to answer.
type outbox struct {
	acks      map[string]*pb.AcknowledgeRequest
	launches  map[*launch]bool
	kills     map[string]*pb.KillTaskRequest
	questions map[string]bool
}

// task is known from its launch until its end is acknowledged.
type task struct {
	id, agent, incarnation string
	name, role, executor   string
	labels                 map[string]string
	request                resources.List
	addresses              []string

	// status is the last that was passed on, in its true state. uuid is set until that is acknowledged.
	status *pb.Status
	uuid   []byte
	// ended may be ahead of status.
	ended bool
	// own marks a status that the node does not have, and sent is when that last went out.
	own  bool
	sent time.Time
	// launch is set until that is answered, and early is an update that came first.
	launch *launch
	early  *pb.Update
}

func newLink(f *framework, n *node) *link {
	l := &link{
		id: f.ID(), framework: f, node: n, wake: make(chan struct{}, 1), lostSince: n.unreachable,
		tasks: map[string]*task{}, refused: map[string]allocator.Filters{},
		outbox: outbox{map[string]*pb.AcknowledgeRequest{}, map[*launch]bool{}, map[string]*pb.KillTaskRequest{}, map[string]bool{}},
	}
	if !l.lostSince.IsZero() {
		l.announce = pb.Reason_REASON_AGENT_REREGISTERED
	}
	return l
}

// attached reports whether tasks is all that the node has.
func (l *link) attached() bool { return l.session != nil && l.session == l.node.session }

func (t *task) over() bool { return translate.Terminal(t.status.GetState()) }

func (t *task) describe(spec *pb.TaskSpec) {
	t.name, t.role, t.executor, t.labels = spec.GetName(), spec.GetRole(), translate.ExecutorID(spec), spec.GetLabels()
	t.request, _ = resources.FromProto(spec.GetResources())
}

// receive passes on an update from the node.
func (l *link) receive(agent string, update *pb.Update) {
	id := update.GetTaskId()
	t := l.tasks[id]
	switch {
	case bytes.Equal(update.GetUuid(), l.outbox.acks[id].GetUuid()):
		return // it crossed its acknowledgement
	case t != nil && t.launch != nil:
		t.early = update // it may be of an earlier task with this ID
		return
	case t == nil:
		t = &task{id: id, executor: id, agent: agent, incarnation: update.GetIncarnation()}
		l.tasks[id] = t
	case t.incarnation != update.GetIncarnation():
		return
	}
	t.status, t.uuid, t.own, t.addresses = update.GetStatus(), update.GetUuid(), false, update.GetAddresses()
	if !t.ended && translate.Terminal(update.GetLatestState()) {
		t.ended, l.held = true, nil
		wait.Signal(l.node.poll)
	}
	l.forward(t)
}

// conclude ends a task on the node's behalf. That too is repeated until it is acknowledged.
func (l *link) conclude(t *task, end *pb.Status) {
	id := uuid.New()
	t.status, t.uuid, t.own, t.ended, l.held = end, id[:], true, true, nil
	l.forward(t)
}

func (l *link) resendOverdue(now time.Time) {
	for _, t := range l.tasks {
		if t.own && now.Sub(t.sent) >= relistEvery/2 {
			l.forward(t)
		}
	}
}

// acknowledge does nothing unless id names the task's last update.
func (l *link) acknowledge(t *task, id []byte) {
	if !bytes.Equal(t.uuid, id) {
		return
	}
	if t.uuid = nil; !t.own {
		l.outbox.acks[t.id] = &pb.AcknowledgeRequest{FrameworkId: l.id, TaskId: t.id, Uuid: id}
		wait.Signal(l.wake)
	}
	if t.over() {
		delete(l.tasks, t.id)
		delete(l.outbox.kills, t.id)
	}
}

func (l *link) kill(t *task, policy *pb.KillPolicy) {
	if t.over() {
		return
	}
	// As on the node, a second kill can only shorten the grace period.
	if earlier := l.outbox.kills[t.id].GetKillPolicy(); earlier != nil && (policy == nil || earlier.GetGracePeriod().AsDuration() < policy.GetGracePeriod().AsDuration()) {
		policy = earlier
	}
	l.outbox.kills[t.id] = &pb.KillTaskRequest{Task: &pb.TaskRef{FrameworkId: l.id, TaskId: t.id, Incarnation: t.incarnation}, KillPolicy: policy}
	if wait.Signal(l.wake); !l.lostSince.IsZero() {
		l.report(t, pb.Reason_REASON_RECONCILIATION)
	}
}

// forward sends a task's last update, to be acknowledged.
func (l *link) forward(t *task) {
	status := l.statusOf(t, t.status)
	status.Uuid, t.sent = t.uuid, time.Now()
	l.framework.update(status)
}

// report sends a task's state as a master does, with no UUID.
func (l *link) report(t *task, reason pb.Reason) {
	known := proto.CloneOf(t.status)
	known.Source, known.Reason, known.Message, known.Time = pb.Source_SOURCE_MASTER, reason, "", timestamppb.Now()
	if l.stateOf(t) != pb.TaskState_TASK_UNREACHABLE {
		l.framework.update(l.statusOf(t, known))
		return
	}
	status := l.statusOf(t, ownStatus(pb.TaskState_TASK_UNREACHABLE, reason, "its node does not answer"))
	status.UnreachableTime = &mesos.TimeInfo{Nanoseconds: new(l.lostSince.UnixNano())}
	l.framework.update(status)
}

func (l *link) stateOf(t *task) pb.TaskState {
	if l.lostSince.IsZero() || t.over() {
		return t.status.GetState()
	}
	return pb.TaskState_TASK_UNREACHABLE
}

func (l *link) statusOf(t *task, given *pb.Status) *mesos.TaskStatus {
	status := l.framework.Status(given)
	status.TaskId, status.AgentId, status.ExecutorId = mesos.NewID(t.id), mesos.NewID(t.agent), mesos.NewID(t.executor)
	if addresses := t.addresses; t.incarnation != "" {
		if len(addresses) == 0 {
			addresses = []string{l.node.address.IP.String()}
		}
		status.ContainerStatus = translate.ContainerStatus(t.incarnation, addresses)
	}
	return status
}

func agentStatus(state pb.TaskState, reason pb.Reason, message string) *pb.Status {
	status := ownStatus(state, reason, message)
	status.Source = pb.Source_SOURCE_AGENT
	return status
}

func ownStatus(state pb.TaskState, reason pb.Reason, message string) *pb.Status {
	return &pb.Status{State: state, Source: pb.Source_SOURCE_MASTER, Reason: reason, Message: message, Time: timestamppb.Now()}
}
