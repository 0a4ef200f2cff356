package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

func (a *app) runCommand() *cobra.Command {
	var flags specFlags
	var detach bool
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG]...",
		Short: "Run a task, show its output and exit with its code",
		Long:  "Run a task, show its output and exit with its code.\nCtrl-C kills the task; a second Ctrl-C cuts its grace period short.",
		Args: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("image") { // which has a command of its own
				return nil
			}
			return needs(1, math.MaxInt)(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			spec, err := flags.spec(args)
			if err == nil {
				err = a.pullFirst(command.Context(), spec.GetContainer())
			}
			if err != nil {
				return err
			}
			if detach {
				return a.runDetached(command.Context(), spec)
			}
			return a.runAttached(command.Context(), spec)
		},
	}
	command.Flags().SetInterspersed(false)
	command.Flags().BoolVarP(&detach, "detach", "d", false, "print the ID once the task has started, and leave it running")
	flags.register(command.Flags())
	return command
}

func (a *app) runDetached(ctx context.Context, spec *pb.TaskSpec) error {
	launched, err := a.client.LaunchTask(ctx, &pb.LaunchTaskRequest{FrameworkId: a.framework, Spec: spec})
	if err != nil {
		return err
	}
	if task := launched.GetTask(); task.GetStartTime() == nil {
		return errors.New(describeEnd(task))
	}
	return show(a.format, viewTask(launched.GetTask()), [][]string{{spec.GetId()}})
}

func (a *app) runAttached(ctx context.Context, spec *pb.TaskSpec) error {
	// Caught from before the launch, so that no Ctrl-C leaves a task behind.
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	launched, err := a.client.LaunchTask(ctx, &pb.LaunchTaskRequest{FrameworkId: a.framework, Spec: spec, NoWait: true})
	if err != nil {
		return err
	}
	ref := client.Ref(launched.GetTask())
	go a.killOnInterrupt(ctx, ref, interrupts)

	if err := a.client.Logs(ctx, ref, true, os.Stdout, os.Stderr); status.Code(err) == codes.Unavailable {
		return err
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "taskctl:", a.explain(err))
	}
	ended, err := a.client.WaitTask(ctx, &pb.WaitTaskRequest{Task: ref})
	if err != nil {
		return err
	}
	end := ended.GetTask().GetStatus()
	if end.GetState() == pb.TaskState_TASK_FINISHED {
		return nil
	}
	if end.GetState() != pb.TaskState_TASK_FAILED || end.ExitCode == nil || end.GetOutOfMemory() != nil {
		fmt.Fprintln(os.Stderr, "taskctl:", describeEnd(ended.GetTask())) // the code alone would not say
	}
	if end.GetSignal() != nil {
		return exitStatus(128 + end.GetSignal().GetNumber())
	}
	return exitStatus(cmp.Or(end.GetExitCode(), 1))
}

// killOnInterrupt kills gently, then at once, and then lets a third signal end
// taskctl, in case the daemon is away.
func (a *app) killOnInterrupt(ctx context.Context, ref *pb.TaskRef, interrupts chan os.Signal) {
	for _, policy := range []*pb.KillPolicy{nil, {GracePeriod: durationpb.New(0)}} {
		<-interrupts
		go func() {
			if _, err := a.client.KillTask(ctx, &pb.KillTaskRequest{Task: ref, KillPolicy: policy}); err != nil {
				fmt.Fprintln(os.Stderr, "taskctl: cannot kill the task:", a.explain(err))
			}
		}()
	}
	signal.Stop(interrupts)
}

func describeEnd(task *pb.Task) string {
	return printable(fmt.Sprintf("%s is %s: %s", task.GetSpec().GetId(), task.GetStatus().GetState(), task.GetStatus().GetMessage()))
}
