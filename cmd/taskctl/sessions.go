package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/terminal"
	"tasklet/cmd/taskctl/internal/text"
)

func (a *app) execCommand() *cobra.Command {
	var options terminal.Options
	flags := newSpecFlags()
	flags.commandFlags()
	command := &cobra.Command{
		Use:               "exec [-i] [-t] ID -- COMMAND [ARG]...",
		Short:             "Run another command inside a task, and exit with its code",
		Example:           "  taskctl exec -it web -- sh",
		Args:              argCount(2, anyCount),
		ValidArgsFunction: a.completeTasks(liveTasks, 1),
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		argv, err := commandAfterID(command, args)
		if err != nil {
			return err
		}
		spec := &pb.TaskSpec{Command: &pb.Command{Argv: argv}}
		if err := flags.apply(spec); err != nil {
			return err
		}
		task, err := a.target(command.Context(), args[0])
		if err != nil {
			return err
		}
		start := &pb.ExecStart{Task: client.Ref(task), Command: spec.GetCommand()}
		if options.Remote {
			start.Terminal = terminal.Size()
			if kind := os.Getenv("TERM"); kind != "" {
				start.Command.Environment = append([]*pb.EnvironmentVariable{{Name: "TERM", Value: kind}}, start.Command.Environment...)
			}
		}
		return terminal.Run(command.Context(), options, func(ctx context.Context, streams client.Streams) error {
			code, err := a.client.Exec(ctx, start, streams)
			if code != 0 {
				return exitStatus(code)
			}
			return err
		})
	}
	command.Flags().SetInterspersed(false)
	command.Flags().BoolVarP(&options.Stdin, "interactive", "i", false, "pass on taskctl's input")
	command.Flags().BoolVarP(&options.Remote, "tty", "t", false, "give it a terminal")
	command.Flags().AddFlagSet(flags.FlagSet)
	return command
}

// commandAfterID takes docker's `ID ls -l` and kubectl's `ID -it -- ls -l`.
func commandAfterID(command *cobra.Command, args []string) ([]string, error) {
	if err := command.Flags().Parse(args[1:]); err != nil {
		return nil, err
	} else if command.Flags().NArg() == 0 {
		return nil, errors.New("usage: " + command.UseLine())
	}
	return command.Flags().Args(), nil
}

func (a *app) attachCommand() *cobra.Command {
	var stdin, remote, noStdin, closeStdin bool
	command := a.taskCommand("attach", "Join a running task's input and output", liveTasks, func(ctx context.Context, task *pb.Task) error {
		if task.GetFinishTime() != nil {
			return fmt.Errorf("%s; `taskctl logs` has its output", describeEnd(task))
		}
		var mode attachMode
		if closeStdin {
			mode = closingInput
		}
		spec := task.GetSpec()
		err := a.attach(ctx, task, terminal.Options{Stdin: (stdin || spec.GetStdin()) && !noStdin, Remote: remote || spec.GetTerminal()}, mode)
		switch {
		case errors.Is(err, terminal.ErrDetached):
			return nil
		case isIncomplete(err):
			return cmp.Or[error](a.waitForExit(ctx, task), exitIncomplete)
		case err != nil:
			return err
		}
		return a.waitForExit(ctx, task)
	})
	command.Long = "Join a running task's input and output, and exit with its code if it ends.\n" +
		"Ctrl-C leaves it running. If it has a terminal, Ctrl-C goes to it, and Ctrl-P Ctrl-Q leaves it."
	command.Flags().BoolVar(&noStdin, "no-stdin", false, "only watch")
	command.Flags().BoolVar(&closeStdin, "close-stdin", false, "close its input when taskctl's ends")
	command.Flags().BoolVarP(&stdin, "interactive", "i", false, "pass on taskctl's input (default if the task was run with -i)")
	command.Flags().BoolVarP(&remote, "tty", "t", false, "it has a terminal (default if the task was run with -t)")
	return command
}

type attachMode int

const (
	fromStart attachMode = 1 << iota
	closingInput
)

func (a *app) attach(ctx context.Context, task *pb.Task, options terminal.Options, mode attachMode) error {
	options.Detachable = true
	err := terminal.Run(ctx, options, func(ctx context.Context, streams client.Streams) error {
		streams.LeaveOpen = mode&closingInput == 0
		streams.OnGap = gapReporter(task)
		return a.client.Attach(ctx, client.Ref(task), mode&fromStart != 0, streams)
	})
	if errors.Is(err, terminal.ErrDetached) {
		fmt.Fprintf(os.Stderr, "\ntaskctl: %s goes on; `taskctl attach` joins it again\n", text.Printable(task.GetSpec().GetId()))
	}
	return err
}
