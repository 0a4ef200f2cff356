package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/selector"
	"tasklet/cmd/taskctl/internal/text"
)

// scope says which tasks a command is for.
type scope struct {
	prefixes selector.Prefixes
	// ended is true if those are worth completing too.
	ended bool
}

var (
	liveTasks  = scope{prefixes: selector.RandomID}
	shownTasks = scope{prefixes: selector.AnyID, ended: true}
)

func (a *app) find(ctx context.Context, id string, prefixes selector.Prefixes) (*pb.Task, error) {
	task, err := selector.Task(ctx, a.client, a.framework, id, prefixes)
	if err == nil && task.GetSpec().GetId() != id && task.GetSpec().GetName() != id && !selector.IsRandom(task.GetSpec().GetId()) {
		fmt.Fprintf(os.Stderr, "taskctl: taking %q for %q\n", id, task.GetSpec().GetId())
	}
	return task, err
}

// target finds a task to act on.
func (a *app) target(ctx context.Context, id string) (*pb.Task, error) {
	return a.find(ctx, id, selector.RandomID)
}

// taskCommand makes a command that takes one task's ID.
func (a *app) taskCommand(name, short string, s scope, run func(context.Context, *pb.Task) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " ID", Short: short, Args: argCount(1, 1), ValidArgsFunction: a.completeTasks(s, 1),
		RunE: func(command *cobra.Command, args []string) error {
			task, err := a.find(command.Context(), args[0], s.prefixes)
			if err != nil {
				return err
			}
			return run(command.Context(), task)
		},
	}
}

const anyCount = math.MaxInt

// completeTasks completes the first most arguments.
func (a *app) completeTasks(s scope, most int) cobra.CompletionFunc {
	return a.completer(func(ctx context.Context, args []string) (ids []string) {
		if len(args) >= most {
			return nil
		}
		tasks, _ := a.client.Tasks(ctx, a.framework, s.ended)
		for _, task := range tasks {
			if id := task.GetSpec().GetId(); selector.InFramework(task, a.framework) && !slices.Contains(args, id) {
				ids = append(ids, id)
			}
		}
		return ids
	})
}

func (a *app) completeFrameworks(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.completer(func(ctx context.Context, _ []string) (ids []string) {
		got, _ := a.client.ListFrameworks(ctx, &pb.ListFrameworksRequest{})
		for _, f := range got.GetFrameworks() {
			ids = append(ids, f.GetSpec().GetId())
		}
		return ids
	})(command, args, typed)
}

// completer offers nothing, and soon, if the daemon is away.
func (a *app) completer(list func(ctx context.Context, args []string) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) (ids []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), 5*time.Second)
		defer cancel()
		if a.expandPaths() == nil && a.dial(time.Millisecond) == nil {
			// Some shells expand what they are offered, and an ID is anyone's text.
			ids = slices.DeleteFunc(list(ctx, args), func(id string) bool {
				return !strings.HasPrefix(id, typed) || text.Printable(id) != id || strings.ContainsAny(id, "$`'\"<>(){}*?;&|!")
			})
		}
		slices.Sort(ids)
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, complete))
}
