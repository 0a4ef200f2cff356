//go:build linux

package files

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// NextWrite implements disk.WriteWatcher. It needs CAP_SYS_ADMIN.
func (system) NextWrite(ctx context.Context, dir string) (<-chan struct{}, error) {
	// With FAN_REPORT_FID an event opens no file, and the making of one is reported too.
	fd, err := unix.FanotifyInit(unix.FAN_CLOEXEC|unix.FAN_NONBLOCK|unix.FAN_REPORT_FID, unix.O_RDONLY)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	events := os.NewFile(uintptr(fd), "fanotify")
	if err := unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_MODIFY|unix.FAN_CREATE|unix.FAN_ONDIR, unix.AT_FDCWD, dir); err != nil {
		events.Close()
		return nil, os.NewSyscallError("fanotify_mark", err)
	}
	// Closing takes the kernel some milliseconds, which the caller does not have.
	context.AfterFunc(ctx, func() { events.Close() })
	written := make(chan struct{})
	go func() {
		const largestEvent = 1024
		if _, err := events.Read(make([]byte, largestEvent)); err == nil {
			close(written)
		}
	}()
	return written, nil
}
