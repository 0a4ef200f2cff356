package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/describe"
	"tasklet/cmd/taskctl/internal/selector"
	"tasklet/cmd/taskctl/internal/taskfile"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/cmd/taskctl/internal/yamljson"
)

// inspection is the JSON of `taskctl inspect`.
type inspection struct {
	view.Task
	// Spec is nil for a CRI container, whose spec is the kubelet's.
	Spec *taskfile.Document `json:"spec,omitempty"`
}

func (a *app) inspectCommand() *cobra.Command {
	var asFile bool
	command := &cobra.Command{
		Use: "inspect [--spec] ID", Short: "Show one task, live or ended, with its whole spec",
		Args: argCount(1, 1), ValidArgsFunction: a.completeTasks(shownTasks, 1),
		RunE: func(command *cobra.Command, args []string) error {
			if asFile {
				return a.showTaskFile(command.Context(), args[0])
			}
			task, err := a.find(command.Context(), args[0], selector.AnyID)
			if err != nil {
				return err
			}
			return a.inspect(task)
		},
	}
	command.Flags().BoolVar(&asFile, "spec", false, "print only a task file that launches the same task, or for a group or its member the same group")
	return command
}

func (a *app) inspect(task *pb.Task) error {
	t := view.OfTask(task)
	rows := text.Filled([][]string{
		{"ID:", t.ID}, {"Name:", t.Name}, {"Framework:", t.Framework}, {"Incarnation:", t.Incarnation}, {"Group:", t.Group}, {"Pod:", t.Pod},
		{"State:", t.State}, {"Stage:", t.Stage}, {"Health:", t.Health()}, {"Check:", t.CheckResult()},
		{"Reason:", t.Reason}, {"Result:", t.Result()}, {"Message:", t.Message}, {"Damage:", t.Damage},
		{"Restarts:", t.RestartsText()}, {"Waits for:", t.WaitsFor()}, {"Usage:", t.Usage.Text()},
		{"Image:", t.Image}, {"Addresses:", strings.Join(t.Addresses, " ")},
		{"Command:", t.CommandLine()}, {"User:", t.User}, {"Environment:", text.Pairs(t.Env, "=")}, {"Secrets:", strings.Join(t.Secrets, " ")},
		{"Labels:", text.Pairs(t.Labels, "=")}, {"Resources:", t.Resources.String()}, {"Limits:", t.Limits.String()},
		{"PID:", t.PIDText()}, {"Cgroup:", t.Cgroup}, {"Sandbox:", t.Sandbox},
		{"Created:", text.Clock(t.CreatedAt)}, {"Started:", text.Clock(t.StartedAt)}, {"Finished:", text.Clock(t.FinishedAt)},
	})
	if task.GetPod() != "" {
		return show(a.format, inspection{Task: t}, rows)
	}
	spec := taskfile.Launch{Task: task.GetSpec()}.Document()
	var asYAML strings.Builder
	if err := yamljson.Write(&asYAML, spec); err != nil {
		return err
	}
	rows = append(rows, nil, []string{"Spec:"})
	for line := range strings.Lines(asYAML.String()) {
		rows = append(rows, []string{"  " + strings.TrimSuffix(line, "\n")})
	}
	return show(a.format, inspection{Task: t, Spec: &spec}, rows)
}

// findTaskOrMembers finds a task or else, with a nil task, the members of a group or a pod.
func (a *app) findTaskOrMembers(ctx context.Context, id string) (*pb.Task, []*pb.Task, error) {
	task, taskErr := a.find(ctx, id, selector.AnyID)
	if taskErr == nil || isUnavailable(taskErr) {
		return task, nil, taskErr
	}
	members, err := selector.Members(ctx, a.client, id)
	if len(members) > 0 {
		return nil, members, nil
	}
	return nil, nil, errors.Join(taskErr, err)
}

func (a *app) showTaskFile(ctx context.Context, id string) error {
	task, members, err := a.findTaskOrMembers(ctx, id)
	switch {
	case err != nil:
		return err
	case task == nil:
		task = members[0]
	case task.GetGroup() != "":
		fmt.Fprintf(os.Stderr, "taskctl: %q is in a group, so this is the whole group\n", task.GetSpec().GetId())
		if members, err = selector.Members(ctx, a.client, task.GetGroup()); err != nil {
			return err
		}
	}
	switch {
	case task.GetPod() != "":
		return errors.New("a pod and its containers have no task file; `crictl inspect` shows a container's configuration")
	case task.GetGroup() == "":
		return a.showDocument(taskfile.Launch{Task: task.GetSpec()})
	case len(members) != int(task.GetGroupSize()):
		return errors.New("the node no longer has the whole of that group; `taskctl inspect` shows the spec of each task that it has")
	}
	group := proto.CloneOf(task.GetGroupSettings())
	for _, member := range members {
		group.Tasks = append(group.Tasks, member.GetSpec())
	}
	return a.showDocument(taskfile.Launch{Group: group})
}

func (a *app) describeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "describe ID", Short: "Say what a task, a group or a pod is doing or why it ended, with its timeline",
		Args: argCount(1, 1), ValidArgsFunction: a.completeTasks(shownTasks, 1),
		RunE: func(command *cobra.Command, args []string) error {
			task, members, err := a.findTaskOrMembers(command.Context(), args[0])
			if err != nil {
				return err
			}
			if task == nil {
				group := describe.FetchGroup(command.Context(), a.client, members)
				return show(a.format, group, group.Rows())
			}
			description := describe.Fetch(command.Context(), a.client, task)
			return show(a.format, description, description.Rows())
		},
	}
}
