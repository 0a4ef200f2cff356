// Package logs reads the output files in a sandbox, and writes those of CRI.
package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

const (
	chunkBytes = 64 << 10
	// A quiet task is polled less and less often.
	minPoll = 5 * time.Millisecond
	maxPoll = 200 * time.Millisecond
)

// Cursor is a place in one output file.
type Cursor struct {
	// File is runtime.Stdout or runtime.Stderr.
	File   string
	Offset int64
}

// Emit receives the bytes that begin at a cursor, and may keep them.
type Emit func(at Cursor, data []byte) error

// Follow emits the output from the cursors on. It returns when ended is closed
// and all that was written until then has been emitted.
func Follow(ctx context.Context, sandbox string, cursors []Cursor, ended <-chan struct{}, emit Emit) error {
	for pause := minPoll; ; pause = min(2*pause, maxPoll) {
		last := false
		select {
		case <-ended:
			last = true
		default:
		}
		for i := range cursors {
			before := cursors[i]
			if err := cursors[i].catchUp(sandbox, emit); err != nil {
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
		case <-time.After(pause):
		}
	}
}

// catchUp emits up to the file's size now, so a fast writer cannot hold it.
func (c *Cursor) catchUp(sandbox string, emit Emit) error {
	file, size, err := open(sandbox, c.File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if size < c.Offset { // the task truncated it
		c.Offset = 0
	}
	for c.Offset < size {
		data := make([]byte, min(size-c.Offset, chunkBytes))
		n, err := file.ReadAt(data, c.Offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n == 0 {
			return nil
		}
		if err := emit(*c, data[:n]); err != nil {
			return err
		}
		c.Offset += int64(n)
	}
	return nil
}

// open distrusts the sandbox: its task can put a link or a FIFO in a file's place.
func open(sandbox, name string) (*os.File, int64, error) {
	root, err := os.OpenRoot(sandbox)
	if err != nil {
		return nil, 0, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is no longer a regular file", file.Name())
	}
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}
