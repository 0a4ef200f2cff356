package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/agent"
)

// Node is what a scrape reads.
type Node interface {
	Node() *pb.Node
	Census() map[string]agent.Census
	ListStats(ctx context.Context, frameworkID string) []*pb.ListTaskStatsResponse_Entry
}

// measuringTime is under Prometheus's default timeout.
const measuringTime = 8 * time.Second

type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("tasklet_"+name, help, labels, nil), prometheus.GaugeValue}
}

var (
	info           = gauge("node_info", "Always 1.", "version", "driver")
	draining       = gauge("node_draining", "1 while the node is draining or drained.")
	capacity       = gauge("resource_capacity", "What tasks may ask for; mem and disk in MiB.", "resource")
	allocated      = gauge("resource_allocated", "What live tasks have asked for; mem and disk in MiB.", "resource")
	tasks          = gauge("tasks", "Tasks on record.", "framework", "state")
	damaged        = gauge("damaged_tasks", "Tasks whose record is damaged.", "framework")
	unacknowledged = gauge("unacknowledged_updates", "Updates that the framework has yet to acknowledge.", "framework")
)

// use is a measure of one running task.
type use struct {
	family
	of func(*pb.TaskStats) float64
	// optional leaves out a zero, which means that there is no such value.
	optional bool
}

func taskGauge(name, help string, of func(*pb.TaskStats) uint64) use {
	return use{family: gauge("task_"+name, help, "framework", "task"), of: func(s *pb.TaskStats) float64 { return float64(of(s)) }}
}

func taskCounter(name, help string, of func(*pb.TaskStats) float64) use {
	return use{family: family{gauge("task_"+name, help, "framework", "task").desc, prometheus.CounterValue}, of: of}
}

func optional(u use) use {
	u.optional = true
	return u
}

var uses = []use{
	taskCounter("cpu_seconds_total", "CPU time used.", func(s *pb.TaskStats) float64 { return s.GetCpuTime().AsDuration().Seconds() }),
	taskCounter("cpu_throttled_seconds_total", "Time held back by the CPU limit.",
		func(s *pb.TaskStats) float64 { return s.GetCpuThrottledTime().AsDuration().Seconds() }),
	taskCounter("dropped_output_bytes_total", "Output that could not be written.",
		func(s *pb.TaskStats) float64 { return float64(s.GetDroppedOutputBytes()) }),
	taskGauge("processes", "Processes and threads.", (*pb.TaskStats).GetProcesses),
	taskGauge("memory_bytes", "Memory in use, less inactive file pages.", (*pb.TaskStats).GetMemoryBytes),
	optional(taskGauge("memory_peak_bytes", "The most memory ever in use.", (*pb.TaskStats).GetMemoryPeakBytes)),
	optional(taskGauge("memory_limit_bytes", "The memory limit.", (*pb.TaskStats).GetMemoryLimitBytes)),
	optional(taskGauge("disk_bytes", "Disk in use, if it is limited.", (*pb.TaskStats).GetDiskBytes)),
	optional(taskGauge("disk_limit_bytes", "The disk limit.", (*pb.TaskStats).GetDiskLimitBytes)),
	optional(use{family: gauge("task_cpu_limit", "The CPU limit, in CPUs.", "framework", "task"), of: (*pb.TaskStats).GetCpuLimit}),
}

type collector struct{ node Node }

// Describe names nothing, or registering would have to measure every task.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(f family, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(f.desc, err)
		}
		out <- metric
	}
	emitNode(c.node.Node(), emit)
	for framework, census := range c.node.Census() {
		emit(damaged, float64(census.Damaged), framework)
		emit(unacknowledged, float64(census.Unacknowledged), framework)
		for state, count := range census.States {
			emit(tasks, float64(count), framework, state.String())
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), measuringTime)
	defer cancel()
	for _, entry := range c.node.ListStats(ctx, "") {
		for _, u := range uses {
			if value := u.of(entry.GetStats()); value != 0 || !u.optional {
				emit(u.family, value, entry.GetTask().GetFrameworkId(), entry.GetTask().GetTaskId())
			}
		}
	}
}

func emitNode(node *pb.Node, emit func(family, float64, ...string)) {
	emit(info, 1, node.GetVersion(), node.GetDriver())
	if node.GetDrain() != nil {
		emit(draining, 1)
	} else {
		emit(draining, 0)
	}
	for f, list := range map[family][]*pb.Resource{capacity: node.GetTotal(), allocated: node.GetUsed()} {
		for _, resource := range list {
			if scalar, ok := resource.GetValue().(*pb.Resource_Scalar); ok {
				emit(f, scalar.Scalar, resource.GetName())
			}
		}
	}
}
