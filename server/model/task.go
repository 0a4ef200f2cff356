// Package model is the Mesos task model. It does no I/O and reads no clock.
//
// A task's state, its updates and the next thing to do for it are all functions
// of its unit's record, so a daemon that starts afresh derives the same ones.
package model

import (
	"cmp"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
)

// DefaultGrace is the grace period of a task without a kill policy.
const DefaultGrace = 3 * time.Second

// Task is one incarnation of a task.
type Task struct {
	Unit runtime.ID
	Accepted
	Notes Notes
	runtime.Progress
	// Damage says what is wrong with the record.
	Damage string
	Done   Done
}

// Accepted is what was settled at admission. It never changes.
type Accepted struct {
	Framework   string    `json:"framework"`
	Token       string    `json:"token,omitempty"`
	TokenExpiry time.Time `json:"tokenExpiry,omitzero"`
	At          time.Time `json:"at"`
	Sandbox     string    `json:"sandbox"`
	// User, Role and Checkpoint are resolved from the framework of that moment.
	User       string `json:"user,omitempty"`
	Role       string `json:"role"`
	Checkpoint bool   `json:"checkpoint,omitempty"`
	// Pod and Origin are those of a CRI container. Origin is that API's own account of it.
	Pod    runtime.ID      `json:"pod,omitempty"`
	Origin json.RawMessage `json:"origin,omitempty"`
	// CgroupParent only serves to make the record.
	CgroupParent string `json:"-"`

	Spec    *pb.TaskSpec   `json:"-"`
	Request resources.List `json:"-"`
}

// Notes are the changing part of a task's record.
type Notes struct {
	Kill Kill `json:"kill,omitzero"`
	// Acked is the last update that was acknowledged.
	Acked Step `json:"acked,omitempty"`
	// Held keeps a CRI container from starting. Origin is CRI's own notes.
	Held   bool   `json:"held,omitempty"`
	Origin string `json:"origin,omitempty"`
}

// Kill is the intent to kill a task.
type Kill struct {
	At       time.Time `json:"at"`
	Deadline time.Time `json:"deadline"`
	Cause    KillCause `json:"cause"`
	// Announced is true if the framework wanted TASK_KILLING at the time.
	Announced bool `json:"announced,omitempty"`
	// Delivered is true once the task has been told, so that a restart does not
	// repeat a signal that many programs take the second time as "quit now".
	Delivered bool `json:"delivered,omitempty"`
}

// Wanted reports whether there is an intent at all.
func (k Kill) Wanted() bool { return k.Cause != "" }

// KillCause says who asked for a kill.
type KillCause string

// The causes.
const (
	KillRequested KillCause = "request"
	KillTeardown  KillCause = "teardown"
)

// Done is what this daemon has done for a task. Each is safe to do again, so
// none is stored.
type Done struct{ Asked, Forced, Released bool }

// Ended reports whether the task is in a terminal state.
func (t *Task) Ended() bool { return t.Outcome != nil }

// Unreadable reports whether the task's spec was lost.
func (t *Task) Unreadable() bool { return t.Spec.GetCommand() == nil && t.Spec.GetContainer() == nil }

// Settled reports whether the task has ended and nobody is owed word of it.
// Its ID is then free.
func (t *Task) Settled() bool {
	return t.Ended() && (t.Framework == DefaultFramework || t.Notes.Acked == StepEnded)
}

// WithKill returns the notes after a kill. A later kill can only bring the
// deadline forward, and its grace counts from the first.
func (t *Task) WithKill(now time.Time, policy *pb.KillPolicy, cause KillCause, f Framework) Notes {
	notes := t.Notes
	grace := DefaultGrace
	if given := cmp.Or(policy.GetGracePeriod(), t.Spec.GetKillPolicy().GetGracePeriod()); given != nil {
		grace = given.AsDuration()
	}
	switch deadline := notes.Kill.At.Add(grace); {
	case t.Ended():
	case !notes.Kill.Wanted():
		notes.Kill = Kill{At: now, Deadline: now.Add(grace), Cause: cause, Announced: f.Has(pb.Capability_CAPABILITY_TASK_KILLING_STATE)}
	case deadline.Before(notes.Kill.Deadline):
		notes.Kill.Deadline = deadline
	}
	return notes
}

// Observe takes in what the runtime says. A task never goes back, and an
// outcome is never replaced.
func (t *Task) Observe(unit runtime.Unit) {
	t.Damage = cmp.Or(unit.Damage, t.Damage)
	t.Workload = cmp.Or(t.Workload, unit.Workload)
	if t.Ended() {
		return
	}
	if t.StartedAt.IsZero() && !unit.StartedAt.IsZero() {
		t.PID, t.StartedAt, t.Addresses = unit.PID, unit.StartedAt, unit.Addresses
	}
	t.Outcome = unit.Outcome
}

// View is the task as the API shows it.
func (t *Task) View() *pb.Task {
	view := &pb.Task{
		FrameworkId: t.Framework,
		Incarnation: string(t.Unit),
		Spec:        t.Spec,
		Status:      t.Status(),
		Pid:         uint32(t.PID),
		Workload:    t.Workload,
		Sandbox:     t.Sandbox,
		CreateTime:  timestamp(t.At),
		StartTime:   timestamp(t.StartedAt),
		Damage:      t.Damage,
		Addresses:   t.Addresses,
	}
	if t.Ended() {
		view.FinishTime = timestamp(t.Outcome.FinishedAt)
		if t.Outcome.NotStarted != "" {
			view.Sandbox, view.Workload = "", ""
		}
	}
	return view
}

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
