package top

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/view"
)

const (
	// pollTimeout is how long the daemon may be silent before the screen says so.
	pollTimeout = 3 * time.Second
	// historyLength is more measurements than the widest graph has.
	historyLength = 32
)

// sample is one look at the node.
type sample struct {
	node  *pb.Node
	tasks []*pb.Task
	stats []*pb.ListTaskStatsResponse_Entry
	err   error
}

func poll(ctx context.Context, c *client.Client, framework string) (s sample) {
	var calls errgroup.Group
	calls.Go(func() error {
		got, err := c.GetNode(ctx, &pb.GetNodeRequest{})
		s.node = got.GetNode()
		return err
	})
	calls.Go(func() (err error) {
		s.tasks, err = c.Tasks(ctx, framework, false)
		return err
	})
	calls.Go(func() error {
		got, err := c.ListTaskStats(ctx, &pb.ListTaskStatsRequest{FrameworkId: framework})
		s.stats = got.GetEntries()
		return err
	})
	s.err = calls.Wait()
	return s
}

// gauge is a use, in CPUs or bytes, with its past. A limit of zero is none.
type gauge struct {
	past  []float64
	limit float64
}

func (g gauge) now() float64 {
	if len(g.past) == 0 {
		return 0
	}
	return g.past[len(g.past)-1]
}

func (g *gauge) record(value, limit float64) {
	g.past = append(g.past[max(len(g.past)+1-historyLength, 0):], value)
	g.limit = limit
}

// sum has a limit only if all its parts have.
func sum(parts []gauge) (total gauge) {
	capped := true
	for _, part := range parts {
		if lacking := len(part.past) - len(total.past); lacking > 0 {
			total.past = append(make([]float64, lacking), total.past...)
		}
		for i, value := range part.past {
			total.past[len(total.past)-len(part.past)+i] += value
		}
		total.limit += part.limit
		capped = capped && part.limit > 0
	}
	if !capped {
		total.limit = 0
	}
	return total
}

// trackedTask is a live task and its measurements.
type trackedTask struct {
	view.Task
	ref      *pb.TaskRef
	last     *pb.TaskStats
	cpu, mem gauge
}

// track matches a sample's tasks with those before it, by incarnation, so that each keeps its
// history.
func track(before map[string]*trackedTask, s sample) map[string]*trackedTask {
	after := make(map[string]*trackedTask, len(s.tasks))
	for _, task := range s.tasks {
		w := before[task.GetIncarnation()]
		if w == nil {
			w = &trackedTask{}
		}
		w.Task = view.OfTask(task)
		w.ref = client.Ref(task)
		after[task.GetIncarnation()] = w
	}
	for _, entry := range s.stats {
		w := after[entry.GetTask().GetIncarnation()]
		stats := entry.GetStats()
		if w == nil {
			continue
		}
		if used, known := view.CPUsUsed(w.last, stats); known {
			w.cpu.record(used, stats.GetCpuLimit())
		}
		w.mem.record(float64(stats.GetMemoryBytes()), float64(stats.GetMemoryLimitBytes()))
		w.last = stats
	}
	return after
}
