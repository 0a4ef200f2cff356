//go:build windows

// Package process starts and identifies processes, without trusting a bare PID.
//
// taskletd, the keeper and the helpers may all use it.
package process

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/windows"
)

// Handle stands for one process for good. While any is open, the PID is not
// reused and the exit code can be read.
type Handle windows.Handle

// ErrGone means that a process has ended, and nobody has a handle to it.
var ErrGone = errors.New("the process is gone")

// Open gives ErrGone unless the process with that PID has that birth.
func Open(pid int, birth uint64) (Handle, error) {
	opened, err := windows.OpenProcess(windows.SYNCHRONIZE|windows.PROCESS_QUERY_LIMITED_INFORMATION|windows.PROCESS_TERMINATE, false, uint32(pid))
	// Access is denied only if the PID has passed to a protected process.
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) || errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return 0, ErrGone
	} else if err != nil {
		return 0, err
	}
	if h := Handle(opened); h.Birth() != birth {
		h.Close()
		return 0, ErrGone
	}
	return Handle(opened), nil
}

// Birth is the creation time, in Windows's own unit.
func (h Handle) Birth() uint64 {
	var created, exited, kernel, user windows.Filetime
	_ = windows.GetProcessTimes(windows.Handle(h), &created, &exited, &kernel, &user)
	return uint64(created.HighDateTime)<<32 | uint64(created.LowDateTime)
}

// Exited waits for at most that long. An exit code cannot tell: 259 is both one and "still active".
func (h Handle) Exited(within time.Duration) bool {
	event, _ := windows.WaitForSingleObject(windows.Handle(h), uint32(within.Milliseconds()))
	return event == windows.WAIT_OBJECT_0
}

// Wait is Exited for as long as ctx lasts.
func (h Handle) Wait(ctx context.Context) (exited bool) {
	slice := 50 * time.Millisecond
	if ctx.Done() == nil {
		slice = time.Hour
	}
	for !exited && ctx.Err() == nil {
		exited = h.Exited(slice)
	}
	return exited
}

// ExitCode is for a process that has Exited.
func (h Handle) ExitCode() (code uint32, err error) {
	err = windows.GetExitCodeProcess(windows.Handle(h), &code)
	return code, err
}

// Terminate does nothing to a process that has exited.
func (h Handle) Terminate(code uint32) { _ = windows.TerminateProcess(windows.Handle(h), code) }

// Close accepts 0 too.
func (h Handle) Close() {
	if h != 0 {
		_ = windows.Close(windows.Handle(h))
	}
}

var setCtrlHandler = windows.NewLazySystemDLL("kernel32.dll").NewProc("SetConsoleCtrlHandler")

// AllowInterrupts keeps our children from inheriting that Ctrl-C is ignored.
func AllowInterrupts() { _, _, _ = setCtrlHandler.Call(0, 0) }
