//go:build linux

package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// CountUntil is a script that prints the numbers from 1 on, in bursts, until a file exists.
func CountUntil(path string) string {
	return "i=0; until [ -e " + path + " ]; do seq $((i+1)) $((i+5000)); i=$((i+5000)); done"
}

// RequireCounted wants the numbers from 1 on, one a line, with none lost or repeated.
func RequireCounted(tb testing.TB, text, what string) {
	tb.Helper()
	require.NotEmpty(tb, text, what)
	number := 0
	for line := range strings.Lines(text) {
		if number++; line != strconv.Itoa(number)+"\n" {
			tb.Fatalf("%s: line %d is %.80q", what, number, line)
		}
	}
}

// Stopped reports whether all of a process's threads have been stopped by a signal.
func Stopped(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, thread := range threads {
		if status, _ := os.ReadFile(thread); !strings.Contains(string(status), "State:\tT") {
			return false
		}
	}
	return len(threads) > 0
}

// KillBoth kills the daemon and the keeper, and leaves the node with neither until the next Start.
// A keeper that systemd starts meanwhile waits for the lock, of which we keep the dead one's copy.
func (n *Node) KillBoth() {
	n.tb.Helper()
	keeper := n.KeeperPID(n.tb)
	n.KillDaemon()
	if n.Driver == "systemd" {
		process, err := unix.PidfdOpen(keeper, 0)
		require.NoError(n.tb, err)
		defer unix.Close(process)
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", keeper))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == filepath.Join(n.Records().Dir, "cgroup.procs") {
				number, _ := strconv.Atoi(filepath.Base(descriptor))
				lock, err := unix.PidfdGetfd(process, number, 0)
				require.NoError(n.tb, err)
				n.keeperLock = os.NewFile(uintptr(lock), target)
			}
		}
	}
	Kill(n.tb, keeper)
}

// KeeperService is the keeper's unit, with the systemd driver.
func (in Instance) KeeperService() string {
	return strings.TrimSuffix(in.CgroupRoot, ".slice") + "-keeper.service"
}

// StorePID finds the instance's tasklet-fdstore, which writes to the keeper's log.
func (in Instance) StorePID(tb testing.TB) (pid int) {
	tb.Helper()
	Eventually(tb, "the descriptor store runs", func() bool {
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, dir := range processes {
			name, _ := os.ReadFile(dir + "/comm")
			log, _ := os.Readlink(dir + "/fd/2")
			if string(name) == "tasklet-fdstore\n" && log == filepath.Join(in.RunDir, "keeper.log") {
				pid, _ = strconv.Atoi(filepath.Base(dir))
				return true
			}
		}
		return false
	})
	return pid
}
