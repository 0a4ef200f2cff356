// Package disk measures, opens and removes files and folders that a task can change meanwhile.
// It follows no link or junction beneath or at the folder given, and crosses no mount.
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
	ErrMountPoint = errors.New("is a mount point, and was left with the folders above it")
	// ErrNotRegular is in the error of an OpenRegular that met a link, a folder, a FIFO or a device.
	ErrNotRegular = errors.New("no longer a regular file")
)

// OS is how a platform does that.
type OS interface {
	Space(dir string) (used, free uint64, err error)
	Measure(ctx context.Context, dir string, sum *Tally) error
	// RemoveOnce makes one pass.
	RemoveOnce(dir string) error
	// OpenRegular is root.OpenFile that looks first: a container can make a device
	// in its sandbox, and opening one can act on it.
	OpenRegular(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error)
}

// Disk is a host's files.
type Disk struct{ OS }

// removalPasses bounds the race with a process that goes on making files.
const removalPasses = 4

// Usage counts dir and all in it, and the bytes allocated to them. A file
// with several names counts once. What vanishes meanwhile or cannot be read is left out.
func (d Disk) Usage(ctx context.Context, dir string) (runtime.DiskUsage, error) {
	sum := Tally{seen: map[FileID]bool{}}
	if err := d.Measure(ctx, filepath.Clean(dir), &sum); err != nil {
		return runtime.DiskUsage{}, &fs.PathError{Op: "measure", Path: dir, Err: err}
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

// Fullness returns how much of dir's file system is in use, from 0 to 1. As
// with df, room that is reserved for others is neither used nor free.
func (d Disk) Fullness(dir string) (fraction float64, err error) {
	used, free, err := d.Space(dir)
	if err != nil {
		return 0, &fs.PathError{Op: "measure the file system of", Path: dir, Err: err}
	}
	return float64(used) / float64(max(used+free, 1)), nil
}
