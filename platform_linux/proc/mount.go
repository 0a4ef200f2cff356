//go:build linux

package proc

import "golang.org/x/sys/unix"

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
