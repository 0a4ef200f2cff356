package logs

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

var plain Opener = (*os.Root).OpenFile

// readAll returns where the output that it found begins.
func readAll(t *testing.T, o Output) (start int64, text []byte) {
	ended := make(chan struct{})
	close(ended)
	require.NoError(t, o.Follow(t.Context(), []Cursor{{File: runtime.Stdout}}, ended, nil, func(chunk Chunk) error {
		if len(text) == 0 {
			start = chunk.Offset
		}
		require.EqualValues(t, start+int64(len(text)), chunk.Offset)
		text = append(text, chunk.Data...)
		return nil
	}))
	return start, text
}

func TestRotationKeepsTheNewestAtItsOffsets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for files := 2; files <= 4; files++ {
		const fileBytes = 50
		o := Output{OpenFile: plain, Sandbox: t.TempDir(), Rotated: true}
		f := &File{OpenFile: plain, Dir: o.Sandbox, Stream: runtime.Stdout, Rotation: runtime.Rotation{FileBytes: fileBytes, Files: files}}
		var all []byte
		for range 100 {
			if random.IntN(4) == 0 { // another keeper takes over
				f.Close()
				f = &File{OpenFile: plain, Dir: f.Dir, Stream: f.Stream, Rotation: f.Rotation}
			}
			more := make([]byte, 1+random.IntN(3*fileBytes))
			for i := range more {
				more[i] = "abcdefg\n"[random.IntN(8)]
			}
			require.Zero(t, f.Write(more))
			all = append(all, more...)

			start, kept := readAll(t, o)
			require.Equal(t, all[start:], kept)
			require.LessOrEqual(t, len(kept), files*fileBytes)
			require.GreaterOrEqual(t, len(kept), min(len(all), (files-1)*fileBytes))
			require.EqualValues(t, len(all), o.Sizes().Stdout)
			require.False(t, o.hasDropped(runtime.Stdout))

			lines, count := bytes.SplitAfter(bytes.TrimSuffix(kept, []byte("\n")), []byte("\n")), 1+random.IntN(20)
			tail, err := o.Tail(t.Context(), runtime.Stdout, count)
			require.NoError(t, err)
			require.EqualValues(t, start+int64(len(bytes.Join(lines[:max(len(lines)-count, 0)], nil))), max(tail, start))
		}
		f.Close()
	}
}

func TestOutputThatCannotBeWrittenIsCountedAndOwnedUp(t *testing.T) {
	f := &File{OpenFile: plain, Dir: filepath.Join(t.TempDir(), "late"), Stream: runtime.Stdout}
	defer f.Close()
	require.Equal(t, 5, f.Write([]byte("lost\n")))
	require.NoError(t, os.Mkdir(f.Dir, 0o755))
	require.Zero(t, f.Write([]byte("kept\n")))
	_, text := readAll(t, Output{OpenFile: plain, Sandbox: f.Dir})
	require.Equal(t, "\ntasklet: 5 bytes of output were dropped: the log could not be written\nkept\n", string(text))
}

func TestAFileThatCannotBeRenamedGrowsToTheWholeBound(t *testing.T) {
	o := Output{OpenFile: plain, Sandbox: t.TempDir(), Rotated: true}
	f := &File{OpenFile: plain, Dir: o.Sandbox, Stream: runtime.Stdout, Rotation: runtime.Rotation{FileBytes: 100, Files: 3}}
	defer f.Close()
	obstacle := filepath.Join(o.Sandbox, OldDir(runtime.Stdout))
	require.NoError(t, os.WriteFile(obstacle, nil, 0o644))
	require.Zero(t, f.Write(make([]byte, 250)))
	require.Equal(t, 7, f.Write(make([]byte, 57)))

	require.NoError(t, os.Remove(obstacle))
	require.Zero(t, f.Write(make([]byte, 200)))
	start, kept := readAll(t, o)
	require.EqualValues(t, 300, start, "the large file goes as soon as the others cover the bound")
	require.Contains(t, string(kept), "7 bytes of output were dropped")
}

func TestMarksStayBoundedAndNeverSkipWhatIsNewer(t *testing.T) {
	const count = 2*maxMarks + 7
	o, began := Output{OpenFile: plain, Sandbox: filepath.Join(t.TempDir(), "sandbox")}, time.Now().Add(-2*count*time.Second)
	require.NoError(t, os.Mkdir(o.Sandbox, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(o.Sandbox, runtime.Stdout), make([]byte, count), 0o644))
	at := func(second int64) time.Time { return began.Add(time.Duration(second) * time.Second) }
	for second := range int64(count) {
		require.NoError(t, o.Mark(at(second), Sizes{Stdout: second}))
	}
	require.LessOrEqual(t, len(o.marks()), maxMarks)
	for second, slack := range map[int64]int64{100: 64, count / 2: 16, count - 100: 1} {
		offset, err := o.Since(runtime.Stdout, at(second))
		require.NoError(t, err)
		require.Less(t, offset, second)
		require.GreaterOrEqual(t, offset, second-slack)
	}
}

func TestMarksOfVersion1Open(t *testing.T) {
	o := Output{OpenFile: plain, Sandbox: filepath.Join(t.TempDir(), "sandbox")}
	const zeros = "\x00\x00\x00\x00\x00\x00\x00"
	require.NoError(t, os.WriteFile(o.Sandbox+MarksSuffix, []byte("\x01\x07"+zeros+"\x08"+zeros+"\x09"+zeros+"torn"), 0o600))
	require.NoError(t, o.Mark(time.UnixMilli(10), Sizes{11, 12}))
	require.Equal(t, []mark{{7, Sizes{8, 9}}, {10, Sizes{11, 12}}}, o.marks())
}

func TestAFileThatIsOpenedAheadNeedsNothingMore(t *testing.T) {
	o := Output{OpenFile: plain, Sandbox: t.TempDir()}
	f := &File{OpenFile: plain, Dir: o.Sandbox, Stream: runtime.Stdout}
	defer f.Close()
	require.NoError(t, f.Open())
	f.Dir = filepath.Join(o.Sandbox, "absent") // so that no open can succeed
	require.Zero(t, f.Write([]byte("kept")))
	_, text := readAll(t, o)
	require.Equal(t, "kept", string(text))
}

// A task can make a huge file without a line end.
func TestATailEndsWithItsCaller(t *testing.T) {
	o := Output{OpenFile: plain, Sandbox: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(o.Sandbox, runtime.Stdout), []byte("no end"), 0o644))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := o.Tail(ctx, runtime.Stdout, 1)
	require.ErrorIs(t, err, context.Canceled)
}
