package describe

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/server/model"
)

// summarizer words a Description's Summary and Advice.
type summarizer struct {
	view.Task
	task   *pb.Task
	status *pb.Status
	now    time.Time
}

var shellSafe = regexp.MustCompile(`^[\w.:@%+=][\w.:@%+=-]*$`)

// command is one that can be pasted into a shell, whatever the task's ID.
func (t summarizer) command(verb string) string {
	safe := func(word string) string {
		if shellSafe.MatchString(word) {
			return word
		}
		return view.Quote(word)
	}
	if t.Framework != model.DefaultFramework {
		verb += " --framework=" + safe(t.Framework)
	}
	if strings.HasPrefix(t.ID, "-") {
		verb += " --"
	}
	return "`taskctl " + verb + " " + safe(t.ID) + "`"
}

func (t summarizer) logs() string { return t.command("logs") }

// healthAdvice quotes the last line that a failed health check printed, since the task's log does not have it.
func (t summarizer) healthAdvice() string {
	output := strings.TrimSpace(t.task.GetHealthCheckFailure().GetOutput())
	if output == "" {
		return "See " + t.logs() + "."
	}
	return fmt.Sprintf("The check said %.200q. See also %s.", output[strings.LastIndex(output, "\n")+1:], t.logs())
}

func (t summarizer) since(moment time.Time) string { return text.Span(max(t.now.Sub(moment), 0)) }

var stages = map[pb.LaunchStage]struct{ doing, ifSlow string }{
	pb.LaunchStage_LAUNCH_STAGE_IMAGE:    {"pulling and mounting its image", "the registry or the disk is the cause; `taskctl pull` of the image shows the progress"},
	pb.LaunchStage_LAUNCH_STAGE_NETWORK:  {"joining the network", "a CNI plugin is the cause; `taskctl doctor` checks them"},
	pb.LaunchStage_LAUNCH_STAGE_SANDBOX:  {"making its sandbox", "the disk is the cause; `taskctl doctor` checks its space"},
	pb.LaunchStage_LAUNCH_STAGE_FETCH:    {"fetching its URIs", "their servers are the cause; with `cache: true` later tasks need not wait"},
	pb.LaunchStage_LAUNCH_STAGE_WORKLOAD: {"making its cgroup or job object", "systemd or the kernel is the cause; `taskctl doctor` checks them"},
	pb.LaunchStage_LAUNCH_STAGE_PROCESS:  {"starting its process", "the keeper or the OCI runtime is the cause; `taskctl doctor` checks both"},
}

func (t summarizer) ofLive() (summary, advice string) {
	if summary, advice = t.ofWaiting(); summary != "" {
		return summary, advice
	}
	switch state := t.status.GetState(); {
	case t.Damage != "" && state == pb.TaskState_TASK_UNKNOWN:
		return fmt.Sprintf("%s has processes, but its record is damaged (%s).", t.ID, t.Damage), "It is left alone until " + t.command("kill") + " ends it."
	case state == pb.TaskState_TASK_KILLING:
		return fmt.Sprintf("%s was asked to stop %s ago, and is in its grace period.", t.ID, t.since(t.status.GetTime().AsTime())),
			t.command("kill --grace 0") + " ends it now."
	case t.StartedAt.IsZero():
		stage, known := stages[t.task.GetStage()]
		if !known {
			return fmt.Sprintf("%s was accepted %s ago, and has not been started.", t.ID, t.since(t.CreatedAt)), ""
		}
		return fmt.Sprintf("%s has not started yet: it has been %s for %s.", t.ID, stage.doing, t.since(cmp.Or(t.StageAt, t.CreatedAt))),
			"If that is too long, " + stage.ifSlow + "."
	}
	summary = fmt.Sprintf("%s has been running for %s", t.ID, t.since(t.StartedAt))
	switch {
	case t.Health() == "unhealthy":
		summary += ", but is unhealthy"
		advice = t.healthAdvice()
		if t.Message != "" {
			summary += ": " + t.Message
		}
	case t.Healthy != nil:
		summary += ", and is healthy"
	case t.task.GetSpec().GetHealthCheck() != nil:
		summary += "; its health check has no verdict yet"
	}
	if t.Check != nil {
		summary += ". Its check last gave " + t.CheckResult()
	}
	if t.OnTrial {
		summary += ". Its spec is new, and is rolled back if it fails now"
	}
	return summary + ".", advice
}

func (t summarizer) ofEnded() (summary, advice string) {
	if t.StartedAt.IsZero() && t.Restarts > 0 {
		return fmt.Sprintf("%s ended without starting again: %s.", t.ID, t.Message), "See " + t.logs() + "."
	}
	if t.StartedAt.IsZero() && (t.Sandbox != "" || t.Cgroup != "") { // one that never ran has neither
		return fmt.Sprintf("%s may have begun to run: %s.", t.ID, t.Message), "Only its output can say whether it did: " + t.logs() + "."
	} else if t.StartedAt.IsZero() {
		if t.status.GetReason() == pb.Reason_REASON_CONTAINER_LAUNCH_FAILED {
			advice = "Correct that and run it again. `taskctl doctor` checks the node."
		}
		return fmt.Sprintf("%s never started: %s.", t.ID, t.Message), advice
	}
	verb, cause, advice := t.cause()
	return fmt.Sprintf("%s %s after %s: %s.", t.ID, verb, text.Span(max(t.FinishedAt.Sub(t.StartedAt), 0)), cause), advice
}

