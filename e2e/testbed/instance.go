//go:build linux

// Package testbed gives tests and benchmarks a private instance of tasklet: its
// own folders, and its own cgroup subtree beneath the caller's.
//
// TASKLET_TEST_DRIVER picks the driver: cgroupfs, or none where there are no
// cgroups to use. Set it to systemd only in a guest. TASKLET_TEST_BIN names a
// folder of built programs; without it they are built.
package testbed

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/xattr"
)

// Patience bounds every wait. It is far more than any takes, even under emulation.
const Patience = 3 * time.Minute

// Bin is the folder of the programs, once Main has begun.
var Bin = os.Getenv("TASKLET_TEST_BIN")

// Main runs a package's tests with the programs built.
func Main(m *testing.M) int {
	if Bin == "" {
		dir, err := os.MkdirTemp("", "tasklet-bin")
		if err == nil {
			defer os.RemoveAll(dir)
			Bin, err = dir, os.Chmod(dir, 0o755)
		}
		build := exec.Command("go", "build", "-o", Bin, "tasklet/cmd/...")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		if err != nil || build.Run() != nil {
			fmt.Fprintln(os.Stderr, "cannot build the programs:", err)
			return 1
		}
	}
	return m.Run()
}

// cgroupTrouble is why cgroups cannot be used here, or nil.
var cgroupTrouble = sync.OnceValue(func() error {
	root, err := cgroup.Resolve(uniqueName())
	if err != nil {
		return err
	}
	defer func() { _ = cgroup.Remove(root.AllDirs()...) }()
	for _, dir := range root.AllDirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return xattr.Put(root.Home, "probe", []byte("1"))
})

func uniqueName() string { return "tasklet_test_" + strings.ToLower(rand.Text()[:8]) }

// Driver is the driver under test.
func Driver() string {
	if name := os.Getenv("TASKLET_TEST_DRIVER"); name != "" {
		return name
	} else if cgroupTrouble() != nil {
		return "none"
	}
	return "cgroupfs"
}

// NeedCgroups skips a test that cannot run here, except in CI.
func NeedCgroups(tb testing.TB) {
	tb.Helper()
	if Driver() != "none" {
		return
	}
	if os.Getenv("CI") != "" && cgroupTrouble() != nil {
		tb.Fatalf("CI needs root and writable cgroups: %v", cgroupTrouble())
	}
	tb.Skipf("needs cgroups, and the driver is none (%v)", cgroupTrouble())
}

// Instance is where one tasklet keeps its things.
type Instance struct {
	Dir, RunDir, DataDir string
	Driver, CgroupRoot   string
	// Workloads is the parent of the tasks' cgroups, and Home that of the records.
	Workloads, Home cgroup.Root
}

// NewInstance picks the names. The test must purge what it makes of them, and
// fails if a cgroup is left.
func NewInstance(tb testing.TB, driver string) Instance {
	tb.Helper()
	dir, err := os.MkdirTemp("", "tasklet") // tb.TempDir can be too long for a socket
	require.NoError(tb, err)
	require.NoError(tb, os.Chmod(dir, 0o777)) // Tasks of any user leave their marks here.
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	in := Instance{Dir: dir, RunDir: dir + "/run", DataDir: dir + "/data", Driver: driver, CgroupRoot: uniqueName()}
	if driver == "none" {
		return in
	}
	home, workloads := in.CgroupRoot, in.CgroupRoot
	if driver == "systemd" {
		home, workloads = "/"+home, cgroup.SlicePath(home)
		in.CgroupRoot += ".slice"
	}
	in.Home, err = cgroup.Resolve(home)
	require.NoError(tb, err)
	in.Workloads, err = cgroup.Resolve(workloads)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		for _, dir := range append(in.Workloads.AllDirs(), in.Home.Home) {
			require.NoDirExists(tb, dir, "a cgroup was left behind")
		}
	})
	return in
}

// Records is the store of the instance's records, with a cgroup driver.
func (in Instance) Records() xattr.Store {
	return xattr.Store{Dir: filepath.Join(in.Home.Home, "records")}
}

// KeeperPID asks the keeper's socket who is behind it.
func (in Instance) KeeperPID(tb testing.TB) (pid int) {
	tb.Helper()
	Eventually(tb, "the keeper listens", func() bool {
		sockets, _ := filepath.Glob(filepath.Join(in.RunDir, "keeper-*.sock"))
		if len(sockets) != 1 {
			return false
		}
		pid = listenerOf(tb, sockets[0])
		return pid != 0 && Alive(pid)
	})
	return pid
}

// listenerOf gives the process that began to listen on a socket, or 0 if the socket takes no connection.
//
// That process may have been killed since. A child that it had just forked has a copy
// of the socket until its exec, and the socket takes connections for that long.
func listenerOf(tb testing.TB, socket string) (pid int) {
	tb.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return 0
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	require.NoError(tb, err)
	require.NoError(tb, raw.Control(func(fd uintptr) {
		cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		require.NoError(tb, err)
		pid = int(cred.Pid)
	}))
	return pid
}

// Kill sends SIGKILL to a process of the test's own, and waits until it is dead.
func Kill(tb testing.TB, pid int) {
	tb.Helper()
	require.Positive(tb, pid)
	require.NoError(tb, unix.Kill(pid, unix.SIGKILL))
	Eventually(tb, "the killed process is dead", func() bool { return !Alive(pid) })
}

// Alive is false for a zombie too.
func Alive(pid int) bool {
	stat, err := proc.ReadStat(pid)
	return err == nil && (!stat.Zombie || stat.Threads > 1)
}

// ChildNamed finds the one child of a process that has a name in ps.
func ChildNamed(tb testing.TB, parent int, name string) int {
	tb.Helper()
	found := slices.DeleteFunc(proc.ChildrenOf(parent), func(pid int) bool { return proc.Argv0(pid) != name })
	require.Len(tb, found, 1, name)
	return found[0]
}

// OpenFiles names what each of a process's descriptors refers to.
func OpenFiles(pid int) (targets []string) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(descriptor); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// StatusOutlivesParent reports whether a pidfd gives the status of a reaped
// process, as from Linux 6.15.
var StatusOutlivesParent = sync.OnceValue(func() bool {
	handle := -1
	command := exec.Command("false")
	command.SysProcAttr = &unix.SysProcAttr{PidFD: &handle}
	_ = command.Run()
	defer proc.Handle(handle).Close()
	_, known := proc.Handle(handle).Status(0, 0)
	return known
})

// Eventually waits until done.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}
