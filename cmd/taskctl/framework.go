package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
)

const capabilityPrefix = "CAPABILITY_"

type frameworkView struct {
	ID           string   `json:"id"`
	Name         string   `json:"name,omitempty"`
	State        string   `json:"state"`
	User         string   `json:"user,omitempty"`
	Capabilities []string `json:"capabilities"`
	Roles        []string `json:"roles,omitempty"`
	LiveTasks    uint32   `json:"liveTasks"`
	Subscribers  uint32   `json:"subscribers"`
}

func viewFramework(f *pb.Framework) frameworkView {
	spec := f.GetSpec()
	view := frameworkView{
		ID: spec.GetId(), Name: spec.GetName(), State: strings.TrimPrefix(f.GetState().String(), "FRAMEWORK_STATE_"),
		User: spec.GetUser(), Capabilities: []string{}, Roles: spec.GetRoles(), LiveTasks: f.GetLiveTasks(), Subscribers: f.GetSubscribers(),
	}
	for _, capability := range spec.GetCapabilities() {
		view.Capabilities = append(view.Capabilities, strings.TrimPrefix(capability.String(), capabilityPrefix))
	}
	return view
}

func frameworkRows(views ...frameworkView) [][]string {
	rows := [][]string{{"ID", "STATE", "TASKS", "SUBSCRIBERS", "ROLES", "CAPABILITIES"}}
	for _, f := range views {
		rows = append(rows, []string{f.ID, f.State, strconv.Itoa(int(f.LiveTasks)), strconv.Itoa(int(f.Subscribers)),
			strings.Join(f.Roles, ","), strings.Join(f.Capabilities, ",")})
	}
	return rows
}

func (a *app) frameworkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "framework add|update|ls|teardown",
		Short: "Manage the owners of tasks",
		Args:  argCount(0, 0),
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(
		a.putFrameworkCommand("add", "Register a framework that never times out",
			func(ctx context.Context, spec *pb.FrameworkSpec) (*pb.Framework, error) {
				got, err := a.client.RegisterFramework(ctx, &pb.RegisterFrameworkRequest{Spec: spec, ReuseId: true})
				return got.GetFramework(), err
			}),
		a.putFrameworkCommand("update", "Give a framework exactly the capabilities named, and change what else is given",
			func(ctx context.Context, spec *pb.FrameworkSpec) (*pb.Framework, error) {
				got, err := a.client.UpdateFramework(ctx, &pb.UpdateFrameworkRequest{Spec: spec})
				return got.GetFramework(), err
			}),
		a.listFrameworksCommand(),
		&cobra.Command{
			Use: "teardown ID", Short: "Kill a framework's tasks, and remove it", Args: argCount(1, 1), ValidArgsFunction: a.completeFrameworks,
			RunE: func(command *cobra.Command, args []string) error {
				_, err := a.client.TeardownFramework(command.Context(), &pb.TeardownFrameworkRequest{FrameworkId: args[0]})
				return err
			},
		},
	)
	return command
}

func (a *app) listFrameworksCommand() *cobra.Command {
	var quiet bool
	command := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List frameworks", Args: argCount(0, 0)}
	quietFlag(command, &quiet)
	command.RunE = func(command *cobra.Command, _ []string) error {
		got, err := a.client.ListFrameworks(command.Context(), &pb.ListFrameworksRequest{})
		if err != nil {
			return err
		}
		var views []frameworkView
		for _, f := range got.GetFrameworks() {
			views = append(views, viewFramework(f))
		}
		if quiet {
			return showIDs(views, func(f frameworkView) string { return f.ID })
		}
		return show(a.format, views, frameworkRows(views...))
	}
	return command
}

func (a *app) putFrameworkCommand(verb, short string, put func(context.Context, *pb.FrameworkSpec) (*pb.Framework, error)) *cobra.Command {
	command := &cobra.Command{Use: verb + " ID", Short: short, Args: argCount(1, 1)}
	flags := command.Flags()
	capabilities := flags.StringSlice("capability", nil, "such as PARTITION_AWARE or TASK_KILLING_STATE; may be repeated")
	roles := flags.StringArray("role", nil, "a role; may be repeated")
	name := flags.String("name", "", "a display name")
	user := flags.String("user", "", "whom its tasks run as by default; cannot change")
	command.RunE = func(command *cobra.Command, args []string) error {
		spec, err := a.currentSpec(command.Context(), args[0])
		if err != nil {
			return err
		}
		if spec.Capabilities, err = parseCapabilities(*capabilities); err != nil {
			return err
		}
		if flags.Changed("role") {
			spec.Roles = *roles
		}
		if flags.Changed("name") {
			spec.Name = *name
		}
		if flags.Changed("user") {
			spec.User = *user
		}
		stored, err := put(command.Context(), spec)
		if err != nil {
			return err
		}
		view := viewFramework(stored)
		if view.User != spec.GetUser() {
			return fmt.Errorf("the framework %q exists, and its user cannot change; tear it down first", view.ID)
		}
		return show(a.format, view, frameworkRows(view))
	}
	return command
}

// currentSpec has only the ID if there is no such framework.
func (a *app) currentSpec(ctx context.Context, id string) (*pb.FrameworkSpec, error) {
	got, err := a.client.ListFrameworks(ctx, &pb.ListFrameworksRequest{})
	for _, f := range got.GetFrameworks() {
		if f.GetSpec().GetId() == id {
			return f.GetSpec(), nil
		}
	}
	return &pb.FrameworkSpec{Id: id}, err
}

func parseCapabilities(names []string) ([]pb.Capability, error) {
	var all []pb.Capability
	for _, name := range names {
		canonical := strings.ToUpper(strings.ReplaceAll(strings.TrimSpace(name), "-", "_"))
		number := pb.Capability_value[capabilityPrefix+strings.TrimPrefix(canonical, capabilityPrefix)]
		if number == 0 {
			var known []string
			for i := 1; i < len(pb.Capability_name); i++ {
				known = append(known, strings.TrimPrefix(pb.Capability(i).String(), capabilityPrefix))
			}
			return nil, fmt.Errorf("unknown capability %q; the capabilities are %s", name, strings.Join(known, ", "))
		}
		all = append(all, pb.Capability(number))
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}
