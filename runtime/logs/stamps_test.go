package logs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

func privateLog(t *testing.T) (Output, func() *Pair) { return rotatedLog(t, runtime.Rotation{}) }

func rotatedLog(t *testing.T, rotation runtime.Rotation) (Output, func() *Pair) {
	sandbox := filepath.Join(t.TempDir(), "unit")
	require.NoError(t, os.Mkdir(sandbox, 0o700))
	require.NoError(t, os.Mkdir(Folder(sandbox), 0o700))
	return Output{Sandbox: sandbox, Rotated: rotation.FileBytes > 0, OpenFile: plain, EachTime: true}, func() *Pair {
		p := NewPair(runtime.Console{Sandbox: sandbox, Rotation: rotation}, plain, nil)
		t.Cleanup(p.Close)
		return p
	}
}

func logAt(t *testing.T, p *Pair, second int64, stream, text string) {
	require.NoError(t, p.Announce([]Piece{{Stream: stream, Bytes: len(text), Time: time.Unix(second, 0)}}))
	_, err := p.Fill(stream, len(text), putBytes([]byte(text)))
	require.NoError(t, err)
}

// timeline gives each chunk after its second, from a time on.
func timeline(t *testing.T, o Output, since int64) string {
	var cursors []Cursor
	for _, stream := range streams {
		offset, err := o.Since(stream, time.Unix(since, 0))
		require.NoError(t, err)
		cursors = append(cursors, Cursor{File: stream, Offset: offset})
	}
	over := make(chan struct{})
	close(over)
	var chunks []string
	require.NoError(t, o.Follow(t.Context(), cursors, over, nil, func(chunk Chunk) error {
		chunks = append(chunks, chunk.Time.UTC().Format("5:")+string(chunk.Data))
		return nil
	}))
	return strings.Join(chunks, " ")
}

func TestVersion1OfTheTimesOpens(t *testing.T) {
	o, _ := privateLog(t)
	for name, text := range map[string]string{
		"stdout":       "ac",
		"stderr":       "b",
		"stdout.times": "tasklet times 1\n" + "\x00\xca\x9a\x3b\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00" + "\x00\x5e\xd0\xb2\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00" + "torn",
		"stderr.times": "tasklet times 1\n" + "\x00\x94\x35\x77\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(Folder(o.Sandbox), name), []byte(text), 0o600))
	}
	require.Equal(t, "1:a 2:b 3:c", timeline(t, o, 0))
	require.Equal(t, "2:b 3:c", timeline(t, o, 2))
	require.Empty(t, timeline(t, o, 1<<40))
}

func TestStampsAheadOfTheirBytesHoldForTheNextWriter(t *testing.T) {
	o, newWriter := privateLog(t)
	require.NoError(t, newWriter().Announce([]Piece{{runtime.Stdout, 1, time.Unix(1, 0)}, {runtime.Stderr, 1, time.Unix(2, 0)}, {runtime.Stdout, 1, time.Unix(3, 0)}}))
	next := newWriter()
	logAt(t, next, 8, runtime.Stdout, "acd")
	logAt(t, next, 9, runtime.Stderr, "b")
	require.Equal(t, "1:a 2:b 3:c 8:d", timeline(t, o, 0))
}

func TestTheOrderHoldsWhenTheClockIsSetBack(t *testing.T) {
	o, newWriter := privateLog(t)
	logAt(t, newWriter(), 5, runtime.Stderr, "a")
	logAt(t, newWriter(), 1, runtime.Stdout, "b")
	require.Equal(t, "5:a 5:b", timeline(t, o, 0))
}

func TestDroppedBytesGiveTheirTimeToNoOthers(t *testing.T) {
	o, newWriter := privateLog(t)
	p := newWriter()
	require.NoError(t, p.Announce([]Piece{{runtime.Stdout, 1000, time.Unix(1, 0)}}))
	_, err := p.Fill(runtime.Stdout, 1, putBytes([]byte("a")))
	require.NoError(t, err)
	p.Drop(runtime.Stdout, 999)
	logAt(t, p, 2, runtime.Stdout, "b")
	require.Regexp(t, `^1:a 2:\ntasklet: 999 bytes .*\nb `, timeline(t, o, 0))
}

func TestDamagedTimesCostNoOutput(t *testing.T) {
	o, newWriter := privateLog(t)
	logAt(t, newWriter(), 1, runtime.Stdout, "abc")
	for _, text := range []string{"", "other", timesHeader + strings.Repeat("\xff", 40), timesHeader + strings.Repeat("\x7f", 40)} {
		require.NoError(t, os.WriteFile(filepath.Join(Folder(o.Sandbox), "stdout.times"), []byte(text), 0o600))
		require.Regexp(t, `^\d+:abc$`, timeline(t, o, 0))
	}
}

func TestAFollowerWaitsForAnEarlierPieceOfTheOtherStream(t *testing.T) {
	o, newWriter := privateLog(t)
	p := newWriter()
	soon := time.Now().Add(time.Hour) // so that it is not overdue, however slow the test is
	require.NoError(t, p.Announce([]Piece{{runtime.Stdout, 1, soon}, {runtime.Stderr, 1, soon}, {runtime.Stdout, 1, soon}}))
	var got string
	emit := func(chunk Chunk) error {
		got += string(chunk.Data)
		return nil
	}
	followers := []*follower{{output: o, at: Cursor{File: runtime.Stdout}, emit: emit}, {output: o, at: Cursor{File: runtime.Stderr}, emit: emit}}
	for _, step := range []struct{ stream, text, want string }{{runtime.Stdout, "ac", "a"}, {runtime.Stderr, "b", "abc"}} {
		_, err := p.Fill(step.stream, len(step.text), putBytes([]byte(step.text)))
		require.NoError(t, err)
		require.NoError(t, pass(followers, false))
		require.Equal(t, step.want, got)
	}
}
