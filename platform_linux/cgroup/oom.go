//go:build linux

package cgroup

import (
	"path"
	"strings"

	"tasklet/platform_linux/proc"
	"tasklet/runtime"
)

// OOM is nil unless the kernel has counted an OOM kill in the group.
func (g Group) OOM() *runtime.OOM {
	if g.Unified {
		if g.counter("memory.events", "oom_kill") == 0 {
			return nil
		}
		return &runtime.OOM{
			LimitBytes: g.number("memory.max"),
			PeakBytes:  g.number("memory.peak"),
			OwnLimit:   g.counter("memory.events", "oom") > 0,
		}
	}
	if g.counter("memory.oom_control", "oom_kill") == 0 {
		return nil
	}
	return g.LimitAndPeak()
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
	return parseNumber(string(text))
}

func (g Group) counter(file, name string) uint64 {
	text, _ := proc.ReadFile(path.Join(g.Memory, file))
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, name+" "); ok {
			return parseNumber(rest)
		}
	}
	return 0
}
