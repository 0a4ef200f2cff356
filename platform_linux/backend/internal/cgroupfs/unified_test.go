//go:build linux

package cgroupfs

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

func TestAnUpdateOnV2LiftsTheLimitsThatItOmits(t *testing.T) {
	dir := t.TempDir()
	group := cgroup.Group{Unified: true, Memory: dir, CPU: dir, CPUAcct: dir, Pids: dir}
	files := []string{"cpu.weight", "cpu.max", "memory.low", "memory.max", "memory.swap.max", "pids.max"}
	for _, file := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), nil, 0o600))
	}
	written := func() (values []string) {
		for _, file := range files {
			text, err := os.ReadFile(filepath.Join(dir, file))
			require.NoError(t, err)
			values = append(values, string(text))
		}
		return values
	}

	limits := runtime.Limits{MilliCPURequest: 500, MilliCPULimit: 2000, MemoryRequestBytes: 4096, MemoryLimitBytes: 8192, Processes: 9}
	require.NoError(t, setNewLimits(group, limits))
	require.Equal(t, []string{"50", "200000 100000", "4096", "8192", "0", "9"}, written())

	require.NoError(t, replaceLimits(group, runtime.Limits{}))
	most := strconv.FormatInt(math.MaxInt64, 10)
	require.Equal(t, []string{"100", "max 100000", "0", most, most, "max"}, written())
}
