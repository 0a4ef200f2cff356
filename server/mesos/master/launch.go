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
	"tasklet/server/policy"
	"tasklet/server/resources"
)

// tokenLife is how long a launch may wait for its node, and how far the clocks may differ.
const tokenLife = time.Minute

// launch is one task or one group on its way to a node. After an outage it is not known whether the
// node got it, so it is sent again with the same token, and runs once. A reboot forgets tokens, so
// it is never sent to another boot.
type launch struct {
	// group has one member if the task is alone.
	group  *pb.TaskGroup
	single bool
	// executor is nil unless the task has a custom one.
	executor *pb.TaskSpec
	token    *pb.LaunchToken
	node     *pb.Node
	tasks    []*task
	// number is higher for a later launch on the node.
	number int
}

// launchOp is one task or one group of an ACCEPT, as the scheduler wrote it.
type launchOp struct {
	infos []*mesos.TaskInfo
	// group is nil for a task alone.
	group *mesos.Offer_Operation_LaunchGroup
}

// launchOpsOf is empty for an operation that launches nothing.
func launchOpsOf(operation *mesos.Offer_Operation) (ops []launchOp) {
	switch tasks := operation.GetLaunchGroup().GetTaskGroup().GetTasks(); {
	case operation.GetType() == mesos.Offer_Operation_LAUNCH:
		for _, info := range operation.GetLaunch().GetTaskInfos() {
			ops = append(ops, launchOp{infos: []*mesos.TaskInfo{info}})
		}
	case operation.GetType() == mesos.Offer_Operation_LAUNCH_GROUP && len(tasks) > 0:
		ops = append(ops, launchOp{tasks, operation.GetLaunchGroup()})
	}
	return ops
}

// checkOperations refuses an ACCEPT that has an operation of an unknown kind, or a launch of nothing.
func checkOperations(accept *mesos.Call_Accept) error {
	for _, operation := range accept.GetOperations() {
		switch kind := operation.GetType(); {
		case translate.Converts(operation), kind == mesos.Offer_Operation_LAUNCH && operation.GetLaunch() != nil, len(launchOpsOf(operation)) > 0:
		case kind == mesos.Offer_Operation_LAUNCH || kind == mesos.Offer_Operation_LAUNCH_GROUP:
			return fmt.Errorf("an operation of the type %v has no tasks", kind)
		default:
			return fmt.Errorf("the operation %v is not supported by tasklet; use LAUNCH, LAUNCH_GROUP, RESERVE, UNRESERVE, CREATE and DESTROY", kind)
		}
	}
	return nil
}

// errorReason is the reason for a TASK_ERROR.
func errorReason(code codes.Code, single bool) pb.Reason {
	switch denied := code == codes.PermissionDenied; {
	case denied && single:
		return pb.Reason_REASON_TASK_UNAUTHORIZED
	case denied:
		return pb.Reason_REASON_TASK_GROUP_UNAUTHORIZED
	case single:
		return pb.Reason_REASON_TASK_INVALID
	default:
		return pb.Reason_REASON_TASK_GROUP_INVALID
	}
}

// rejectLaunch answers for tasks that never reach a node. Such an update has no UUID, and is sent
// once.
func (f *framework) rejectLaunch(o launchOp, state pb.TaskState, reason pb.Reason, cause error) {
	for _, info := range o.infos {
		f.update(f.bareStatus(info.GetTaskId(), info.GetAgentId(), masterStatus(state, reason, cause.Error())))
	}
}

