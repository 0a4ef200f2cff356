//go:build linux

// Package cgroupstats measures cgroups. It runs in taskletd, and only reads.
//
// It does not use containerd/cgroups, because the kubelet asks about every
// container every few seconds, and that library opens more files and spends more
// on each. BenchmarkStatsOf100Pods compares the two.
package cgroupstats

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

// Read measures a cgroup. If that is removed meanwhile, the error is cgroup.Gone.
func Read(g cgroup.Group) (runtime.Stats, error) {
	r := reader{buffer: make([]byte, 0, 4096)}
	var s runtime.Stats
	var inactive uint64
	if g.Unified {
		r.in(g.Memory, func() { inactive = r.unified(&s) })
	} else {
		r.in(g.Memory, func() { inactive = r.legacyMemory(&s) })
		r.in(g.CPUAcct, func() { r.legacyUsage(&s) })
		r.in(g.CPU, func() { r.addThrottling(&s) })
	}
	r.in(g.Pids, func() {
		s.Processes = r.number("pids.current")
		s.ProcessLimit = r.number("pids.max")
	})
	s.WorkingSetBytes = s.MemoryBytes - min(inactive, s.MemoryBytes)
	return s, r.err
}

// ReadNested measures a container whose cgroup is a leaf beneath its workload's. The
// leaf has all its limits, and the kernel counts throttling only where the quota is.
// A task's workload has the same quota, and either may be the one that runs out.
func ReadNested(workload, leaf cgroup.Group) (runtime.Stats, error) {
	s, err := Read(leaf)
	r := reader{buffer: make([]byte, 0, 512), err: err}
	r.in(workload.CPU, func() { r.addThrottling(&s) })
	return s, r.err
}

// addThrottling reads either version's names.
func (r *reader) addThrottling(s *runtime.Stats) {
	var periods, throttled, nanos, microseconds uint64
	r.counters("cpu.stat", map[string]*uint64{"nr_periods": &periods, "nr_throttled": &throttled, "throttled_time": &nanos, "throttled_usec": &microseconds})
	s.CPUPeriods = max(s.CPUPeriods, periods)
	s.CPUThrottledPeriods = min(s.CPUThrottledPeriods+throttled, s.CPUPeriods)
	s.CPUThrottledTime += time.Duration(nanos) + micros(microseconds)
}

func (r *reader) unified(s *runtime.Stats) (inactive uint64) {
	var used, user, system, throttled, stack, slab, sockets uint64
	r.counters("cpu.stat", map[string]*uint64{
		"usage_usec": &used, "user_usec": &user, "system_usec": &system,
		"throttled_usec": &throttled, "nr_periods": &s.CPUPeriods, "nr_throttled": &s.CPUThrottledPeriods,
	})
	s.CPUTime = micros(used)
	s.CPUUserTime = micros(user)
	s.CPUSystemTime = micros(system)
	s.CPUThrottledTime = micros(throttled)
	r.counters("memory.stat", map[string]*uint64{
		"anon": &s.AnonymousBytes, "file": &s.CacheBytes, "file_mapped": &s.MappedBytes, "inactive_file": &inactive,
		"kernel_stack": &stack, "slab": &slab, "sock": &sockets, "pgfault": &s.PageFaults, "pgmajfault": &s.MajorPageFaults,
	})
	s.MemoryBytes = r.number("memory.current")
	s.MemoryPeakBytes = r.number("memory.peak")
	s.KernelBytes = stack + slab + sockets
	s.SwapBytes = r.number("memory.swap.current")
	r.counters("memory.events", map[string]*uint64{"max": &s.MemoryLimitHits, "oom_kill": &s.OOMKills})
	for line := range strings.Lines(r.text("io.stat")) {
		var d runtime.DiskTraffic
		if _, err := fmt.Sscanf(line, "%d:%d rbytes=%d wbytes=%d rios=%d wios=%d", &d.Major, &d.Minor, &d.ReadBytes, &d.WrittenBytes, &d.Reads, &d.Writes); err == nil {
			s.Disks = append(s.Disks, d)
		}
	}
	if cpu := r.text("cpu.pressure"); cpu != "" {
		s.Pressure = &runtime.Pressure{CPU: stalls(cpu), Memory: stalls(r.text("memory.pressure")), IO: stalls(r.text("io.pressure"))}
	}
	return inactive
}

