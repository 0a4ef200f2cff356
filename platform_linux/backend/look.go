//go:build linux

package backend

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"tasklet/platform_linux/cgroup"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// look implements lifecycle.Look.
type look struct {
	cgroups   *cgroup.Group
	workloads func() (map[runtime.ID]string, error)
}

func (h host) Look(ctx context.Context) lifecycle.Look {
	return look{h.cgroups, sync.OnceValues(func() (map[runtime.ID]string, error) {
		found := h.workshop.List()
		workloads, err := h.driver.Workloads(ctx)
		maps.Copy(found, workloads)
		return found, err
	})}
}

func (l look) IDs() ([]runtime.ID, error) {
	workloads, err := l.workloads()
	return slices.Collect(maps.Keys(workloads)), err
}

func (l look) Find(id runtime.ID) (string, bool, error) {
	workloads, err := l.workloads()
	workload, found := workloads[id]
	return workload, found, err
}

func (l look) Populated(rec record.Record) (since time.Time, populated bool, err error) {
	if rec.Workload == "" {
		return since, false, nil
	}
	group := l.cgroups.Find(rec.Workload)
	pids, err := group.Procs()
	since = time.Now()
	if info, err := os.Stat(group.Pids); err == nil {
		since = info.ModTime()
	}
	return since, len(pids) > 0, err
}
