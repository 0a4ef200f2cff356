//go:build linux

package backend

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1stats "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"
	v2stats "github.com/containerd/cgroups/v3/cgroup2/stats"

	"tasklet/platform_linux/cgroup"
	"tasklet/runtime"
)

func (t cgroupTree) Stats() (runtime.Stats, error) {
	if t.Unified {
		return unifiedStats(t.Memory)
	}
	return legacyStats(t.Group)
}

func micros(count uint64) time.Duration { return time.Duration(count) * time.Microsecond }

func unifiedStats(dir string) (runtime.Stats, error) {
	manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(dir))
	if err != nil {
		return runtime.Stats{}, err
	}
	m, err := manager.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents | cgroup2.StatPids | cgroup2.StatIO)
	if err == nil && !cgroup.Exists(dir, "cgroup.procs") { // the library takes missing files for zeros
		err = runtime.ErrNotRunning
	}
	cpu, memory := m.GetCPU(), m.GetMemory()
	stats := runtime.Stats{
		CPUTime: micros(cpu.GetUsageUsec()), CPUUserTime: micros(cpu.GetUserUsec()), CPUSystemTime: micros(cpu.GetSystemUsec()),
		CPUThrottledTime: micros(cpu.GetThrottledUsec()), CPUPeriods: cpu.GetNrPeriods(), CPUThrottledPeriods: cpu.GetNrThrottled(),

		MemoryBytes: memory.GetUsage(), MemoryPeakBytes: memory.GetMaxUsage(),
		WorkingSetBytes: memory.GetUsage() - min(memory.GetInactiveFile(), memory.GetUsage()),
		AnonymousBytes:  memory.GetAnon(), CacheBytes: memory.GetFile(), MappedBytes: memory.GetFileMapped(),
		KernelBytes: memory.GetKernelStack() + memory.GetSlab() + memory.GetSock(), SwapBytes: memory.GetSwapUsage(),
		PageFaults: memory.GetPgfault(), MajorPageFaults: memory.GetPgmajfault(),
		MemoryLimitHits: m.GetMemoryEvents().GetMax(), OOMKills: m.GetMemoryEvents().GetOomKill(),

		Processes: m.GetPids().GetCurrent(), ProcessLimit: finite(m.GetPids().GetLimit()),
	}
	for _, disk := range m.GetIo().GetUsage() {
		stats.Disks = append(stats.Disks, runtime.DiskTraffic{
			Major: disk.GetMajor(), Minor: disk.GetMinor(),
			Reads: disk.GetRios(), Writes: disk.GetWios(), ReadBytes: disk.GetRbytes(), WrittenBytes: disk.GetWbytes(),
		})
	}
	if cpu.GetPSI() != nil {
		stats.Pressure = &runtime.Pressure{CPU: stalls(cpu.GetPSI()), Memory: stalls(memory.GetPSI()), IO: stalls(m.GetIo().GetPSI())}
	}
	return stats, err
}

// finite is 0 for the library's way of saying "max".
func finite(limit uint64) uint64 {
	if limit >= 1<<62 {
		return 0
	}
	return limit
}

func stalls(psi *v2stats.PSIStats) runtime.Stalls {
	stall := func(data *v2stats.PSIData) runtime.Stall {
		return runtime.Stall{Total: micros(data.GetTotal()), Avg10: data.GetAvg10(), Avg60: data.GetAvg60(), Avg300: data.GetAvg300()}
	}
	return runtime.Stalls{Some: stall(psi.GetSome()), Full: stall(psi.GetFull())}
}

func legacyStats(g cgroup.Group) (runtime.Stats, error) {
	m := &v1stats.Metrics{CPU: &v1stats.CPUStat{Throttling: &v1stats.Throttle{}, Usage: &v1stats.CPUUsage{}}}
	err := errors.Join(
		cgroup1.NewMemory("/", cgroup1.IgnoreModules("kmem", "kmem.tcp"), cgroup1.OptionalSwap()).Stat(forLibrary(g.Memory), m),
		cgroup1.NewCpu("/").Stat(forLibrary(g.CPU), m),
		cgroup1.NewCpuacct("/").Stat(forLibrary(g.CPUAcct), m),
		cgroup1.NewPids("/").Stat(forLibrary(g.Pids), m),
	)
	used, throttling, memory := m.GetCPU().GetUsage(), m.GetCPU().GetThrottling(), m.GetMemory()
	bytes := memory.GetUsage().GetUsage()
	return runtime.Stats{
		CPUTime: time.Duration(used.GetTotal()), CPUUserTime: time.Duration(used.GetUser()), CPUSystemTime: time.Duration(used.GetKernel()),
		CPUThrottledTime: time.Duration(throttling.GetThrottledTime()), CPUPeriods: throttling.GetPeriods(), CPUThrottledPeriods: throttling.GetThrottledPeriods(),

		MemoryBytes: bytes, MemoryPeakBytes: memory.GetUsage().GetMax(),
		WorkingSetBytes: bytes - min(memory.GetTotalInactiveFile(), bytes),
		AnonymousBytes:  memory.GetTotalRSS(), CacheBytes: memory.GetTotalCache(), MappedBytes: memory.GetTotalMappedFile(),
		KernelBytes: legacyKernelBytes(g.Memory), SwapBytes: max(memory.GetSwap().GetUsage(), bytes) - bytes,
		PageFaults: memory.GetTotalPgFault(), MajorPageFaults: memory.GetTotalPgMajFault(),
		MemoryLimitHits: memory.GetUsage().GetFailcnt(), OOMKills: m.GetMemoryOomControl().GetOomKill(),

		Processes: m.GetPids().GetCurrent(), ProcessLimit: finite(m.GetPids().GetLimit()),
	}, err
}

// legacyKernelBytes is 0 if the kernel does not count them. The library would
// also read their limit, and fail on the kernels that have none.
func legacyKernelBytes(dir string) uint64 {
	text, _ := os.ReadFile(dir + "/memory.kmem.usage_in_bytes")
	count, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return count
}

// forLibrary returns the path that takes a cgroup1 controller rooted at "/" to
// dir. The library adds the controller's name, which need not be the mount's.
func forLibrary(dir string) string { return ".." + dir }
