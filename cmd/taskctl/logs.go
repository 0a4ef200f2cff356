package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/logmerge"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/cmd/taskctl/internal/selector"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/server/model"
)

// exitInterrupted is what a shell shows for a program that SIGINT has ended.
const exitInterrupted = 128 + int(syscall.SIGINT)

func (a *app) logsCommand() *cobra.Command {
	var req pb.ReadLogsRequest
	var tail, since string
	var groups, labels []string
	var previous bool
	command := &cobra.Command{
		Use: "logs ID...", Short: "Print the stdout and stderr of tasks, a group or a pod", ValidArgsFunction: a.completeTasks(shownTasks, anyCount),
		Long: "Print the stdout and stderr of tasks, in the order in which they were written.\n" +
			"An ID can also be a group's or a pod's, or a pod's name. With several tasks, each line begins with its task's ID.",
		Example: "  taskctl logs -t --since 10m web\n  taskctl logs -f web db\n  taskctl logs -f -l app=shop",
		RunE: func(command *cobra.Command, ids []string) (err error) {
			if len(ids)+len(groups)+len(labels) == 0 {
				return errors.New("usage: " + command.UseLine())
			}
			if !strings.EqualFold(tail, "all") && tail != "-1" {
				if req.TailLines, err = parse.Optional(parse.Count)(tail); err != nil {
					return fmt.Errorf("--tail: %w", err)
				}
			}
			if since != "" {
				moment, err := parse.Moment(since, time.Now())
				if err != nil {
					return fmt.Errorf("--since: %w", err)
				}
				req.SinceTime = timestamppb.New(moment)
			}
			exitOnInterrupt()
			tasks, named, err := a.tasksToRead(command.Context(), ids, groups, labels)
			if err != nil {
				return err
			}
			switch {
			case previous && tasks[0].GetPod() != "":
				return errors.New("the kubelet restarts a container as a new task; give the pod's name without --previous, or use `kubectl logs --previous`")
			case previous && (!named || len(ids) > 1):
				return errors.New("--previous is for one task; give just its ID")
			case previous:
				if req.Attempt, err = previousAttempt(tasks[0]); err != nil {
					return err
				}
			}
			return a.printLogs(command.Context(), tasks, &req, !named || len(ids) > 1)
		},
	}
	command.Flags().BoolVarP(&req.Follow, "follow", "f", false, "go on until the tasks have ended")
	command.Flags().BoolVarP(&req.Timestamps, "timestamps", "t", false, "begin each line with the time when it was written")
	command.Flags().BoolVarP(&previous, "previous", "p", false, "print only the output of the attempt before the current one")
	command.Flags().StringVarP(&tail, "tail", "n", "all", "begin this many lines from the end of each stream")
	command.Flags().StringVar(&since, "since", "", "skip what is older than a time ago, such as 10m, or a date")
	command.Flags().StringArrayVar(&groups, "group", nil, "read the members of a group or pod; may be repeated")
	command.Flags().StringArrayVarP(&labels, "label", "l", nil, "read the tasks that have the label NAME[=VALUE]; may be repeated")
	return command
}

// exitOnInterrupt has SIGINT end taskctl, even in the middle of a write that nobody reads. It does that
// by itself unless it was ignored at the start, as it is for a command that a script runs with &.
func exitOnInterrupt() {
	if !signal.Ignored(os.Interrupt) {
		return
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		<-interrupts
		os.Exit(exitInterrupted)
	}()
}

// tasksToRead finds each task once. named is true if all were given by their own IDs.
func (a *app) tasksToRead(ctx context.Context, ids, groups, labels []string) (tasks []*pb.Task, named bool, err error) {
	named = len(groups)+len(labels) == 0
	for _, id := range ids {
		task, err := a.find(ctx, id, selector.AnyID)
		if err == nil {
			tasks = append(tasks, task)
			continue
		} else if isUnavailable(err) {
			return nil, false, err
		}
		members, _ := a.membersOf(ctx, id)
		if len(members) == 0 {
			return nil, false, err
		}
		tasks = append(tasks, members...)
		named = false
	}
	for _, group := range groups {
		members, err := a.membersOf(ctx, group)
		if err != nil {
			return nil, false, err
		}
		tasks = append(tasks, members...)
	}
	if len(labels) > 0 {
		labelled, err := a.labelled(ctx, labels)
		if err != nil {
			return nil, false, err
		}
		tasks = append(tasks, labelled...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(tasks, func(task *pb.Task) bool {
		defer func() { seen[task.GetIncarnation()] = true }()
		return seen[task.GetIncarnation()]
	}), named, nil
}

// membersOf finds the tasks, live or ended, of a group or a pod.
func (a *app) membersOf(ctx context.Context, id string) ([]*pb.Task, error) {
	members, err := selector.Members(ctx, a.client, id)
	if err == nil && len(members) == 0 {
		err = fmt.Errorf("no group or pod has the ID or the name %q; `taskctl inspect` shows a task's", id)
	}
	return members, err
}

func (a *app) labelled(ctx context.Context, labels []string) ([]*pb.Task, error) {
	var terms []string
	for _, label := range labels {
		terms = append(terms, "label="+label)
	}
	filter, err := selector.NewFilter(terms)
	if err != nil {
		return nil, err
	}
	tasks, err := a.client.Tasks(ctx, a.framework, true)
	tasks = slices.DeleteFunc(tasks, func(task *pb.Task) bool { return !filter.Matches(view.OfTask(task)) })
	if err == nil && len(tasks) == 0 {
		err = fmt.Errorf("no task has the labels %q; `taskctl ps -a` lists the tasks", labels)
	}
	return tasks, err
}

// printLogs prints the output of tasks, each line after its task's name if prefixed.
func (a *app) printLogs(ctx context.Context, tasks []*pb.Task, req *pb.ReadLogsRequest, prefixed bool) error {
	width := 0
	for _, task := range tasks {
		width = max(width, len([]rune(logName(task))))
	}
	var sources []logmerge.Source
	for _, task := range tasks {
		own := proto.CloneOf(req)
		own.Task = client.Ref(task)
		own.Timestamps = req.GetTimestamps() || prefixed
		source := logmerge.Source{Read: func(ctx context.Context, emit func(*pb.ReadLogsResponse) error) error {
			return a.client.StreamLogs(ctx, own, client.Streams{OnOutput: emit, OnGap: gapReporter(task)})
		}}
		if prefixed {
			source.Prefix = fmt.Sprintf("%-*s | ", width, logName(task))
		}
		sources = append(sources, source)
	}
	failures, err := logmerge.Print(ctx, sources, logmerge.Options{Stdout: os.Stdout, Stderr: os.Stderr, Times: req.GetTimestamps(), Live: req.GetFollow()})
	if err != nil {
		return err
	}
	for i, failure := range failures {
		switch {
		case failure == nil:
			continue
		case isIncomplete(failure): // Its gaps have been reported as they came.
		case !prefixed:
			return failure
		default:
			fmt.Fprintf(os.Stderr, "taskctl: %s: %s\n", logName(tasks[i]), a.explain(failure))
		}
		err = exitIncomplete
	}
	return err
}

// logName is a task's ID, or the name of a CRI container, whose ID says nothing.
func logName(task *pb.Task) string {
	if task.GetFrameworkId() == model.CRIFramework {
		return text.Printable(cmp.Or(task.GetSpec().GetName(), task.GetSpec().GetId()))
	}
	return text.Printable(task.GetSpec().GetId())
}
