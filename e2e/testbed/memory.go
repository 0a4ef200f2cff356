//go:build linux

package testbed

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// MemoryKiB reads a field of a process's smaps_rollup, such as Pss.
func MemoryKiB(tb testing.TB, pid int, field string) int {
	tb.Helper()
	return readKiB(tb, fmt.Sprintf("/proc/%d/smaps_rollup", pid), field)
}

// PeakMemoryMiB is the most that a process has ever had resident.
func PeakMemoryMiB(tb testing.TB, pid int) int {
	tb.Helper()
	return readKiB(tb, fmt.Sprintf("/proc/%d/status", pid), "VmHWM") >> 10
}

func readKiB(tb testing.TB, path, field string) int {
	tb.Helper()
	text, err := os.ReadFile(path)
	require.NoError(tb, err)
	_, rest, found := strings.Cut(string(text), "\n"+field+":")
	require.True(tb, found, "no %s in %s", field, text)
	kib, err := strconv.Atoi(strings.Fields(rest)[0])
	require.NoError(tb, err)
	return kib
}
