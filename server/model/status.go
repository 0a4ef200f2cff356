package model

import (
	"fmt"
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
	return t.statusAt(t.Step())
}

func (t *Task) statusAt(step Step) *pb.Status {
	status := &pb.Status{Source: pb.Source_SOURCE_EXECUTOR, Time: timestamp(t.StartedAt)}
	switch step {
	case StepStaging:
		status.State, status.Source, status.Time = pb.TaskState_TASK_STAGING, pb.Source_SOURCE_AGENT, timestamp(t.At)
	case StepStarting:
		status.State = pb.TaskState_TASK_STARTING
	case StepRunning:
		status.State = pb.TaskState_TASK_RUNNING
	case StepKilling:
		status.State, status.Time = pb.TaskState_TASK_KILLING, timestamp(t.Notes.Kill.At)
	case StepEnded:
		status = terminal(*t.Outcome, t.Notes.Kill)
	}
	return status
}

// terminal gives the cause of death.
func terminal(outcome runtime.Outcome, kill Kill) *pb.Status {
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
	// A task that had exited before anyone asked was not killed.
	killed := kill.Wanted() && (kill.Delivered || !outcome.FinishedAt.Before(kill.At))

	switch {
	case outcome.OOM != nil:
		byAgent(pb.TaskState_TASK_FAILED, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, describeOOM(*outcome.OOM))
		status.OutOfMemory = &pb.OutOfMemory{LimitBytes: outcome.OOM.LimitBytes, PeakBytes: outcome.OOM.PeakBytes, OwnLimit: outcome.OOM.OwnLimit}
	case killed && kill.Cause == KillTeardown:
		status.State, status.Source, status.Reason = pb.TaskState_TASK_KILLED, pb.Source_SOURCE_MASTER, pb.Reason_REASON_FRAMEWORK_REMOVED
		status.Message = "killed because its framework was torn down"
	case killed && outcome.NotStarted != "":
		byAgent(pb.TaskState_TASK_KILLED, pb.Reason_REASON_TASK_KILLED_DURING_LAUNCH, "killed on request before it started")
	case killed:
		status.State, status.Message = pb.TaskState_TASK_KILLED, "killed on request; "+how
	case outcome.NotStarted != "":
		byAgent(pb.TaskState_TASK_FAILED, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, outcome.NotStarted)
	case outcome.Exit == nil:
		byAgent(pb.TaskState_TASK_GONE, pb.Reason_REASON_EXECUTOR_TERMINATED, "it ended while no keeper was watching it, so "+how)
	case status.GetSignal() != nil:
		status.State, status.Message = pb.TaskState_TASK_FAILED, how+", which tasklet did not send"
	case outcome.Exit.Code != 0:
		status.State, status.Message = pb.TaskState_TASK_FAILED, how
	default:
		status.State, status.Message = pb.TaskState_TASK_FINISHED, how
	}
	return status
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
