//go:build linux

package files_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/files"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// A container can make a device in its sandbox, and opening one can act on it. A FIFO stands in for that.
func TestOnlyFilesAndFoldersAreOpened(t *testing.T) {
	o := logs.Output{Sandbox: t.TempDir(), Rotated: true, OpenFile: files.Disk.OpenRegular}
	opens, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(opens)
	for _, name := range []string{runtime.Stdout, logs.OldDir(runtime.Stdout)} {
		path := filepath.Join(o.Sandbox, name)
		require.NoError(t, unix.Mkfifo(path, 0o600))
		// Some kernels report a mere look as an open, but only a true one ends in this.
		_, err := unix.InotifyAddWatch(opens, path, unix.IN_CLOSE_NOWRITE)
		require.NoError(t, err)
	}

	_, err = o.Tail(t.Context(), runtime.Stdout, 1)
	require.ErrorContains(t, err, "regular file")
	_, err = unix.Read(opens, make([]byte, 4096))
	require.ErrorIs(t, err, unix.EAGAIN, "a FIFO was opened")

	f := &logs.File{Dir: o.Sandbox, Stream: runtime.Stdout, OpenFile: o.OpenFile}
	defer f.Close()
	require.Zero(t, f.Write([]byte("again\n")))
	text, err := os.ReadFile(filepath.Join(o.Sandbox, runtime.Stdout))
	require.NoError(t, err)
	require.Equal(t, "again\n", string(text))
}
