//go:build linux

package cgroup

import (
	"path"
	"strconv"
	"strings"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// CountsOOM is the cgroup that counts the OOM kills of a workload, which may
// have a container. On v1 that is only the one that the victim was in.
func CountsOOM(workload Group, c *record.Container) Group {
	if !workload.Unified && c != nil && c.Leaf != "" {
		return workload.Find(c.Leaf)
	}
	return workload
}

// OOMKills counts the processes that the kernel has killed in the group for want of memory.
func (g Group) OOMKills() uint64 {
	if g.Unified {
		return g.counter("memory.events", "oom_kill")
	}
	return g.counter("memory.oom_control", "oom_kill")
}

// OOM describes an OOM kill that has been counted in the group.
func (g Group) OOM() *runtime.OOM {
	if !g.Unified {
		return g.LimitAndPeak()
	}
	return &runtime.OOM{
		LimitBytes: g.number("memory.max"),
		PeakBytes:  g.number("memory.peak"),
		OwnLimit:   g.counter("memory.events", "oom") > 0,
	}
}

// LimitAndPeak describes an OOM in or beneath a v1 group, whether or not there was one.
func (g Group) LimitAndPeak() *runtime.OOM {
	oom := &runtime.OOM{LimitBytes: g.number("memory.limit_in_bytes"), PeakBytes: g.number("memory.max_usage_in_bytes")}
	// v1 does not say whose limit it was, only whether this one was ever reached.
	oom.OwnLimit = oom.PeakBytes >= oom.LimitBytes || g.number("memory.failcnt")+g.number("memory.memsw.failcnt") > 0
	const unlimited = 1 << 62
	if oom.LimitBytes >= unlimited {
		oom.LimitBytes = 0
	}
	return oom
}

// number is 0 for "max" and for a file that is absent.
func (g Group) number(file string) uint64 {
	text, _ := proc.ReadFile(path.Join(g.Memory, file))
	return ParseNumber(string(text))
}

func (g Group) counter(file, name string) uint64 {
	text, _ := proc.ReadFile(path.Join(g.Memory, file))
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, name+" "); ok {
			return ParseNumber(rest)
		}
	}
	return 0
}

// ParseNumber reads a control file's value. It is 0 for "max" and for no text.
func ParseNumber(text string) uint64 {
	value, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	return value
}
