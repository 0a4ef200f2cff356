//go:build linux

// Package backend is the runtime.Runtime of Linux, on any driver.
//
// It runs in taskletd. It makes and removes workloads, sandboxes, mounts and
// networks, signals tasks, and starts the keeper. It never starts a task's main
// process and never writes an outcome: both are the keeper's, so that both go on
// while the daemon is down.
package backend

import (
	"context"
	"errors"
	"os"

	"tasklet/platform_linux/backend/internal/cgroupstats"
	"tasklet/platform_linux/backend/internal/containers"
	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/backend/internal/quota"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/bootstrap"
	"tasklet/platform_linux/protocol/consoleapi"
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
	mirror     *record.Memory
	table      record.Table
	handles    handles
	execs      execCounts
	sessions   sessionFolders
	containers *containers.Manager
	consoles   consoleapi.Client
	locks      []*os.File
	// dynamicUsers is nil if there can be none.
	dynamicUsers runtime.DynamicUsers
	processLimit ProcessLimit
	dataDir      string
	// quotas is nil unless the data folder's file system has them.
	quotas *quota.FileSystem
}

var _ runtime.Runtime = (*Backend)(nil)

// Info implements runtime.Runtime.
func (b *Backend) Info() runtime.Info { return b.info }

// Stats implements runtime.Runtime.
func (b *Backend) Stats(ctx context.Context, id runtime.ID) (runtime.Stats, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return runtime.Stats{}, err
	}
	stats, err := b.measure(rec)
	if cgroup.Gone(err) {
		err = runtime.ErrNotRunning
	}
	if streams := rec.Process.Streams(); streams != nil {
		stats.DroppedOutputBytes = consoleapi.Dropped(streams.Dir)
	}
	return stats, err
}

func (b *Backend) measure(rec record.Record) (runtime.Stats, error) {
	if c := rec.Container(); c != nil && c.Leaf != "" {
		return cgroupstats.ReadNested(b.cgroups.Find(rec.Workload), b.cgroups.Find(c.Leaf))
	}
	return b.tree(rec).Stats()
}

// FinalStats implements runtime.Runtime.
func (b *Backend) FinalStats(ctx context.Context, id runtime.ID) (runtime.Stats, error) {
	rec, err := b.Read(ctx, id)
	if err != nil {
		return runtime.Stats{}, err
	}
	return b.tree(rec).Stats()
}

// Purge destroys every unit, ends the keeper and removes the cgroup root. Only
// Close may follow.
func (b *Backend) Purge(ctx context.Context) error {
	b.sessions.execs.EndAll()
	b.sessions.inputs.EndAll()
	err := b.DestroyAll(ctx)
	if err != nil {
		return err
	}
	err = b.endKeeper(ctx)
	_ = os.Remove(b.consoles.KeeperSocket)
	_ = os.Remove(consoleapi.Address(b.consoles.KeeperSocket).Name)
	_ = os.Remove(consoleapi.StoreAddress(b.consoles.KeeperSocket).Name) // which makes the store exit
	boot := bootstrap.Boot{Socket: b.consoles.KeeperSocket}
	err = errors.Join(err, boot.Pins().Remove(), os.RemoveAll(boot.LaunchDir()))
	if err := errors.Join(err, b.driver.Purge(ctx)); err != nil || b.home == "" {
		return err
	}
	return cgroup.Remove(b.home)
}

func (b *Backend) endKeeper(ctx context.Context) error {
	if b.keeperStarter() == nil {
		return b.Keeper.Terminate(ctx)
	}
	// A service that is only killed comes back.
	b.Keeper.Close()
	return b.driver.Purge(ctx)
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
