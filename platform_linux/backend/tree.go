//go:build linux

package backend

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1stats "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// tree is all the processes of one unit.
type tree interface {
	Signal(signal unix.Signal) error
	Kill(ctx context.Context) error
	Stats() (runtime.Stats, error)
}

func (b *Backend) tree(rec record.Record) tree {
	if rec.Workload != "" {
		return cgroupTree{b.cgroups.Find(rec.Workload)}
	}
	if rec.Phase() == runtime.Running && b.handles.alive(rec) {
		return processGroup(rec.PID)
	}
	return processGroup(0)
}

type cgroupTree struct{ cgroup.Group }

func (t cgroupTree) Stats() (runtime.Stats, error) {
	if t.Unified {
		manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(t.Memory))
		if err != nil {
			return runtime.Stats{}, err
		}
		m, err := manager.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatPids)
		return runtime.Stats{
			CPUTime:          time.Duration(m.GetCPU().GetUsageUsec()) * time.Microsecond,
			CPUThrottledTime: time.Duration(m.GetCPU().GetThrottledUsec()) * time.Microsecond,
			MemoryBytes:      m.GetMemory().GetUsage(),
			MemoryPeakBytes:  m.GetMemory().GetMaxUsage(),
			Processes:        m.GetPids().GetCurrent(),
		}, err
	}
	m := &v1stats.Metrics{CPU: &v1stats.CPUStat{Throttling: &v1stats.Throttle{}, Usage: &v1stats.CPUUsage{}}}
	err := errors.Join(
		cgroup1.NewMemory("/", cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp")).Stat(forLibrary(t.Memory), m),
		cgroup1.NewCpu("/").Stat(forLibrary(t.CPU), m),
		cgroup1.NewCpuacct("/").Stat(forLibrary(t.CPUAcct), m),
		cgroup1.NewPids("/").Stat(forLibrary(t.Pids), m),
	)
	return runtime.Stats{
		CPUTime:          time.Duration(m.GetCPU().GetUsage().GetTotal()),
		CPUThrottledTime: time.Duration(m.GetCPU().GetThrottling().GetThrottledTime()),
		MemoryBytes:      m.GetMemory().GetUsage().GetUsage(),
		MemoryPeakBytes:  m.GetMemory().GetUsage().GetMax(),
		Processes:        m.GetPids().GetCurrent(),
	}, err
}

// processGroup is 0 once its leader has exited: the number may then be reused,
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

func (g processGroup) Stats() (runtime.Stats, error) {
	const tick = 10 * time.Millisecond
	var stats runtime.Stats
	if g == 0 {
		return stats, runtime.ErrNotRunning
	}
	members, err := proc.InGroup(int(g))
	for _, member := range members {
		stats.CPUTime += time.Duration(member.CPUTicks) * tick
		stats.MemoryBytes += member.ResidentPages * uint64(os.Getpagesize())
		stats.Processes += member.Threads
	}
	return stats, err
}

// forLibrary returns the path that takes a cgroup1 controller rooted at "/" to
// dir. The library adds the controller's name, which need not be the mount's.
func forLibrary(dir string) string { return ".." + dir }
