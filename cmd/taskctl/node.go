package main

import (
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

type nodeView struct {
	ID             string            `json:"id"`
	BootID         string            `json:"bootId"`
	Hostname       string            `json:"hostname"`
	Version        string            `json:"version"`
	OS             string            `json:"os"`
	Driver         string            `json:"driver"`
	LimitsEnforced bool              `json:"limitsEnforced"`
	LiveTasks      uint32            `json:"liveTasks"`
	Total          amounts           `json:"total"`
	Used           amounts           `json:"used"`
	Free           amounts           `json:"free"`
	Attributes     map[string]string `json:"attributes"`
}

func viewNode(n *pb.Node) nodeView {
	view := nodeView{
		ID: n.GetId(), BootID: n.GetBootId(), Hostname: n.GetHostname(), Version: n.GetVersion(), OS: n.GetOs(),
		Driver: n.GetDriver(), LimitsEnforced: n.GetLimitsEnforced(), LiveTasks: n.GetLiveTasks(),
		Total: viewResources(n.GetTotal()), Used: viewResources(n.GetUsed()), Free: viewResources(n.GetFree()),
		Attributes: map[string]string{},
	}
	for _, attribute := range n.GetAttributes() {
		view.Attributes[attribute.GetName()] = resources.AttributeValue(attribute)
	}
	return view
}

func (a *app) nodeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "node",
		Short: "Show the node and its resources",
		Args:  needs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			got, err := a.client.GetNode(command.Context(), &pb.GetNodeRequest{})
			if err != nil {
				return err
			}
			n := viewNode(got.GetNode())
			limits := "enforced"
			if !n.LimitsEnforced {
				limits = "not enforced"
			}
			rows := append(filled([][]string{
				{"ID:", n.ID}, {"Boot ID:", n.BootID}, {"Hostname:", n.Hostname}, {"Version:", n.Version}, {"Driver:", n.Driver},
				{"Limits:", limits}, {"Attributes:", pairs(n.Attributes, ":")}, {"Live tasks:", strconv.Itoa(int(n.LiveTasks))},
			}), nil, []string{"RESOURCE", "TOTAL", "USED", "FREE"})
			for _, name := range slices.Sorted(maps.Keys(n.Total)) {
				label := name
				if name == resources.Mem || name == resources.Disk {
					label += " (MiB)"
				}
				rows = append(rows, []string{label, n.Total[name].text, shorten(n.Used[name].text, 40), shorten(n.Free[name].text, 40)})
			}
			return show(a.format, n, rows)
		},
	}
}
