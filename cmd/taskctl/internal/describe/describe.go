// Package describe says in plain words what a task is doing, or why it ended, for `taskctl
// describe` and `taskctl top`. It asks the daemon for the end of the task's output, and changes
// nothing.
package describe

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/runtime"
)

// Description is the JSON of `taskctl describe`: a task, and more.
type Description struct {
	view.Task
	Summary string `json:"summary"`
	// Advice is what to do next.
	Advice   string  `json:"advice,omitempty"`
	Timeline []Event `json:"timeline"`
	// LastOutput is the end of the stderr, or else the stdout, of a task that did not finish.
	LastOutput []string `json:"lastOutput,omitempty"`
	// These are nil for a check that has never failed.
	HealthCheckFailure *CheckFailure `json:"healthCheckFailure,omitempty"`
	CheckFailure       *CheckFailure `json:"checkFailure,omitempty"`
}

// Event is a status that the task has had.
type Event struct {
	Time time.Time `json:"time"`
	view.Status
	What string `json:"what"`
}

const lastLines = 5

// denied matches the C library's words for EACCES and EPERM.
var denied = regexp.MustCompile(`(?i)permission denied|operation not permitted`)

// deniedPort matches what servers such as nginx and httpd print when they may not listen on a low port.
var deniedPort = regexp.MustCompile(`(?i)\b(bind|listen).*permission denied|permission denied.*\b(bind|listen)`)

// cannotFork matches what shells, Python, Java and Go print when the kernel refuses a new process or thread.
var cannotFork = regexp.MustCompile(`(?i)(cannot|can't) fork|fork: .*temporarily unavailable|can't start new thread|(unable|failed) to create (new )?(native|OS) thread`)

// Fetch is Of, with the task's last output. The task must be from GetTask.
func Fetch(ctx context.Context, c *client.Client, task *pb.Task) Description {
	s := Of(task, time.Now())
	failed := task.GetStartTime() != nil && task.GetFinishTime() != nil && task.GetStatus().GetState() != pb.TaskState_TASK_FINISHED
	if failed || task.GetRestartTime() != nil {
		stdout := text.NewTail(lastLines)
		stderr := text.NewTail(lastLines)
		// The sandbox may have been collected, and the description is of use without it.
		_ = c.CopyLogs(ctx, &pb.ReadLogsRequest{Task: client.Ref(task), TailLines: new(uint32(lastLines))}, stdout.Stream(), stderr.Stream())
		s.LastOutput = stderr.Lines()
		if len(s.LastOutput) == 0 {
			s.LastOutput = stdout.Lines()
		}
		switch output := strings.Join(s.LastOutput, "\n"); {
		case cannotFork.MatchString(output):
			s.Advice = "Its output says that it could not start another process or thread. Give it a larger --pids-limit, or have it start fewer."
		case task.GetDynamicUser() && deniedPort.MatchString(output):
			s.Advice = "Its output says that it was not allowed to listen. For a port below 1024, give it --cap-add NET_BIND_SERVICE."
		case task.GetDynamicUser() && denied.MatchString(output):
			s.Advice = "Its output says that it was denied something, and " + runtime.DynamicUserRemedy + "."
		}
	}
	return s
}

// Of describes a task as of now, from its message alone.
func Of(task *pb.Task, now time.Time) Description {
	s := Description{Task: view.OfTask(task), Timeline: []Event{}}
	s.HealthCheckFailure = ofCheckFailure(task.GetHealthCheckFailure())
	s.CheckFailure = ofCheckFailure(task.GetCheckFailure())
	t := summarizer{Task: s.Task, task: task, status: task.GetStatus(), now: now}
	if s.FinishedAt.IsZero() {
		s.Summary, s.Advice = t.ofLive()
	} else {
		s.Summary, s.Advice = t.ofEnded()
	}
	var before view.Status
	for _, status := range task.GetTimeline() {
		event := Event{Time: view.Time(status.GetTime()), Status: view.OfStatus(status)}
		event.What = eventText(before, event.Status)
		before = event.Status
		s.Timeline = append(s.Timeline, event)
	}
	// The statuses come in Mesos's order of states, but a kill can be asked for while the task is still starting.
	slices.SortStableFunc(s.Timeline, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return s
}

// eventText says what changed between two statuses of the timeline.
func eventText(before, s view.Status) string {
	switch {
	case s.State == before.State && s.Health() != before.Health():
		return strings.TrimSuffix("became "+s.Health()+": "+s.Message, ": ")
	case s.State == before.State && s.CheckResult() != before.CheckResult():
		return "its check gave " + s.CheckResult()
	case s.Message != "":
		return s.Message
	}
	return map[string]string{"TASK_STAGING": "accepted", "TASK_STARTING": "ready to start", "TASK_RUNNING": "running", "TASK_KILLING": "asked to stop"}[s.State]
}

// Rows lays the description out for text.Table.
func (s Description) Rows() [][]string {
	rows := append([][]string{{s.Summary}}, text.Filled([][]string{{"Next:", s.Advice}})...)
	rows = append(append(rows, nil), text.Filled([][]string{
		{"Framework:", s.Framework}, {"Name:", s.Name}, {"State:", s.State}, {"Reason:", s.Reason}, {"Group:", s.Group}, {"Pod:", s.Pod},
		{"Image:", s.Image}, {"Addresses:", strings.Join(s.Addresses, " ")},
		{"Published:", strings.Join(s.Published, " ")}, {"Volumes:", strings.Join(s.Volumes, " ")},
		{"Command:", text.Shorten(s.CommandLine(), 200)}, {"User:", s.User}, {"Resources:", s.Resources.String()}, {"Limits:", s.Limits.String()},
		{"Restart:", s.Restart}, {"Restarts:", s.RestartsText()}, {"Usage:", s.Usage.Text()}, {"Sandbox:", s.Sandbox},
	})...)
	rows = append(rows, s.attemptRows()...)
	if len(s.Timeline) > 0 {
		rows = append(rows, nil, []string{"TIME", "AFTER", "STATE", "WHAT"})
	}
	for _, event := range s.Timeline {
		rows = append(rows, []string{text.Clock(event.Time), text.Span(max(event.Time.Sub(s.CreatedAt), 0)), event.State, event.What})
	}
	rows = append(rows, s.HealthCheckFailure.rows("health check")...)
	rows = append(rows, s.CheckFailure.rows("check")...)
	if len(s.LastOutput) > 0 {
		rows = append(rows, nil, []string{"Its last output:"})
	}
	for _, line := range s.LastOutput {
		rows = append(rows, []string{fmt.Sprint("  ", line)})
	}
	return rows
}
