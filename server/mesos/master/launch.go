package master

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/api/client"
	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// tokenLife is how long a launch may wait for its node, and how far the clocks may differ.
const tokenLife = time.Minute

// launch is one task or one group. With its token it can be sent again after an
// outage, but only to the same boot, since a reboot forgets tokens.
type launch struct {
	// group has one member if the task is alone.
	group *pb.TaskGroup
	alone bool
	token *pb.LaunchToken
	node  *pb.Node
	tasks []*task
}

// order is one task or one group of an ACCEPT.
type order struct {
	infos []*mesos.TaskInfo
	// group is nil for a task alone.
	group *mesos.Offer_Operation_LaunchGroup
}

// ordersOf also returns an error if there is an operation of another kind.
func ordersOf(accept *mesos.Call_Accept) (orders []order, err error) {
	for _, operation := range accept.GetOperations() {
		switch kind := operation.GetType(); {
		case kind == mesos.Offer_Operation_LAUNCH && operation.GetLaunch() != nil:
			for _, info := range operation.GetLaunch().GetTaskInfos() {
				orders = append(orders, order{infos: []*mesos.TaskInfo{info}})
			}
		case kind == mesos.Offer_Operation_LAUNCH_GROUP && len(operation.GetLaunchGroup().GetTaskGroup().GetTasks()) > 0:
			orders = append(orders, order{operation.GetLaunchGroup().GetTaskGroup().GetTasks(), operation.GetLaunchGroup()})
		case kind == mesos.Offer_Operation_LAUNCH || kind == mesos.Offer_Operation_LAUNCH_GROUP:
			err = fmt.Errorf("an operation of the type %v has no tasks", kind)
		default:
			err = fmt.Errorf("the operation %v is not supported by tasklet, which has no reservations or persistent volumes; use only LAUNCH and LAUNCH_GROUP", kind)
		}
	}
	return orders, err
}

func invalidReason(alone bool) pb.Reason {
	if alone {
		return pb.Reason_REASON_TASK_INVALID
	}
	return pb.Reason_REASON_TASK_GROUP_INVALID
}

func (f *framework) turnDown(o order, state pb.TaskState, reason pb.Reason, cause error) {
	for _, info := range o.infos {
		f.update(f.bareStatus(info.GetTaskId(), info.GetAgentId(), ownStatus(state, reason, cause.Error())))
	}
}

// accept uses up the offers whatever else happens.
func (m *Master) accept(f *framework, accept *mesos.Call_Accept) error {
	orders, invalid := ordersOf(accept)
	offers, err := m.take(f, accept.GetOfferIds())
	if err != nil {
		for _, o := range orders {
			f.turnDown(o, pb.TaskState_TASK_DROPPED, pb.Reason_REASON_INVALID_OFFERS, err)
		}
		return invalid
	}
	l, role := offers[0].link, offers[0].role
	left, used := sumOf(slices.Values(offers)), false
	for _, o := range orders {
		if err = invalid; err == nil {
			left, err = l.place(o, role, left)
		}
		if used = used || err == nil; err != nil {
			f.turnDown(o, pb.TaskState_TASK_ERROR, invalidReason(o.group == nil), err)
		}
	}
	l.refuse(role, left, accept.GetFilters(), used)
	m.allocate(l.node)
	return invalid
}

