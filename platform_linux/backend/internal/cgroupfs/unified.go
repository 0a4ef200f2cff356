//go:build linux

package cgroupfs

import (
	"fmt"
	"math"

	"github.com/containerd/cgroups/v3/cgroup2"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

// noLimit stands for "max", which the library cannot write to a memory file.
// The kernel rounds it down to the most that it can count, and that is "max".
const noLimit = math.MaxInt64

// newResources has only the limits that are set, since a new cgroup has no others.
func newResources(limits runtime.Limits) *cgroup2.Resources {
	resources := &cgroup2.Resources{
		CPU:    &cgroup2.CPU{Weight: new(driver.CPUWeight(limits))},
		Memory: &cgroup2.Memory{},
		Pids:   &cgroup2.Pids{Max: limits.Processes},
	}
	if quota := driver.CPUQuotaMicros(limits); quota > 0 {
		resources.CPU.Max = cgroup2.NewCPUMax(&quota, nil)
	}
	if limits.MemoryRequestBytes > 0 {
		resources.Memory.Low = &limits.MemoryRequestBytes
	}
	if limits.MemoryLimitBytes > 0 {
		resources.Memory.Max = &limits.MemoryLimitBytes
		// With swap, a task would crawl at its limit instead of ending.
		resources.Memory.Swap = new(int64(0))
	}
	return resources
}

// allResources also lifts each limit that is not set.
func allResources(limits runtime.Limits) *cgroup2.Resources {
	resources := newResources(limits)
	resources.Memory.Low = &limits.MemoryRequestBytes
	if resources.CPU.Max == "" {
		resources.CPU.Max = cgroup2.NewCPUMax(nil, nil)
	}
	if resources.Memory.Max == nil {
		resources.Memory.Max = new(int64(noLimit))
		resources.Memory.Swap = new(int64(noLimit))
	}
	if resources.Pids.Max == 0 {
		resources.Pids.Max = -1
	}
	return resources
}

// setUnified writes the limits of a v2 cgroup.
func setUnified(g cgroup.Group, resources *cgroup2.Resources) error {
	defer crashpoint.Around(crashpoint.WriteCgroup, "limits")()
	// A kernel that does not account for swap has no such file.
	if resources.Memory.Swap != nil && !cgroup.Exists(g.Memory, "memory.swap.max") {
		resources.Memory.Swap = nil
	}
	manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(g.Memory))
	if err != nil {
		return err
	}
	if err := manager.Update(resources); err != nil {
		return fmt.Errorf("cannot set a limit: %w", err)
	}
	return nil
}
