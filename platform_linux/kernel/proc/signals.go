//go:build linux

package proc

import (
	"bytes"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Disposition is what a process does with one signal. With no field set, the
// signal has its default effect.
type Disposition struct {
	Caught, Ignored bool
	// Awaited is true if it may read the signal with sigwait or a signalfd, and needs no handler.
	Awaited bool
}

// DispositionOf gives the default for a process that has gone.
func DispositionOf(pid int, signal unix.Signal) Disposition {
	if signal == unix.SIGKILL || signal == unix.SIGSTOP {
		return Disposition{}
	}
	dir := "/proc/" + strconv.Itoa(pid)
	status, _ := ReadOnce(dir + "/status")
	inMask := func(name string) bool {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":")
		digits, _, _ := strings.Cut(rest, "\n")
		mask, _ := strconv.ParseUint(strings.TrimSpace(digits), 16, 64)
		return mask&(1<<(signal-1)) != 0
	}
	// For as long as a process is in sigwait, the kernel unblocks the signals that it waits for.
	waitChannel, _ := ReadOnce(dir + "/wchan")
	return Disposition{
		Caught:  inMask("SigCgt"),
		Ignored: inMask("SigIgn"),
		Awaited: inMask("SigBlk") || bytes.Contains(waitChannel, []byte("sigtimedwait")),
	}
}

// Argv0 is empty for a process that has exited.
func Argv0(pid int) string {
	text, _ := ReadOnce("/proc/" + strconv.Itoa(pid) + "/cmdline")
	first, _, _ := strings.Cut(string(text), "\x00")
	return first
}
