package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

func (a *app) killCommand() *cobra.Command {
	var grace string
	var labels []string
	var wait bool
	command := &cobra.Command{
		Use: "kill [flags] {ID... | -l NAME[=VALUE]}", Aliases: []string{"stop"}, Short: "Ask tasks to stop, and kill them after their grace period",
		Example: "  taskctl kill --wait web\n  taskctl kill -l batch=nightly",
		Args:    idsOrLabels(&labels), ValidArgsFunction: a.completeTasks(liveTasks, anyCount),
	}
	command.RunE = func(command *cobra.Command, ids []string) error {
		ctx := command.Context()
		policy, err := parseGrace(grace)
		if err != nil {
			return fmt.Errorf("--grace: %w", err)
		}
		run := killer{app: a, policy: policy}
		tasks, err := run.choose(ctx, ids, labels)
		if err == nil {
			tasks, err = run.kill(ctx, tasks)
		}
		if err == nil && wait {
			_, err = a.waitForAll(ctx, tasks, false)
		}
		return cmp.Or(err, run.failure)
	}
	command.Flags().StringVar(&grace, "grace", "", "time from SIGTERM to SIGKILL (default the task's own)")
	command.Flags().StringArrayVarP(&labels, "label", "l", nil, "kill the live tasks with this label; may be repeated")
	command.Flags().BoolVarP(&wait, "wait", "w", false, "return only when they have ended")
	return command
}

// killer is one run of kill. A task that cannot be found or killed does not keep the others alive.
type killer struct {
	*app
	policy *pb.KillPolicy
	// failure is set once an error has been printed.
	failure error
}

// report prints the error of one task. It returns an error that all the others would meet too.
func (k *killer) report(err error) error {
	if isUnavailable(err) {
		return err
	}
	k.printError(err)
	k.failure = exitStatus(1)
	return nil
}

func (k *killer) choose(ctx context.Context, ids, labels []string) (tasks []*pb.Task, err error) {
	if len(labels) > 0 {
		// As with an ID, another framework's tasks are killed only if it is named. A pod may have the same label by chance.
		k.framework = cmp.Or(k.framework, model.DefaultFramework)
		tasks, err = k.chooseTasks(ctx, nil, labels)
		return slices.DeleteFunc(tasks, func(task *pb.Task) bool { return task.GetFinishTime() != nil }), err
	}
	for _, id := range ids {
		if task, err := k.target(ctx, id); err == nil {
			tasks = append(tasks, task)
		} else if err := k.report(err); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

// kill returns the tasks whose kills are on record, in their given order.
//
// It begins at the back of the queue, and comes to the running tasks last. In any
// other order a kill would make room for a waiting task, which would start before its own kill came.
func (k *killer) kill(ctx context.Context, tasks []*pb.Task) ([]*pb.Task, error) {
	backFirst := func(a, b *pb.Task) int { return cmp.Compare(b.GetQueue().GetPosition(), a.GetQueue().GetPosition()) }
	spared := map[*pb.Task]bool{}
	for _, task := range slices.SortedStableFunc(slices.Values(tasks), backFirst) {
		if _, err := k.client.KillTask(ctx, &pb.KillTaskRequest{Task: client.Ref(task), KillPolicy: k.policy}); err != nil {
			spared[task] = true
			if err := k.report(err); err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(tasks, func(task *pb.Task) bool { return spared[task] }), nil
}
