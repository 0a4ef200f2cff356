package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/taskfile"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
)

func (a *app) runCommand() *cobra.Command {
	var files []string
	var detach, dryRun, queue bool
	flags := runFlags()
	command := &cobra.Command{
		Use:   "run [flags] {-f FILE | -- COMMAND [ARG]...}",
		Short: "Run a task, show its output and exit with its code",
		Long: "Run a task, show its output and exit with its code.\nCtrl-C kills the task; a second Ctrl-C cuts its grace period short.\n" +
			"With -it, Ctrl-C goes to the task, and Ctrl-P Ctrl-Q leaves it running.",
		Example: "  taskctl run --cpus 0.5 --mem 64Mi -- sh -c 'echo hello'\n  taskctl run -it -- bash\n  taskctl run -d -f task.yaml",
		Args: func(command *cobra.Command, args []string) error {
			if len(files) > 1 {
				return errors.New("run takes one task file; run each in turn, or use `taskctl apply`, which takes several")
			}
			if len(args) == 0 && cmp.Or(files...) == "" && !flags.Changed("image") { // which has a command of its own
				return errors.New("usage: " + command.UseLine())
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			launch, err := compose(cmp.Or(files...), flags, args)
			if err != nil {
				return err
			}
			if command.Flags().Changed("queue") {
				launch.Queue = queue
			}
			if dryRun {
				return a.showLaunch(launch)
			}
			for _, spec := range launch.Tasks() {
				spec.Id = cmp.Or(spec.GetId(), uuid.NewString()[24:])
				if err := a.pullFirst(command.Context(), spec.GetContainer()); err != nil {
					return err
				}
			}
			if detach {
				return a.runDetached(command.Context(), launch)
			}
			return a.runAttached(command.Context(), launch)
		},
	}
	command.Flags().SetInterspersed(false)
	command.Flags().BoolVarP(&detach, "detach", "d", false, "print the ID once the task has started, and leave it running")
	command.Flags().StringArrayVarP(&files, "file", "f", nil, "a task file, or - for standard input; other flags and COMMAND win over it")
	command.Flags().BoolVar(&queue, "queue", false, "if the node has no room, wait in its queue; with -d, print the ID at once")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "check the task and print it as a task file, without asking the daemon")
	command.Flags().AddFlagSet(flags.FlagSet)
	completeFlag(command, "file", cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt))
	return command
}

// compose lays the command line over the task file, if there is one.
func compose(file string, flags *specFlags, args []string) (launch taskfile.Launch, err error) {
	launch.Task = &pb.TaskSpec{Command: &pb.Command{}}
	if file != "" {
		if launch, err = taskfile.Read(file); err != nil {
			return launch, err
		}
	}
	switch given := flags.given(); {
	case launch.Group != nil && len(given) > 0:
		return launch, fmt.Errorf("--%s is for one task, and the file has a group; put it in the file", given[0].flag)
	case launch.Group != nil && len(args) > 0:
		return launch, errors.New("a command is for one task, and the file has a group; put it in the file")
	case launch.Group != nil:
		return launch, nil
	case len(args) > 0:
		command := launch.Task.GetCommand()
		command.Argv = args
		command.Shell = ""
		command.Program = ""
		if container := launch.Task.GetContainer(); container != nil {
			container.Args = nil
		}
	}
	if err := flags.apply(launch.Task); err != nil {
		return launch, err
	}
	if argv := launch.Task.GetCommand().GetArgv(); launch.Task.GetContainer() != nil && len(args) > 0 && len(argv) > 0 && strings.HasPrefix(argv[0], "-") {
		return launch, fmt.Errorf("%.80q is no program, and a command replaces the image's entry point; name the program first, or give --use-entrypoint", argv[0])
	}
	return launch, nil
}

func (a *app) showLaunch(launch taskfile.Launch) error {
	if err := launch.Check(); err != nil {
		return err
	}
	return a.showDocument(launch)
}

// showDocument prints a task file.
func (a *app) showDocument(launch taskfile.Launch) error {
	if a.format == formatJSON {
		return show(formatJSON, launch.Document(), nil)
	}
	return show(formatYAML, launch.Document(), nil)
}

func (a *app) launch(ctx context.Context, launch taskfile.Launch, noWait bool) ([]*pb.Task, error) {
	if launch.Group != nil {
		launched, err := a.client.LaunchTaskGroup(ctx, &pb.LaunchTaskGroupRequest{FrameworkId: a.framework, Group: launch.Group, NoWait: noWait, Queue: launch.Queue})
		return launched.GetTasks(), err
	}
	launched, err := a.client.LaunchTask(ctx, &pb.LaunchTaskRequest{FrameworkId: a.framework, Spec: launch.Task, NoWait: noWait, Queue: launch.Queue})
	return []*pb.Task{launched.GetTask()}, err
}

func (a *app) runDetached(ctx context.Context, launch taskfile.Launch) error {
	tasks, err := a.launch(ctx, launch, false)
	if err != nil {
		return err
	}
	var views []view.Task
	var rows [][]string
	var failures []error
	for _, task := range tasks {
		views = append(views, view.OfTask(task))
		rows = append(rows, []string{task.GetSpec().GetId()})
		if task.GetFinishTime() != nil && task.GetStartTime() == nil && task.GetRestarts() == 0 {
			failures = append(failures, errors.New(describeEnd(task)))
		}
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	if launch.Group == nil {
		err = show(a.format, views[0], rows)
	} else {
		err = show(a.format, views, rows)
	}
	if err != nil {
		// Even a closed pipe is not passed over in silence, or nobody would know the IDs.
		a.printError(fmt.Errorf("started %q, but cannot print that: %w", slices.Concat(rows...), err))
		return exitStatus(1)
	}
	return nil
}

func describeEnd(task *pb.Task) string {
	return text.Printable(fmt.Sprintf("%s is %s: %s", task.GetSpec().GetId(), task.GetStatus().GetState(), task.GetStatus().GetMessage()))
}
