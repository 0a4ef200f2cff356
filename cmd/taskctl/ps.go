package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tasklet/cmd/taskctl/internal/selector"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/server/resources"
)

func (a *app) psCommand() *cobra.Command {
	var all, quiet bool
	var terms, states, labels []string
	command := &cobra.Command{
		Use: "ps", Aliases: []string{"ls"}, Short: "List tasks", Args: argCount(0, 0),
		Example: "  taskctl ps -a -o wide\n  taskctl ps --state failed\n  taskctl ps -q -l app=web",
		RunE: func(command *cobra.Command, _ []string) error {
			for _, state := range states {
				terms = append(terms, "state="+state)
			}
			for _, label := range labels {
				terms = append(terms, "label="+label)
			}
			filter, err := selector.NewFilter(terms)
			if err != nil {
				return err
			}
			tasks, err := a.client.Tasks(command.Context(), a.framework, all || filter.NeedsEnded)
			if err != nil {
				return err
			}
			views := []view.Task{}
			for _, task := range tasks {
				if t := view.OfTask(task); filter.Matches(t) {
					views = append(views, t)
				}
			}
			slices.SortFunc(views, func(a, b view.Task) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
			if quiet {
				return showIDs(views, func(t view.Task) string { return t.ID })
			}
			return show(a.format, views, psRows(views, a.format == formatWide))
		},
	}
	quietFlag(command, &quiet)
	command.Flags().BoolVarP(&all, "all", "a", false, "also list tasks that have ended")
	command.Flags().StringArrayVarP(&terms, "filter", "f", nil, "KEY=VALUE, with the keys "+strings.Join(selector.FilterKeys(), ", ")+"; may be repeated")
	command.Flags().StringSliceVar(&states, "state", nil, "short for --filter state=STATE, such as running or failed")
	command.Flags().StringArrayVarP(&labels, "label", "l", nil, "short for --filter label=NAME[=VALUE]")
	return command
}

type presence int

const (
	always presence = iota
	// ifUsed is for a column that is left out while no task has a value in it.
	ifUsed
	ifWide
)

func psRows(tasks []view.Task, wide bool) [][]string {
	short := func(id string) string { return id[:min(len(id), 12)] }
	rows := make([][]string, 1+len(tasks))
	for _, column := range []struct {
		title string
		shown presence
		of    func(view.Task) string
	}{
		{"ID", always, func(t view.Task) string { return t.ID }},
		{"FRAMEWORK", always, func(t view.Task) string { return t.Framework }},
		{"STATE", always, func(t view.Task) string { return t.State }},
		{"RESULT", always, view.Task.Result},
		{"CPUS", always, func(t view.Task) string { return t.Resources[resources.CPUs].Text }},
		{"MEM", always, func(t view.Task) string { return t.Resources.Size(resources.Mem) }},
		{"PID", always, view.Task.PIDText},
		{"AGE", always, func(t view.Task) string { return text.Age(t.CreatedAt) }},
		{"RESTARTS", ifUsed, view.Task.RestartsText},
		{"STAGE", ifUsed, func(t view.Task) string { return t.Stage }},
		{"WAITS FOR", ifUsed, view.Task.WaitsFor},
		{"HEALTH", ifUsed, view.Task.Health},
		{"CHECK", ifUsed, view.Task.CheckResult},
		{"GROUP", ifUsed, func(t view.Task) string { return short(t.Group) }},
		{"POD", ifWide, func(t view.Task) string { return short(t.Pod) }},
		{"NAME", ifUsed, func(t view.Task) string {
			if t.Name == t.ID && !wide { // Mesos makes every task have a name.
				return ""
			}
			return t.Name
		}},
		{"USER", ifWide, func(t view.Task) string { return t.User }},
		{"DISK", ifWide, func(t view.Task) string { return t.Resources.Size(resources.Disk) }},
		{"IMAGE", ifWide, func(t view.Task) string { return t.Image }},
		{"ADDRESSES", ifWide, func(t view.Task) string { return strings.Join(t.Addresses, ",") }},
		{"COMMAND", always, func(t view.Task) string {
			if wide {
				return t.Runs()
			}
			return text.Shorten(t.Runs(), 50)
		}},
	} {
		if !wide && (column.shown == ifWide || column.shown == ifUsed && !slices.ContainsFunc(tasks, func(t view.Task) bool { return column.of(t) != "" })) {
			continue
		}
		rows[0] = append(rows[0], column.title)
		for i, t := range tasks {
			rows[i+1] = append(rows[i+1], column.of(t))
		}
	}
	return rows
}
