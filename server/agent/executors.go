package agent

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Executors links custom executors to their tasks, and takes what they report. All that must
// last is in the records of both, as model/executor.go describes. Its own state is under mu.
type Executors struct {
	*core
	agent   *Agent
	table   *taskTable
	workers *workers

	// byUnit has each executor that is live, or that a live task is assigned to.
	byUnit map[runtime.ID]*executor
}

type executor struct {
	// tasks has the live ones. A value is true if the task was killed before the executor had it.
	tasks map[*task]bool
	// stream is nil while the executor is not subscribed, which it has been since unsubscribed.
	stream       *ExecutorStream
	unsubscribed time.Time
}

// endpoint is where executors subscribe.
func (es *Executors) endpoint() (string, error) {
	if _, can := es.rt.(runtime.Connections); !can || es.config.ServeExecutors == nil {
		return "", status.Errorf(codes.Unimplemented, "custom executors are not supported on %s; give the task a command", es.rt.Info().OS)
	}
	address, err := es.config.ServeExecutors(es.agent)
	if err != nil {
		return "", status.Errorf(codes.FailedPrecondition, "cannot serve custom executors: %v; give taskletd another --executor-address", err)
	}
	return address, nil
}

// resume serves the executors that an earlier daemon started.
func (es *Executors) resume() {
	es.mu.Lock()
	defer es.mu.Unlock()
	if len(es.byUnit) > 0 {
		es.retryInBackground("serve the executors", func(context.Context) error {
			_, err := es.endpoint()
			return err
		})
	}
}

// update follows a change to a task, which may matter to its executor or to its tasks. The caller must hold mu.
func (es *Executors) update(t *task) {
	unit := t.Executor
	if t.IsExecutor() {
		unit = t.Unit
	} else if !t.IsAssigned() {
		return
	}
	e := es.byUnit[unit]
	if e == nil {
		e = &executor{tasks: map[*task]bool{}, unsubscribed: time.Now()}
		es.byUnit[unit] = e
	}
	own := es.table.byUnit[unit]
	if _, known := e.tasks[t]; t.IsAssigned() && known == (t.Ended() || t.removed) {
		if known {
			delete(e.tasks, t)
		} else {
			e.tasks[t] = false
		}
		if own != nil {
			es.describe(own, &own.External) // Its worker may be busy, and the stream must not act on the old sum.
			es.workers.wake(own)
		}
	}
	if e.stream != nil {
		wait.Signal(e.stream.wake)
	}
	if own != nil && !own.Ended() {
		return
	}
	if len(e.tasks) == 0 {
		delete(es.byUnit, unit)
	}
	if t.IsExecutor() {
		for assigned := range e.tasks {
			es.workers.wake(assigned)
		}
	}
}

// describe adds what its executor means for a task, or its tasks for an executor. The caller must hold mu.
func (es *Executors) describe(t *task, state *model.ExternalState) {
	if t.IsAssigned() && !t.Ended() {
		switch own := es.table.byUnit[t.Executor]; {
		case own == nil:
			state.End = t.EndWithExecutor(nil)
		case es.byUnit[t.Executor].tasks[t]:
			state.End = t.EndUnsent()
		case own.Ended():
			state.End = t.EndWithExecutor(&own.Task)
		}
		return
	}
	e := es.byUnit[t.Unit]
	if e == nil {
		state.HasTasks = false
		return
	}
	var requests []resources.List
	for assigned := range e.tasks {
		requests = append(requests, assigned.Request)
	}
	state.Assigned = resources.Add(requests...)
	state.HasTasks = len(requests) > 0
	if e.stream == nil {
		state.UnsubscribedSince = e.unsubscribed
	}
}

// findToJoin returns the live executor that a launch names, or nil if there is none. The caller must hold mu.
func (es *Executors) findToJoin(frameworkID string, spec *pb.TaskSpec) (*task, error) {
	t := es.table.latest[history.KeyOf(frameworkID, spec.GetId())]
	if t == nil || t.Settled() {
		return nil, nil
	}
	if err := t.CheckJoinable(spec); err != nil {
		return nil, err
	}
	if len(es.byUnit[t.Unit].tasks) >= model.MaxExecutorTasks {
		return nil, status.Errorf(codes.ResourceExhausted, "%q has its limit of %d live tasks; use another executor", spec.GetId(), model.MaxExecutorTasks)
	}
	return t, nil
}

// viewOf shows the executor of a task. It is nil if either has no record any more.
func (es *Executors) viewOf(assigned *pb.Task) *pb.Task {
	es.mu.Lock()
	defer es.mu.Unlock()
	if t := es.table.byIncarnation[runtime.ID(assigned.GetIncarnation())]; t != nil && es.table.byUnit[t.Executor] != nil {
		return es.table.byUnit[t.Executor].view()
	}
	return nil
}

// noteEnd ends a task that its executor will never report on.
func (es *Executors) noteEnd(t *task) error {
	es.mu.Lock()
	var state model.ExternalState
	es.describe(t, &state)
	es.mu.Unlock()
	if state.End == nil {
		return nil
	}
	return es.record(t, nil, state.End)
}

