//go:build linux

// Package backend is the runtime.Runtime of Linux, on any driver.
package backend

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/console"
	"tasklet/platform_linux/containers"
	"tasklet/platform_linux/driver"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// Backend implements runtime.Runtime.
type Backend struct {
	*lifecycle.Core
	info   runtime.Info
	driver driver.Driver
	// cgroups is the parent of all workloads, and nil without cgroups.
	cgroups *cgroup.Group
	// home is the cgroup that has the stamp and the records.
	home string
	// mirror copies the records, if they are in the keeper's memory.
	mirror   *record.Memory
	handles  handles
	workshop *containers.Workshop
	consoles console.Client
	locks    []*os.File
	// listed is true after the first listing, which finds what an earlier daemon left.
	listed atomic.Bool
}

var _ runtime.Runtime = (*Backend)(nil)

// Info implements runtime.Runtime.
func (b *Backend) Info() runtime.Info { return b.info }

// List implements runtime.Runtime.
func (b *Backend) List(ctx context.Context) ([]runtime.Unit, error) {
	defer b.listed.Store(true)
	return b.Core.List(ctx)
}

// Update implements runtime.Runtime.
func (b *Backend) Update(ctx context.Context, id runtime.ID, limits runtime.Limits) error {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return err
	}
	if err = b.driver.Update(ctx, rec.Workload, limits); err == nil && rec.Container() != nil {
		err = containers.Update(ctx, id, *rec.Container(), limits)
		b.cgroups.Find(rec.Workload).Thaw()
	}
	return err
}

// Stats implements runtime.Runtime.
func (b *Backend) Stats(ctx context.Context, id runtime.ID) (runtime.Stats, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return runtime.Stats{}, err
	}
	stats, err := b.tree(rec).Stats()
	if cgroup.Gone(err) {
		err = runtime.ErrNotRunning
	}
	if streams := rec.Process.Streams(); streams != nil {
		stats.DroppedOutputBytes = console.Dropped(streams.Dir)
	}
	return stats, err
}

// Purge destroys every unit, ends the keeper and removes the cgroup root. Only
// Close may follow.
func (b *Backend) Purge(ctx context.Context) error {
	err := b.DestroyAll(ctx)
	if err != nil {
		return err
	}
	err = b.Keeper.Terminate(ctx)
	_, _ = os.Remove(b.consoles.KeeperSocket), os.Remove(console.Address(b.consoles.KeeperSocket).Name)
	if err := errors.Join(err, b.driver.Purge(ctx)); err != nil || b.home == "" {
		return err
	}
	return cgroup.Remove(b.home)
}

// Close implements runtime.Runtime.
func (b *Backend) Close() error {
	if b.Core != nil {
		b.Keeper.Close()
	}
	if b.driver != nil {
		b.driver.Close()
	}
	b.handles.close()
	var errs []error
	for _, lock := range b.locks {
		errs = append(errs, lock.Close())
	}
	return errors.Join(errs...)
}
