package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// Status is the task's true status.
func (t *Task) Status() *pb.Status {
	if t.Unreadable() && !t.Ended() {
		return &pb.Status{State: pb.TaskState_TASK_UNKNOWN, Source: pb.Source_SOURCE_AGENT, Time: timestamp(t.StartedAt),
			Message: "its record is damaged (" + t.Damage + "); it is left alone until it is killed"}
	}
	status := t.statusAt(t.Step().phase())
	if t.Step().phase() == StepRunning {
		t.addFindings(status, t.Notes.lastReport())
	}
	return status
}

func (t *Task) statusAt(step Step) *pb.Status {
	status := &pb.Status{Source: pb.Source_SOURCE_EXECUTOR, Time: timestamp(t.StartedAt)}
	var known Report
	switch step {
	case StepStaging:
		status.State, status.Source, status.Time = pb.TaskState_TASK_STAGING, pb.Source_SOURCE_AGENT, timestamp(t.At)
	case StepStarting:
		status.State = pb.TaskState_TASK_STARTING
	case StepRunning:
		status.State = pb.TaskState_TASK_RUNNING
	case StepKilling:
		kill := t.Notes.Kill
		status.State, status.Time, status.Message = pb.TaskState_TASK_KILLING, timestamp(kill.At), "being killed "+kill.why()
		if known = t.Notes.lastReport(); kill.Cause == KillDrain || kill.Cause == KillGone {
			status.Reason = pb.Reason_REASON_AGENT_DRAINING
		}
	case StepEnded:
		if status, known = t.terminal(), t.Notes.lastReport(); !t.killed() || t.Notes.Kill.Cause != KillUnhealthy {
			known.Healthy = nil
		}
	default:
		known = t.Notes.Reports[slices.IndexFunc(t.Notes.Reports, func(r Report) bool { return r.Step == step })]
		status = known.status()
	}
	t.addFindings(status, known)
	return status
}

func (t *Task) addFindings(status *pb.Status, known Report) {
	status.Healthy, status.Check = known.Healthy, known.Check.view(t.Spec.GetCheck())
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
	case KillOverdue:
		return "at its max_completion_time"
	case KillDisk:
		return fmt.Sprintf("for %s of disk in %s, over the limit of %s", units.BytesSize(float64(k.Disk.UsedBytes)), k.Detail, units.BytesSize(float64(k.Disk.LimitBytes)))
	default:
		return "on request"
	}
}

// terminal gives the cause of death.
func (t *Task) terminal() *pb.Status {
	outcome := *t.Outcome
	status := &pb.Status{Source: pb.Source_SOURCE_EXECUTOR, Time: timestamp(outcome.FinishedAt)}
	byAgent := func(state pb.TaskState, reason pb.Reason, message string) {
		status.State, status.Source, status.Reason = state, pb.Source_SOURCE_AGENT, reason
		status.Message = strings.ToValidUTF8(message, "?")
	}
	how := "its exit status is unknown"
	if exit := outcome.Exit; exit != nil && exit.Signal != 0 {
		status.Signal, how = &pb.Signal{Number: exit.Signal, Name: exit.SignalName}, "it was ended by "+exit.SignalName
	} else if exit != nil {
		status.ExitCode, how = &exit.Code, fmt.Sprintf("it exited with status %d", exit.Code)
	}

	switch {
	case outcome.OOM != nil:
		byAgent(pb.TaskState_TASK_FAILED, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, describeOOM(*outcome.OOM))
		status.OutOfMemory = &pb.OutOfMemory{LimitBytes: outcome.OOM.LimitBytes, PeakBytes: outcome.OOM.PeakBytes, OwnLimit: outcome.OOM.OwnLimit}
	case t.killed():
		t.Notes.Kill.explain(status, outcome.NotStarted == "", how)
	case outcome.NotStarted != "":
		byAgent(pb.TaskState_TASK_FAILED, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, outcome.NotStarted)
	case outcome.Exit == nil:
		byAgent(pb.TaskState_TASK_GONE, pb.Reason_REASON_EXECUTOR_TERMINATED, cmp.Or(outcome.Interrupted, "it ended while no keeper was watching it")+", so "+how)
	case status.GetSignal() != nil && outcome.Exit.SignalName == t.Notes.Signalled:
		status.State, status.Message = pb.TaskState_TASK_FAILED, how+", which a client had it sent"
	case status.GetSignal() != nil:
		status.State, status.Message = pb.TaskState_TASK_FAILED, how+", which tasklet did not send"
	case outcome.Exit.Code != 0:
		status.State, status.Message = pb.TaskState_TASK_FAILED, how
	default:
		status.State, status.Message = pb.TaskState_TASK_FINISHED, how
	}
	return status
}

// explain completes the status of a task that the kill has ended.
func (k Kill) explain(status *pb.Status, started bool, how string) {
	status.State, status.Message = pb.TaskState_TASK_KILLED, "killed "+k.why()+"; "+how
	if !started {
		status.Source, status.Reason = pb.Source_SOURCE_AGENT, pb.Reason_REASON_TASK_KILLED_DURING_LAUNCH
		status.Message = "killed " + k.why() + " before it started"
	}
	switch k.Cause {
	case KillTeardown:
		status.Source, status.Reason, status.Message = pb.Source_SOURCE_MASTER, pb.Reason_REASON_FRAMEWORK_REMOVED, "killed "+k.why()
	case KillDrain:
		status.Reason = pb.Reason_REASON_AGENT_DRAINING
	case KillGone:
		status.State, status.Reason = pb.TaskState_TASK_GONE_BY_OPERATOR, pb.Reason_REASON_AGENT_DRAINING
	case KillOverdue:
		status.State, status.Reason = pb.TaskState_TASK_FAILED, pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED
	case KillDisk:
		status.State, status.Source, status.Reason = pb.TaskState_TASK_FAILED, pb.Source_SOURCE_AGENT, pb.Reason_REASON_CONTAINER_LIMITATION_DISK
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
