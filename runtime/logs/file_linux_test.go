package logs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

func TestALackOfDescriptorsCostsNoEarlierOutput(t *testing.T) {
	f := &File{OpenFile: plain, Dir: t.TempDir(), Stream: runtime.Stdout}
	require.Zero(t, f.Write([]byte("earlier\n")))
	f.Close()

	var usual unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	lowestFree, err := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	require.NoError(t, err)
	require.NoError(t, unix.Close(lowestFree))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(lowestFree + 1), Max: usual.Max}))
	dropped := f.Write([]byte("lost\n"))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))

	require.Equal(t, 5, dropped)
	_, text := readAll(t, Output{OpenFile: plain, Sandbox: f.Dir})
	require.Equal(t, "earlier\n", string(text))
}
