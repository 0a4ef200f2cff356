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
	"tasklet/server/model"
	"tasklet/server/resources"
)

// link is one framework on one node: its tasks there, its filters, and what is still to be sent.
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
	// executors and operations are by their IDs.
	executors  map[string]*executor
	operations map[string]*operation
	// allocatedCache caches the sums of tasks and executors by role.
	allocatedCache map[string]resources.List
	// filters has, by role, what the framework has declined of this node.
	filters map[string]allocator.Filters
	outbox  outbox
}

// outbox has what the node has yet to answer. Its strings are task IDs.
type outbox struct {
	acks     map[string]*pb.AcknowledgeRequest
	launches map[*launch]bool
	kills    map[string]*pb.KillTaskRequest
	queries  map[string]bool
	// executors counts the launches that name each.
	executors map[string]int
	// These are in the order in which they are to be sent.
	operations    []*pb.ConvertResourcesRequest
	operationAcks []*pb.AcknowledgeOperationRequest
	messages      []*pb.SendMessageRequest
}

// task is known from its launch until its end is acknowledged.
type task struct {
	id, agent, incarnation string
	name, role, executor   string
	labels                 map[string]string
	request                resources.List
	addresses              []string
	// assigned is true if its executor is a custom one.
	assigned bool

	// status is the last that was passed on, in its true state. uuid is set until that is acknowledged.
	status *pb.Status
	uuid   []byte
	// ended is true once the node has said that the task is over. status may lag behind,
	// since the node sends the next update only after an acknowledgement.
	ended bool
	// synthetic marks a status that the node does not have. The shim then repeats it until it is
	// acknowledged, and sent is when it last went out.
	synthetic bool
	sent      time.Time
	// launch is set until the node has answered it, and early is an update that came before that
	// answer.
	launch *launch
	early  *pb.Update
}

func newLink(f *framework, n *node) *link {
	l := &link{
		id: f.ID(), framework: f, node: n, wake: make(chan struct{}, 1), lostSince: n.unreachable,
		tasks: map[string]*task{}, filters: map[string]allocator.Filters{},
		executors: map[string]*executor{}, operations: map[string]*operation{},
		outbox: outbox{
			acks: map[string]*pb.AcknowledgeRequest{}, launches: map[*launch]bool{}, kills: map[string]*pb.KillTaskRequest{},
			queries: map[string]bool{}, executors: map[string]int{},
		},
	}
	if !l.lostSince.IsZero() {
		l.announce = pb.Reason_REASON_AGENT_REREGISTERED
	}
	return l
}

// attached reports whether the tasks were listed in the current session. Only then does a task that
// is absent here not exist on the node.
func (l *link) attached() bool { return l.session != nil && l.session == l.node.session }

func (t *task) terminal() bool { return model.IsTerminal(t.status.GetState()) }

func (t *task) setSpec(spec *pb.TaskSpec) {
	t.name = spec.GetName()
	t.role = spec.GetRole()
	t.executor = translate.ExecutorID(spec)
	t.labels = spec.GetLabels()
	t.request = translate.Claim(spec)
	t.assigned = translate.IsAssigned(spec)
}

// receive passes on an update from the node.
func (l *link) receive(agent string, update *pb.Update) {
	id := update.GetTaskId()
	t := l.tasks[id]
	executorID, isExecutor := translate.CustomExecutorID(id)
	switch {
	case bytes.Equal(update.GetUuid(), l.outbox.acks[id].GetUuid()):
		// The node sent this again while its acknowledgement was still in the outbox.
		return
	case isExecutor:
		l.receiveExecutor(agent, executorID, update)
		return
	case t != nil && t.launch != nil:
		// This may be an update of an earlier task with the same ID. Only the launch's
		// answer, which has the incarnation, can tell.
		t.early = update
		return
	case t == nil:
		t = &task{id: id, executor: id, agent: agent, incarnation: update.GetIncarnation(), status: update.GetStatus()}
		l.tasks[id] = t
		l.tellTaskAdded(t)
	case t.incarnation != update.GetIncarnation():
		return
	}
	isRepeat := bytes.Equal(t.uuid, update.GetUuid())
	t.status = update.GetStatus()
	t.uuid = update.GetUuid()
	t.synthetic = false
	t.addresses = update.GetAddresses()
	if !t.ended && model.IsTerminal(update.GetLatestState()) {
		t.ended = true
		l.allocatedCache = nil
		wait.Signal(l.node.poll)
	}
	if !isRepeat {
		l.tellTaskUpdated(t)
	}
	l.forward(t)
}

