package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/selector"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
)

// cpuWindow spans several periods of a CPU limit.
const cpuWindow = 500 * time.Millisecond

type measurement = *pb.ListTaskStatsResponse_Entry

func (a *app) statsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stats [ID]...", Short: "Show what running tasks use; without an ID, all of them", ValidArgsFunction: a.completeTasks(liveTasks, anyCount),
		RunE: func(command *cobra.Command, ids []string) error {
			ctx := command.Context()
			var refs []*pb.TaskRef
			for _, id := range ids {
				task, err := a.find(ctx, id, selector.AnyID)
				if err != nil {
					return err
				}
				refs = append(refs, client.Ref(task))
			}
			first, err := a.measure(ctx, refs)
			if err != nil {
				return err
			}
			views := []view.Stats{}
			var rows [][]string
			for _, m := range first {
				views = append(views, view.OfStats(m.GetTask(), m.GetStats()))
			}
			if !a.format.isData() {
				time.Sleep(cpuWindow)
				second, _ := a.measure(ctx, refs) // one that has ended meanwhile has no rate
				rows = statsRows(first, second)
			}
			if len(ids) == 1 {
				for i := range rows {
					rows[i] = rows[i][2:] // it needs no name
				}
				return show(a.format, views[0], rows)
			}
			return show(a.format, views, rows)
		},
	}
}

// measure gets the stats of some tasks or, with no refs, of all.
func (a *app) measure(ctx context.Context, refs []*pb.TaskRef) (all []measurement, err error) {
	if len(refs) == 0 {
		list, err := a.client.ListTaskStats(ctx, &pb.ListTaskStatsRequest{FrameworkId: a.framework})
		return slices.SortedFunc(slices.Values(list.GetEntries()), func(a, b measurement) int {
			return cmp.Or(cmp.Compare(a.GetTask().GetFrameworkId(), b.GetTask().GetFrameworkId()), cmp.Compare(a.GetTask().GetTaskId(), b.GetTask().GetTaskId()))
		}), err
	}
	for _, ref := range refs {
		got, failure := a.client.GetTaskStats(ctx, &pb.GetTaskStatsRequest{Task: ref})
		all = append(all, &pb.ListTaskStatsResponse_Entry{Task: ref, Stats: got.GetStats()})
		err = cmp.Or(err, failure)
	}
	return all, err
}

func statsRows(first, second []measurement) [][]string {
	later := map[string]*pb.TaskStats{}
	for _, m := range second {
		later[m.GetTask().GetIncarnation()] = m.GetStats()
	}
	rows := [][]string{{"ID", "FRAMEWORK", "CPU TIME", "THROTTLED", "MEMORY", "PEAK", "PROCESSES", "MEM LIMIT", "CPU", "DISK"}}
	for _, m := range first {
		s := m.GetStats()
		var cpu, limit, disk string
		if used, known := view.CPUsUsed(s, later[m.GetTask().GetIncarnation()]); known {
			cpu = fmt.Sprintf("%.0f%%", 100*used)
		}
		if s.GetCpuLimit() > 0 {
			cpu = fmt.Sprintf("%s/%.0f%%", cmp.Or(cpu, "-"), 100*s.GetCpuLimit())
		}
		if s.GetMemoryLimitBytes() > 0 {
			limit = text.Bytes(s.GetMemoryLimitBytes())
		}
		if s.GetDiskLimitBytes() > 0 {
			disk = text.Bytes(s.GetDiskBytes()) + "/" + text.Bytes(s.GetDiskLimitBytes())
		}
		rows = append(rows, []string{
			m.GetTask().GetTaskId(), m.GetTask().GetFrameworkId(),
			s.GetCpuTime().AsDuration().Round(time.Millisecond).String(), s.GetCpuThrottledTime().AsDuration().Round(time.Millisecond).String(),
			text.Bytes(s.GetMemoryBytes()), text.Bytes(s.GetMemoryPeakBytes()), fmt.Sprint(s.GetProcesses()), limit, cpu, disk,
		})
	}
	return rows
}
