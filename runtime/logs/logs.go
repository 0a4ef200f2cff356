// Package logs reads and writes the output files in a sandbox, and writes those of CRI.
package logs

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"time"
)

const (
	chunkBytes = 64 << 10
	// A quiet task is polled less and less often.
	minPoll = 2 * time.Millisecond
	maxPoll = 200 * time.Millisecond
)

// Output is the output files of one sandbox.
type Output struct {
	Sandbox  string
	Rotated  bool
	OpenFile Opener
}

// Opener is a disk.OS's OpenRegular. A task can put anything in a file's place.
type Opener func(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error)

// Cursor is a place in one stream. Rotation does not move it.
type Cursor struct {
	// File is runtime.Stdout or runtime.Stderr.
	File   string
	Offset int64
}

// Emit receives the bytes that begin at a cursor, and may keep them.
type Emit func(at Cursor, data []byte) error

// Follow emits the output from the cursors on. It returns when ended is closed
// and all that was written until then has been emitted. Each value from expect
// says that output is likely soon.
func (o Output) Follow(ctx context.Context, cursors []Cursor, ended, expect <-chan struct{}, emit Emit) error {
	for pause := minPoll; ; pause = min(2*pause, maxPoll) {
		last := false
		select {
		case <-ended:
			last = true
		default:
		}
		for i := range cursors {
			before := cursors[i]
			if err := o.catchUp(&cursors[i], emit); err != nil {
				return err
			}
			if cursors[i] != before {
				pause = minPoll
			}
		}
		if last {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
		case <-expect:
			pause = minPoll / 2
		case <-time.After(pause):
		}
	}
}

// catchUp emits up to the stream's end as it is now, so a fast writer cannot hold it.
func (o Output) catchUp(c *Cursor, emit Emit) error {
	parts, err := o.open(c.File, c.Offset)
	if err != nil {
		return err
	}
	defer parts.close()
	if len(parts) > 0 && parts.end() < c.Offset { // the task truncated it
		c.Offset = 0
	}
	for _, p := range parts {
		for c.Offset = max(c.Offset, p.start); c.Offset < p.end; {
			data, err := p.read(c.Offset, min(p.end-c.Offset, chunkBytes))
			if len(data) == 0 {
				return err
			}
			if err := emit(*c, data); err != nil {
				return err
			}
			c.Offset += int64(len(data))
		}
	}
	return nil
}

// Tail finds where a stream's last lines begin. An unfinished line counts as one.
func (o Output) Tail(ctx context.Context, stream string, lines int) (int64, error) {
	from := int64(0)
	if lines == 0 {
		from = onlyCurrent
	}
	parts, err := o.open(stream, from)
	defer parts.close()
	if err != nil || lines == 0 {
		return parts.end(), err
	}
	for i := len(parts) - 1; i >= 0; i-- {
		for end := parts[i].end; end > parts[i].start; end -= chunkBytes {
			start := max(parts[i].start, end-chunkBytes)
			data, err := parts[i].read(start, end-start)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return 0, err
			}
			for j := len(data) - 1; j >= 0; j-- {
				if after := start + int64(j) + 1; data[j] == '\n' && after < parts.end() {
					if lines--; lines == 0 {
						return after, nil
					}
				}
			}
		}
	}
	return 0, nil
}
