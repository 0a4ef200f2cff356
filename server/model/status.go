package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// Status is the task's true status.
func (t *Task) Status() *pb.Status {
	if t.Unreadable() && !t.Ended() {
		return &pb.Status{State: pb.TaskState_TASK_UNKNOWN, Source: pb.Source_SOURCE_AGENT, Time: timestamp(t.StartedAt),
			Message: "its record is damaged (" + t.Damage + "); it is left alone until it is killed"}
	}
	if t.IsAssigned() {
		return t.statusAt(t.Step())
	}
	status := t.statusAt(t.Step().phase())
	if t.Step().phase() == StepRunning {
		t.addCheckResults(status, t.Notes.lastReport())
	}
	return status
}

func (t *Task) statusAt(step Step) *pb.Status {
	if update, found := t.Notes.Assignment.at(step); found {
		return update.status()
	}
	status := &pb.Status{Source: pb.Source_SOURCE_EXECUTOR, Time: timestamp(t.StartedAt)}
	var known Report
	switch step {
	case StepStaging, StepRestarting:
		status.State = pb.TaskState_TASK_STAGING
		status.Source = pb.Source_SOURCE_AGENT
		status.Time = timestamp(t.At)
		t.describeAttempt(status)
	case StepStarting:
		status.State = pb.TaskState_TASK_STARTING
	case StepRunning:
		status.State = pb.TaskState_TASK_RUNNING
	case StepKilling:
		kill := t.Notes.Kill
		status.State = pb.TaskState_TASK_KILLING
		status.Time = timestamp(kill.At)
		status.Message = "being killed " + kill.why()
		known = t.Notes.lastReport()
		if kill.Cause == KillDrain || kill.Cause == KillGone {
			status.Reason = pb.Reason_REASON_AGENT_DRAINING
		}
	case StepEnded:
		status = t.terminal()
		known = t.Notes.lastReport()
		if !t.killed() || t.Notes.Kill.Cause != KillUnhealthy {
			known.Healthy = nil
		}
	default:
		known = t.Notes.Reports[slices.IndexFunc(t.Notes.Reports, func(r Report) bool { return r.Step == step })]
		status = known.status()
	}
	t.addCheckResults(status, known)
	return status
}

func (t *Task) addCheckResults(status *pb.Status, known Report) {
	status.Healthy = known.Healthy
	status.Check = known.Check.view(t.Spec.GetCheck())
}

// killed is false for a task that had exited before anyone asked.
func (t *Task) killed() bool {
	kill := t.Notes.Kill
	return kill.Wanted() && (kill.Delivered || !t.Outcome.FinishedAt.Before(kill.At))
}

func (k Kill) why() string {
	switch k.Cause {
	case KillTeardown:
		return "because its framework was torn down"
	case KillDrain, KillGone:
		return "because the node is drained"
	case KillGroup:
		return "because its group's task " + k.Detail
	case KillUnhealthy:
		return "as unhealthy, after " + k.Detail
	case KillDaemonDeaths:
		return fmt.Sprintf("because taskletd died %d times while its launch was under way", MaxDaemonDeaths)
	case KillUnsubscribed:
		return fmt.Sprintf("because it had no subscription for %v", SubscribeTimeout)
	case KillSuperseded:
		return "to be restarted"
	case KillOverdue:
		return "at its max_completion_time"
	case KillDisk:
		return "for " + k.Disk.describe(k.Detail)
	default:
		return "on request"
	}
}

// notExecutable is the exit code of a POSIX shell that found a program, but was not allowed to run it.
const notExecutable = 126

