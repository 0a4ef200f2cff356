package fake

import (
	"context"
	"time"

	"tasklet/runtime"
)

// Update implements runtime.Runtime.
func (r *Runtime) Update(ctx context.Context, id runtime.ID, limits runtime.Limits) error {
	return r.callLocked(ctx, Update, id, func() error {
		u, err := r.host.running(id)
		if err == nil {
			u.launch.Limits = limits
		}
		return err
	})
}

// UpdateOOMScore implements runtime.Runtime. The host never runs out of memory, so it keeps no score.
func (r *Runtime) UpdateOOMScore(ctx context.Context, id runtime.ID, _ runtime.Limits) error {
	_, err := r.Stats(ctx, id)
	return err
}

// Stats implements runtime.Runtime.
func (r *Runtime) Stats(_ context.Context, id runtime.ID) (runtime.Stats, error) {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	u, err := r.host.running(id)
	if err != nil {
		return runtime.Stats{}, err
	}
	return u.stats(), nil
}

// FinalStats implements runtime.Runtime.
func (r *Runtime) FinalStats(_ context.Context, id runtime.ID) (runtime.Stats, error) {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	u := r.host.units[id]
	if u == nil || u.released {
		return runtime.Stats{}, runtime.ErrNotRunning
	}
	return u.spent, nil
}

// stats needs Host.mu.
func (u *unit) stats() runtime.Stats {
	stats := runtime.Stats{DroppedOutputBytes: u.console.dropped()}
	var wanted time.Duration
	for p := range u.processes {
		stats.MemoryBytes += p.memoryBytes
		stats.Processes += p.threads
		if !p.spinningSince.IsZero() {
			wanted += time.Since(p.spinningSince)
		}
	}
	stats.WorkingSetBytes = stats.MemoryBytes
	stats.CPUTime = wanted
	if cpus, _ := u.launch.Limits.Caps(); cpus > 0 {
		stats.CPUTime = min(wanted, time.Duration(cpus*float64(time.Since(u.StartedAt))))
	}
	stats.CPUThrottledTime = wanted - stats.CPUTime
	return stats
}

// allocate kills the whole unit if that goes over its limit. It needs Host.mu.
func (p *process) allocate(bytes uint64) {
	u := p.unit
	p.memoryBytes += bytes
	if _, limit := u.launch.Limits.Caps(); limit > 0 && u.stats().MemoryBytes > uint64(limit) {
		u.oom = &runtime.OOM{LimitBytes: uint64(limit), PeakBytes: uint64(limit), OwnLimit: true}
		p.host.signalAll(u, sigkill)
	}
}

// startThreads exits with 2 if it is refused one, as a Go program does. It needs Host.mu.
func (p *process) startThreads(count uint64) {
	p.threads += count
	if limit := p.unit.launch.Limits.Processes; limit > 0 && p.unit.stats().Processes > uint64(limit) {
		p.host.reap(p, runtime.Exit{Code: 2})
	}
}