// cause says why a task that ran has ended. The particular causes come first, since a task that was
// killed for one of them also has a signal or an exit code.
func (t summarizer) cause() (verb, cause, advice string) {
	const killed = "was killed"
	state := t.status.GetState()
	reason := t.status.GetReason()
	switch {
	case t.OutOfMemory != nil && t.OutOfMemory.OwnLimit:
		advice = "Give it more with --mem or --mem-limit, or have it use less."
		if t.Pod != "" {
			advice = "Raise the container's resources.limits.memory, or have it use less."
		}
		return killed, "it needed more memory than its limit of " + text.Bytes(t.OutOfMemory.LimitBytes), advice
	case t.OutOfMemory != nil && t.Pod != "":
		return killed, "its pod or the node ran out of memory, and the kernel chose this container",
			"Give every container a resources.limits.memory. `dmesg` has the kernel's report."
	case t.OutOfMemory != nil:
		return killed, "the host, or a cgroup above the task, ran out of memory, and the kernel chose this task",
			"Give every task a --mem, and offer less memory in taskletd's --resources. `dmesg` has the kernel's report."
	case t.OutOfDisk != nil && t.OutOfDisk.LimitBytes == 0:
		return "failed", "the node's disk ran out of room, and this task had taken the most of it (" + t.Message + ")",
			"Have it write less, bound its output with --output-limit, or give taskletd a larger --data-dir."
	case t.OutOfDisk != nil:
		return killed, fmt.Sprintf("it had written %s, and its disk limit is %s", text.Bytes(t.OutOfDisk.UsedBytes), text.Bytes(t.OutOfDisk.LimitBytes)),
			"Give it more with --disk, or bound its output with --output-limit."
	case reason == pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED:
		return killed, "it had not finished in the " + t.task.GetSpec().GetMaxCompletionTime().AsDuration().String() + " that it was allowed", "Give it longer with --max-time."
	case t.Health() == "unhealthy":
		return killed, "its health check had " + strings.TrimPrefix(t.Message, "killed as unhealthy, after "), t.healthAdvice() + " If it is only slow to start, give it a longer --health-grace."
	case reason == pb.Reason_REASON_AGENT_DRAINING || state == pb.TaskState_TASK_GONE_BY_OPERATOR:
		return killed, "the node was drained", "Run it on another node, or here after `taskctl reactivate`."
	case reason == pb.Reason_REASON_FRAMEWORK_REMOVED:
		return killed, "its framework was torn down, by an operator or because its scheduler stayed away", ""
	case state == pb.TaskState_TASK_KILLED:
		if t.Group != "" && strings.Contains(t.Message, "group") {
			advice = "One member's failure ends a group. `taskctl ps -a --filter group=" + t.Group + "` shows them all."
		} else if t.Signal == "SIGKILL" {
			advice = "It did not stop within its grace period. Have it handle SIGTERM, or give it a longer --grace."
		}
		return "ended", "it was " + t.Message, advice
	case state == pb.TaskState_TASK_FINISHED:
		return "finished", "it exited with status 0", ""
	case t.Signal != "":
		return "died", t.Message + signals[t.Signal], "See " + t.logs() + "."
	case t.ExitCode != nil:
		return "failed", fmt.Sprintf("it exited with status %d%s", *t.ExitCode, exitCodes[*t.ExitCode]), "See " + t.logs() + "."
	default:
		return "ended", t.Message, "Only its output can say whether it did its work: " + t.logs() + "."
	}
}

var signals = map[string]string{
	"SIGSEGV": ". That is the signal for a crash on a bad memory address",
	"SIGBUS":  ". That is the signal for a crash on a bad memory address, or on a mapped file that shrank",
	"SIGABRT": ". That is the signal by which a program aborts itself, as at a failed assertion",
	"SIGILL":  ". That is the signal for an instruction that this CPU lacks",
	"SIGFPE":  ". That is the signal for a fault in arithmetic, such as a division by zero",
	"SIGPIPE": ". That is the signal for writing to a pipe or socket that nothing reads",
	"SIGSYS":  ". That is the signal for a forbidden system call",
	"SIGKILL": ". The kernel counted no kill for want of memory in it",
}

// exitCodes has what shells mean by some.
var exitCodes = map[uint32]string{
	126: ", which from a shell means that a command could not be executed",
	127: ", which from a shell means that a command was not found",
	134: ", which from a shell means that a command aborted (SIGABRT)",
	137: ", which from a shell means that a command was killed (SIGKILL)",
	139: ", which from a shell means that a command crashed (SIGSEGV)",
	143: ", which from a shell means that a command was ended by SIGTERM",
}