// accept queues the operations of an ACCEPT in their order, and declines what they leave of the offers.
// As in Mesos, the offers are used up even if nothing can be done with them.
func (m *Master) accept(f *framework, principal string, accept *mesos.Call_Accept) error {
	invalid := checkOperations(accept)
	offers, err := m.take(f, accept.GetOfferIds())
	if err != nil {
		for _, operation := range accept.GetOperations() {
			if translate.Converts(operation) {
				f.refuseOperation(operation.GetId(), "", mesos.OperationState_OPERATION_ERROR, err.Error())
			}
			for _, o := range launchOpsOf(operation) {
				f.rejectLaunch(o, pb.TaskState_TASK_DROPPED, pb.Reason_REASON_INVALID_OFFERS, err)
			}
		}
		return invalid
	}
	l := offers[0].link
	role := offers[0].role
	left := sumOf(slices.Values(offers))
	used := false
	// attempt runs one step, unless the whole call is invalid.
	attempt := func(step func() (resources.List, error)) (err error) {
		if invalid != nil {
			return invalid
		}
		left, err = step()
		used = used || err == nil
		return err
	}
	grant := m.config.Policy.Principal(principal)
	for _, operation := range accept.GetOperations() {
		if translate.Converts(operation) {
			if err := attempt(func() (resources.List, error) { return l.enqueueOperation(operation, principal, role, left) }); err != nil {
				f.refuseOperation(operation.GetId(), l.node.info.GetId(), mesos.OperationState_OPERATION_ERROR, err.Error())
			}
		}
		for _, o := range launchOpsOf(operation) {
			if err := attempt(func() (resources.List, error) { return l.enqueueLaunch(o, grant, role, left) }); err != nil {
				f.rejectLaunch(o, pb.TaskState_TASK_ERROR, errorReason(status.Code(err), o.group == nil), model.Plain(err))
			}
		}
	}
	l.addFilter(role, left, accept.GetFilters(), used)
	m.allocate(l.node)
	return invalid
}

// newLaunch translates a launch, and holds it to the principal's grant.
func (l *link) newLaunch(o launchOp, grant policy.Grant, role string) (next *launch, err error) {
	next = &launch{single: o.group == nil, token: client.NewToken(tokenLife), node: l.node.info, number: l.node.launched}
	next.token.BootId = l.node.info.GetBootId()
	if next.single {
		next.group = &pb.TaskGroup{Tasks: make([]*pb.TaskSpec, 1)}
		next.group.Tasks[0], err = translate.Task(o.infos[0], role)
	} else {
		next.group, err = translate.Group(o.group, role)
	}
	if err != nil {
		return nil, err
	}
	// What runs on the node is the group, or else the executor: its tasks are only data to it.
	running := next.group
	if info := o.infos[0].GetExecutor(); info != nil {
		if next.executor, err = translate.Executor(info, l.id, role); err != nil {
			return nil, err
		}
		running = &pb.TaskGroup{Tasks: []*pb.TaskSpec{next.executor}}
	}
	if err := grant.Confine(running, l.framework.Info.GetUser(), l.node.total); err != nil {
		return nil, err
	}
	for _, spec := range running.GetTasks() {
		if err := model.CheckVolumesWhole(translate.Claim(spec), l.node.reserved); err != nil {
			return nil, err
		}
		translate.MountPersistentVolumes(spec)
	}
	return next, nil
}

// enqueueLaunch checks a launch and puts it in the outbox. It returns what the launch leaves of the
// offers.
func (l *link) enqueueLaunch(o launchOp, grant policy.Grant, role string, offered resources.List) (left resources.List, err error) {
	next, err := l.newLaunch(o, grant, role)
	if err != nil {
		return offered, err
	}
	left = offered
	if next.executor != nil && !l.hasExecutor(next.executor.GetId()) {
		request := translate.Claim(next.executor)
		if err := checkOffered(request, left); err != nil {
			return offered, fmt.Errorf("the task's executor asks for %w", err)
		}
		left = left.Minus(request)
	}
	ids := map[string]bool{}
	for i, spec := range next.group.GetTasks() {
		t := &task{id: spec.GetId(), agent: l.node.info.GetId(), launch: next, status: masterStatus(pb.TaskState_TASK_STAGING, pb.Reason_REASON_UNSPECIFIED, "")}
		t.setSpec(spec)
		_, existing := l.framework.find(t.id, "")
		switch shortage := checkOffered(t.request, left); {
		case o.infos[i].GetAgentId().GetValue() != t.agent:
			return offered, fmt.Errorf("the task %q names another agent than the offer's, %s", t.id, t.agent)
		case existing != nil || ids[t.id]:
			return offered, fmt.Errorf("the task ID %q is in use; it is free once its task's last update is acknowledged", t.id)
		case shortage != nil:
			return offered, fmt.Errorf("the task %q asks for %w", t.id, shortage)
		case len(l.tasks) >= model.MaxLiveTasks+model.MaxEndedRecords:
			return offered, errors.New("the framework has too many tasks on this node; acknowledge their updates")
		}
		left = left.Minus(t.request)
		ids[t.id] = true
		next.tasks = append(next.tasks, t)
	}
	for _, t := range next.tasks {
		l.tasks[t.id] = t
		delete(l.framework.queries, t.id) // a kill that waits was not meant for this one
		l.tellTaskAdded(t)
	}
	l.outbox.launches[next] = true
	if next.executor != nil {
		l.outbox.executors[next.executor.GetId()]++
	}
	l.allocatedCache = nil
	l.node.beginChange()
	wait.Signal(l.wake)
	return left, nil
}

