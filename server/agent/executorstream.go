package agent

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
)

// ExecutorEvent is one thing to tell an executor. Just one of its fields is set.
type ExecutorEvent struct {
	// Launch is a Mesos TaskInfo.
	Launch       []byte
	Kill         *pb.KillTaskRequest
	Acknowledged *pb.AcknowledgeRequest
	Message      *pb.ExecutorMessage
	Shutdown     bool
}

// ExecutorStream is an executor's one subscription. Launches, kills and the shutdown are not queued, but derived
// from the records, so a new stream or a new daemon says whatever the last one may not have. It is guarded by mu.
type ExecutorStream struct {
	Executor
	state *executor
	wake  chan struct{}

	// given has the tasks that the executor knows of, each with the deadline of the last kill that it was told of.
	given map[*task]time.Time
	// due has the events that were found in the last look at the tasks, and the acknowledgements.
	due      []ExecutorEvent
	messages messageQueue
	shutDown bool
}

// maxUnreadAcks ends the subscription of an executor that reports and never reads. It then sends those updates again.
const maxUnreadAcks = 1 << 16

// Subscribe ends any earlier subscription. known has the IDs of the tasks that the executor has been
// given, and has had no update of acknowledged. Any other task with no update has never reached it.
func (e Executor) Subscribe(known map[string]bool) (*ExecutorStream, error) {
	es := e.executors
	es.mu.Lock()
	defer es.mu.Unlock()
	if e.task.Ended() {
		return nil, errNotTheExecutor
	}
	s := &ExecutorStream{Executor: e, state: es.byUnit[e.task.Unit], wake: make(chan struct{}, 1), given: map[*task]time.Time{}}
	if earlier := s.state.stream; earlier != nil {
		wait.Signal(earlier.wake)
	}
	s.state.stream = s
	for t := range s.state.tasks {
		if known[t.Spec.GetId()] || !t.Step().Staging() {
			s.given[t] = time.Time{}
		}
	}
	return s, nil
}

// Close starts the time in which the executor must subscribe again, unless it has.
func (s *ExecutorStream) Close() {
	s.executors.mu.Lock()
	defer s.executors.mu.Unlock()
	s.end()
}

func (s *ExecutorStream) end() {
	if s.state.stream == s {
		s.state.stream = nil
		s.state.unsubscribed = time.Now()
		s.executors.workers.wake(s.task)
		wait.Signal(s.wake)
	}
}

// Acknowledge tells the executor that an update is on record. Without a subscription it does nothing.
func (e Executor) Acknowledge(taskID string, id []byte) {
	e.executors.mu.Lock()
	defer e.executors.mu.Unlock()
	state := e.executors.byUnit[e.task.Unit]
	if state == nil || state.stream == nil {
		return
	}
	s := state.stream
	s.due = append(s.due, ExecutorEvent{Acknowledged: &pb.AcknowledgeRequest{TaskId: taskID, Uuid: id}})
	wait.Signal(s.wake)
	if len(s.due) > maxUnreadAcks {
		s.end()
	}
}

// Next waits for an event. It returns io.EOF once the executor has ended or subscribed anew.
func (s *ExecutorStream) Next(ctx context.Context) (ExecutorEvent, error) {
	for {
		if event, err := s.pop(); event != nil {
			return *event, nil
		} else if err != nil {
			return ExecutorEvent{}, err
		}
		if err := s.executors.await(ctx, s.wake); err != nil {
			return ExecutorEvent{}, err
		}
	}
}

func (s *ExecutorStream) pop() (*ExecutorEvent, error) {
	s.executors.mu.Lock()
	defer s.executors.mu.Unlock()
	if s.state.stream != s || s.task.Ended() {
		return nil, io.EOF
	}
	if len(s.due) == 0 {
		s.findDue()
	}
	if len(s.due) > 0 {
		event := s.due[0]
		s.due = s.due[1:]
		return &event, nil
	}
	if message := s.messages.pop(); message != nil {
		return &ExecutorEvent{Message: message}, nil
	}
	return nil, nil
}

// findDue compares the records with what the executor has been told.
func (s *ExecutorStream) findDue() {
	maps.DeleteFunc(s.given, func(t *task, _ time.Time) bool { return t.Ended() })
	stopping := s.task.Notes.Kill.Wanted()
	mayLaunch := !stopping && s.task.Fitted()
	var unsent []*task
	for t, killedUnsent := range s.state.tasks {
		told, has := s.given[t]
		switch kill := t.Notes.Kill; {
		case killedUnsent:
		case !has && kill.Wanted():
			s.state.tasks[t] = true
			s.executors.workers.wake(t)
		case !has && mayLaunch && !t.paused:
			unsent = append(unsent, t)
		case has && kill.Wanted() && !told.Equal(kill.Deadline):
			s.given[t] = kill.Deadline
			s.due = append(s.due, ExecutorEvent{Kill: &pb.KillTaskRequest{
				Task:       &pb.TaskRef{TaskId: t.Spec.GetId()},
				KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(kill.Deadline.Sub(kill.At))},
			}})
		}
	}
	slices.SortFunc(unsent, func(a, b *task) int { return a.At.Compare(b.At) })
	for _, t := range unsent {
		s.given[t] = time.Time{}
		s.due = append(s.due, ExecutorEvent{Launch: t.Spec.GetMesos().GetTaskInfo()})
	}
	if stopping && !s.shutDown {
		s.shutDown = true
		s.due = append(s.due, ExecutorEvent{Shutdown: true})
	}
}
