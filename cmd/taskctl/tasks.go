package main

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

func (a *app) psCommand() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:   "ps",
		Short: "List tasks",
		Args:  needs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			tasks, err := a.client.Tasks(command.Context(), a.framework, all)
			if err != nil {
				return err
			}
			views := make([]taskView, len(tasks))
			for i, task := range tasks {
				views[i] = viewTask(task)
			}
			slices.SortFunc(views, func(a, b taskView) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
			rows := [][]string{{"ID", "FRAMEWORK", "STATE", "RESULT", "CPUS", "MEM", "PID", "AGE", "COMMAND"}}
			for _, t := range views {
				rows = append(rows, []string{t.ID, t.Framework, t.State, t.result(), t.Resources[resources.CPUs].text,
					withUnit(t.Resources[resources.Mem]), t.pidText(), age(t.CreatedAt), cmp.Or(shorten(cmp.Or(t.commandLine(), t.Image, t.Name), 50), "(damaged record)")})
			}
			return show(a.format, views, rows)
		},
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "also those that have ended")
	return command
}

func withUnit(mem amount) string {
	if mem.text == "" {
		return ""
	}
	return mem.text + "Mi"
}

func (t taskView) pidText() string {
	if t.PID == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(t.PID), 10)
}

func age(since time.Time) string {
	switch span := time.Since(since); {
	case since.IsZero():
		return ""
	case span < 2*time.Minute:
		return strconv.Itoa(int(span.Seconds())) + "s"
	case span < 2*time.Hour:
		return strconv.Itoa(int(span.Minutes())) + "m"
	case span < 48*time.Hour:
		return strconv.Itoa(int(span.Hours())) + "h"
	default:
		return strconv.Itoa(int(span.Hours()/24)) + "d"
	}
}

func clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04:05.000 MST")
}

// taskCommand makes a command that takes one task's ID.
func (a *app) taskCommand(name, short string, run func(context.Context, *pb.TaskRef) error) *cobra.Command {
	return &cobra.Command{
		Use:   name + " ID",
		Short: short,
		Args:  needs(1, 1),
		RunE:  func(command *cobra.Command, args []string) error { return run(command.Context(), a.ref(args[0])) },
	}
}

func (a *app) inspectCommand() *cobra.Command {
	return a.taskCommand("inspect", "Show one task, live or ended", func(ctx context.Context, ref *pb.TaskRef) error {
		got, err := a.client.GetTask(ctx, &pb.GetTaskRequest{Task: ref})
		if err != nil {
			return err
		}
		t := viewTask(got.GetTask())
		return show(a.format, t, filled([][]string{
			{"ID:", t.ID}, {"Name:", t.Name}, {"Framework:", t.Framework}, {"Incarnation:", t.Incarnation},
			{"State:", t.State}, {"Reason:", t.Reason}, {"Result:", t.result()}, {"Message:", t.Message}, {"Damage:", t.Damage},
			{"Image:", t.Image}, {"Addresses:", strings.Join(t.Addresses, " ")},
			{"Command:", t.commandLine()}, {"User:", t.User}, {"Environment:", pairs(t.Env, "=")}, {"Labels:", pairs(t.Labels, "=")},
			{"Resources:", pairs(t.Resources, ":")}, {"Limits:", pairs(t.Limits, ":")},
			{"PID:", t.pidText()}, {"Cgroup:", t.Cgroup}, {"Sandbox:", t.Sandbox},
			{"Created:", clock(t.CreatedAt)}, {"Started:", clock(t.StartedAt)}, {"Finished:", clock(t.FinishedAt)},
		}))
	})
}

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	command := a.taskCommand("logs", "Print a task's stdout and stderr", func(ctx context.Context, ref *pb.TaskRef) error {
		return a.client.Logs(ctx, ref, follow, os.Stdout, os.Stderr)
	})
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the task has ended")
	return command
}

func (a *app) waitCommand() *cobra.Command {
	return a.taskCommand("wait", "Wait until a task has ended, and say how it did", a.wait)
}

func (a *app) wait(ctx context.Context, ref *pb.TaskRef) error {
	ended, err := a.client.WaitTask(ctx, &pb.WaitTaskRequest{Task: ref})
	if err != nil {
		return err
	}
	return show(a.format, viewTask(ended.GetTask()), [][]string{{describeEnd(ended.GetTask())}})
}

func (a *app) killCommand() *cobra.Command {
	var grace string
	var wait bool
	command := a.taskCommand("kill", "Ask a task to stop, and kill it after its grace period", func(ctx context.Context, ref *pb.TaskRef) error {
		policy, err := parseGrace(grace)
		if err != nil {
			return err
		}
		killed, err := a.client.KillTask(ctx, &pb.KillTaskRequest{Task: ref, KillPolicy: policy})
		if err != nil || !wait {
			return err
		}
		return a.wait(ctx, client.Ref(killed.GetTask()))
	})
	command.Flags().StringVar(&grace, "grace", "", "time from SIGTERM to SIGKILL (default the task's own)")
	command.Flags().BoolVarP(&wait, "wait", "w", false, "return only when the task has ended")
	return command
}

type statsView struct {
	CPUSeconds          float64 `json:"cpuSeconds"`
	CPUThrottledSeconds float64 `json:"cpuThrottledSeconds"`
	MemoryBytes         uint64  `json:"memoryBytes"`
	MemoryPeakBytes     uint64  `json:"memoryPeakBytes"`
	Processes           uint64  `json:"processes"`
}

func (a *app) statsCommand() *cobra.Command {
	return a.taskCommand("stats", "Show what a running task uses", func(ctx context.Context, ref *pb.TaskRef) error {
		got, err := a.client.GetTaskStats(ctx, &pb.GetTaskStatsRequest{Task: ref})
		if err != nil {
			return err
		}
		s := got.GetStats()
		cpu, throttled := s.GetCpuTime().AsDuration(), s.GetCpuThrottledTime().AsDuration()
		return show(a.format, statsView{cpu.Seconds(), throttled.Seconds(), s.GetMemoryBytes(), s.GetMemoryPeakBytes(), s.GetProcesses()}, [][]string{
			{"CPU TIME", "THROTTLED", "MEMORY", "PEAK", "PROCESSES"},
			{cpu.Round(time.Millisecond).String(), throttled.Round(time.Millisecond).String(), units.BytesSize(float64(s.GetMemoryBytes())),
				units.BytesSize(float64(s.GetMemoryPeakBytes())), strconv.FormatUint(s.GetProcesses(), 10)},
		})
	})
}
