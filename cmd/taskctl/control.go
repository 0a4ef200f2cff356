package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/view"
)

func (a *app) signalCommand() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use: "signal ID SIGNAL", Short: "Send a task a signal, by name or number", Example: "  taskctl signal web HUP", Args: argCount(2, 2),
		ValidArgsFunction: func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return []string{"HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP"}, cobra.ShellCompDirectiveNoFileComp
			}
			return a.completeTasks(liveTasks, 1)(command, args, typed)
		},
		RunE: func(command *cobra.Command, args []string) error {
			task, err := a.target(command.Context(), args[0])
			if err == nil {
				_, err = a.client.SignalTask(command.Context(), &pb.SignalTaskRequest{Task: client.Ref(task), Signal: args[1], All: all})
			}
			return err
		},
	}
	command.Flags().BoolVar(&all, "all", false, "signal every process of the task, and not only the main process")
	return command
}

func (a *app) updateCommand() *cobra.Command {
	flags := newSpecFlags()
	flags.resourceFlags()
	command := a.taskCommand("update", "Change a running task's resources and limits", liveTasks, func(ctx context.Context, task *pb.Task) error {
		change := &pb.TaskSpec{}
		if len(flags.given()) == 0 {
			return errors.New("say what to change, such as --mem 256Mi; see 'taskctl update --help'")
		} else if err := flags.apply(change); err != nil {
			return err
		} else if flags.Changed("pids-limit") && change.GetLimits().GetProcesses() == 0 {
			return errors.New("--pids-limit: a limit cannot be removed; give a large limit instead")
		}
		updated, err := a.client.UpdateTaskResources(ctx, &pb.UpdateTaskResourcesRequest{Task: client.Ref(task), Resources: change.GetResources(), Limits: change.GetLimits()})
		if err != nil {
			return err
		}
		t := view.OfTask(updated.GetTask())
		return show(a.format, t, [][]string{{"ID", "RESOURCES", "LIMITS"}, {t.ID, t.Resources.String(), t.Limits.String()}})
	})
	command.Example = "  taskctl update web --cpus 2 --mem 512Mi"
	command.Flags().AddFlagSet(flags.FlagSet)
	return command
}
