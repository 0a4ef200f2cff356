//go:build linux

package proc

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// KeepOnly leaves no descriptor but the standard three that a task could inherit.
// Of those that this process inherited, only wanted stay open.
func KeepOnly(wanted ...int) error {
	for _, fd := range wanted {
		syscall.CloseOnExec(fd)
	}
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		// Go's own are close-on-exec; any other leaked from whoever ran taskletd.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags == 0 && fd > unix.Stderr {
			_ = unix.Close(fd)
		}
	}
	return err
}

// IgnoreNoSignal keeps tasks from inheriting as ignored the signals that the
// daemon did. Go catches all others anyway.
func IgnoreNoSignal() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	// Go will not touch those that C libraries reserve, and glibc's posix_spawn leaves them ignored.
	const sigsetBytes = 8
	var defaultAction [4]uint64
	for _, reserved := range []uintptr{32, 34} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, reserved, uintptr(unsafe.Pointer(&defaultAction)), 0, sigsetBytes, 0, 0)
	}
}
