package main

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
)

func (a *app) eventsCommand() *cobra.Command {
	var ack bool
	command := &cobra.Command{
		Use:   "events [--ack]",
		Short: "Print a framework's updates as they come",
		Long: "Print a framework's updates: those that its scheduler has yet to acknowledge, and then each new one.\n" +
			"Without --ack it only watches, and changes nothing.",
		Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			subscribe := a.client.Watch
			if ack {
				subscribe = a.client.Updates
			}
			err := subscribe(ctx, a.framework, func(update *pb.Update) error {
				if err := a.printEvent(view.OfUpdate(update)); err != nil || !ack {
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
	command.Flags().BoolVar(&ack, "ack", false, "stand in for the scheduler: acknowledge each update once it is printed, so that no one else gets it")
	command.Flags().Bool("no-ack", false, "only watch, which is the default")
	command.MarkFlagsMutuallyExclusive("ack", "no-ack")
	return command
}

func (a *app) printEvent(u view.Update) error {
	switch a.format {
	case formatJSON:
		return newEncoder(os.Stdout).Encode(u)
	case formatYAML:
		if _, err := fmt.Println("---"); err != nil {
			return err
		}
		return show(a.format, u, nil)
	}
	words := []string{text.Clock(u.Time), u.UUID, fmt.Sprintf("%-13s", u.State), u.ID, u.Health(), "", u.Message}
	if u.Check != nil {
		words[5] = "check: " + u.CheckResult()
	}
	line := strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), "  ")
	_, err := fmt.Println(text.Printable(line))
	return err
}

func (a *app) reconcileCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reconcile [ID]...",
		Short: "Ask for the state of a framework's tasks, as its scheduler would",
		Args:  argCount(0, anyCount),
		RunE: func(command *cobra.Command, ids []string) error {
			got, err := a.client.Reconcile(command.Context(), &pb.ReconcileRequest{FrameworkId: a.framework, TaskIds: ids})
			if err != nil {
				return err
			}
			views := []view.Update{}
			rows := [][]string{{"ID", "STATE", "LATEST"}}
			for _, update := range got.GetUpdates() {
				u := view.OfUpdate(update)
				views = append(views, u)
				rows = append(rows, []string{u.ID, u.State, u.LatestState})
			}
			return show(a.format, views, rows)
		},
	}
}
