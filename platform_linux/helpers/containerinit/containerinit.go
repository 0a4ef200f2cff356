//go:build linux

// Package containerinit is PID 1 of a container that asked for an init. It runs as
// /dev/tasklet-init inside the container, with the task's user and limits.
//
// It is there because the kernel gives PID 1 no signal that it does not handle, and
// every orphan to reap. Most programs expect neither.
package containerinit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The exit codes are a shell's.
const (
	cannotRun  = 126
	notFound   = 127
	signalBase = 128
)

// Main runs a command, passes signals on to it, reaps orphans, and exits as the command does.
func Main(argv []string) {
	runtime.GOMAXPROCS(1) // Each thread counts against the task's process limit.
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	child, err := start(argv)
	if err != nil {
		fmt.Fprintf(os.Stderr, "tasklet-init: cannot run %q: %v\n", argv[0], err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			os.Exit(notFound)
		}
		os.Exit(cannotRun)
	}
	for received := range signals {
		// Go's scheduler sends SIGURG to its own threads.
		if received != unix.SIGCHLD && received != unix.SIGURG {
			_ = unix.Kill(child, received.(unix.Signal))
		}
		reap(child)
	}
}

// start gives the command a process group of its own, and with it any terminal. The init
// would otherwise get each Ctrl-C too, and pass it on as a second one.
func start(argv []string) (int, error) {
	program, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, errors.Unwrap(err)
	}
	_, noTerminal := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	return syscall.ForkExec(program, argv, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: noTerminal == nil},
	})
}

// reap waits for all that have exited, and does not return if the child is among them.
func reap(child int) {
	for {
		var status unix.WaitStatus
		switch pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil); {
		case pid <= 0:
			return
		case pid == child && status.Signaled():
			os.Exit(signalBase + int(status.Signal()))
		case pid == child:
			os.Exit(status.ExitStatus())
		}
	}
}
