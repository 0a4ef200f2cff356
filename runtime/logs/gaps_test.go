package logs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

func gapsFrom(t *testing.T, o Output, offset int64) (gaps []Gap) {
	ended := make(chan struct{})
	close(ended)
	require.NoError(t, o.Follow(t.Context(), []Cursor{{File: runtime.Stdout, Offset: offset}}, ended, nil, func(chunk Chunk) error {
		if chunk.Gap != (Gap{}) {
			gaps = append(gaps, chunk.Gap)
		}
		return nil
	}))
	return gaps
}

func TestALaterReaderLearnsOfATruncationFromTheMarks(t *testing.T) {
	o := Output{OpenFile: plain, Sandbox: filepath.Join(t.TempDir(), "sandbox")}
	require.NoError(t, os.Mkdir(o.Sandbox, 0o755))
	rewrite := func(text string) {
		require.NoError(t, os.WriteFile(filepath.Join(o.Sandbox, runtime.Stdout), []byte(text), 0o644))
	}
	rewrite("first")
	require.NoError(t, o.Mark(time.Now(), o.Sizes()))
	require.Empty(t, gapsFrom(t, o, 0))

	rewrite("new")
	require.Equal(t, []Gap{{Cause: Truncated}}, gapsFrom(t, o, 0))
	require.NoError(t, o.Mark(time.Now(), o.Sizes()))
	rewrite("new, and it has grown back")
	require.Equal(t, []Gap{{Cause: Truncated}}, gapsFrom(t, o, 0))
	require.Empty(t, gapsFrom(t, o, 3), "this reader asks for nothing from before")
}

func TestAWriterFindsThatItsFileWasEmptied(t *testing.T) {
	o := Output{OpenFile: plain, Sandbox: t.TempDir(), Rotated: true}
	f := &File{OpenFile: plain, Dir: o.Sandbox, Stream: runtime.Stdout, Rotation: runtime.Rotation{FileBytes: 10, Files: 4}}
	defer f.Close()
	require.Zero(t, f.Write(make([]byte, 15)))
	require.Empty(t, gapsFrom(t, o, 0))
	require.NoError(t, os.Truncate(filepath.Join(o.Sandbox, runtime.Stdout), 0))
	require.Equal(t, []Gap{{Cause: Truncated}}, gapsFrom(t, o, 15))
	require.Zero(t, f.Write(make([]byte, 15)))
	require.Equal(t, []Gap{{Cause: Dropped}}, gapsFrom(t, o, 0))
}
