//go:build linux

package cgroupfs

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/driver"
	"tasklet/runtime"
)

// setting is one control file's value. They are written here and not through
// containerd/cgroups, which cannot lift a process limit or raise a v1 memory
// limit, and spends more on opening each file than the kernel does on the write.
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
	processes := setting{dir: g.Pids, file: "pids.max", value: limits.Processes, unset: "max"}
	if g.Unified {
		swap := setting{dir: g.Memory, file: "memory.swap.max", unset: "max", optional: true}
		if limits.MemoryLimitBytes > 0 {
			swap.value = 1 // less than a page, so none
		}
		return []setting{
			{dir: g.CPU, file: "cpu.weight", value: int64(driver.CPUWeight(limits))},
			{dir: g.CPU, file: "cpu.max", value: driver.CPUQuotaMicros(limits), unset: "max"},
			{dir: g.Memory, file: "memory.low", value: limits.MemoryRequestBytes, unset: "0"},
			{dir: g.Memory, file: "memory.max", value: limits.MemoryLimitBytes, unset: "max"},
			swap, processes,
		}
	}
	return []setting{
		{dir: g.CPU, file: "cpu.shares", value: driver.CPUShares(limits), unset: "1024"},
		{dir: g.CPU, file: "cpu.cfs_quota_us", value: driver.CPUQuotaMicros(limits), unset: "-1"},
		{dir: g.Memory, file: "memory.soft_limit_in_bytes", value: limits.MemoryRequestBytes, unset: "-1"},
		{dir: g.Memory, file: "memory.limit_in_bytes", value: limits.MemoryLimitBytes, unset: "-1"},
		{dir: g.Memory, file: "memory.memsw.limit_in_bytes", value: limits.MemoryLimitBytes, unset: "-1", optional: true},
		processes,
	}
}

// setNewLimits skips what a new cgroup has anyway.
func setNewLimits(g cgroup.Group, limits runtime.Limits) error {
	return write(slices.DeleteFunc(settings(g, limits), func(s setting) bool { return s.value == 0 }))
}

func replaceLimits(g cgroup.Group, limits runtime.Limits) error {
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
