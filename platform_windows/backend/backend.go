//go:build windows

// Package backend is the runtime.Runtime of Windows. A unit's workload is a named job object.
package backend

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/console"
	"tasklet/platform_windows/hcs"
	"tasklet/platform_windows/job"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/section"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
)

// Backend implements runtime.Runtime and runtime.Containers.
type Backend struct {
	*lifecycle.Core
	info     runtime.Info
	instance object.Instance
	lock     windows.Handle
	dataDir  string
	store    *section.Store
	workshop hcs.Workshop
	// helper is the keeper's program, and supervisor the one that runs beside a container.
	helper, supervisor string

	mu   sync.Mutex
	held map[runtime.ID]*held
}

var _ runtime.Runtime = (*Backend)(nil)

// Info implements runtime.Runtime.
func (b *Backend) Info() runtime.Info { return b.info }

func (b *Backend) jobName(id runtime.ID) string { return b.instance.Name(object.Job, id) }

func (b *Backend) withJob(id runtime.ID, use func(job.Job) error) error {
	j, err := job.Open(b.jobName(id))
	if errors.Is(err, runtime.ErrNotFound) {
		return runtime.ErrNotRunning
	} else if err != nil {
		return err
	}
	defer j.Close()
	return use(j)
}

// enforceable drops the limits on a host that says it enforces none.
func (b *Backend) enforceable(limits runtime.Limits) runtime.Limits {
	if !b.info.EnforcesLimits {
		return runtime.Limits{}
	}
	return limits
}

// Update implements runtime.Runtime.
func (b *Backend) Update(ctx context.Context, id runtime.ID, limits runtime.Limits) error {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return err
	} else if rec.Container() != nil {
		return b.workshop.Update(id, limits)
	}
	return b.withJob(id, func(j job.Job) error { return j.SetLimits(b.enforceable(limits)) })
}

// Stats implements runtime.Runtime.
func (b *Backend) Stats(ctx context.Context, id runtime.ID) (stats runtime.Stats, err error) {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return stats, err
	}
	if rec.Container() != nil {
		stats, err = b.workshop.Stats(id)
	} else {
		err = b.withJob(id, func(j job.Job) (err error) {
			stats, err = j.Stats()
			return err
		})
	}
	if err != nil || rec.Process.Streams() == nil {
		return stats, err
	}
	if stats.DroppedOutputBytes, err = b.consoleOf(id).Dropped(ctx); errors.Is(err, console.ErrNoSupervisor) {
		err = nil
	}
	return stats, b.unlessEnded(ctx, id, err)
}

// Purge destroys every unit and ends the keeper. Only Close may follow.
func (b *Backend) Purge(ctx context.Context) error {
	if err := b.DestroyAll(ctx); err != nil {
		return err
	}
	return b.Keeper.Terminate(ctx)
}

// Close implements runtime.Runtime.
func (b *Backend) Close() error {
	if b.Core != nil {
		b.Keeper.Close()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, h := range b.held {
		h.close()
	}
	clear(b.held)
	if b.store.Close(); b.lock == 0 {
		return nil
	}
	return windows.Close(b.lock)
}