// endTask gives a task a last status on the node's behalf. Like any other, it is repeated until it
// is acknowledged.
func (l *link) endTask(t *task, end *pb.Status) {
	id := uuid.New()
	t.status = end
	t.uuid = id[:]
	t.synthetic = true
	t.ended = true
	l.allocatedCache = nil
	l.tellTaskUpdated(t)
	l.forward(t)
}

// resendOverdue repeats the synthetic updates. The node repeats all others itself.
func (l *link) resendOverdue(now time.Time) {
	for _, t := range l.tasks {
		if t.synthetic && now.Sub(t.sent) >= relistEvery/2 {
			l.forward(t)
		}
	}
}

// acknowledge does nothing unless id names the task's last update.
func (l *link) acknowledge(t *task, id []byte) {
	if !bytes.Equal(t.uuid, id) {
		return
	}
	t.uuid = nil
	if !t.synthetic {
		l.outbox.acks[t.id] = &pb.AcknowledgeRequest{FrameworkId: l.id, TaskId: t.id, Uuid: id}
		wait.Signal(l.wake)
	}
	if t.terminal() {
		delete(l.tasks, t.id)
		delete(l.outbox.kills, t.id)
		l.framework.complete(l, t)
	}
}

// kill queues a kill. If the node is unreachable, the scheduler is told so at once, and the kill
// waits for its return.
func (l *link) kill(t *task, policy *pb.KillPolicy) {
	if t.terminal() {
		return
	}
	// As on the node, a second kill can only shorten the grace period.
	if earlier := l.outbox.kills[t.id].GetKillPolicy(); earlier != nil && (policy == nil || earlier.GetGracePeriod().AsDuration() < policy.GetGracePeriod().AsDuration()) {
		policy = earlier
	}
	l.outbox.kills[t.id] = &pb.KillTaskRequest{Task: &pb.TaskRef{FrameworkId: l.id, TaskId: t.id, Incarnation: t.incarnation}, KillPolicy: policy}
	wait.Signal(l.wake)
	if !l.lostSince.IsZero() {
		l.report(t, pb.Reason_REASON_RECONCILIATION)
	}
}

// forward sends a task's last update, to be acknowledged.
func (l *link) forward(t *task) {
	status := l.statusOf(t, t.status)
	status.Uuid = t.uuid
	t.sent = time.Now()
	l.framework.update(status)
}

// report sends a task's state as a master does, with no UUID.
func (l *link) report(t *task, reason pb.Reason) {
	known := proto.CloneOf(t.status)
	known.Source = pb.Source_SOURCE_MASTER
	known.Reason = reason
	known.Message = ""
	known.FromExecutor = nil
	known.Time = timestamppb.Now()
	if l.stateOf(t) != pb.TaskState_TASK_UNREACHABLE {
		l.framework.update(l.statusOf(t, known))
		return
	}
	status := l.statusOf(t, masterStatus(pb.TaskState_TASK_UNREACHABLE, reason, "its node does not answer"))
	status.UnreachableTime = &mesos.TimeInfo{Nanoseconds: new(l.lostSince.UnixNano())}
	l.framework.update(status)
}

// stateOf is the task's last state, or TASK_UNREACHABLE for a live task on an unreachable node.
func (l *link) stateOf(t *task) pb.TaskState {
	if l.lostSince.IsZero() || t.terminal() {
		return t.status.GetState()
	}
	return pb.TaskState_TASK_UNREACHABLE
}

func (l *link) statusOf(t *task, given *pb.Status) *mesos.TaskStatus {
	status := l.framework.Status(given)
	status.TaskId = mesos.NewID(t.id)
	status.AgentId = mesos.NewID(t.agent)
	status.ExecutorId = mesos.NewID(t.executor)
	if t.incarnation != "" {
		addresses := t.addresses
		if len(addresses) == 0 {
			addresses = []string{l.node.address.IP.String()}
		}
		status.ContainerStatus = translate.ContainerStatus(t.incarnation, addresses)
	}
	return status
}

func agentStatus(state pb.TaskState, reason pb.Reason, message string) *pb.Status {
	status := masterStatus(state, reason, message)
	status.Source = pb.Source_SOURCE_AGENT
	return status
}

func masterStatus(state pb.TaskState, reason pb.Reason, message string) *pb.Status {
	return &pb.Status{State: state, Source: pb.Source_SOURCE_MASTER, Reason: reason, Message: message, Time: timestamppb.Now()}
}
