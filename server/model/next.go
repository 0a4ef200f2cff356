package model

import (
	"time"

	"tasklet/runtime"
)

// Action is something to do for a task.
type Action string

// The actions.
const (
	// Idle means that there is nothing to do now.
	Idle Action = ""
	// Start runs the task.
	Start Action = "start"
	// NoteInterruption comes before a launch is taken up again.
	NoteInterruption Action = "recover"
	// NoteKill puts the task's DueKill in its record. A kill is noted before any signal
	// is sent, so that its cause and deadline outlive the daemon.
	NoteKill Action = "note the kill of"
	// EndWait notes that an attempt has room, and that its back-off is over.
	EndWait Action = "end the wait of"
	// NoteProof notes that a replacement has run for long enough to be kept.
	NoteProof Action = "end the trial of"
	// HandOver leaves a superseded attempt's end in its successor's record, and removes its own.
	HandOver Action = "hand over"
	// Resize sets the limits on record again, in case a crash came before that.
	Resize Action = "resize"
	// Fit sets an executor's limits to what it and its tasks have asked for.
	Fit Action = "fit the limits of"
	// NoteEnd ends an assigned task with the status that its ExternalState has.
	NoteEnd Action = "note the end of"
	// SetDeadline gives the runtime the end of the grace period, so that it holds without a daemon.
	SetDeadline Action = "set the deadline of"
	// StopGracefully asks the task to end, and StopForcibly ends it.
	StopGracefully Action = "stop"
	StopForcibly   Action = "kill"
	// Release removes the workload and writes the history.
	Release Action = "release"
	// Abandon notes that no framework is left to acknowledge the task's end.
	Abandon Action = "abandon"
	// Destroy removes the record.
	Destroy Action = "destroy"
)

// Next is the transition function: what to do now or, with Idle, when to ask
// again. A zero time means when something changes.
func (t *Task) Next(now time.Time, f Framework) (Action, time.Time) {
	kill := t.Notes.Kill
	never := time.Time{}
	if t.Ended() {
		switch {
		case !t.Done.Released:
			return Release, never
		case t.Superseded:
			return HandOver, never
		case !t.Settled() && f.TearingDown:
			return Abandon, never
		case !t.Settled(), t.External.GroupLive, t.External.HasTasks:
			// The record stays while an update is owed. A member's stays while its group
			// lives, since a group with a record missing can be taken for half made.
			// An executor's stays until its tasks have been told why it ended.
			return Idle, never
		case now.Before(t.TokenExpiry):
			// A repeated launch must find this task, or it would run again.
			return Idle, t.TokenExpiry
		default:
			return Destroy, never
		}
	}
	switch {
	case t.DueKill(now, f) != kill:
		return NoteKill, never
	case t.External.End != nil:
		return NoteEnd, never
	case t.IsAssigned():
		// Its executor is told of a kill through its subscription, and decides what comes of it.
		return Idle, never
	case t.External.Preceded:
		// Even a kill waits, so that the task does not end while an earlier attempt runs.
		return Idle, never
	case !kill.Wanted() && t.Notes.Wait != nil:
		return t.nextWhileWaiting(now)
	case t.Launching() && t.Interrupted:
		return NoteInterruption, never
	case t.Launching() && now.Before(t.ResumeAt):
		return Idle, t.ResumeAt
	case t.Launching():
		return Start, never
	case !kill.Wanted() && t.Notes.Allocation != nil && (!t.Done.Resized || t.Notes.Previous != nil):
		return Resize, never
	case !kill.Wanted() && t.needsFit():
		return Fit, never
	case !kill.Wanted() && !t.trialEnd().IsZero() && !now.Before(t.trialEnd()):
		return NoteProof, never
	case !kill.Wanted():
		return Idle, earliest(earliest(t.due(), t.trialEnd()), t.subscribeBy())
	case t.Done.StoppedForcibly:
		return Idle, never
	case !now.Before(kill.Deadline):
		return StopForcibly, never
	case t.Phase() == runtime.Running && !t.Done.Deadline.Equal(kill.Deadline):
		return SetDeadline, never
	case t.IsExecutor() && t.Phase() == runtime.Running:
		// It gets a SHUTDOWN event in place of a signal.
		return Idle, kill.Deadline
	case !kill.Delivered && !t.Done.StoppedGracefully:
		return StopGracefully, never
	default:
		return Idle, kill.Deadline
	}
}

// earliest takes a zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
