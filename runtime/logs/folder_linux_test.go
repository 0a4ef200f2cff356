package logs

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

func TestAReaderThatIsOvertakenByTheLaunchReadsTheLog(t *testing.T) {
	o := Output{Sandbox: filepath.Join(t.TempDir(), "sandbox")}
	require.NoError(t, os.Mkdir(o.Sandbox, 0o755))
	launch := sync.OnceFunc(func() {
		require.NoError(t, os.Mkdir(Folder(o.Sandbox), 0o755))
		require.NoError(t, Show(o.Sandbox, false))
		require.NoError(t, os.WriteFile(filepath.Join(Folder(o.Sandbox), runtime.Stdout), []byte("one\ntwo\n"), 0o644))
	})
	// By this call the reader has found no log, and has chosen the sandbox.
	o.OpenFile = func(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error) {
		launch()
		return plain(root, name, flags, mode)
	}
	offset, err := o.Tail(t.Context(), runtime.Stdout, 1)
	require.NoError(t, err)
	require.EqualValues(t, len("one\n"), offset)
}
