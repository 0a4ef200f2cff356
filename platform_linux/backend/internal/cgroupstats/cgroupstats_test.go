//go:build linux

package cgroupstats

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

func statsOf(t *testing.T, unified bool, files map[string]string) (runtime.Stats, error) {
	dir := t.TempDir()
	for file, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	group := cgroup.Group{Unified: unified, Memory: dir, CPU: dir, CPUAcct: dir, Pids: dir}
	stats, err := Read(group)
	workingSet, workingSetErr := WorkingSet(group)
	require.Equal(t, cgroup.Gone(err), cgroup.Gone(workingSetErr))
	require.Equal(t, stats.WorkingSetBytes, workingSet)
	return stats, err
}

// Linux 6.1.54 is one that has no memory.kmem.limit_in_bytes.
func TestLegacyStats(t *testing.T) {
	stats, err := statsOf(t, false, map[string]string{
		"cgroup.procs": "", "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n", "memory.failcnt": "3\n",
		"memory.stat":           "rss 9\ntotal_cache 4\ntotal_rss 5\ntotal_rss_huge 9\ntotal_mapped_file 6\ntotal_swap 7\ntotal_pgfault 8\ntotal_pgmajfault 1\ntotal_inactive_file 192\n",
		"memory.usage_in_bytes": "8192\n", "memory.max_usage_in_bytes": "9000\n", "memory.kmem.usage_in_bytes": "4096\n",
		"cpu.stat": "nr_periods 11\nnr_throttled 10\nthrottled_time 12\n", "cpuacct.stat": "user 13\nsystem 14\n", "cpuacct.usage": "15\n",
		"pids.current": "16\n", "pids.max": "max\n",
	})
	require.NoError(t, err)
	require.Equal(t, runtime.Stats{
		CPUTime: 15, CPUUserTime: 130 * time.Millisecond, CPUSystemTime: 140 * time.Millisecond, CPUThrottledTime: 12, CPUPeriods: 11, CPUThrottledPeriods: 10,
		MemoryBytes: 8192, MemoryPeakBytes: 9000, WorkingSetBytes: 8000, AnonymousBytes: 5, CacheBytes: 4, MappedBytes: 6, KernelBytes: 4096, SwapBytes: 7,
		PageFaults: 8, MajorPageFaults: 1, MemoryLimitHits: 3, OOMKills: 2, Processes: 16,
	}, stats)
}

func TestUnifiedStats(t *testing.T) {
	const pressure = "some avg10=1.50 avg60=2.00 avg300=3.25 total=4\nfull avg10=0.00 avg60=0.00 avg300=0.50 total=5\n"
	files := map[string]string{
		"cgroup.procs": "", "cpu.stat": "usage_usec 1\nuser_usec 2\nsystem_usec 3\nnr_periods 4\nnr_throttled 5\nthrottled_usec 6\n",
		"memory.stat":    "anon 7\nfile 8\nkernel_stack 100\nsock 20\nslab 3\nfile_mapped 9\n" + strings.Repeat("longer_than_a_page 0\n", 400) + "inactive_file 10\npgfault 11\npgmajfault 12\n",
		"memory.current": "50\n", "memory.swap.current": "13\n", "memory.events": "low 0\nmax 14\noom 9\noom_kill 15\n", "pids.current": "16\n", "pids.max": "17\n",
		"io.stat": "7:0 \n254:16 rbytes=18 wbytes=19 rios=20 wios=21 dbytes=0 dios=0\n", "cpu.pressure": pressure, "io.pressure": pressure,
	}
	stats, err := statsOf(t, true, files)
	require.NoError(t, err)
	stalled := runtime.Stalls{Some: runtime.Stall{Total: 4000, Avg10: 1.5, Avg60: 2, Avg300: 3.25}, Full: runtime.Stall{Total: 5000, Avg300: 0.5}}
	require.Equal(t, runtime.Stats{
		CPUTime: 1000, CPUUserTime: 2000, CPUSystemTime: 3000, CPUPeriods: 4, CPUThrottledPeriods: 5, CPUThrottledTime: 6000,
		MemoryBytes: 50, WorkingSetBytes: 40, AnonymousBytes: 7, CacheBytes: 8, MappedBytes: 9, KernelBytes: 123, SwapBytes: 13,
		PageFaults: 11, MajorPageFaults: 12, MemoryLimitHits: 14, OOMKills: 15, Processes: 16, ProcessLimit: 17,
		Disks:    []runtime.DiskTraffic{{Major: 254, Minor: 16, ReadBytes: 18, WrittenBytes: 19, Reads: 20, Writes: 21}},
		Pressure: &runtime.Pressure{CPU: stalled, IO: stalled},
	}, stats)

	delete(files, "cgroup.procs")
	_, err = statsOf(t, true, files)
	require.True(t, cgroup.Gone(err), "a cgroup that goes while it is read must not give zeros: %v", err)
}
