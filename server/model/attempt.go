package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// Attempt places a unit among the runs of its task. It is empty for the first.
//
// Each attempt is a unit of its own, so the runtime's promise that a unit runs at
// most once holds for attempts too. A restart, a replacement and a rollback all
// take the same steps:
//
//  1. The next attempt's record is written. That one write decides the matter: an
//     attempt whose successor is on record is superseded, and is never shown again.
//  2. The superseded attempt is stopped, if it still runs, and released.
//  3. How it ended is copied to its successor's notes, and its record is removed.
//  4. The successor starts.
type Attempt struct {
	// First is the unit of the task's first attempt, and Previous that of the one before this.
	First    runtime.ID `json:"first,omitempty"`
	Previous runtime.ID `json:"previous,omitempty"`
	// Restarts counts the attempts before this one.
	Restarts int       `json:"restarts,omitempty"`
	At       time.Time `json:"at,omitzero"`
	// Why tells people what called for it.
	Why string `json:"why,omitempty"`
	// Retries counts the restarts that the policy has made since an operator last
	// made any, and Pause is the back-off before this attempt.
	Retries int           `json:"retries,omitempty"`
	Pause   time.Duration `json:"pause,omitempty"`
	// Revision is the unit that first had this spec, unless that is the task's first.
	Revision runtime.ID `json:"revision,omitempty"`
	// Fallback is set if the spec had yet to prove itself when the attempt was made.
	Fallback *Fallback `json:"fallback,omitempty"`
}

// Past is what a task's earlier attempts have left.
type Past struct {
	// Attempts are the last few, oldest first. The slice is replaced, never changed.
	Attempts []EndedAttempt `json:"attempts,omitempty"`
	// Usage is that of all of them.
	Usage Usage `json:"usage,omitzero"`
	// OutputEnd is where their output ends, and this attempt's begins. It is measured when the last has been released.
	OutputEnd *OutputOffsets `json:"outputEnd,omitempty"`
	// Started is true if any of them has run, and Fetched is the revision of the last that has.
	Started bool       `json:"started,omitempty"`
	Fetched runtime.ID `json:"fetched,omitempty"`
}

