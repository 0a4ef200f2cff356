//go:build windows

// Package interrupt is the helper that sends Ctrl-C or Ctrl-Break to a task's console.
// taskletd starts it, from the keeper's program, for each such signal.
package interrupt

import (
	"fmt"
	"time"

	"golang.org/x/sys/windows"
)

var (
	kernel32      = windows.NewLazySystemDLL("kernel32.dll")
	attachConsole = kernel32.NewProc("AttachConsole")
	setHandler    = kernel32.NewProc("SetConsoleCtrlHandler")
)

// Main sends Ctrl-C or Ctrl-Break to all that share a process's console. Only a process
// on that console can, so the caller must have none, and exit afterwards.
func Main(pid int, event uint32) error {
	const timeout = 2 * time.Second // one that has just started may not have its console yet
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if ok, _, err := attachConsole.Call(uintptr(pid)); ok != 0 {
			break
		} else if time.Since(began) > timeout {
			return fmt.Errorf("the process has no console: %w", err)
		}
	}
	// We get the event too, and attaching has reset our handlers.
	_, _, _ = setHandler.Call(windows.NewCallback(func(uintptr) (handled uintptr) { return 1 }), 1)
	return windows.GenerateConsoleCtrlEvent(event, 0)
}
