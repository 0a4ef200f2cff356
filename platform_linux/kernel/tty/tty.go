//go:build linux

// Package tty sets the size of terminals. taskletd and the helper of a session use it.
package tty

import (
	"os"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// Resize does nothing once master is closed. Unlike pty.Setsize, it leaves master in non-blocking mode.
func Resize(master *os.File, size runtime.TerminalSize) {
	if raw, err := master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Height, Col: size.Width})
		})
	}
}
