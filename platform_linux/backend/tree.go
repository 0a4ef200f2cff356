//go:build linux

package backend

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/cgroupstats"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// tree is all the processes of one unit.
type tree interface {
	Signal(signal unix.Signal) error
	Kill(ctx context.Context) error
	Members() (map[int]proc.Stat, error)
	Stats() (runtime.Stats, error)
}

func (b *Backend) tree(rec record.Record) tree {
	if rec.Workload != "" {
		return cgroupTree{b.cgroups.Find(rec.Workload)}
	}
	// With an Exit on record, the keeper is waiting for the rest of the group to end.
	if rec.Phase() == runtime.Running && (b.handles.alive(rec) || rec.Process != nil && rec.Process.Exit != nil) {
		return processGroup(rec.PID)
	}
	return processGroup(0)
}

// cgroupTree is the tree of a unit that has a workload.
type cgroupTree struct{ cgroup.Group }

func (t cgroupTree) Stats() (runtime.Stats, error) { return cgroupstats.Read(t.Group) }

// processGroup is 0 once the unit has ended: the number may then be reused,
// and the keeper has killed the rest.
type processGroup int

func (g processGroup) Signal(signal unix.Signal) error {
	if g == 0 {
		return nil
	}
	if err := unix.Kill(-int(g), signal); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

func (g processGroup) Kill(context.Context) error { return g.Signal(unix.SIGKILL) }

func (g processGroup) Members() (map[int]proc.Stat, error) {
	if g == 0 {
		return nil, runtime.ErrNotRunning
	}
	return proc.InGroup(int(g))
}

func (g processGroup) Stats() (runtime.Stats, error) {
	const tick = 10 * time.Millisecond
	var stats runtime.Stats
	members, err := g.Members()
	for _, member := range members {
		stats.CPUTime += time.Duration(member.CPUTicks) * tick
		stats.MemoryBytes += member.ResidentPages * uint64(os.Getpagesize())
		stats.Processes += member.Threads
	}
	return stats, err
}
