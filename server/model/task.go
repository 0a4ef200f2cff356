// Package model is the Mesos task model. It makes taskletd's decisions, which
// package agent carries out. It does no I/O and reads no clock.
//
// A task's state, its updates and the next thing to do for it are all functions
// of its unit's record, so a daemon that starts afresh derives the same ones.
package model

import (
	"cmp"
	"encoding/json"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
)

// Task is one attempt of a task. Most tasks have only one.
type Task struct {
	Unit runtime.ID
	Accepted
	Notes Notes
	runtime.Progress
	// Damage says what is wrong with the record.
	Damage string
	// Interrupted is true of a launch in whose download an earlier daemon died, until that is in the Notes.
	Interrupted bool
	// ResumeAt is the end of its DownloadPause.
	ResumeAt time.Time
	// Superseded is true once the next attempt has a record.
	Superseded bool
	// GivenGPUs are those that the queue has given it, until they are in the Notes.
	GivenGPUs []string
	Done      Done
	External  ExternalState
}

// ExternalState is what other records mean for a task.
type ExternalState struct {
	// Drain is nil unless the node is draining.
	Drain *Drain
	// GroupFailure is that of a member of its group, and GroupLive is true if any has not ended.
	GroupFailure string
	GroupLive    bool
	// Preceded is true while the attempt before it has a record.
	Preceded bool
	// Assigned is the sum of the requests of an executor's live tasks, and HasTasks is true if it has any.
	Assigned resources.List
	HasTasks bool
	// UnsubscribedSince is zero unless the task is an executor that has no subscription.
	UnsubscribedSince time.Time
	// End is set for an assigned task that its executor will never report on.
	End *pb.Status
}

// Accepted is what was settled at admission. It never changes.
type Accepted struct {
	Framework   string    `json:"framework"`
	Token       string    `json:"token,omitempty"`
	TokenExpiry time.Time `json:"tokenExpiry,omitzero"`
	At          time.Time `json:"at"`
	Sandbox     string    `json:"sandbox"`
	// DynamicUser is set for a task that has no image, and no User.
	DynamicUser runtime.UserID `json:"dynamicUser,omitempty"`
	// User, Role and Checkpoint are resolved from the framework and the node of that moment.
	User       string  `json:"user,omitempty"`
	Role       string  `json:"role"`
	Checkpoint bool    `json:"checkpoint,omitempty"`
	Group      *Group  `json:"group,omitempty"`
	Attempt    Attempt `json:"attempt,omitzero"`
	// Executor is the unit of the custom executor that the task is assigned to.
	Executor runtime.ID `json:"executor,omitempty"`
	// GPUs names the CDI devices that are the task's alone, unless it was queued. See Task.OwnGPUs.
	GPUs []string `json:"gpus,omitempty"`
	// Pod and CRISpec are those of a CRI container. Only package cri can read CRISpec.
	Pod     runtime.ID      `json:"pod,omitempty"`
	CRISpec json.RawMessage `json:"origin,omitempty"`
	// CgroupParent only serves to make the record.
	CgroupParent string `json:"-"`

	Spec    *pb.TaskSpec   `json:"-"`
	Request resources.List `json:"-"`
	// Claim is Request with each part under its reservation.
	Claim resources.List `json:"-"`
}

// Notes are the changing part of a task's record.
type Notes struct {
	Kill Kill `json:"kill,omitzero"`
	// Acked is the last update that was acknowledged.
	Acked Step `json:"acked,omitempty"`
	// Reports are the last few, oldest first. The slice is replaced, never changed.
	Reports []Report `json:"reports,omitempty"`
	// HealthFailure and CheckFailure are the last of each check.
	HealthFailure CheckFailure `json:"healthFailure,omitzero"`
	CheckFailure  CheckFailure `json:"checkFailure,omitzero"`
	// Allocation is nil until the task's resources are updated.
	Allocation *Allocation `json:"allotment,omitempty"`
	// Previous is what to go back to if the OS refuses Allocation. It is nil once the OS has taken that.
	Previous *Allocation `json:"previous,omitempty"`
	// Signalled names the last signal that a client sent.
	Signalled string `json:"signalled,omitempty"`
	// Downloading is true while the daemon gets its image or its URIs, and DaemonDeaths
	// counts the daemons that died meanwhile.
	Downloading  bool `json:"downloading,omitempty"`
	DaemonDeaths int  `json:"daemonDeaths,omitempty"`
	// Wait is nil once nothing holds the attempt back.
	Wait *Wait `json:"wait,omitempty"`
	Past Past  `json:"past,omitzero"`
	// GPUs are those that it was given when it left the queue.
	GPUs []string `json:"gpus,omitempty"`
	// Proven is true once a replacement has passed its trial.
	Proven bool `json:"proven,omitempty"`
	// Assignment is for a task that a custom executor runs.
	Assignment Assignment `json:"assignment,omitzero"`
	// Usage is noted when the attempt has ended.
	Usage Usage `json:"usage,omitzero"`
	// AwaitingStart is true of a CRI container until StartContainer is called.
	AwaitingStart bool `json:"held,omitempty"`
	// CRINotes is a versioned document with ContainerNotes, and what package cri adds to them.
	CRINotes string `json:"origin,omitempty"`
}

// Done is what this daemon has done for a task. Each is safe to do again, so
// none is stored.
type Done struct {
	StoppedGracefully, StoppedForcibly, Resized, Released, GivenRoom bool
	// Deadline is the last that the runtime was given.
	Deadline time.Time
	// Limits is nil until an executor has been given some.
	Limits *runtime.Limits
}

// Ended reports whether the task is in a terminal state.
func (t *Task) Ended() bool { return t.Outcome != nil }

// Unreadable reports whether the task's spec was lost.
func (t *Task) Unreadable() bool {
	return t.Spec.GetCommand() == nil && t.Spec.GetContainer() == nil && !t.IsAssigned()
}

// Settled reports whether the task has ended and nobody is owed word of it.
// Its ID is then free.
func (t *Task) Settled() bool {
	return t.Ended() && (t.Superseded || t.Framework == DefaultFramework || t.Notes.Acked == StepEnded)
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
		t.PID = unit.PID
		t.StartedAt = unit.StartedAt
		t.Addresses = unit.Addresses
	}
	t.Outcome = unit.Outcome
}
