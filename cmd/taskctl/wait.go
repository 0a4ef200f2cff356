package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/view"
)

func (a *app) waitCommand() *cobra.Command {
	var labels []string
	var exitCode bool
	command := &cobra.Command{
		Use: "wait [flags] {ID... | -l NAME[=VALUE]}", Short: "Wait until tasks have ended, and say how they did",
		Example:           "  taskctl wait a b\n  taskctl wait --exit-code -l batch=nightly",
		ValidArgsFunction: a.completeTasks(liveTasks, anyCount),
		Args:              idsOrLabels(&labels),
		RunE: func(command *cobra.Command, ids []string) error {
			tasks, err := a.chooseTasks(command.Context(), ids, labels)
			if err != nil {
				return err
			}
			ended, err := a.waitForAll(command.Context(), tasks, len(ids) != 1)
			failed := slices.IndexFunc(ended, func(task *pb.Task) bool { return task.GetStatus().GetState() != pb.TaskState_TASK_FINISHED })
			if err == nil && exitCode && failed >= 0 {
				return exitStatusOf(ended[failed].GetStatus())
			}
			return err
		},
	}
	command.Flags().StringArrayVarP(&labels, "label", "l", nil, "wait for the tasks with this label, live or ended; may be repeated")
	command.Flags().BoolVar(&exitCode, "exit-code", false, "exit with the code of the first in the list that did not finish")
	return command
}

// idsOrLabels checks that a command has one of the two.
func idsOrLabels(labels *[]string) cobra.PositionalArgs {
	return func(command *cobra.Command, ids []string) error {
		if (len(ids) == 0) == (len(*labels) == 0) {
			return errors.New("usage: " + command.UseLine())
		}
		return nil
	}
}

// chooseTasks gives the tasks with those IDs, in that order; or else those with all the labels, oldest first.
func (a *app) chooseTasks(ctx context.Context, ids, labels []string) (tasks []*pb.Task, err error) {
	for _, id := range ids {
		task, err := a.target(ctx, id)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	if len(labels) == 0 {
		return tasks, nil
	}
	// This fails if there is none, so a mistyped label does not pass for a batch that went well.
	if tasks, err = a.labelled(ctx, labels); err != nil {
		return nil, err
	}
	slices.SortFunc(tasks, func(a, b *pb.Task) int {
		return cmp.Or(a.GetCreateTime().AsTime().Compare(b.GetCreateTime().AsTime()), cmp.Compare(a.GetSpec().GetId(), b.GetSpec().GetId()))
	})
	return tasks, nil
}

// waitForAll prints a line as each task in turn has ended or, with asList and a data format, one array at the end.
func (a *app) waitForAll(ctx context.Context, tasks []*pb.Task, asList bool) (ended []*pb.Task, err error) {
	asList = asList && a.format.isData()
	var views []view.Task
	for _, task := range tasks {
		if task.GetFinishTime() == nil {
			got, err := a.client.WaitTask(ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
			if err != nil {
				return nil, err
			}
			task = got.GetTask()
		}
		ended = append(ended, task)
		if asList {
			views = append(views, view.OfTask(task))
		} else if err := show(a.format, view.OfTask(task), [][]string{{describeEnd(task)}}); err != nil {
			return nil, err
		}
	}
	if asList {
		err = show(a.format, views, nil)
	}
	return ended, err
}

// exitStatusOf is for a task that did not finish, and so is never 0.
func exitStatusOf(end *pb.Status) exitStatus {
	if end.GetSignal() != nil {
		return exitStatus(128 + end.GetSignal().GetNumber())
	}
	return exitStatus(cmp.Or(end.GetExitCode(), 1))
}
