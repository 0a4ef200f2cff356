package model

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	pb "tasklet/api/tasklet/v1"
)

// Step is a place in a task's sequence of updates. The numbers are stored, and
// go into UUIDs.
type Step int

// The steps. Staging has no update. Each attempt but the first begins at StepRestarting.
const (
	StepStaging    Step = 0
	StepRestarting Step = 5
	StepStarting   Step = 10
	StepRunning    Step = 20
	StepKilling    Step = 30
	StepEnded      Step = 40
	// A task's reports are numbered on from stepReports, and come before StepKilling.
	stepReports Step = 1000
)

// phase is StepRunning for a report, StepStaging for a restart, and otherwise s.
func (s Step) phase() Step {
	switch {
	case s > stepReports:
		return StepRunning
	case s == StepRestarting:
		return StepStaging
	default:
		return s
	}
}

// Staging reports whether an attempt at this step has neither started nor ended.
func (s Step) Staging() bool { return s.phase() == StepStaging }

func (s Step) precedes(other Step) bool {
	return cmp.Or(cmp.Compare(s.phase(), other.phase()), cmp.Compare(s, other)) < 0
}

// Step is how far the task has come.
func (t *Task) Step() Step {
	switch {
	case t.Ended():
		return StepEnded
	case t.IsAssigned():
		return t.Notes.Assignment.step()
	case t.StartedAt.IsZero() && t.Restarted():
		return StepRestarting
	case t.StartedAt.IsZero():
		return StepStaging
	case t.Notes.Kill.Wanted():
		return StepKilling
	case len(t.Notes.Reports) > 0:
		return t.Notes.lastReport().Step
	default:
		return StepRunning
	}
}

// StepAfter returns the first update after a step that f is to be sent.
func (t *Task) StepAfter(after Step, f Framework) (Step, bool) {
	for _, update := range t.Notes.Assignment.Updates {
		if after.precedes(update.Step) {
			return update.Step, true
		}
	}
	started := !t.StartedAt.IsZero()
	report := slices.IndexFunc(t.Notes.Reports, func(r Report) bool { return after.precedes(r.Step) })
	switch {
	case t.Superseded:
		// A restart cannot wait for a scheduler, so the next attempt's first update stands for these.
		return after, false
	case t.Restarted() && after.precedes(StepRestarting):
		return StepRestarting, true
	case started && after.precedes(StepStarting):
		return StepStarting, true
	case started && after.precedes(StepRunning):
		return StepRunning, true
	case report >= 0:
		return t.Notes.Reports[report].Step, true
	case started && after.precedes(StepKilling) && t.Notes.Kill.Announced && f.Has(pb.Capability_CAPABILITY_TASK_KILLING_STATE):
		return StepKilling, true
	case t.Ended() && after.precedes(StepEnded):
		return StepEnded, true
	}
	return after, false
}

// Head returns the oldest update that f has yet to acknowledge.
func (t *Task) Head(f Framework) (Step, bool) {
	if !f.Acknowledges() {
		return t.Step(), false
	}
	return t.StepAfter(t.Notes.Acked, f)
}

// Update is a step's update as f is to see it now.
func (t *Task) Update(step Step, f Framework) *pb.Update {
	update := t.newUpdate(t.statusAt(step), f)
	update.Uuid = t.uuid(step)
	return update
}

func (t *Task) newUpdate(status *pb.Status, f Framework) *pb.Update {
	status.State = f.Sees(status.GetState())
	return &pb.Update{
		FrameworkId: t.Framework,
		TaskId:      t.Spec.GetId(),
		Incarnation: string(t.Incarnation()),
		Status:      status,
		LatestState: f.Sees(t.Status().GetState()),
		Addresses:   t.Addresses,
	}
}

func (t *Task) uuid(step Step) []byte {
	if update, _ := t.Notes.Assignment.at(step); update.UUID != nil {
		return update.UUID
	}
	id := uuid.NewSHA1(uuid.Nil, []byte(string(t.Unit)+"/"+strconv.Itoa(int(step))))
	return id[:]
}

// WithAck returns the notes after an acknowledgement, which counts only if it
// names the head.
func (t *Task) WithAck(id []byte, f Framework) Notes {
	notes := t.Notes
	if head, ok := t.Head(f); ok && bytes.Equal(id, t.uuid(head)) {
		notes.Acked = head
	}
	return notes
}

// Reconciliation answers for a task on record. It gives the head, so that it
// never overtakes an update that is waiting.
func (t *Task) Reconciliation(f Framework, now time.Time) *pb.Update {
	status := t.Status()
	if head, ok := t.Head(f); ok {
		status = t.statusAt(head)
	}
	return t.newUpdate(reconciled(status, now), f)
}

// ReconcileAbsent answers for a task that is not on record, of which only view
// is known.
func ReconcileAbsent(view *pb.Task, f Framework, now time.Time) *pb.Update {
	status := reconciled(view.GetStatus(), now)
	status.State = f.Sees(status.GetState())
	return &pb.Update{
		FrameworkId: f.ID(),
		TaskId:      view.GetSpec().GetId(),
		Incarnation: view.GetIncarnation(),
		Status:      status,
		LatestState: status.GetState(),
	}
}

func reconciled(status *pb.Status, now time.Time) *pb.Status {
	return &pb.Status{
		State:    status.GetState(),
		Source:   pb.Source_SOURCE_MASTER,
		Reason:   pb.Reason_REASON_RECONCILIATION,
		Time:     timestamp(now),
		ExitCode: status.ExitCode, //nolint:protogetter // presence matters
		Signal:   status.GetSignal(),
		Healthy:  status.Healthy, //nolint:protogetter // likewise
		Check:    status.GetCheck(),
	}
}

// ResendAfter gives the next pause before an unacknowledged update is sent again.
func ResendAfter(last time.Duration) time.Duration {
	return min(max(2*last, 10*time.Second), 10*time.Minute)
}
