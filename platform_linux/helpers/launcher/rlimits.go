//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"runtime/debug"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/launchapi"
)

// setRlimits changes the whole launcher, since a thread has no limits of its own. It comes
// as late as it can, since the task's limits may leave the launcher no room to work.
func setRlimits(limits []launchapi.Rlimit) error {
	for _, limit := range limits {
		value := syscall.Rlimit{Cur: limit.Soft, Max: limit.Hard}
		if limit.Resource == unix.RLIMIT_CPU {
			value = plusOwnTime(value)
		}
		// Through package syscall, which would otherwise give the task the limit of open files that we began with.
		if err := syscall.Setrlimit(limit.Resource, &value); err != nil {
			return rlimitError(limit, err)
		}
	}
	return nil
}

func rlimitError(limit launchapi.Rlimit, err error) error {
	return fmt.Errorf("cannot set the ulimit %s to %d:%d: %w", limit.Name, limit.Soft, limit.Hard, err)
}

// plusOwnTime is for a launcher that has served many launches, and now becomes a task.
// The kernel goes on counting the seconds that it has used.
func plusOwnTime(limit syscall.Rlimit) syscall.Rlimit {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	// With max, a limit that is none stays so.
	return syscall.Rlimit{Cur: max(limit.Cur, limit.Cur+uint64(used.Sec)), Max: max(limit.Max, limit.Max+uint64(used.Sec))}
}

// splitRlimits sets apart the limits under which Go could no longer allocate.
func splitRlimits(limits []launchapi.Rlimit) (ofMemory, others []launchapi.Rlimit) {
	for _, limit := range limits {
		if limit.Resource == unix.RLIMIT_AS || limit.Resource == unix.RLIMIT_DATA {
			ofMemory = append(ofMemory, limit)
		} else {
			others = append(others, limit)
		}
	}
	return ofMemory, others
}

// execWithin sets limits of memory and executes the task, with no allocation between the two.
// A Go program has mapped far more than most such limits, and dies when it next needs a
// page. syscall.Exec allocates, and so would a collection.
func execWithin(limits []launchapi.Rlimit, program string, plan launchapi.Plan) error {
	path, pathErr := syscall.BytePtrFromString(program)
	argv, argvErr := syscall.SlicePtrFromStrings(plan.Argv)
	env, envErr := syscall.SlicePtrFromStrings(plan.Env)
	if err := errors.Join(pathErr, argvErr, envErr); err != nil {
		return err
	}
	debug.SetGCPercent(-1)
	value := &syscall.Rlimit{}
	for _, limit := range limits {
		*value = syscall.Rlimit{Cur: limit.Soft, Max: limit.Hard}
		if err := syscall.Setrlimit(limit.Resource, value); err != nil {
			return rlimitError(limit, err)
		}
	}
	_, _, errno := syscall.RawSyscall(unix.SYS_EXECVE, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&env[0])))
	return errno
}
