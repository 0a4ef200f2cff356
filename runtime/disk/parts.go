package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"tasklet/runtime"
)

// These are for an OS to build on.

// FileID tells a file from all others.
type FileID struct{ Device, Number uint64 }

// Tally is the sum of a measurement.
type Tally struct {
	runtime.DiskUsage
	seen map[FileID]bool
}

// NewTally begins at zero.
func NewTally() *Tally { return &Tally{seen: map[FileID]bool{}} }

// Add counts a file and says whether it is new. Only one that may be met again
// is remembered: a file with several names, or a folder, which may be moved.
func (t *Tally) Add(id FileID, bytes int64, mayRecur bool) bool {
	if mayRecur {
		if t.seen[id] {
			return false
		}
		t.seen[id] = true
	}
	t.Bytes += uint64(bytes)
	t.Inodes++
	return true
}

// Failures keeps the error that best explains why a tree is still there.
type Failures struct{ First error }

// Note passes over what is gone already. path is called only if it is needed.
func (f *Failures) Note(path func() string, err error) {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return
	}
	if f.First == nil || errors.Is(err, ErrMountPoint) && !errors.Is(f.First, ErrMountPoint) {
		f.First = fmt.Errorf("%.1000q: %w", path(), err)
	}
}

// EachName reads a folder in batches, so that a huge one takes little memory.
func EachName(ctx context.Context, folder *os.File, visit func(name string) error) error {
	for ctx.Err() == nil {
		names, err := folder.Readdirnames(1024)
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// RequireRegular takes the result of a Stat, and may give ErrNotRegular.
func RequireRegular(info fs.FileInfo, err error) error {
	if err == nil && !info.Mode().IsRegular() {
		return &fs.PathError{Op: "open", Path: info.Name(), Err: ErrNotRegular}
	}
	return err
}
