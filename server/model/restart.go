package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
)

// The back-off is Docker's. It doubles with each attempt that ends within SteadyRun of its start.
const (
	FirstPause   = 100 * time.Millisecond
	LongestPause = time.Minute
	SteadyRun    = 10 * time.Second
)

func checkRestartPolicy(policy *pb.RestartPolicy) error {
	switch {
	case pb.RestartMode_name[int32(policy.GetMode())] == "":
		return invalid("the restart mode is not known to this release")
	case policy.GetMaxRetries() > 0 && policy.GetMode() != pb.RestartMode_RESTART_MODE_ON_FAILURE:
		return invalid("a number of retries goes only with the restart mode on-failure")
	}
	return nil
}

// killedForGood reports whether someone wants the task gone, and not only this attempt.
func (t *Task) killedForGood() bool {
	return t.Notes.Kill.Final || slices.Contains([]KillCause{KillRequested, KillTeardown, KillDrain, KillGone, KillGroup}, t.Notes.Kill.Cause)
}

// NextAttempt returns what is to follow an attempt that has ended, if anything.
//
// Whether there is one depends on the record alone. So an end that one daemon has
// shown as the task's last is never followed by a restart under the next daemon.
func (t *Task) NextAttempt(now time.Time) (next Task, wanted bool) {
	mayFollow := t.Attempt.Fallback != nil || t.Spec.GetRestartPolicy() != nil
	// A damaged record may have lost the note of a kill.
	if !mayFollow || !t.Ended() || t.Superseded || t.Damage != "" || t.killedForGood() {
		return Task{}, false
	}
	end := t.terminal()
	how := fmt.Sprintf("%.300s", end.GetMessage())
	failed := end.GetState() != pb.TaskState_TASK_FINISHED
	if t.failedTrial(failed) {
		return t.rollback(now, how), true
	}
	if !t.policyRestarts(failed) {
		return Task{}, false
	}
	pause := min(max(2*t.Attempt.Pause, FirstPause), LongestPause)
	if t.ranFor() >= SteadyRun {
		pause = FirstPause
	}
	next = t.successor(now, fmt.Sprintf("restarting after attempt %d: %s", t.Attempt.Restarts+1, how))
	next.Attempt.Retries = t.Attempt.Retries + 1
	next.Attempt.Pause = pause
	next.Attempt.Fallback = nil // Any trial has been passed.
	next.Notes.Wait.Until = t.Outcome.FinishedAt.Add(pause)
	return next, true
}

func (t *Task) policyRestarts(failed bool) bool {
	policy := t.Spec.GetRestartPolicy()
	switch cause := t.Notes.Kill.Cause; {
	case t.NeverRan():
		// Its spec is most likely wrong, and whoever launched it is waiting to be told so.
		return false
	case cause == KillDisk, cause == KillDaemonDeaths:
		// The next attempt would have the same full sandbox, or the same harmful launch.
		return false
	case policy.GetMode() == pb.RestartMode_RESTART_MODE_ON_FAILURE:
		return failed && (policy.GetMaxRetries() == 0 || t.Attempt.Retries < int(policy.GetMaxRetries()))
	default:
		return policy.GetMode() == pb.RestartMode_RESTART_MODE_ALWAYS
	}
}

// ranFor is for an attempt that has ended.
func (t *Task) ranFor() time.Duration {
	return t.Outcome.FinishedAt.Sub(cmp.Or(t.StartedAt, t.Outcome.FinishedAt))
}

// CheckRestartable refuses a restart or a replacement of a task that cannot have another attempt.
func (t *Task) CheckRestartable() error {
	var why string
	switch {
	case t.Framework == CRIFramework:
		why = "is a CRI container, which only the kubelet restarts"
	case t.Spec.GetMesos() != nil:
		return ErrFixedByMesos
	case t.Ended():
		why = "has ended; launch it again"
	case t.Damage != "":
		why = "has a damaged record; kill it, and launch it again"
	case t.killedForGood():
		why = "is being killed; launch it again once it has ended"
	default:
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "the task %q %s", t.Spec.GetId(), why)
}

// Restart returns the attempt that follows a running one at a client's request.
func (t *Task) Restart(now time.Time) Task { return t.successor(now, "restarting on request") }

// OutlivesReboot reports whether the task is to come back after a reboot, as things are now.
func (t *Task) OutlivesReboot() bool {
	always := func(spec *pb.TaskSpec) bool {
		return spec.GetRestartPolicy().GetMode() == pb.RestartMode_RESTART_MODE_ALWAYS
	}
	return !t.Ended() && !t.killedForGood() && (always(t.Spec) || t.OnTrial() && always(t.Attempt.Fallback.Accepted.Spec))
}
