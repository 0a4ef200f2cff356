//go:build linux

// Package bench measures a real daemon beside a peer in the same run. Each
// benchmark runs once, and prints its figures for the command table.
package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/e2e/testbed"
	"tasklet/hack/bench/figures"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// settle lets a daemon finish what it does after a burst of work.
const settle = 3 * time.Second

type samples = figures.Samples

// section heads some rows, and says what their ratios are.
type section string

func (s section) print(row figures.Row) {
	row.Section = string(s)
	row.Print(os.Stdout)
}

// times is for a ratio of our median to the peer's.
func (s section) times(what string, ours, peer samples, atMost float64) {
	s.print(figures.Row{What: what, Ours: ours.String(), Peer: peer.String(), Value: ours.Millis(50) / peer.Millis(50), AtMost: atMost})
}

// faster is for the inverse.
func (s section) faster(what string, ours, peer samples, atLeast float64) {
	s.print(figures.Row{What: what, Ours: ours.String(), Peer: peer.String(), Value: peer.Millis(50) / ours.Millis(50), AtLeast: atLeast})
}

func mib(kib float64) string { return fmt.Sprintf("%.1f MiB", kib/1024) }

func procFile(pid int, name string) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
	return string(text)
}

// program is the last part of a process's argv[0].
func program(pid int) string {
	first, _, _ := strings.Cut(procFile(pid, "cmdline"), "\x00")
	return filepath.Base(first)
}

func pssKiB(b *testing.B, pids []int) (total float64) {
	for _, pid := range pids {
		var kib float64
		_, rest, _ := strings.Cut(procFile(pid, "smaps_rollup"), "\nPss:")
		_, err := fmt.Sscan(rest, &kib)
		require.NoError(b, err, "the process %d", pid)
		total += kib
	}
	return total
}

// cpuTime reads each process's own clock, which is far finer than its count of ticks.
func cpuTime(b *testing.B, pids []int) (total time.Duration) {
	for _, pid := range pids {
		const scheduled = 2 // as in clock_getcpuclockid(3)
		var used unix.Timespec
		require.NoError(b, unix.ClockGettime(int32(^pid<<3|scheduled), &used))
		total += time.Duration(used.Nano())
	}
	return total
}
