//go:build linux

// Package mountfs mounts and unmounts. taskletd and the keeper use it, on their own mounts only.
package mountfs

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"tasklet/runtime/crashpoint"
)

// MountNowhere returns the root of a new file system, which lasts until that is closed.
func MountNowhere(kind string) (fd int, err error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
}

// Unmount detaches all that is mounted on a path, which need not exist.
func Unmount(path string) error {
	defer crashpoint.Around(crashpoint.Unmount)()
	for {
		switch err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			return nil
		case err != nil:
			return &fs.PathError{Op: "unmount", Path: path, Err: err}
		}
	}
}
