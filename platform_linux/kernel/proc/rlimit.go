//go:build linux

package proc

import "golang.org/x/sys/unix"

const (
	// DefaultOpenFiles is the soft limit of a task that asks for none. It is enough for a
	// busy server, and a program that closes every possible descriptor is still quick.
	DefaultOpenFiles = 65536
	// wantedOpenFiles is the least hard limit, which is also what systemd gives a service.
	wantedOpenFiles = 524288
)

// OpenFilesOf reads a process's hard limit of open files. A pid of 0 is the caller.
func OpenFilesOf(pid int) (uint64, error) {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit)
	return limit.Max, err
}

// RaiseOpenFiles lifts a process's limit if that is low and the caller has CAP_SYS_RESOURCE,
// and returns the hard limit that it then has.
func RaiseOpenFiles(pid int) (uint64, error) {
	hard, err := OpenFilesOf(pid)
	if err == nil && hard < wantedOpenFiles && unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: wantedOpenFiles, Max: wantedOpenFiles}, nil) == nil {
		hard = wantedOpenFiles
	}
	return hard, err
}
