// Package logs reads and writes tasks' output. The keeper writes it: Pair to a task's log, and
// CRIFile to a container's log for the kubelet. taskletd reads it with Output and CRILog. The
// package touches only those files, and the links to them in a sandbox.
//
// A task cannot change its log. But where its streams are files in its sandbox, it can truncate,
// remove or replace them at any time. Readers and writers expect that, and report what is lost as a Gap.
package logs

import (
	"cmp"
	"context"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"
)

const chunkBytes = 64 << 10

// Output is the output of the task that has a sandbox.
type Output struct {
	Sandbox  string
	Rotated  bool
	OpenFile Opener
	// EachTime gives each chunk a Time, and so keeps pieces of different times apart.
	EachTime bool
}

// dir is looked for each time, since a reader may come before the launch has made it.
func (o Output) dir() string {
	dir, _ := Locate(o.Sandbox)
	return dir
}

// openStamps finds none for a stream whose times cannot be read.
func (o Output) openStamps(stream string) (all stamps, done func()) {
	dir, private := Locate(o.Sandbox)
	if !private {
		return o.marksAsStamps(stream), func() {}
	}
	file, err := os.Open(filepath.Join(dir, TimesFile(stream)))
	if err != nil {
		return stamps{}, func() {}
	}
	return stampsIn(file), func() { _ = file.Close() }
}

// Since finds where a stream's first piece that is not older than then begins. For
// a stream in the sandbox it finds an offset before which all is older.
func (o Output) Since(stream string, then time.Time) (offset int64, err error) {
	files, err := o.open(stream, 0)
	defer files.close()
	if _, private := Locate(o.Sandbox); !private {
		return min(o.markedBefore(stream, then, files), files.end()), err
	}
	all, done := o.openStamps(stream)
	defer done()
	return max(min(all.endBefore(unixNano(then)), files.end()), 0), err
}

// unixNano is then.UnixNano for a time of any century.
func unixNano(then time.Time) int64 {
	switch {
	case then.Before(time.Unix(0, 0)):
		return 0
	case then.After(time.Unix(0, math.MaxInt64)):
		return math.MaxInt64
	default:
		return then.UnixNano()
	}
}

// Opener is a disk.OS's OpenRegular. A task can put anything in a file's place.
type Opener func(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error)

// Cursor is a place in one stream. Rotation does not move it.
type Cursor struct {
	// File is runtime.Stdout or runtime.Stderr.
	File   string
	Offset int64
}

// Chunk is the bytes that begin at a cursor, or else a gap before it.
type Chunk struct {
	Cursor
	Data []byte
	// Time is when Data was written, or zero.
	Time time.Time
	Gap  Gap
}

// Emit receives a chunk, and may keep its bytes.
type Emit func(Chunk) error

// Tail finds where a stream's last lines begin. An unfinished line counts as one.
func (o Output) Tail(ctx context.Context, stream string, lines int) (int64, error) {
	return o.TailBefore(ctx, stream, lines, math.MaxInt64)
}

// TailBefore is Tail for the part of a stream that ends at an offset.
func (o Output) TailBefore(ctx context.Context, stream string, lines int, last int64) (int64, error) {
	from := int64(0)
	if lines == 0 {
		from = onlyCurrent
	}
	parts, err := o.open(stream, from)
	defer parts.close()
	last = min(last, parts.end())
	if err != nil || lines == 0 {
		return last, err
	}
	for i := len(parts) - 1; i >= 0; i-- {
		for end := min(parts[i].end, last); end > parts[i].start; end -= chunkBytes {
			start := max(parts[i].start, end-chunkBytes)
			data, err := parts[i].read(start, end-start)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return 0, err
			}
			for j := len(data) - 1; j >= 0; j-- {
				if after := start + int64(j) + 1; data[j] == '\n' && after < last {
					lines--
					if lines == 0 {
						return after, nil
					}
				}
			}
		}
	}
	return 0, nil
}
