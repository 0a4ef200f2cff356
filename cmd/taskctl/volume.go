package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
)

func (a *app) volumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "volume", Aliases: []string{"volumes"}, Short: "List, inspect and remove named volumes",
		Long: "List, inspect and remove named volumes.\nA volume is made by the first task that names it, as in 'taskctl run -v NAME:PATH'.",
		Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.volumeListCommand(), a.volumeInspectCommand(), a.volumeRemoveCommand())
	return command
}

func ownerFlag(command *cobra.Command, owner *string) {
	command.Flags().StringVar(owner, "owner", "", "whose volumes, as 'volume ls' shows it, if they are not yours")
}

func (a *app) volumeListCommand() *cobra.Command {
	var quiet bool
	var owner string
	command := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the volumes, and the live tasks that have them", Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			list, err := a.client.Volumes.ListVolumes(command.Context(), &pb.ListVolumesRequest{})
			if err != nil {
				return err
			}
			volumes := list.GetVolumes()
			if command.Flags().Changed("owner") {
				volumes = slices.DeleteFunc(volumes, func(v *pb.NamedVolume) bool { return v.GetOwner() != owner })
			}
			if quiet {
				return showIDs(volumes, (*pb.NamedVolume).GetName)
			}
			return a.showVolumes(volumes)
		},
	}
	quietFlag(command, &quiet)
	command.Flags().StringVar(&owner, "owner", "", "list only this owner's; '' is the node's operator")
	return command
}

func (a *app) showVolumes(volumes []*pb.NamedVolume) error {
	views := []view.Volume{}
	rows := [][]string{{"NAME", "CREATED", "USED BY", "OWNER"}}
	for _, volume := range volumes {
		v := view.OfVolume(volume)
		views = append(views, v)
		rows = append(rows, []string{v.Name, text.Clock(v.CreatedAt), strings.Join(v.TaskIDs(), " "), v.Owner})
	}
	if !slices.ContainsFunc(views, func(v view.Volume) bool { return v.Owner != "" }) {
		for i, row := range rows {
			rows[i] = row[:len(row)-1]
		}
	}
	return show(a.format, views, rows)
}

func (a *app) volumeInspectCommand() *cobra.Command {
	var owner string
	command := &cobra.Command{
		Use: "inspect NAME", Short: "Show a volume, with its size and its directory on the node", Args: argCount(1, 1), ValidArgsFunction: a.completeVolumes(),
		RunE: func(command *cobra.Command, args []string) error {
			got, err := a.client.Volumes.GetVolume(command.Context(), &pb.GetVolumeRequest{Name: args[0], Owner: owner})
			if err != nil {
				return err
			}
			v := view.OfVolume(got.GetVolume())
			v.SizeBytes = new(got.GetVolume().GetSizeBytes())
			return show(a.format, v, text.Filled([][]string{
				{"Name:", v.Name},
				{"Owner:", v.Owner},
				{"Path:", v.Path},
				{"Size:", text.Bytes(*v.SizeBytes)},
				{"Used by:", strings.Join(v.TaskIDs(), " ")},
				{"Created:", text.Clock(v.CreatedAt)},
			}))
		},
	}
	ownerFlag(command, &owner)
	return command
}

func (a *app) volumeRemoveCommand() *cobra.Command {
	var owner string
	command := &cobra.Command{
		Use: "rm NAME...", Aliases: []string{"remove"}, Short: "Remove volumes and their files, unless a live task has them",
		Args: argCount(1, anyCount), ValidArgsFunction: a.completeVolumes(),
		RunE: func(command *cobra.Command, names []string) (failure error) {
			for _, name := range names {
				if _, err := a.client.Volumes.RemoveVolume(command.Context(), &pb.RemoveVolumeRequest{Name: name, Owner: owner}); err != nil {
					a.printError(err)
					failure = exitStatus(1)
				}
			}
			return failure
		},
	}
	ownerFlag(command, &owner)
	return command
}

func (a *app) completeVolumes() cobra.CompletionFunc {
	return a.completer(func(ctx context.Context, _ []string) (names []string) {
		list, _ := a.client.Volumes.ListVolumes(ctx, &pb.ListVolumesRequest{})
		for _, volume := range list.GetVolumes() {
			names = append(names, volume.GetName())
		}
		return names
	})
}
