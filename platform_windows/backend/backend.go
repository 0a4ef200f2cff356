//go:build windows

// Package backend is the runtime.Runtime of Windows. A unit's workload is a named job object.
//
// It runs in taskletd. It makes sandboxes and containers, signals and limits jobs, and
// starts the keeper. Making a job and starting its main process are the keeper's.
package backend

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/backend/containers"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/section"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
)

// Backend implements runtime.Runtime and runtime.Containers.
type Backend struct {
	runtime.NoPauseStandIns
	*lifecycle.Core
	info       runtime.Info
	instance   object.Instance
	lock       windows.Handle
	dataDir    string
	store      *section.Store
	containers containers.Manager
	// helper is the keeper's program, and supervisor the one that runs beside a container.
	helper, supervisor string
	// noSupervisor says why there is none. Tasks without an image run all the same.
	noSupervisor error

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
		return b.containers.Update(ctx, id, limits)
	}
	return b.withJob(id, func(j job.Job) error { return j.SetLimits(b.enforceable(limits)) })
}

// UpdateOOMScore implements runtime.Runtime. Windows refuses an allocation, and kills nothing for it.
func (*Backend) UpdateOOMScore(context.Context, runtime.ID, runtime.Limits) error { return nil }

// DynamicUsers is nil, since Windows has no user without an account.
func (*Backend) DynamicUsers() runtime.DynamicUsers { return nil }

// Stats implements runtime.Runtime.
func (b *Backend) Stats(ctx context.Context, id runtime.ID) (stats runtime.Stats, err error) {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return stats, err
	}
	if rec.Container() != nil {
		stats, err = b.containers.Stats(ctx, id)
	} else {
		err = b.withJob(id, func(j job.Job) (err error) {
			stats, err = j.Stats()
			return err
		})
	}
	if err != nil || rec.Process.Streams() == nil {
		return stats, err
	}
	if stats.DroppedOutputBytes, err = b.consoleOf(id).Dropped(ctx); errors.Is(err, consoleapi.ErrNoSupervisor) {
		err = nil
	}
	return stats, b.unlessEnded(ctx, id, err)
}

// FinalStats implements runtime.Runtime. A container's counters go with the container.
func (b *Backend) FinalStats(ctx context.Context, id runtime.ID) (stats runtime.Stats, err error) {
	rec, err := b.Read(ctx, id)
	if err != nil {
		return stats, err
	}
	if rec.Container() != nil {
		return stats, runtime.ErrNotRunning
	}
	err = b.withJob(id, func(j job.Job) (err error) {
		stats, err = j.Stats()
		return err
	})
	return stats, err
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
	b.store.Close()
	if b.lock == 0 {
		return nil
	}
	return windows.Close(b.lock)
}