// place puts an order in the outbox, and returns what it leaves of the offers.
func (l *link) place(o order, role string, offered resources.List) (left resources.List, err error) {
	next := &launch{alone: o.group == nil, token: client.NewToken(tokenLife), node: l.node.info}
	if next.alone {
		next.group = &pb.TaskGroup{Tasks: make([]*pb.TaskSpec, 1)}
		next.group.Tasks[0], err = translate.Task(o.infos[0], role)
	} else {
		next.group, err = translate.Group(o.group, role)
	}
	if err != nil {
		return offered, err
	}
	left = offered
	ids := map[string]bool{}
	for i, spec := range next.group.GetTasks() {
		t := &task{id: spec.GetId(), agent: l.node.info.GetId(), launch: next, status: ownStatus(pb.TaskState_TASK_STAGING, pb.Reason_REASON_UNSPECIFIED, "")}
		t.describe(spec)
		_, namesake := l.framework.find(t.id, "")
		switch short, lacks := left.Lacks(t.request); {
		case o.infos[i].GetAgentId().GetValue() != t.agent:
			return offered, fmt.Errorf("the task %q names another agent than the offer's, %s", t.id, t.agent)
		case namesake != nil || ids[t.id]:
			return offered, fmt.Errorf("the task ID %q is in use; it is free once its task's last update is acknowledged", t.id)
		case lacks:
			return offered, fmt.Errorf("the task %q asks for %.80s %.200s, but the offers have %.200s left", t.id, short.Name, short.Value(), left.Get(short.Name).Value())
		case len(l.tasks) >= model.MaxLiveTasks+model.MaxEndedRecords:
			return offered, errors.New("the framework has too many tasks on this node; acknowledge their updates")
		}
		left, ids[t.id], next.tasks = left.Minus(t.request), true, append(next.tasks, t)
	}
	for _, t := range next.tasks {
		l.tasks[t.id] = t
		delete(l.framework.questions, t.id) // a kill that waits was not meant for this one
	}
	l.outbox.launches[next], l.held = true, nil
	l.node.launching++
	l.node.launched++
	l.node.current = false
	wait.Signal(l.wake)
	return left, nil
}

// launch returns an error only if the outcome is unknown.
func (m *Master) launch(s *session, l *link, next *launch) error {
	if next.node.GetId() != s.id || next.node.GetBootId() != s.bootID {
		m.mu.Lock()
		defer m.mu.Unlock()
		l.abandon(next, pb.TaskState_TASK_GONE, pb.Reason_REASON_AGENT_RESTARTED, "its node restarted during the launch")
		return nil
	}
	views, err := next.send(s, l.id)
	if isOutage(err) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		state, reason := next.refusal(status.Convert(err))
		l.abandon(next, state, reason, status.Convert(err).Message())
		return nil
	}
	l.answered(next)
	for _, view := range views {
		if t := l.tasks[view.GetSpec().GetId()]; t != nil {
			if t.incarnation = view.GetIncarnation(); t.early != nil {
				l.receive(s.id, t.early)
				t.early = nil
			}
		}
	}
	return nil
}

func (next *launch) send(s *session, frameworkID string) ([]*pb.Task, error) {
	if next.alone {
		got, err := call(s, s.LaunchTask, &pb.LaunchTaskRequest{FrameworkId: frameworkID, Spec: next.group.GetTasks()[0], Token: next.token, NoWait: true})
		return []*pb.Task{got.GetTask()}, err
	}
	got, err := call(s, s.LaunchTaskGroup, &pb.LaunchTaskGroupRequest{FrameworkId: frameworkID, Group: next.group, Token: next.token, NoWait: true})
	return got.GetTasks(), err
}

// refusal tells a launch that is wrong from one that may work another time.
func (next *launch) refusal(refusal *status.Status) (pb.TaskState, pb.Reason) {
	for _, detail := range refusal.Details() {
		if given, ok := detail.(*pb.Status); ok {
			return pb.TaskState_TASK_DROPPED, given.GetReason()
		}
	}
	if code := refusal.Code(); code == codes.InvalidArgument || code == codes.AlreadyExists || code == codes.Unimplemented {
		return pb.TaskState_TASK_ERROR, invalidReason(next.alone)
	}
	return pb.TaskState_TASK_DROPPED, pb.Reason_REASON_INVALID_OFFERS
}

func (l *link) answered(done *launch) {
	delete(l.outbox.launches, done)
	for _, t := range done.tasks {
		t.launch = nil
	}
	if l.node.launching--; l.node.launching == 0 {
		wait.Signal(l.node.poll)
	}
}

func (l *link) abandon(failed *launch, state pb.TaskState, reason pb.Reason, message string) {
	l.answered(failed)
	for _, t := range failed.tasks {
		l.conclude(t, agentStatus(state, reason, message))
	}
}

func (l *link) dropLaunches(message string) {
	for waiting := range l.outbox.launches {
		l.abandon(waiting, pb.TaskState_TASK_DROPPED, pb.Reason_REASON_AGENT_DISCONNECTED, message)
	}
}
