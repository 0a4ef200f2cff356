// Package disk measures, opens and removes files and folders that a task can change meanwhile.
// It follows no link or junction beneath or at the folder given, and crosses no mount.
//
// It runs in taskletd, and wherever a console opens a task's log: in the keeper on
// Linux, and in a supervisor on Windows.
package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"tasklet/runtime"
)

var (
	// ErrMountPoint is in the error of a RemoveTree that met a mount.
	ErrMountPoint = errors.New("is a mount point, and was left with the directories above it")
	// ErrNotRegular is in the error of an OpenRegular that met a link, a folder, a FIFO or a device.
	ErrNotRegular = errors.New("no longer a regular file")
)

// OS is how a platform does that.
type OS interface {
	Space(dir string) (Space, error)
	// Allocate makes a file that long, and takes the blocks for it.
	Allocate(file *os.File, size int64) error
	// Links counts a file's names.
	Links(file *os.File) (uint64, error)
	Measure(ctx context.Context, dir string, sum *Tally) error
	// RemoveOnce makes one pass.
	RemoveOnce(dir string) error
	// OpenRegular is root.OpenFile that looks first: a container can make a device
	// in its sandbox, and opening one can act on it.
	OpenRegular(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error)
}

// WriteWatcher is an OS that can tell when a file system is written to.
type WriteWatcher interface {
	// NextWrite gives a channel that is closed at the next write to dir's file system, unless ctx has ended.
	NextWrite(ctx context.Context, dir string) (<-chan struct{}, error)
}

// Disk is a host's files.
type Disk struct{ OS }

// removalPasses bounds the race with a process that goes on making files.
const removalPasses = 4

// Usage counts dirs and all in them, and the bytes allocated to them. A file
// with several names counts once. What vanishes meanwhile or cannot be read is left out.
// With an error it gives what it had counted by then.
func (d Disk) Usage(ctx context.Context, dirs ...string) (runtime.DiskUsage, error) {
	sum := NewTally()
	for _, dir := range dirs {
		if err := d.Measure(ctx, filepath.Clean(dir), sum); err != nil {
			return sum.DiskUsage, &fs.PathError{Op: "measure", Path: dir, Err: err}
		}
	}
	return sum.DiskUsage, nil
}

// RemoveTree removes as much of dir as it can, and reports the first thing that
// it could not. A dir that is already gone is no error.
func (d Disk) RemoveTree(dir string) error {
	clean := filepath.Clean(dir)
	if name := filepath.Base(clean); name == "." || name == ".." || filepath.Dir(clean) == clean {
		return &fs.PathError{Op: "remove", Path: dir, Err: fs.ErrInvalid}
	}
	var err error
	for range removalPasses {
		err = d.RemoveOnce(clean)
		if _, gone := os.Lstat(clean); errors.Is(gone, fs.ErrNotExist) {
			return nil
		}
		if errors.Is(err, ErrMountPoint) {
			break
		}
	}
	if err == nil {
		err = errors.New("it keeps changing")
	}
	return &fs.PathError{Op: "remove", Path: dir, Err: err}
}