// EndedAttempt is what is kept of an attempt once its record is gone.
type EndedAttempt struct {
	Number    int       `json:"number"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Status is in protobuf's wire format.
	Status      []byte         `json:"status"`
	Usage       Usage          `json:"usage,omitzero"`
	OutputBegin *OutputOffsets `json:"outputBegin,omitempty"`
}

// OutputOffsets is a place in each stream of a task's log.
type OutputOffsets struct {
	Stdout int64 `json:"stdout"`
	Stderr int64 `json:"stderr"`
}

func (o *OutputOffsets) view() *pb.OutputOffsets {
	if o == nil {
		return nil
	}
	return &pb.OutputOffsets{Stdout: uint64(o.Stdout), Stderr: uint64(o.Stderr)}
}

// Usage is what processes that have ended used. It is zero if that is unknown.
type Usage struct {
	CPUTime         time.Duration `json:"cpuTime,omitempty"`
	MemoryPeakBytes uint64        `json:"memoryPeakBytes,omitempty"`
}

func (u Usage) plus(other Usage) Usage {
	return Usage{CPUTime: u.CPUTime + other.CPUTime, MemoryPeakBytes: max(u.MemoryPeakBytes, other.MemoryPeakBytes)}
}

func (u Usage) view() *pb.Usage {
	if u == (Usage{}) {
		return nil
	}
	return &pb.Usage{CpuTime: durationpb.New(u.CPUTime), MemoryPeakBytes: u.MemoryPeakBytes}
}

// NextUnit names the attempt that follows a unit. Since there is only one such
// name, an attempt cannot get two successors, however often one is asked for.
func NextUnit(unit runtime.ID) runtime.ID { return runtime.HashID("attempt", string(unit)) }

// Incarnation is the same for all attempts of a task. It also names their sandbox.
func (t *Task) Incarnation() runtime.ID { return t.incarnation(t.Unit) }

func (a Accepted) incarnation(unit runtime.ID) runtime.ID { return cmp.Or(a.Attempt.First, unit) }

// Revision names the spec that the attempt has.
func (t *Task) Revision() runtime.ID { return cmp.Or(t.Attempt.Revision, t.Incarnation()) }

// Restarted reports whether the task has had an attempt before this one.
func (t *Task) Restarted() bool { return t.Attempt.Previous != "" }

// NeedsFetch is false if an earlier attempt has put the same spec's URIs in the sandbox.
// A restart then needs no server, and keeps what the task has done to those files.
func (t *Task) NeedsFetch() bool { return t.Notes.Past.Fetched != t.Revision() }

// NeverRan reports whether the task has ended without any attempt having run, so
// that nothing in its sandbox is worth keeping.
func (t *Task) NeverRan() bool {
	return t.Ended() && t.Outcome.NotStarted != "" && !t.Notes.Past.Started && !t.Superseded
}

// successor returns the attempt that follows t with the same spec, and without a pause.
func (t *Task) successor(now time.Time, why string) Task {
	next := Task{Unit: NextUnit(t.Unit), Accepted: t.current(), Notes: Notes{Wait: &Wait{}, Past: t.AsPast()}}
	next.Notes.HealthFailure = t.Notes.HealthFailure // It may say why there is another attempt.
	next.Attempt = Attempt{
		First:    t.Incarnation(),
		Previous: t.Unit,
		Restarts: t.Attempt.Restarts,
		At:       now,
		Why:      why,
		Revision: t.Attempt.Revision,
	}
	if t.Notes.Wait == nil {
		next.Attempt.Restarts++
	} else {
		// An attempt that is superseded while it waits does not count, and passes on its place in the queue.
		next.Notes.Wait.Ticket = t.Notes.Wait.Ticket
	}
	if t.OnTrial() {
		next.Attempt.Fallback = t.Attempt.Fallback
	}
	return next
}

// current is what was accepted, with any update of the resources written into the
// spec. The next attempt is then inside the new limits from its first instruction.
func (t *Task) current() Accepted {
	accepted := t.Accepted
	accepted.GPUs = t.OwnGPUs()
	if updated := t.Notes.Allocation; updated != nil {
		accepted.Request = updated.Request
		accepted.Spec = proto.CloneOf(t.Spec)
		accepted.Spec.Resources = updated.Request.Proto()
		accepted.Spec.Limits = updated.Limits
	}
	return accepted
}

// AsPast is the Past of the attempt that follows t. Once t has ended, it lacks only OutputEnd.
func (t *Task) AsPast() Past {
	past := t.Notes.Past
	if !t.StartedAt.IsZero() {
		past.Fetched = t.Revision()
	}
	if !t.StartedAt.IsZero() || t.Ended() && t.Outcome.NotStarted == "" {
		past.Started = true
	}
	if !t.Ended() || t.Notes.Wait != nil {
		return past
	}
	end := t.statusAt(StepEnded)
	end.Message = fmt.Sprintf("%.300s", end.GetMessage())
	wire, _ := proto.Marshal(end) // This fails only for text that is not UTF-8, which no status has.
	kept := past.Attempts[max(len(past.Attempts)+1-MaxPastAttempts, 0):]
	past.Attempts = append(slices.Clone(kept), EndedAttempt{
		Number: t.Attempt.Restarts + 1, StartedAt: t.StartedAt, Status: wire, Usage: t.Notes.Usage, OutputBegin: past.OutputEnd,
	})
	past.OutputEnd = nil
	past.Usage = past.Usage.plus(t.Notes.Usage)
	return past
}

// PastAttempts shows the last few attempts before this one, oldest first.
func (t *Task) PastAttempts() (views []*pb.Attempt) {
	past := t.Notes.Past
	for i, ended := range past.Attempts {
		view := &pb.Attempt{Number: uint32(ended.Number), StartTime: timestamp(ended.StartedAt), Status: &pb.Status{}, Usage: ended.Usage.view()}
		_ = proto.Unmarshal(ended.Status, view.GetStatus()) // The record has a checksum.
		view.OutputBegin = ended.OutputBegin.view()
		view.OutputEnd = past.OutputEnd.view()
		if i+1 < len(past.Attempts) {
			view.OutputEnd = past.Attempts[i+1].OutputBegin.view()
		}
		views = append(views, view)
	}
	return views
}

// describeAttempt completes the status of a later attempt that has yet to start.
func (t *Task) describeAttempt(status *pb.Status) {
	if t.Restarted() {
		status.Reason = pb.Reason_REASON_TASK_RESTARTING
		status.Message = t.Attempt.Why
		status.Time = timestamp(t.Attempt.At)
	}
}