// launch sends a launch to its node. It returns an error only if the outcome is unknown, and the
// launch then stays in the outbox. A refusal becomes the last update of its tasks.
func (m *Master) launch(s *session, l *link, next *launch) error {
	if next.node.GetId() != s.id || next.node.GetBootId() != s.bootID {
		m.mu.Lock()
		defer m.mu.Unlock()
		l.failLaunch(next, pb.TaskState_TASK_GONE, pb.Reason_REASON_AGENT_RESTARTED, "its node restarted during the launch")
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
		l.failLaunch(next, state, reason, status.Convert(err).Message())
		return nil
	}
	l.dequeueLaunch(next)
	for _, view := range views {
		l.describeExecutor(view)
		if t := l.tasks[view.GetSpec().GetId()]; t != nil {
			// The subscription can bring a task's first update before this answer has named its
			// incarnation. That update was held back, and can now be matched.
			t.incarnation = view.GetIncarnation()
			if t.early != nil {
				l.receive(s.id, t.early)
				t.early = nil
			}
		}
	}
	return nil
}

func (next *launch) send(s *session, frameworkID string) ([]*pb.Task, error) {
	if next.single {
		got, err := call(s, s.LaunchTask, &pb.LaunchTaskRequest{
			FrameworkId: frameworkID, Spec: next.group.GetTasks()[0], Executor: next.executor, Token: next.token, NoWait: true,
		})
		return []*pb.Task{got.GetExecutor(), got.GetTask()}, err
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
	if code := refusal.Code(); code == codes.InvalidArgument || code == codes.AlreadyExists || code == codes.Unimplemented || code == codes.PermissionDenied {
		return pb.TaskState_TASK_ERROR, errorReason(code, next.single)
	}
	return pb.TaskState_TASK_DROPPED, pb.Reason_REASON_INVALID_OFFERS
}

// dequeueLaunch takes a launch out of the outbox.
func (l *link) dequeueLaunch(done *launch) {
	delete(l.outbox.launches, done)
	for _, t := range done.tasks {
		t.launch = nil
	}
	if id := done.executor.GetId(); l.outbox.executors[id] > 1 {
		l.outbox.executors[id]--
	} else {
		delete(l.outbox.executors, id)
	}
	l.node.endChange()
}

// failLaunch ends the tasks of a launch that will not be sent again.
func (l *link) failLaunch(failed *launch, state pb.TaskState, reason pb.Reason, message string) {
	l.dequeueLaunch(failed)
	for _, t := range failed.tasks {
		l.endTask(t, agentStatus(state, reason, message))
	}
}

// dropLaunches gives up on all that waits to be sent, but for acknowledgements and kills.
func (l *link) dropLaunches(message string) {
	for len(l.outbox.operations) > 0 {
		l.dropOperation(mesos.OperationState_OPERATION_DROPPED, message)
	}
	l.takeMessages()
	for waiting := range l.outbox.launches {
		l.failLaunch(waiting, pb.TaskState_TASK_DROPPED, pb.Reason_REASON_AGENT_DISCONNECTED, message)
	}
}