func micros(count uint64) time.Duration { return time.Duration(count) * time.Microsecond }

func stalls(text string) (all runtime.Stalls) {
	for line := range strings.Lines(text) {
		var kind string
		var stall runtime.Stall
		var total uint64
		_, _ = fmt.Sscanf(line, "%s avg10=%f avg60=%f avg300=%f total=%d", &kind, &stall.Avg10, &stall.Avg60, &stall.Avg300, &total)
		stall.Total = micros(total)
		if kind == "some" {
			all.Some = stall
		} else {
			all.Full = stall
		}
	}
	return all
}

func (r *reader) legacyMemoryUsage(s *runtime.Stats) (inactive uint64) {
	r.counters("memory.stat", map[string]*uint64{
		"total_rss": &s.AnonymousBytes, "total_cache": &s.CacheBytes, "total_mapped_file": &s.MappedBytes, "total_inactive_file": &inactive,
		"total_swap": &s.SwapBytes, "total_pgfault": &s.PageFaults, "total_pgmajfault": &s.MajorPageFaults,
	})
	s.MemoryBytes = r.number("memory.usage_in_bytes")
	return inactive
}

func (r *reader) legacyMemory(s *runtime.Stats) (inactive uint64) {
	inactive = r.legacyMemoryUsage(s)
	r.counters("memory.oom_control", map[string]*uint64{"oom_kill": &s.OOMKills})
	s.MemoryPeakBytes = r.number("memory.max_usage_in_bytes")
	s.KernelBytes = r.number("memory.kmem.usage_in_bytes")
	s.MemoryLimitHits = r.number("memory.failcnt")
	return inactive
}

func (r *reader) legacyUsage(s *runtime.Stats) {
	const tick = 10 * time.Millisecond
	var user, system uint64
	r.counters("cpuacct.stat", map[string]*uint64{"user": &user, "system": &system})
	s.CPUTime = time.Duration(r.number("cpuacct.usage"))
	s.CPUUserTime = time.Duration(user) * tick
	s.CPUSystemTime = time.Duration(system) * tick
}

// reader takes a file that this kernel lacks as empty, and keeps the first other error.
type reader struct {
	dir    int
	buffer []byte
	err    error
}

// in has read find its files in dir, which must be there before and after.
func (r *reader) in(dir string, read func()) {
	if r.err != nil {
		return
	}
	if r.dir, r.err = unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0); r.err == nil {
		read()
		if r.err == nil {
			r.err = unix.Faccessat(r.dir, "cgroup.procs", unix.F_OK, 0)
		}
		_ = unix.Close(r.dir)
	}
	if r.err != nil {
		r.err = &fs.PathError{Op: "measure", Path: dir, Err: r.err}
	}
}

func (r *reader) text(file string) string {
	fd, err := unix.Openat(r.dir, file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	text := r.buffer[:0]
	// A control file gives all that fits at once, so a short read is its end.
	for n := 0; err == nil; text = slices.Grow(text, len(text)) {
		if n, err = unix.Read(fd, text[len(text):cap(text)]); err == nil {
			if text = text[:len(text)+n]; len(text) < cap(text) {
				break
			}
		}
	}
	if fd >= 0 {
		_ = unix.Close(fd)
	}
	// The pressure files can be there, and be turned off.
	if r.err == nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EOPNOTSUPP) {
		r.err = err
	}
	return string(text)
}

// number is 0 for "max".
func (r *reader) number(file string) uint64 { return cgroup.ParseNumber(r.text(file)) }

// counters reads a file of names and numbers.
func (r *reader) counters(file string, wanted map[string]*uint64) {
	for line := range strings.Lines(r.text(file)) {
		if name, value, _ := strings.Cut(line, " "); wanted[name] != nil {
			*wanted[name] = cgroup.ParseNumber(value)
		}
	}
}
