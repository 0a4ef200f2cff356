package model

import (
	"cmp"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/disk"
)

// DefaultGrace is the grace period of a task without a kill policy.
const DefaultGrace = 3 * time.Second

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
	// Final is true if a client has asked for a kill since. No attempt then follows, whatever the Cause.
	Final bool `json:"final,omitempty"`
	// Detail is for people, and goes with KillGroup, KillUnhealthy and KillDisk.
	Detail string  `json:"detail,omitempty"`
	Disk   DiskUse `json:"disk,omitzero"`
}

// DiskUse is a measurement against a limit or, with Filled, against the node's disk.
type DiskUse struct {
	UsedBytes  int64 `json:"usedBytes"`
	LimitBytes int64 `json:"limitBytes"`
	UsedInodes int64 `json:"usedInodes,omitempty"`
	// Filled is what the node's disk ran short of.
	Filled disk.Resource `json:"filled,omitempty"`
	// InVolumes is true if it is the group's volumes that filled it.
	InVolumes bool `json:"inVolumes,omitempty"`
	// InNamedVolume is true if it is one of those, of which nothing is ever removed.
	InNamedVolume bool `json:"inNamedVolume,omitempty"`
	// Refused is true if writes may have failed. A task that exits by itself then has
	// not done its work, whatever its exit code says.
	Refused bool `json:"refused,omitempty"`
}

// Wanted reports whether there is an intent at all.
func (k Kill) Wanted() bool { return k.Cause != "" }

// KillCause says who asked for a kill, or why.
type KillCause string

// The causes.
const (
	KillRequested KillCause = "request"
	KillTeardown  KillCause = "teardown"
	KillDrain     KillCause = "drain"
	// KillGone is a drain that marks the node gone.
	KillGone      KillCause = "gone"
	KillGroup     KillCause = "group"
	KillUnhealthy KillCause = "unhealthy"
	KillOverdue   KillCause = "overdue"
	KillDisk      KillCause = "disk"
	// KillSuperseded makes way for the next attempt.
	KillSuperseded KillCause = "superseded"
	// KillUnsubscribed is for an executor that has passed the SubscribeTimeout.
	KillUnsubscribed KillCause = "unsubscribed"
	// KillDaemonDeaths is for a launch that has reached MaxDaemonDeaths.
	KillDaemonDeaths KillCause = "daemon-deaths"
)

// WithKill returns the notes after a kill. A later kill can only bring the
// deadline forward, and its grace counts from the first.
func (t *Task) WithKill(now time.Time, policy *pb.KillPolicy, cause KillCause, f Framework) Notes {
	notes := t.Notes
	grace := durationOr(cmp.Or(policy.GetGracePeriod(), t.Spec.GetKillPolicy().GetGracePeriod()), DefaultGrace)
	switch deadline := notes.Kill.At.Add(grace); {
	case t.Ended():
	case !notes.Kill.Wanted():
		notes.Kill = Kill{At: now, Deadline: now.Add(grace), Cause: cause, Announced: f.Has(pb.Capability_CAPABILITY_TASK_KILLING_STATE)}
	case deadline.Before(notes.Kill.Deadline):
		notes.Kill.Deadline = deadline
	}
	if !t.Ended() && cause == KillRequested && notes.Kill.Cause != cause {
		notes.Kill.Final = true
	}
	return notes
}

// WithDiskUse returns the notes after a measurement of what, which ends the
// task at once if it is over the limit.
func (t *Task) WithDiskUse(now time.Time, use DiskUse, what string) Notes {
	notes := t.Notes
	if use.LimitBytes > 0 && use.UsedBytes > use.LimitBytes && t.Step().phase() == StepRunning {
		notes.Kill = Kill{At: now, Deadline: now, Cause: KillDisk, Detail: what, Disk: use}
	}
	return notes
}

// WithFetchOverLimit returns the notes after a fetch has stopped at the task's disk limit.
func (t *Task) WithFetchOverLimit(now time.Time, use DiskUse) Notes {
	notes := t.Notes
	if !t.Ended() && !notes.Kill.Wanted() {
		notes.Kill = Kill{At: now, Deadline: now, Cause: KillDisk, Detail: "its fetched files", Disk: use}
	}
	return notes
}

// DueKill is the kill that should be in the task's record now. It is the one that
// is there, unless a teardown, a drain, the next attempt, a time limit, its group's
// failure or the daemon's deaths call for a new one, or for an earlier deadline.
func (t *Task) DueKill(now time.Time, f Framework) Kill {
	kill := t.Notes.Kill
	due := t.due()
	switch drain := t.External.Drain; {
	case t.Ended():
	case !kill.Wanted() && f.TearingDown:
		kill = t.WithKill(now, nil, KillTeardown, f).Kill
	case drain != nil:
		kill = drain.dueKill(t, now, f)
	case kill.Wanted():
	case t.Superseded:
		kill = t.WithKill(now, nil, KillSuperseded, f).Kill
	case t.Launching() && t.Notes.DaemonDeaths >= MaxDaemonDeaths:
		kill = Kill{At: now, Deadline: now, Cause: KillDaemonDeaths}
	case !due.IsZero() && !now.Before(due):
		kill = Kill{At: now, Deadline: now, Cause: KillOverdue}
	case !t.subscribeBy().IsZero() && !now.Before(t.subscribeBy()):
		kill = Kill{At: now, Deadline: now, Cause: KillUnsubscribed}
	case t.External.GroupFailure != "":
		kill = t.WithKill(now, nil, KillGroup, f).Kill
		kill.Detail = t.External.GroupFailure
	}
	return kill
}

// due is when the task's max_completion_time ends, or zero.
func (t *Task) due() time.Time {
	most := t.Spec.GetMaxCompletionTime().AsDuration()
	if most <= 0 || t.StartedAt.IsZero() {
		return time.Time{}
	}
	return t.StartedAt.Add(most)
}
