//go:build linux

package cgroupstats

import (
	"time"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

// WorkingSet gives Read's WorkingSetBytes from two files, where Read opens a dozen.
// An idle daemon asks for it all the time, to rank tasks for the OOM killer.
func WorkingSet(g cgroup.Group) (uint64, error) {
	usageFile := "memory.usage_in_bytes"
	inactiveCounter := "total_inactive_file"
	if g.Unified {
		usageFile = "memory.current"
		inactiveCounter = "inactive_file"
	}
	r := reader{buffer: make([]byte, 0, 4096)}
	var usage, inactive uint64
	r.in(g.Memory, func() {
		r.counters("memory.stat", map[string]*uint64{inactiveCounter: &inactive})
		usage = r.number(usageFile)
	})
	return usage - min(inactive, usage), r.err
}

// ReadUsage gives only what runtime.Containers.Usage promises. On cgroup v1 that takes three files.
func ReadUsage(g cgroup.Group) (runtime.Stats, error) {
	if g.Unified {
		return Read(g)
	}
	r := reader{buffer: make([]byte, 0, 2048)}
	var s runtime.Stats
	var inactive uint64
	r.in(g.Memory, func() { inactive = r.legacyMemoryUsage(&s) })
	r.in(g.CPUAcct, func() { s.CPUTime = time.Duration(r.number("cpuacct.usage")) })
	s.WorkingSetBytes = s.MemoryBytes - min(inactive, s.MemoryBytes)
	return s, r.err
}
