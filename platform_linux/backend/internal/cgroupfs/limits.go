//go:build linux

package cgroupfs

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

// setting is the value of one control file of cgroup v1. These are not written
// through containerd/cgroups, whose v1 half cannot lift a process limit.
type setting struct {
	dir, file string
	// value is 0 for what a new cgroup has, which is written as unset.
	value int64
	unset string
	// optional marks a file that the kernel may have been built without.
	optional bool
}

// settings denies swap to a task with a memory limit, which would otherwise
// crawl at that limit instead of ending.
func settings(g cgroup.Group, limits runtime.Limits) []setting {
	return []setting{
		{dir: g.CPU, file: "cpu.shares", value: driver.CPUShares(limits), unset: "1024"},
		{dir: g.CPU, file: "cpu.cfs_quota_us", value: driver.CPUQuotaMicros(limits), unset: "-1"},
		{dir: g.Memory, file: "memory.soft_limit_in_bytes", value: limits.MemoryRequestBytes, unset: "-1"},
		{dir: g.Memory, file: "memory.limit_in_bytes", value: limits.MemoryLimitBytes, unset: "-1"},
		{dir: g.Memory, file: "memory.memsw.limit_in_bytes", value: limits.MemoryLimitBytes, unset: "-1", optional: true},
		{dir: g.Pids, file: "pids.max", value: limits.Processes, unset: "max"},
	}
}

// setNewLimits skips what a new cgroup has anyway.
func setNewLimits(g cgroup.Group, limits runtime.Limits) error {
	if g.Unified {
		return setUnified(g, newResources(limits))
	}
	return write(slices.DeleteFunc(settings(g, limits), func(s setting) bool { return s.value == 0 }))
}

func replaceLimits(g cgroup.Group, limits runtime.Limits) error {
	if g.Unified {
		return setUnified(g, allResources(limits))
	}
	all := settings(g, limits)
	err := write(all)
	if errors.Is(err, unix.EINVAL) { // to raise a v1 memory limit, that with swap must go first
		slices.Reverse(all)
		err = write(all)
	}
	return err
}

func write(settings []setting) error {
	for _, s := range settings {
		text := s.unset
		if s.value != 0 {
			text = strconv.FormatInt(s.value, 10)
		}
		if err := cgroup.Write(s.dir, s.file, text); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return fmt.Errorf("cannot set a limit to %s: %w", text, err)
		}
	}
	return nil
}
