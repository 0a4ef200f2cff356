package main

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
)

func (a *app) eventsCommand() *cobra.Command {
	var noAck bool
	command := &cobra.Command{
		Use:   "events",
		Short: "Print a framework's updates as they come, and acknowledge them",
		Args:  needs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			err := a.client.Updates(ctx, a.framework, func(update *pb.Update) error {
				if err := a.printEvent(viewUpdate(update)); err != nil || noAck {
					return err
				}
				return a.client.Ack(ctx, update)
			})
			if ctx.Err() != nil {
				return nil
			}
			return err
		},
	}
	command.Flags().BoolVar(&noAck, "no-ack", false, "do not acknowledge; only each task's oldest update is then seen")
	return command
}

func (a *app) printEvent(u updateView) error {
	if a.format == formatJSON {
		return newEncoder().Encode(u)
	}
	line := fmt.Sprintf("%s  %s  %-13s  %s  %s", clock(u.Time), u.UUID, u.State, u.ID, u.Message)
	_, err := fmt.Println(printable(strings.TrimSpace(line)))
	return err
}

func (a *app) reconcileCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reconcile [ID]...",
		Short: "Ask for the state of a framework's tasks, as its scheduler would",
		Args:  needs(0, math.MaxInt),
		RunE: func(command *cobra.Command, ids []string) error {
			got, err := a.client.Reconcile(command.Context(), &pb.ReconcileRequest{FrameworkId: a.framework, TaskIds: ids})
			if err != nil {
				return err
			}
			views, rows := []updateView{}, [][]string{{"ID", "STATE", "LATEST"}}
			for _, update := range got.GetUpdates() {
				u := viewUpdate(update)
				views, rows = append(views, u), append(rows, []string{u.ID, u.State, u.LatestState})
			}
			return show(a.format, views, rows)
		},
	}
}