// terminal gives the cause of death.
func (t *Task) terminal() *pb.Status {
	outcome := *t.Outcome
	status := &pb.Status{Source: pb.Source_SOURCE_EXECUTOR, Time: timestamp(outcome.FinishedAt)}
	byAgent := func(state pb.TaskState, reason pb.Reason, message string) {
		status.State = state
		status.Source = pb.Source_SOURCE_AGENT
		status.Reason = reason
		status.Message = strings.ToValidUTF8(message, "?")
	}
	how := "its exit status is unknown"
	if exit := outcome.Exit; exit != nil && exit.Signal != 0 {
		status.Signal = &pb.Signal{Number: exit.Signal, Name: exit.SignalName}
		how = "it was ended by " + exit.SignalName
	} else if exit != nil {
		status.ExitCode = &exit.Code
		how = fmt.Sprintf("it exited with status %d", exit.Code)
	} else if outcome.Interrupted != "" {
		how = strings.ToValidUTF8(outcome.Interrupted, "?") + ", so " + how
	}

	switch {
	case outcome.OOM != nil:
		byAgent(pb.TaskState_TASK_FAILED, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, describeOOM(*outcome.OOM))
		status.OutOfMemory = &pb.OutOfMemory{LimitBytes: outcome.OOM.LimitBytes, PeakBytes: outcome.OOM.PeakBytes, OwnLimit: outcome.OOM.OwnLimit}
	case outcome.Overdue:
		Kill{Cause: KillOverdue}.explain(status, true, how)
	case t.killed() && t.Notes.Wait != nil && t.Notes.Past.Started:
		t.Notes.Kill.explain(status, true, "it was waiting to be restarted")
	case t.killed():
		t.Notes.Kill.explain(status, outcome.NotStarted == "", how)
	case t.Notes.Kill.Disk.Refused:
		t.Notes.Kill.explain(status, outcome.NotStarted == "", how)
		status.Message = "failed " + t.Notes.Kill.why() + "; " + cmp.Or(strings.ToValidUTF8(outcome.NotStarted, "?"), how)
	case outcome.NotStarted != "":
		byAgent(pb.TaskState_TASK_FAILED, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, redact.Text(outcome.NotStarted))
	case outcome.Exit == nil && outcome.Interrupted == "":
		byAgent(pb.TaskState_TASK_GONE, pb.Reason_REASON_EXECUTOR_TERMINATED, "it ended while no keeper was watching it, so "+how)
	case outcome.Exit == nil:
		byAgent(pb.TaskState_TASK_GONE, pb.Reason_REASON_EXECUTOR_TERMINATED, how)
	case status.GetSignal() != nil && outcome.Exit.SignalName == t.Notes.Signalled:
		status.State = pb.TaskState_TASK_FAILED
		status.Message = how + ", which was sent at a client's request"
	case status.GetSignal() != nil:
		status.State = pb.TaskState_TASK_FAILED
		status.Message = how + ", which tasklet did not send"
	case outcome.Exit.Code == notExecutable && t.DynamicUser != 0:
		status.State = pb.TaskState_TASK_FAILED
		status.Message = how + ", as a shell does that may not run a program; " + runtime.DynamicUserRemedy
	case outcome.Exit.Code != 0:
		status.State = pb.TaskState_TASK_FAILED
		status.Message = how
	default:
		status.State = pb.TaskState_TASK_FINISHED
		status.Message = how
	}
	return status
}

// explain completes the status of a task that the kill has ended.
func (k Kill) explain(status *pb.Status, started bool, how string) {
	status.State = pb.TaskState_TASK_KILLED
	status.Message = "killed " + k.why() + "; " + how
	if !started {
		status.Source = pb.Source_SOURCE_AGENT
		status.Reason = pb.Reason_REASON_TASK_KILLED_DURING_LAUNCH
		status.Message = "killed " + k.why() + " before it started"
	}
	switch k.Cause {
	case KillTeardown:
		status.Source = pb.Source_SOURCE_MASTER
		status.Reason = pb.Reason_REASON_FRAMEWORK_REMOVED
		status.Message = "killed " + k.why()
	case KillDrain:
		status.Reason = pb.Reason_REASON_AGENT_DRAINING
	case KillGone:
		status.State = pb.TaskState_TASK_GONE_BY_OPERATOR
		status.Reason = pb.Reason_REASON_AGENT_DRAINING
	case KillDaemonDeaths:
		status.State = pb.TaskState_TASK_FAILED
		status.Source = pb.Source_SOURCE_AGENT
		if started { // The last daemon's request reached the keeper after all.
			break
		}
		status.Reason = pb.Reason_REASON_CONTAINER_LAUNCH_FAILED
		status.Message = "its launch was given up " + k.why() + "; its image or a URI may be the cause, so see the daemon's log before you launch it again"
	case KillUnsubscribed:
		status.State = pb.TaskState_TASK_FAILED
		status.Source = pb.Source_SOURCE_AGENT
		status.Reason = pb.Reason_REASON_EXECUTOR_REGISTRATION_TIMEOUT
	case KillOverdue:
		status.State = pb.TaskState_TASK_FAILED
		status.Reason = pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED
	case KillDisk:
		status.State = pb.TaskState_TASK_FAILED
		status.Source = pb.Source_SOURCE_AGENT
		status.Reason = pb.Reason_REASON_CONTAINER_LIMITATION_DISK
		status.OutOfDisk = &pb.OutOfDisk{LimitBytes: uint64(k.Disk.LimitBytes), UsedBytes: uint64(k.Disk.UsedBytes)}
	}
}

func describeOOM(oom runtime.OOM) string {
	text := "out of memory: the host or an enclosing cgroup ran out"
	if limit := units.BytesSize(float64(oom.LimitBytes)); oom.OwnLimit {
		text = "out of memory: it reached its limit of " + limit
	} else if oom.LimitBytes > 0 {
		text += ", below the task's own limit of " + limit
	}
	if oom.PeakBytes > 0 {
		text += " (peak " + units.BytesSize(float64(oom.PeakBytes)) + ")"
	}
	return text
}
