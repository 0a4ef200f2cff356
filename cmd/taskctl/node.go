package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/server/resources"
)

func (a *app) nodeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "node", Aliases: []string{"info"}, Short: "Show the node and its resources", Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			got, err := a.client.GetNode(command.Context(), &pb.GetNodeRequest{})
			if err != nil {
				return err
			}
			n := view.OfNode(got.GetNode())
			limits := "enforced"
			if !n.LimitsEnforced {
				limits = "not enforced"
			}
			rows := append(text.Filled([][]string{
				{"ID:", n.ID}, {"Boot ID:", n.BootID}, {"Hostname:", n.Hostname}, {"Version:", n.Version}, {"State:", n.State()}, {"Driver:", n.Driver},
				{"Limits:", limits}, {"Attributes:", text.Pairs(n.Attributes, ":")}, {"Live tasks:", strconv.Itoa(int(n.LiveTasks))},
			}), nil, []string{"RESOURCE", "TOTAL", "USED", "FREE"})
			for _, name := range slices.Sorted(maps.Keys(n.Total)) {
				label := name
				if name == resources.Mem || name == resources.Disk {
					label += " (MiB)"
				}
				rows = append(rows, []string{label, n.Total[name].Text, text.Shorten(n.Used[name].Text, 40), text.Shorten(n.Free[name].Text, 40)})
			}
			if a.format == formatWide {
				rows = append(rows, nil, []string{"SETTING", "VALUE"})
				for _, name := range slices.Sorted(maps.Keys(n.Settings)) {
					rows = append(rows, []string{name, n.Settings[name]})
				}
			}
			return show(a.format, n, rows)
		},
	}
}

func (a *app) showState(node *pb.Node) error {
	n := view.OfNode(node)
	return show(a.format, n, [][]string{{"the node is " + n.State()}})
}

func (a *app) drainCommand() *cobra.Command {
	var req pb.DrainNodeRequest
	var maxGrace string
	var wait bool
	command := &cobra.Command{
		Use: "drain", Short: "Kill every task but Kubernetes's, and refuse launches until reactivate", Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if a.framework != "" {
				return errors.New("a drain kills the tasks of all frameworks; leave out --framework, or use `taskctl framework teardown`")
			}
			if command.Flags().Changed("max-grace") {
				if req.MaxGracePeriod, err = parse.Duration(maxGrace); err != nil {
					return fmt.Errorf("--max-grace: %w", err)
				}
			}
			drained, err := a.client.DrainNode(command.Context(), &req)
			node := drained.GetNode()
			if err == nil && wait {
				node, err = a.awaitDrained(command.Context(), node)
			}
			if err != nil {
				return err
			}
			return a.showState(node)
		},
	}
	command.Flags().StringVar(&maxGrace, "max-grace", "", "the longest that a task may take to stop (default each task's own grace period)")
	command.Flags().BoolVar(&req.MarkGone, "mark-gone", false, "end the tasks as TASK_GONE_BY_OPERATOR, and give the node a new ID when it is reactivated")
	command.Flags().BoolVarP(&wait, "wait", "w", false, "return only when the node is drained")
	return command
}

// awaitDrained says what it waits for, each time that the count has stood still.
func (a *app) awaitDrained(ctx context.Context, node *pb.Node) (*pb.Node, error) {
	const (
		pause      = 100 * time.Millisecond
		quietPolls = 50
	)
	for polls := 1; node.GetDrain().GetRemainingTasks() > 0; polls++ {
		remaining := node.GetDrain().GetRemainingTasks()
		if polls == quietPolls {
			fmt.Fprintf(os.Stderr, "taskctl: waiting for the end of %s, and its acknowledgement; without a scheduler, "+
				"run `taskctl events --ack` or `taskctl framework teardown`\n", text.Count(int(remaining), "task"))
		}
		time.Sleep(pause)
		got, err := a.client.GetNode(ctx, &pb.GetNodeRequest{})
		if err != nil {
			return nil, err
		}
		node = got.GetNode()
		if node.GetDrain().GetRemainingTasks() != remaining {
			polls = 0
		}
	}
	return node, nil
}

func (a *app) reactivateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "reactivate", Short: "Let a drained node take tasks again", Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			got, err := a.client.ReactivateNode(command.Context(), &pb.ReactivateNodeRequest{})
			if err != nil {
				return err
			}
			return a.showState(got.GetNode())
		},
	}
}
