//go:build linux

// Package mountfs mounts and unmounts. taskletd, the keeper and the helpers use it, on their own mounts only.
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

// Unshare gives the calling thread a mount namespace of its own. The host's later
// mounts and unmounts reach that, but the thread's do not reach the host.
func Unshare() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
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
