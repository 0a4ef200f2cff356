//go:build linux

// Package files is the disk.OS of Linux.
//
// taskletd uses it on sandboxes and its data folder, and the keeper to open logs.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"tasklet/runtime"
	"tasklet/runtime/disk"

	"golang.org/x/sys/unix"
)

// Disk is this host's.
var Disk = disk.Disk{OS: system{}}

type system struct{}

var _ disk.WriteWatcher = system{}

func (system) Space(dir string) (disk.Space, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	blockBytes := uint64(stat.Frsize)
	return disk.Space{
		Total: runtime.DiskUsage{Bytes: (stat.Blocks - stat.Bfree + stat.Bavail) * blockBytes, Inodes: stat.Files},
		Free:  runtime.DiskUsage{Bytes: stat.Bavail * blockBytes, Inodes: stat.Ffree},
	}, err
}

func (system) Allocate(file *os.File, size int64) error {
	for {
		// On tmpfs any signal interrupts it, and Go's scheduler sends them.
		if err := unix.Fallocate(int(file.Fd()), 0, 0, size); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}

func (system) Links(file *os.File) (uint64, error) {
	info, err := lstat(int(file.Fd()), "")
	return uint64(info.Nlink), err
}

func (system) Measure(ctx context.Context, dir string, sum *disk.Tally) error {
	top, err := os.OpenFile(dir, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer top.Close()
	info, err := lstat(int(top.Fd()), "")
	if m := (measurer{sum}); err == nil && m.add(info) {
		return (&walk{ctx: ctx}).run(top, m)
	}
	return err
}

type measurer struct{ sum *disk.Tally }

// add says whether the file is a folder to enter.
func (m measurer) add(info unix.Statx_t) bool {
	return m.sum.Add(idOf(info), int64(info.Blocks)*512, isFolder(info) || info.Nlink > 1) && isFolder(info)
}

func (m measurer) visit(folder int, name string) (bool, error) {
	info, err := lstat(folder, name)
	if err != nil {
		return false, m.refused(name, err)
	}
	return !isMount(info) && m.add(info), nil
}

// refused passes over whatever a task can cause.
func (measurer) refused(_ string, err error) error {
	for _, expected := range []error{fs.ErrNotExist, fs.ErrPermission, unix.ENOTDIR, unix.ELOOP, disk.ErrMountPoint} {
		if errors.Is(err, expected) {
			return nil
		}
	}
	return err
}

func (measurer) left(int, string) {}

func (system) RemoveOnce(dir string) error {
	parent, err := os.OpenFile(filepath.Dir(dir), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	r := &remover{walk: walk{ctx: context.Background()}}
	name := filepath.Base(dir)
	if enter, _ := r.visit(int(parent.Fd()), name); !enter {
		return r.First
	}
	top, _, err := openFolder(parent, name)
	if err != nil {
		return err
	}
	defer top.Close()
	err = r.run(top, r)
	r.left(int(parent.Fd()), name)
	return cmp.Or(r.First, err)
}

type remover struct {
	walk
	disk.Failures
}

func (r *remover) visit(folder int, name string) (bool, error) {
	err := unix.Unlinkat(folder, name, 0)
	if errors.Is(err, unix.EISDIR) {
		unlock(folder, name)
		return true, nil
	}
	if err != nil {
		if info, failed := lstat(folder, name); failed == nil && isMount(info) {
			err = disk.ErrMountPoint
		}
	}
	return false, r.refused(name, err)
}

func (r *remover) refused(name string, err error) error {
	r.Note(func() string { return r.path(name) }, err)
	return nil
}

func (r *remover) left(parent int, name string) {
	_ = r.refused(name, unix.Unlinkat(parent, name, unix.AT_REMOVEDIR))
}

// unlock lets a daemon without root empty a folder of its own, such as Go's
// module cache. If it cannot, the removal will say so.
func unlock(parent int, name string) {
	if info, err := lstat(parent, name); err != nil || info.Mode&0o700 == 0o700 {
		return
	}
	if fd, err := openNoFollow(parent, name, unix.O_PATH); err == nil {
		_ = unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", fd), 0o700)
		unix.Close(fd)
	}
}
