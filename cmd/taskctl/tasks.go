package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/cmd/taskctl/internal/top"
)

func (a *app) topCommand() *cobra.Command {
	var interval string
	var options top.Options
	command := &cobra.Command{
		Use: "top", Short: "Watch tasks and pods live, with their CPU and memory", Args: argCount(0, 0),
		Long: "Watch tasks and pods live, with their CPU and memory against their limits.\nThe last line of the screen lists the keys.",
		RunE: func(command *cobra.Command, _ []string) error {
			pause, err := parse.Duration(interval)
			if err != nil || pause.AsDuration() < 100*time.Millisecond {
				return fmt.Errorf("--interval: give a time of at least 100ms, not %q", interval)
			}
			options.Framework = a.framework
			options.Interval = pause.AsDuration()
			options.Explain = a.explain
			return top.Run(command.Context(), a.client, options)
		},
	}
	command.Flags().StringVar(&interval, "interval", "1s", "time between measurements")
	command.Flags().StringVar(&options.Sort, "sort", "cpu", "cpu, mem, id or age")
	command.Flags().StringVar(&options.Filter, "filter", "", "show only the rows that have these words")
	return command
}
