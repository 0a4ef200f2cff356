//go:build linux

package console

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

func TestTheCountOfDroppedBytesNeverFalls(t *testing.T) {
	const drops = 200
	dir := t.TempDir()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range drops {
			consoleapi.AddDropped(dir, 1)
		}
	}()
	defer func() { <-done }()
	for seen := uint64(0); seen < drops; {
		count := consoleapi.Dropped(dir)
		require.GreaterOrEqual(t, count, seen)
		seen = count
	}
}

func fifoWith(t *testing.T, text string) fifo {
	dir := t.TempDir()
	require.NoError(t, unix.Mkfifo(consoleapi.Stdout.Path(dir), 0o600))
	fd, err := consoleapi.Stdout.Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	_, err = unix.Write(fd, []byte(text))
	require.NoError(t, err)
	return fifo(fd)
}

func TestAPieceIsLoggedOnceWhereverItsWriteWasCutShort(t *testing.T) {
	const content = "one\ntwo\nthr"
	piece := logs.Piece{Stream: runtime.Stdout, Bytes: len(content), Time: time.Unix(1, 0)}
	lines := string(logs.AppendCRI(nil, piece.Time, piece.Stream, []byte(content)))
	earlier := string(logs.AppendCRI(nil, time.Unix(0, 0), runtime.Stderr, []byte("earlier\n")))
	for written := range len(lines) + 1 {
		dir := t.TempDir()
		path := filepath.Join(dir, "0.log")
		require.NoError(t, os.WriteFile(path, []byte(earlier), 0o600))
		from := fifoWith(t, content)
		killed := newCRISink(dir, path)
		_, moved, err := killed.enter(piece, from)
		require.NoError(t, err)
		require.Equal(t, len(content), moved)
		_, err = killed.Append([]byte(lines[:written]))
		require.NoError(t, err)
		killed.Close()
		if written%2 == 1 { // The kubelet rotates the log while there is no keeper.
			require.NoError(t, os.Rename(path, path+".1"))
		}

		for range 2 {
			next := newCRISink(dir, path)
			require.NoError(t, next.take(&batch{}))
			next.Close()
		}
		older, _ := os.ReadFile(path + ".1")
		current, _ := os.ReadFile(path)
		require.Equal(t, earlier+lines, string(older)+string(current), "after %d bytes", written)
		require.Zero(t, from.waiting())
	}
}

func TestInterleave(t *testing.T) {
	for name, c := range map[string]struct{ writes, stdout, stderr, want string }{
		"a line a write":           {"oeooe", "1\n3\n4\n", "2\n5\n", "1\n2\n3\n4\n5\n"},
		"a line in two writes":     {"ooeeoo", "1\n3\n", "2\n", "1\n2\n3\n"},
		"two lines a write":        {"oeo", "1\n2\n4\n5\n", "3\n", "1\n2\n3\n4\n5\n"},
		"a writer waits for room":  {"oeoeo", "1\n3\n", "2\n4\n", "1\n2\n3\n4\n"},
		"an unfinished line":       {"oeo", "1\n3", "2\n", "1\n2\n3"},
		"output from before":       {"o", "2\n", "1\n", "1\n2\n"},
		"a write with no output":   {"eo", "1\n", "", "1\n"},
		"no write was heard":       {"", "1\n", "2\n", "1\n2\n"},
		"more writes than it fits": {"oeoeoe", "1", "2", "12"},
	} {
		var bursts []burst
		for _, letter := range c.writes {
			bursts = withWrite(bursts, map[rune]consoleapi.Stream{'o': consoleapi.Stdout, 'e': consoleapi.Stderr}[letter], time.Unix(1, 0))
		}
		content := map[consoleapi.Stream][]byte{consoleapi.Stdout: []byte(c.stdout), consoleapi.Stderr: []byte(c.stderr)}
		var got strings.Builder
		for _, piece := range interleave(bursts, content, time.Now()) {
			stream := consoleapi.Stream(piece.Stream)
			got.Write(content[stream][:piece.Bytes])
			content[stream] = content[stream][piece.Bytes:]
		}
		require.Equal(t, c.want, got.String(), name)
	}
}
