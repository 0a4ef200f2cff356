//go:build linux

package cgroup

import (
	"math"
	"path"

	"tasklet/platform_linux/kernel/proc"
)

// MostProcesses is the lowest process limit of the group, of those above it, and of the kernel.
func (g Group) MostProcesses() uint64 {
	return min(lowestLimit(g.Pids, "pids.max"), readLimit("/proc/sys/kernel/pid_max"), readLimit("/proc/sys/kernel/threads-max"))
}

// MostMemory is the lowest memory limit, in bytes, of the group and of those above it.
func (g Group) MostMemory() uint64 {
	if g.Unified {
		return lowestLimit(g.Memory, "memory.max")
	}
	return lowestLimit(g.Memory, "memory.limit_in_bytes")
}

// lowestLimit climbs from dir to the top of the mounted hierarchy.
func lowestLimit(dir, file string) uint64 {
	lowest := uint64(math.MaxUint64)
	for ; Exists(dir, "cgroup.procs"); dir = path.Dir(dir) {
		lowest = min(lowest, readLimit(path.Join(dir, file)))
	}
	return lowest
}

// readLimit takes "max", and a file that is absent, as no limit.
func readLimit(file string) uint64 {
	text, _ := proc.ReadFile(file)
	if limit := ParseNumber(string(text)); limit > 0 {
		return limit
	}
	return math.MaxUint64
}
