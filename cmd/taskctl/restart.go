package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/taskfile"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

func (a *app) restartCommand() *cobra.Command {
	var queue bool
	command := &cobra.Command{
		Use: "restart [--queue] ID...", Short: "Stop tasks and start them again, one after the other",
		Long: "Stop tasks and start them again, one after the other.\n" +
			"A live task keeps its resources, ports and sandbox. A task that has ended is launched anew.",
		Args: argCount(1, anyCount), ValidArgsFunction: a.completeTasks(liveTasks, anyCount),
		RunE: func(command *cobra.Command, ids []string) (failure error) {
			for _, id := range ids {
				task, err := a.restart(command.Context(), id, queue)
				if err == nil {
					err = show(a.format, view.OfTask(task), [][]string{{task.GetSpec().GetId()}})
				}
				if isUnavailable(err) || isClosedPipe(err) {
					return err
				} else if err != nil {
					a.printError(err)
					failure = exitStatus(1)
				}
			}
			return failure
		},
	}
	command.Flags().BoolVar(&queue, "queue", false, "if the node has no room for a task that has ended, put it in the queue")
	return command
}

// restart returns once the task runs again.
func (a *app) restart(ctx context.Context, id string, queue bool) (*pb.Task, error) {
	task, err := a.target(ctx, id)
	if err != nil {
		return nil, err
	}
	if task.GetFinishTime() != nil {
		task, err = a.relaunch(ctx, task, queue)
	} else {
		var got *pb.RestartTaskResponse
		got, err = a.client.RestartTask(ctx, &pb.RestartTaskRequest{Task: client.Ref(task), Restarts: new(task.GetRestarts())})
		task = got.GetTask()
	}
	if err != nil {
		return nil, err
	}
	restarts := task.GetRestarts()
	task, err = a.pollTask(ctx, task, func(task *pb.Task) bool {
		return task.GetStartTime() != nil || task.GetRestarts() > restarts || task.GetQueue() != nil
	})
	switch {
	case err != nil:
		return nil, err
	case task.GetRestarts() > restarts && lastAttempt(task).GetStartTime() == nil:
		return nil, fmt.Errorf("%s did not start again: %s", text.Printable(id), text.Printable(lastAttempt(task).GetStatus().GetMessage()))
	case task.GetFinishTime() != nil && task.GetStartTime() == nil:
		return nil, errors.New(describeEnd(task))
	}
	return task, nil
}

// relaunch runs an ended task's spec again, if the node has kept all of it.
func (a *app) relaunch(ctx context.Context, ended *pb.Task, queue bool) (*pb.Task, error) {
	spec := ended.GetSpec()
	switch {
	case ended.GetGroup() != "":
		return nil, fmt.Errorf("the task %q has ended, and cannot join its group again; run the group's file", spec.GetId())
	case model.HasSecrets(spec):
		return nil, fmt.Errorf("the task %q has ended, and the node has not kept its secrets; run it again, or apply its file", spec.GetId())
	}
	if container := spec.GetContainer(); container.GetRegistryLogin() != nil { // The node has kept only its user.
		container.RegistryLogin = a.storedLogin(ctx, container.GetImage())
	}
	inItsFramework := *a
	inItsFramework.framework = ended.GetFrameworkId()
	tasks, err := inItsFramework.launch(ctx, taskfile.Launch{Task: spec, Queue: queue}, false)
	return tasks[0], err
}

// lastAttempt is nil if there is none before the current one.
func lastAttempt(task *pb.Task) *pb.Attempt {
	if attempts := task.GetAttempts(); len(attempts) > 0 {
		return attempts[len(attempts)-1]
	}
	return nil
}

// previousAttempt gives the number of lastAttempt. The task must be from GetTask.
func previousAttempt(task *pb.Task) (uint32, error) {
	if lastAttempt(task) == nil {
		return 0, fmt.Errorf("the task %q has had no attempt before this one; leave out --previous", task.GetSpec().GetId())
	}
	return lastAttempt(task).GetNumber(), nil
}

// pollTask returns the task once done is true of it, or it has ended. It polls, since a
// subscription would miss what happens while the daemon is away.
func (a *app) pollTask(ctx context.Context, task *pb.Task, done func(*pb.Task) bool) (*pb.Task, error) {
	const firstPause, longestPause = 5 * time.Millisecond, 200 * time.Millisecond
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		got, err := a.client.GetTask(ctx, &pb.GetTaskRequest{Task: client.Ref(task)})
		if err != nil || got.GetTask().GetFinishTime() != nil || done(got.GetTask()) {
			return got.GetTask(), err
		}
		wait.Sleep(ctx, pause)
	}
}
