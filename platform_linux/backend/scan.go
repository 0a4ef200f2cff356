//go:build linux

package backend

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// scan implements lifecycle.Scan.
type scan struct {
	cgroups   *cgroup.Group
	workloads func() (map[runtime.ID]string, error)
}

func (h host) Scan(ctx context.Context) lifecycle.Scan {
	return scan{h.cgroups, sync.OnceValues(func() (map[runtime.ID]string, error) {
		found := h.containers.List()
		workloads, err := h.driver.Workloads(ctx)
		maps.Copy(found, workloads)
		return found, err
	})}
}

func (s scan) IDs() ([]runtime.ID, error) {
	workloads, err := s.workloads()
	return slices.Collect(maps.Keys(workloads)), err
}

func (s scan) Find(id runtime.ID) (string, bool, error) {
	workloads, err := s.workloads()
	workload, found := workloads[id]
	return workload, found, err
}

func (s scan) Populated(rec record.Record) (since time.Time, populated bool, err error) {
	if rec.Workload == "" {
		return since, false, nil
	}
	group := s.cgroups.Find(rec.Workload)
	pids, err := group.Procs()
	since = time.Now()
	if info, err := os.Stat(group.Pids); err == nil {
		since = info.ModTime()
	}
	return since, len(pids) > 0, err
}