// record adds an update to a task's notes. As with any task, its end is on disk before it is shown.
func (es *Executors) record(t *task, id []byte, given *pb.Status) error {
	t.recordMu.Lock()
	defer t.recordMu.Unlock()
	es.mu.Lock()
	after := t.Task
	notes, err := t.WithExecutorUpdate(time.Now(), id, given, t.owner.Framework)
	es.mu.Unlock()
	if err != nil || after.Ended() {
		return err
	}
	if after.SetNotes(notes); after.Ended() {
		es.workers.commit(resultOf(after))
	}
	if err := es.table.writeNotes(t, func() model.Notes { return notes }); err != nil {
		return err
	}
	if after.Ended() {
		es.workers.reportEnd(t)
	}
	return nil
}

// Executor is a live executor, for a caller that is one of its own processes.
type Executor struct {
	executors *Executors
	task      *task
}

// errNotTheExecutor does not tell a stranger which executors there are.
var errNotTheExecutor = status.Error(codes.PermissionDenied, "the caller is not a process of a live executor with that ID")

// Authenticate finds the executor that a caller claims to be. The caller's end of the TCP connection
// must be open in a process of that executor. Nothing is asked of the caller, since most libraries send no token.
func (es *Executors) Authenticate(ctx context.Context, ref *pb.TaskRef, caller, server netip.AddrPort) (Executor, error) {
	es.mu.Lock()
	t := es.table.latest[history.KeyOf(ref.GetFrameworkId(), ref.GetTaskId())]
	es.mu.Unlock()
	if t == nil || !t.IsExecutor() {
		return Executor{}, errNotTheExecutor
	}
	// Its process can call before its launch has returned.
	if err := es.await(ctx, t.started); err != nil {
		return Executor{}, err
	}
	has, err := es.rt.(runtime.Connections).HasConnection(ctx, t.Unit, caller, server)
	if err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
		return Executor{}, unavailable("find the caller's process", err)
	} else if !has {
		return Executor{}, errNotTheExecutor
	}
	return Executor{executors: es, task: t}, nil
}

// Info is its Mesos ExecutorInfo.
func (e Executor) Info() []byte { return e.task.Spec.GetMesos().GetExecutorInfo() }

// Incarnation tells it from earlier executors of its ID.
func (e Executor) Incarnation() string { return string(e.task.Unit) }

// Report puts an update on record, and then has it acknowledged to the executor. An update of
// a task that has ended is only acknowledged.
func (e Executor) Report(taskID string, id []byte, given *pb.Status) error {
	es := e.executors
	es.mu.Lock()
	t := es.table.latest[history.KeyOf(e.task.Framework, taskID)]
	isLive := t != nil && !t.Ended()
	es.mu.Unlock()
	if isLive && t.Executor != e.task.Unit {
		return status.Errorf(codes.PermissionDenied, "the task %q is not this executor's", taskID)
	} else if isLive {
		return es.record(t, id, given)
	}
	return nil
}

// SendToScheduler passes a message to the framework's subscribers. It is dropped if they are too far behind.
func (e Executor) SendToScheduler(data []byte) error {
	if err := model.CheckMessage(data); err != nil {
		return err
	}
	e.executors.mu.Lock()
	defer e.executors.mu.Unlock()
	for s := range e.task.owner.subscribers {
		if !s.watching {
			s.messages.push(&pb.ExecutorMessage{TaskId: e.task.Spec.GetId(), Data: data})
			wait.Signal(s.wake)
		}
	}
	return nil
}

// SendToExecutor passes a message to an executor. It is dropped unless that is subscribed.
func (es *Executors) SendToExecutor(req *pb.SendMessageRequest) error {
	if err := model.CheckMessage(req.GetData()); err != nil {
		return err
	}
	t, err := es.table.findLive(req.GetExecutor())
	if err != nil {
		return err
	}
	es.mu.Lock()
	defer es.mu.Unlock()
	if e := es.byUnit[t.Unit]; e != nil && e.stream != nil {
		e.stream.messages.push(&pb.ExecutorMessage{Data: req.GetData()})
		wait.Signal(e.stream.wake)
	}
	return nil
}

// messageQueue has the messages that wait for one reader.
type messageQueue struct {
	waiting []*pb.ExecutorMessage
	bytes   int
}

// push drops a message that there is no room for. Mesos does not promise that one arrives either.
func (q *messageQueue) push(message *pb.ExecutorMessage) {
	const mostWaiting, mostBytes = 4096, 4 * model.MaxMessageBytes
	if len(q.waiting) < mostWaiting && q.bytes+len(message.GetData()) <= mostBytes {
		q.waiting = append(q.waiting, message)
		q.bytes += len(message.GetData())
	}
}

// pop returns nil if no message waits.
func (q *messageQueue) pop() *pb.ExecutorMessage {
	if len(q.waiting) == 0 {
		return nil
	}
	message := q.waiting[0]
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	q.bytes -= len(message.GetData())
	return message
}
