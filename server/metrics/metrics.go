// Package metrics shows a node to Prometheus, and the daemon to pprof.
// It runs in taskletd, and only reads from the agent.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	pb "tasklet/api/tasklet/v1"
)

// Metrics counts what happens, as an agent.Observer, and reads the rest from
// the agent at each scrape.
type Metrics struct {
	registry *prometheus.Registry
	stages   *prometheus.HistogramVec
	ended    *prometheus.CounterVec
	ooms     prometheus.Counter
	recovery prometheus.Gauge
}

// New is called before the agent is opened, so that it sees the recovery too.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	return &Metrics{
		registry: registry,
		stages: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "tasklet_launch_stage_seconds", Help: "How long each stage of a launch took.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 11),
		}, []string{"stage"}),
		ended: add.NewCounterVec(prometheus.CounterOpts{
			Name: "tasklet_tasks_ended_total", Help: "Tasks that this daemon saw end.",
		}, []string{"state", "reason"}),
		ooms: add.NewCounter(prometheus.CounterOpts{
			Name: "tasklet_oom_kills_total", Help: "Tasks that this daemon saw end for want of memory.",
		}),
		recovery: add.NewGauge(prometheus.GaugeOpts{
			Name: "tasklet_recovery_seconds", Help: "How long this daemon took to find its tasks.",
		}),
	}
}

// Watch is called once, with the agent when it has recovered.
func (m *Metrics) Watch(node Node, recovery time.Duration) {
	m.recovery.Set(recovery.Seconds())
	m.registry.MustRegister(collector{node})
}

// Stage implements agent.Observer.
func (m *Metrics) Stage(name string, took time.Duration) {
	m.stages.WithLabelValues(name).Observe(took.Seconds())
}

// Ended implements agent.Observer.
func (m *Metrics) Ended(status *pb.Status) {
	var reason string
	if status.GetReason() != pb.Reason_REASON_UNSPECIFIED {
		reason = status.GetReason().String()
	}
	m.ended.WithLabelValues(status.GetState().String(), reason).Inc()
	if status.GetReason() == pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY {
		m.ooms.Inc()
	}
}
