package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/resources"
)

func (a *app) reservationCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "reservation", Aliases: []string{"reservations"}, Short: "List and remove what Mesos frameworks have reserved",
		Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.reservationListCommand(), a.reservationRemoveCommand())
	return command
}

// reservation is one as `reservation ls` shows it.
type reservation struct {
	// ID is a hash, since a reservation has no name but all of its fields.
	ID        string            `json:"id"`
	Role      string            `json:"role"`
	Principal string            `json:"principal,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Resources string            `json:"resources"`
	Free      string            `json:"free"`
	// Volume is a persistent volume's ID, and NamedVolume the name under which `volume ls` has its files.
	Volume      string `json:"volume,omitempty"`
	NamedVolume string `json:"namedVolume,omitempty"`

	all resources.List
}

func (a *app) reservations(ctx context.Context) ([]reservation, error) {
	got, err := a.client.GetNode(ctx, &pb.GetNodeRequest{})
	if err != nil {
		return nil, err
	}
	free, err := resources.FromReservedProto(got.GetNode().GetReservations().GetFree())
	if err != nil {
		return nil, err
	}
	views := []reservation{}
	for _, part := range got.GetNode().GetReservations().GetTotal() {
		all, err := resources.FromReservedProto([]*pb.ReservedResources{part})
		if err != nil || len(all) == 0 {
			return nil, fmt.Errorf("the node lists a reservation that cannot be read: %w", err)
		}
		of := part.GetReservation()
		view := reservation{
			ID:   fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.TrimPrefix(all[0].Name, all[0].PlainName())))),
			Role: of.GetRole(), Principal: of.GetPrincipal(), Labels: of.GetLabels(), Volume: of.GetVolume().GetId(),
			Resources: all.Plain().String(), Free: all.Minus(all.Minus(free)).Plain().String(), all: all,
		}
		if of.GetVolume() != nil {
			view.NamedVolume = model.VolumeOf(of).GetName()
		}
		views = append(views, view)
	}
	return views, nil
}

func (a *app) reservationListCommand() *cobra.Command {
	var quiet bool
	command := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the reservations and persistent volumes", Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			views, err := a.reservations(command.Context())
			if err != nil {
				return err
			} else if quiet {
				return showIDs(views, func(r reservation) string { return r.ID })
			}
			rows := [][]string{{"ID", "ROLE", "PRINCIPAL", "RESOURCES", "FREE", "VOLUME", "LABELS"}}
			for _, r := range views {
				var labels []string
				for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
					labels = append(labels, key+"="+r.Labels[key])
				}
				rows = append(rows, []string{r.ID, r.Role, r.Principal, r.Resources, r.Free, r.Volume, strings.Join(labels, ",")})
			}
			return show(a.format, views, rows)
		},
	}
	quietFlag(command, &quiet)
	return command
}

func (a *app) reservationRemoveCommand() *cobra.Command {
	var destroy bool
	command := &cobra.Command{
		Use: "rm ID...", Aliases: []string{"remove"}, Short: "Unreserve resources, unless a live task has some of them", Args: argCount(1, anyCount),
		RunE: func(command *cobra.Command, ids []string) (failure error) {
			views, err := a.reservations(command.Context())
			if err != nil {
				return err
			}
			for _, id := range ids {
				if err := a.unreserve(command.Context(), views, id, destroy); err != nil {
					a.printError(err)
					failure = exitStatus(1)
				}
			}
			return failure
		},
	}
	command.Flags().BoolVar(&destroy, "destroy", false, "remove a persistent volume too, with its files")
	return command
}

func (a *app) unreserve(ctx context.Context, views []reservation, id string, destroy bool) error {
	at := slices.IndexFunc(views, func(r reservation) bool { return r.ID == id })
	switch {
	case at < 0:
		return fmt.Errorf("there is no reservation %q; `taskctl reservation ls` lists them", id)
	case views[at].Volume != "" && !destroy:
		return fmt.Errorf("%s is the persistent volume %q; add --destroy to remove it with its files", id, views[at].Volume)
	}
	all := views[at].all
	_, err := a.client.Mesos.ConvertResources(ctx, &pb.ConvertResourcesRequest{
		Token: client.NewToken(time.Minute), From: all.ReservedProto(), To: all.Plain().ReservedProto(),
	})
	return err
}
