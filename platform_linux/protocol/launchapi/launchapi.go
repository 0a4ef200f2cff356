//go:build linux

// Package launchapi is the protocol between a launcher and whoever gives it a plan,
// and the names by which helpers are started. taskletd writes a Plan, the keeper passes
// it on, and a launcher answers with a Report.
package launchapi

import (
	"syscall"
)

// The keeper's program acts as a helper if its argv[0] is one of these.
const (
	LauncherName = "tasklet-launcher"
	HolderName   = "tasklet-holder"
	FDStoreName  = "tasklet-fdstore"
	// PodInitPath is also where the program is mounted in a pod.
	PodInitPath = "/tasklet-init"
	// ContainerInitPath is likewise for one container. Its /dev can be written to even if its root cannot.
	ContainerInitPath = "/dev/tasklet-init"
)

// SocketFD is where a launcher finds the socket that brings its plans.
const SocketFD = 3

// DefaultPath is the PATH of a task that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// FailureCode is the exit code of a helper that ran nothing.
const FailureCode = 125

// Spawn starts a launcher, in a session of its own and with our standard streams.
func Spawn(socket int) (pid int, err error) { return SpawnWith([]uintptr{0, 1, 2}, socket) }

// SpawnWith is Spawn with other standard streams.
func SpawnWith(stdio []uintptr, socket int) (pid int, err error) {
	return spawn(LauncherName, stdio, socket)
}

// SpawnFDStore is Spawn for the descriptor store, with the socket on which that listens.
func SpawnFDStore(socket int) (pid int, err error) {
	return spawn(FDStoreName, []uintptr{0, 1, 2}, socket)
}

func spawn(name string, stdio []uintptr, socket int) (pid int, err error) {
	// /proc/self/exe is this version even after the file has been replaced.
	return syscall.ForkExec("/proc/self/exe", []string{name}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{stdio[0], stdio[1], stdio[2], SocketFD: uintptr(socket)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
}
