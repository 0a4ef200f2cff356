//go:build linux

package backend

import (
	"os"
	"path/filepath"
	"testing"

	"tasklet/platform_linux/cgroup"
)

// Linux 6.1.54 is one that has no memory.kmem.limit_in_bytes.
func TestLegacyStatsNeedNoKernelMemoryLimit(t *testing.T) {
	dir := t.TempDir()
	for file, text := range map[string]string{
		"memory.stat": "", "memory.oom_control": "", "memory.failcnt": "0",
		"memory.usage_in_bytes": "8192", "memory.max_usage_in_bytes": "8192", "memory.limit_in_bytes": "16384",
		"memory.memsw.failcnt": "0", "memory.memsw.usage_in_bytes": "8192", "memory.memsw.max_usage_in_bytes": "8192", "memory.memsw.limit_in_bytes": "16384",
		"memory.kmem.failcnt": "0", "memory.kmem.usage_in_bytes": "4096\n", "memory.kmem.max_usage_in_bytes": "4096",
		"cpu.stat": "", "cpuacct.stat": "user 0\nsystem 0\n", "cpuacct.usage": "0", "cpuacct.usage_percpu": "0",
		"pids.current": "1", "pids.max": "max",
	} {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	stats, err := legacyStats(cgroup.Group{Memory: dir, CPU: dir, CPUAcct: dir, Pids: dir})
	if err != nil || stats.MemoryBytes != 8192 || stats.KernelBytes != 4096 {
		t.Errorf("got %d bytes, %d of them the kernel's, and error %v; want 8192 and 4096", stats.MemoryBytes, stats.KernelBytes, err)
	}
}
