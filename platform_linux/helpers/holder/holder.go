//go:build linux

// Package holder delays the exit of a container's main process until the container's
// other processes have had their grace period; holderapi.Hold says why. It runs as
// tasklet-holder for the time of one stop, and touches only the process that it traces.
package holder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/holderapi"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime/wait"
)

// Main carries out the Hold on its standard input, and does not return. It
// closes its standard output once it is tracing, or writes there why it cannot.
// The caller must be locked to its thread, since a tracer is a thread.
func Main() {
	_ = cgroup.Write("/proc/self", "comm", launchapi.HolderName)
	_ = proc.KeepOnly()
	var hold holderapi.Hold
	err := json.NewDecoder(os.Stdin).Decode(&hold)
	if err == nil {
		err = seize(hold)
	}
	if errors.Is(err, proc.ErrGone) {
		os.Exit(0)
	} else if err != nil {
		fmt.Print(err)
		os.Exit(launchapi.FailureCode)
	}
	_ = os.Stdout.Close()
	go func() { _ = cgroup.MoveSelf(hold.Cgroups) }() // That takes milliseconds, and a signal is on its way.
	if awaitExit(hold) {
		wait.Poll(context.Background(), func() bool { return isLast(hold) })
	}
	os.Exit(0) // This ends the tracing.
}

func seize(h holderapi.Hold) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(h.PID), 0, unix.PTRACE_O_TRACEEXIT, 0, 0)
	// Seizing does nothing to a process by itself, so it is safe to check only now whose PID it was.
	if stat, err := proc.ReadStat(h.PID); errors.Is(err, proc.ErrGone) || err == nil && (stat.Birth != h.Birth || stat.Zombie) {
		return proc.ErrGone
	} else if err != nil || errno == 0 {
		return err
	}
	return os.NewSyscallError("ptrace", errno)
}

// awaitExit passes each signal on to the process, until that begins to exit.
// It is false if the process has gone without a pause.
func awaitExit(h holderapi.Hold) bool {
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(h.PID, &status, unix.WALL, nil); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || status.Exited() || status.Signaled() {
			return false
		}
		event := int(status >> 16)
		signal := unix.Signal(status >> 8 & 0xff)
		switch {
		case event == unix.PTRACE_EVENT_EXIT:
			return true
		case event != unix.PTRACE_EVENT_STOP:
			_ = unix.PtraceCont(h.PID, int(signal))
		case signal == unix.SIGTRAP: // It was stopped, and has had SIGCONT.
			_ = unix.PtraceCont(h.PID, 0)
		default: // It has been stopped by a signal, and is to stay so.
			_, _, _ = unix.Syscall(unix.SYS_PTRACE, unix.PTRACE_LISTEN, uintptr(h.PID), 0)
		}
	}
}

func isLast(h holderapi.Hold) bool {
	pids, err := h.Group.Procs()
	return err == nil && !slices.ContainsFunc(pids, func(pid int) bool { return pid != h.PID })
}
