package model

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// A custom executor is a task like any other, with a process and a workload. The tasks that are
// assigned to it have a record each, and nothing else: their units never start. Their states are what
// the executor has reported, which is kept in their notes until the framework has acknowledged it.

// SubscribeTimeout is how long an executor may run without a subscription.
const SubscribeTimeout = time.Minute

// ExecutorUpdate is one status of an assigned task.
type ExecutorUpdate struct {
	Step Step `json:"step"`
	// UUID is the executor's. It is nil for an end that the node has given the task.
	UUID []byte `json:"uuid,omitempty"`
	// Status is a Status in protobuf's wire format.
	Status []byte `json:"status"`
}

// Assignment is the notes of an assigned task. Its slices are replaced, never changed.
type Assignment struct {
	// Updates has those that the framework has not acknowledged, and always the last.
	Updates []ExecutorUpdate `json:"updates,omitempty"`
	// Seen has the last UUIDs. An executor sends an update again if a crash has kept the acknowledgement from it.
	Seen      [][]byte  `json:"seen,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// IsExecutor reports whether the task is a custom executor.
func (a Accepted) IsExecutor() bool { return len(a.Spec.GetMesos().GetExecutorInfo()) > 0 }

// IsAssigned reports whether a custom executor runs the task.
func (a Accepted) IsAssigned() bool { return isAssigned(a.Spec) }

func isAssigned(spec *pb.TaskSpec) bool { return len(spec.GetMesos().GetTaskInfo()) > 0 }

// CheckAssignment validates how a launch's task and its executor, which may be nil, go together.
func CheckAssignment(spec, executor *pb.TaskSpec) error {
	bare := &pb.TaskSpec{
		Id: spec.GetId(), Name: spec.GetName(), Role: spec.GetRole(), Labels: spec.GetLabels(), Resources: spec.GetResources(),
		KillPolicy: spec.GetKillPolicy(), Mesos: spec.GetMesos(), Unprivileged: spec.GetUnprivileged(),
	}
	switch {
	case len(spec.GetMesos().GetExecutorInfo()) > 0:
		return invalid("an executor is launched only with a task; give its spec as the launch's executor")
	case isAssigned(spec) != (executor != nil):
		return invalid("a task with a task_info needs an executor, and only such a task can have one")
	case executor == nil:
		return nil
	case len(executor.GetMesos().GetExecutorInfo()) == 0 || isAssigned(executor) || executor.GetId() == spec.GetId():
		return invalid("an executor needs an executor_info, no task_info, and an ID that is not its task's")
	case !proto.Equal(spec, bare):
		return invalid("a task of an executor can have only an ID, a name, a role, labels, resources and a kill policy")
	}
	return nil
}

// CheckJoinable refuses to give a live executor a task that was meant for a different one.
func (t *Task) CheckJoinable(wanted *pb.TaskSpec) error {
	switch {
	case !bytes.Equal(t.Spec.GetMesos().GetExecutorInfo(), wanted.GetMesos().GetExecutorInfo()) || t.Spec.GetRole() != wanted.GetRole():
		return invalid("the task's executor differs from the one that runs as %q; give it the same ExecutorInfo, or another executor ID", wanted.GetId())
	case t.Ended() || t.Notes.Kill.Wanted():
		return status.Errorf(codes.FailedPrecondition, "%q is shutting down; launch the task again once it has ended", wanted.GetId())
	}
	return nil
}

// SetNotes replaces the task's notes. They are all that says when an assigned task has ended.
func (t *Task) SetNotes(notes Notes) {
	t.Notes = notes
	if ended := notes.Assignment.EndedAt; !ended.IsZero() {
		t.Outcome = &runtime.Outcome{FinishedAt: ended}
	}
}

// IsTerminal reports whether a state is a task's last.
func IsTerminal(state pb.TaskState) bool {
	switch state {
	case pb.TaskState_TASK_STATE_UNSPECIFIED, pb.TaskState_TASK_STAGING, pb.TaskState_TASK_STARTING, pb.TaskState_TASK_RUNNING,
		pb.TaskState_TASK_KILLING, pb.TaskState_TASK_UNREACHABLE, pb.TaskState_TASK_UNKNOWN:
		return false
	default:
		return true
	}
}

// ErrBacklog refuses an update of a task whose framework is far behind. The last one is never refused.
var ErrBacklog = status.Error(codes.Unavailable, "too many updates of the task wait for its framework; send this one again later")

// WithExecutorUpdate returns the notes after an update. One that is repeated, or comes after the end, changes nothing.
func (t *Task) WithExecutorUpdate(now time.Time, id []byte, given *pb.Status, f Framework) (Notes, error) {
	const mostSeen, overheadBytes = 64, 100
	notes := t.Notes
	old := notes.Assignment
	if t.Ended() || slices.ContainsFunc(old.Seen, func(seen []byte) bool { return bytes.Equal(seen, id) }) {
		return notes, nil
	}
	encoded, err := proto.Marshal(given)
	if err != nil {
		return notes, invalid("the update has text that is not UTF-8")
	} else if len(encoded) > MaxExecutorUpdateBytes {
		return notes, invalid("the update is %d bytes, over the limit of %d; send large data in a MESSAGE", len(encoded), MaxExecutorUpdateBytes)
	}

	next := old
	next.Updates = nil
	backlog := len(encoded)
	for _, update := range old.Updates {
		if f.Acknowledges() && notes.Acked.precedes(update.Step) {
			next.Updates = append(next.Updates, update)
			backlog += len(update.Status) + overheadBytes
		}
	}
	update := ExecutorUpdate{Step: max(old.step(), stepReports) + 1, UUID: id, Status: encoded}
	if IsTerminal(given.GetState()) {
		update.Step = StepEnded
		next.EndedAt = now
	} else if backlog > MaxExecutorBacklogBytes {
		return notes, ErrBacklog
	}
	next.Updates = append(next.Updates, update)
	if id != nil {
		next.Seen = append(slices.Clone(old.Seen[max(len(old.Seen)+1-mostSeen, 0):]), id)
		next.StartedAt = earliest(old.StartedAt, now)
	}
	notes.Assignment = next
	return notes, nil
}

// step is that of the last update.
func (a Assignment) step() Step {
	if len(a.Updates) == 0 {
		return StepStaging
	}
	return a.Updates[len(a.Updates)-1].Step
}

// at is false if no update has that step.
func (a Assignment) at(step Step) (ExecutorUpdate, bool) {
	for _, update := range a.Updates {
		if update.Step == step {
			return update, true
		}
	}
	return ExecutorUpdate{}, false
}

func (u ExecutorUpdate) status() *pb.Status {
	decoded := &pb.Status{}
	_ = proto.Unmarshal(u.Status, decoded) // The record has a checksum.
	return decoded
}

// EndWithExecutor is the last status of a live task whose executor has ended. A nil executor has no record.
func (t *Task) EndWithExecutor(executor *Task) *pb.Status {
	end := &pb.Status{State: pb.TaskState_TASK_GONE, Source: pb.Source_SOURCE_AGENT, Reason: pb.Reason_REASON_EXECUTOR_TERMINATED}
	if executor == nil {
		end.Message = "its executor's record is lost"
		return end
	}
	cause := executor.Status()
	end.Message = "its executor has ended: " + cause.GetMessage()
	end.Time = cause.GetTime()
	end.OutOfMemory = cause.GetOutOfMemory()
	end.OutOfDisk = cause.GetOutOfDisk()
	if cause.GetReason() != pb.Reason_REASON_UNSPECIFIED {
		end.Reason = cause.GetReason()
	}
	switch state := cause.GetState(); {
	case state == pb.TaskState_TASK_GONE || state == pb.TaskState_TASK_GONE_BY_OPERATOR:
		end.State = state
	case t.Notes.Kill.Wanted():
		end.State = pb.TaskState_TASK_KILLED
	default:
		end.State = pb.TaskState_TASK_FAILED
	}
	return end
}

// EndUnsent is the last status of a task that was killed before its executor had it.
func (t *Task) EndUnsent() *pb.Status {
	end := &pb.Status{Time: timestamp(t.Notes.Kill.At)}
	t.Notes.Kill.explain(end, false, "")
	return end
}

// Fitted reports whether an executor's memory limit has room for all its tasks, which it is not given until then.
func (t *Task) Fitted() bool {
	given := t.Done.Limits
	wanted := t.Allocation().Runtime().MemoryLimitBytes
	return given != nil && (given.MemoryLimitBytes == 0 || wanted != 0 && given.MemoryLimitBytes >= wanted)
}

func (t *Task) needsFit() bool {
	return t.IsExecutor() && t.Phase() == runtime.Running && (t.Done.Limits == nil || *t.Done.Limits != t.Allocation().Runtime())
}

// subscribeBy is when an executor is killed for want of a subscription, or zero.
func (t *Task) subscribeBy() time.Time {
	since := t.External.UnsubscribedSince
	if since.IsZero() || t.StartedAt.IsZero() {
		return time.Time{}
	}
	if since.Before(t.StartedAt) {
		since = t.StartedAt
	}
	return since.Add(SubscribeTimeout)
}

// CheckMessage validates one between a scheduler and an executor.
func CheckMessage(data []byte) error {
	if len(data) > MaxMessageBytes {
		return invalid("the message is %d bytes, over the limit of %d; split it", len(data), MaxMessageBytes)
	}
	return nil
}
