//go:build linux

package pins_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/pins"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
)

func open(tb testing.TB) *pins.Set {
	namespace := pins.Namespace(filepath.Join(tb.TempDir(), "pins"))
	set, err := namespace.Open()
	if errors.Is(err, errors.ErrUnsupported) {
		tb.Skipf("needs root and Linux 6.15: %v", err)
	}
	require.NoError(tb, err)
	tb.Cleanup(func() {
		set.Close()
		require.NoError(tb, namespace.Remove())
	})
	return set
}

// reaped returns a handle of a process that has exited with 7.
func reaped(tb testing.TB) proc.Handle {
	handle := -1
	command := exec.Command("sh", "-c", "exit 7")
	command.SysProcAttr = &unix.SysProcAttr{PidFD: &handle}
	require.Error(tb, command.Run())
	return proc.Handle(handle)
}

func TestAPinAloneKeepsAStatus(t *testing.T) {
	first := open(t)
	id := runtime.NewID()
	handle := reaped(t)
	require.NoError(t, thread.RunDisposable(func() error { return first.Pin(id, handle) }))
	handle.Close()
	first.Close()

	second, err := first.Open()
	require.NoError(t, err)
	defer second.Close()
	pinned, err := second.Get(id)
	require.NoError(t, err)
	defer pinned.Close()
	status, known := pinned.Status(0, 0)
	require.True(t, known)
	require.Equal(t, 7, status.ExitStatus())

	second.Unpin(id)
	_, err = second.Get(id)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestTheHostHasNoPinAndThePinsHaveNothingOfTheHost(t *testing.T) {
	set := open(t)
	handle := reaped(t)
	defer handle.Close()
	id := runtime.NewID()
	require.NoError(t, thread.RunDisposable(func() error { return set.Pin(id, handle) }))
	host, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	require.NotContains(t, string(host), id)

	var inside []byte
	require.NoError(t, thread.RunDisposable(func() error {
		self, err1 := os.OpenRoot("/proc/thread-self")
		namespace, err2 := os.Open(string(set.Namespace))
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		defer self.Close()
		defer namespace.Close()
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
			return err
		}
		inside, err = self.ReadFile("mountinfo")
		return err
	}))
	require.Equal(t, 2, strings.Count(string(inside), "\n"), "%s", inside)
}

func BenchmarkPinAndUnpin(b *testing.B) {
	set := open(b)
	handle := reaped(b)
	defer handle.Close()
	goruntime.LockOSThread()
	id := runtime.NewID()
	for b.Loop() {
		require.NoError(b, set.Pin(id, handle))
		set.Unpin(id)
	}
}

// BenchmarkOthers measures what 5,000 pins cost each new mount namespace, and a reading of the
// mount table, which systemd does at each change. The host is a namespace of the benchmark's own.
func BenchmarkOthers(b *testing.B) {
	const count = 5000
	for _, place := range []string{"no pins", "apart", "on the host"} {
		b.Run(place, func(b *testing.B) {
			set := open(b)
			dir := b.TempDir()
			handle := reaped(b)
			defer handle.Close()
			for i := 0; i < count && place == "apart"; i++ {
				require.NoError(b, thread.RunDisposable(func() error { return set.Pin(runtime.NewID(), handle) }))
			}
			enterHost := func(b *testing.B) {
				goruntime.LockOSThread() // for good, so the namespace ends with the benchmark
				require.NoError(b, unix.Unshare(unix.CLONE_NEWNS))
				require.NoError(b, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
				for i := 0; i < count && place == "on the host"; i++ {
					path := fmt.Sprint(dir, "/", i)
					require.NoError(b, os.WriteFile(path, nil, 0o600))
					mount, err := unix.OpenTree(int(handle), "", unix.OPEN_TREE_CLONE|unix.AT_EMPTY_PATH)
					require.NoError(b, err)
					require.NoError(b, unix.MoveMount(mount, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH))
					require.NoError(b, unix.Close(mount))
				}
			}
			b.Run("new namespace", func(b *testing.B) {
				enterHost(b)
				for b.Loop() {
					require.NoError(b, unix.Unshare(unix.CLONE_NEWNS))
				}
			})
			b.Run("mount table", func(b *testing.B) {
				enterHost(b)
				for b.Loop() {
					_, err := os.ReadFile("/proc/thread-self/mountinfo")
					require.NoError(b, err)
				}
			})
		})
	}
}
