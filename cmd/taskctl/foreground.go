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
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/cmd/taskctl/internal/taskfile"
	"tasklet/cmd/taskctl/internal/terminal"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/runtime"
)

// runAttached launches a task or a group, passes on its output until it ends, and returns its exit
// status.
func (a *app) runAttached(ctx context.Context, launch taskfile.Launch) error {
	if launch.Task.GetStdin() && parse.RestartPolicyText(launch.Task.GetRestartPolicy()) != "" {
		return errors.New("only the first attempt would get the input, and the next would wait for ever; leave out -i or --restart, or use -d and attach")
	}
	// Signals are caught from before the launch. One that ended taskctl while the launch was on
	// its way would leave a task running that nobody knows of. It waits in the channel until there
	// is a task to kill.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, terminal.EndingSignals()...)
	tasks, err := a.launch(ctx, launch, true)
	if err != nil {
		return err
	}
	go a.killOnSignal(ctx, tasks, signals)
	if first := tasks[0]; first.GetQueue() != nil {
		fmt.Fprintln(os.Stderr, "taskctl:", text.Printable(first.GetSpec().GetId()+" is "+first.GetStatus().GetMessage()))
	}

	switch spec := launch.Task; {
	case launch.Group != nil:
		err = a.followGroup(ctx, tasks)
	case spec.GetStdin() || spec.GetTerminal():
		err = a.attach(ctx, tasks[0], terminal.Options{Stdin: spec.GetStdin(), Remote: spec.GetTerminal()}, fromStart|closingInput)
	default:
		err = a.client.StreamLogs(ctx, &pb.ReadLogsRequest{Task: client.Ref(tasks[0]), Follow: true}, standardStreams(tasks[0]))
	}
	switch {
	case err == nil:
		return a.waitForExit(ctx, tasks...)
	case errors.Is(err, terminal.ErrDetached):
		return nil
	case isUnavailable(err):
		return err
	case isWriteError(err):
		return a.killAfterWriteError(ctx, tasks, err)
	case !isIncomplete(err) && !errors.Is(err, context.Canceled):
		a.printError(err)
	}
	return cmp.Or[error](a.waitForExit(ctx, tasks...), exitIncomplete)
}

// killAfterWriteError ends tasks whose output has nowhere to go, as a failed write would end a local program.
func (a *app) killAfterWriteError(ctx context.Context, tasks []*pb.Task, writeErr error) error {
	a.killAll(ctx, tasks, nil)
	a.printError(fmt.Errorf("cannot pass on the output, so the run is ended: %w; `taskctl logs` has the output", writeErr))
	for _, task := range tasks {
		if _, err := a.client.WaitTask(ctx, &pb.WaitTaskRequest{Task: client.Ref(task)}); err != nil {
			return err
		}
	}
	if isClosedPipe(writeErr) {
		return exitClosedPipe
	}
	return exitStatus(1)
}

// followGroup begins each line with its member's ID. A write that fails ends
// it at once; any other failure leaves the other members' output to come.
func (a *app) followGroup(ctx context.Context, members []*pb.Task) error {
	width := 0
	for _, member := range members {
		width = max(width, len([]rune(text.Printable(member.GetSpec().GetId()))))
	}
	failures := make([]error, len(members))
	followers, ctx := errgroup.WithContext(ctx)
	for i, member := range members {
		followers.Go(func() error {
			prefix := fmt.Sprintf("%-*s | ", width, text.Printable(member.GetSpec().GetId()))
			stdout := text.NewPrefixer(os.Stdout, prefix)
			stderr := text.NewPrefixer(os.Stderr, prefix)
			streams := client.Streams{Stdout: stdout, Stderr: stderr, OnGap: gapReporter(member)}
			err := a.client.StreamLogs(ctx, &pb.ReadLogsRequest{Task: client.Ref(member), Follow: true}, streams)
			if isWriteError(err) {
				return err
			}
			failures[i] = err
			// Each stream gets its last line, even if the other is closed.
			stdoutErr := stdout.Flush()
			stderrErr := stderr.Flush()
			return cmp.Or(stdoutErr, stderrErr)
		})
	}
	if err := followers.Wait(); err != nil {
		return err
	}
	// The gaps have been reported as they came, and any other failure has not, so that goes first.
	unreported := slices.DeleteFunc(slices.Clone(failures), isIncomplete)
	if err := cmp.Or(unreported...); err != nil {
		return err
	}
	return cmp.Or(failures...)
}

// waitForExit waits for tasks, and gives the status of the first that did not finish.
// In a group that is the one whose failure had the others killed.
func (a *app) waitForExit(ctx context.Context, tasks ...*pb.Task) error {
	var failed, killed error
	for _, task := range tasks {
		ended, err := a.client.WaitTask(ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
		if err != nil {
			return err
		}
		end := ended.GetTask().GetStatus()
		if end.GetState() == pb.TaskState_TASK_FINISHED {
			continue
		}
		plainFailure := end.GetState() == pb.TaskState_TASK_FAILED && end.ExitCode != nil && end.GetReason() == pb.Reason_REASON_UNSPECIFIED
		if len(tasks) > 1 || !plainFailure || strings.Contains(end.GetMessage(), runtime.DynamicUserRemedy) {
			fmt.Fprintln(os.Stderr, "taskctl:", describeEnd(ended.GetTask())) // the code alone would not say
		}
		code := exitStatusOf(end)
		if end.GetState() == pb.TaskState_TASK_KILLED {
			killed = cmp.Or[error](killed, code)
		} else {
			failed = cmp.Or[error](failed, code)
		}
	}
	return cmp.Or(failed, killed)
}

// killOnSignal kills gently at the first signal, and at once at a Ctrl-C after
// that. Other signals do not hurry it, since they often come twice: a hang-up
// from the terminal and from the shell, and SIGTERM to taskctl and to its group.
// One more signal then ends taskctl, in case the daemon is away.
func (a *app) killOnSignal(ctx context.Context, tasks []*pb.Task, signals chan os.Signal) {
	<-signals
	go a.killAll(ctx, tasks, nil)
	for next := range signals {
		if next == os.Interrupt {
			break
		}
	}
	signal.Stop(signals)
	a.killAll(ctx, tasks, &pb.KillPolicy{GracePeriod: durationpb.New(0)})
}

func (a *app) killAll(ctx context.Context, tasks []*pb.Task, policy *pb.KillPolicy) {
	var calls sync.WaitGroup
	for _, task := range tasks {
		calls.Go(func() {
			if _, err := a.client.KillTask(ctx, &pb.KillTaskRequest{Task: client.Ref(task), KillPolicy: policy}); err != nil {
				fmt.Fprintln(os.Stderr, "taskctl: cannot kill the task:", a.explain(err))
			}
		})
	}
	calls.Wait()
}
