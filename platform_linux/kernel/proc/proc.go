//go:build linux

// Package proc identifies and inspects processes without trusting a bare PID.
//
// Any process may use it. It touches /proc and pidfds.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/runtime/crashpoint"
)

// ErrGone means that a process has been reaped.
var ErrGone = errors.New("the process is gone")

// Stat is part of /proc/PID/stat.
type Stat struct {
	// Name is the first 15 bytes of the program's.
	Name                   string
	Parent, Group, Session int
	Zombie                 bool
	// Birth and CPUTicks are in hundredths of a second; Birth counts from boot.
	Birth, CPUTicks uint64
	Threads         uint64
	ResidentPages   uint64

	// The kernel shows 0 in both to a reader that may not trace the process.
	waitChannel uint64
	exitStatus  unix.WaitStatus
}

// ReadStat gives ErrGone if no process has the PID.
func ReadStat(pid int) (Stat, error) {
	text, err := ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return Stat{}, ErrGone
	} else if err != nil {
		return Stat{}, err
	}
	// The second field is the program's name, which can hold anything.
	const firstAfterName, last = 3, 52
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) <= last-firstAfterName {
		return Stat{}, fmt.Errorf("/proc/%d/stat has too few fields", pid)
	}
	field := func(number int) uint64 { // numbered as in proc_pid_stat(5)
		value, _ := strconv.ParseUint(fields[number-firstAfterName], 10, 64)
		return value
	}
	return Stat{
		Name:          string(text[bytes.IndexByte(text, '(')+1 : bytes.LastIndexByte(text, ')')]),
		Zombie:        fields[0] == "Z",
		Parent:        int(field(4)),
		Group:         int(field(5)),
		Session:       int(field(6)),
		CPUTicks:      field(14) + field(15) + field(16) + field(17),
		Threads:       field(20),
		Birth:         field(22),
		ResidentPages: field(24),
		waitChannel:   field(35),
		exitStatus:    unix.WaitStatus(field(last)),
	}, nil
}

// Handle is a pidfd: it stands for one process for good.
type Handle int

// Open gives ErrGone unless the process with that PID has that birth.
func Open(pid int, birth uint64) (Handle, Stat, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	// EINVAL and ENOENT: the number is 0, or now belongs to a thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return -1, Stat{}, ErrGone
	} else if err != nil {
		return -1, Stat{}, fmt.Errorf("pidfd_open: %w", err)
	}
	stat, err := ReadStat(pid)
	if err == nil && stat.Birth != birth {
		err = ErrGone
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, Stat{}, err
	}
	return Handle(fd), stat, nil
}

// Close releases the handle.
func (h Handle) Close() { _ = unix.Close(int(h)) }

// Signal does nothing to a process that has exited.
func (h Handle) Signal(signal unix.Signal) error {
	defer crashpoint.Around(crashpoint.Signal)()
	if err := unix.PidfdSendSignal(int(h), signal, nil, 0); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// Signal signals the process with that PID and birth, unless it has gone.
func Signal(pid int, birth uint64, signal unix.Signal) error {
	handle, _, err := Open(pid, birth)
	if errors.Is(err, ErrGone) {
		return nil
	} else if err != nil {
		return err
	}
	defer handle.Close()
	return handle.Signal(signal)
}

// Exited reports whether the process has ended, reaped or not.
func (h Handle) Exited() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(h), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// AwaitExit reports whether the process that now has the PID has ended within timeout. It takes no thread meanwhile.
func AwaitExit(pid int, timeout time.Duration) (exited bool) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return errors.Is(err, unix.ESRCH)
	}
	_ = unix.SetNonblock(fd, true) // Go's poller takes no other kind.
	file := os.NewFile(uintptr(fd), "pidfd")
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil || file.SetReadDeadline(time.Now().Add(timeout)) != nil {
		return false
	}
	return raw.Read(func(uintptr) bool { return Handle(fd).Exited() }) == nil
}

// Status finds how a process that is not our child exited: from its zombie or,
// since Linux 6.15, from the handle once it has been reaped.
//
// A zombie's status of 0 can be told from a hidden one only once the process is off the
// CPU, which is a moment after its exit is reported. So that moment is waited for.
func (h Handle) Status(pid int, birth uint64) (status unix.WaitStatus, known bool) {
	const timeout = time.Second
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		stat, err := ReadStat(pid)
		unreaped := err == nil && stat.Birth == birth
		if unreaped && (stat.exitStatus != 0 || stat.Zombie && stat.waitChannel != 0) {
			return stat.exitStatus, true
		}
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		if unix.IoctlPidfdInfo(int(h), &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
			return unix.WaitStatus(info.Exit_code), true
		}
		if !unreaped || time.Since(began) > timeout {
			return 0, false
		}
	}
}

// GrowDescriptorTable makes room for thousands of handles at once. In a process
// with threads, each doubling of the table waits for an RCU grace period.
func GrowDescriptorTable() {
	const wanted = 16383
	if fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, wanted); err == nil {
		_ = unix.Close(fd)
	}
}

// InGroup returns the processes of a process group, by PID.
func InGroup(group int) (map[int]Stat, error) {
	members := map[int]Stat{}
	err := each(func(pid int, stat Stat) {
		if stat.Group == group {
			members[pid] = stat
		}
	})
	return members, err
}

// ChildrenOf includes zombies.
func ChildrenOf(parent int) (children []int) {
	_ = each(func(pid int, stat Stat) {
		if stat.Parent == parent {
			children = append(children, pid)
		}
	})
	return children
}

func each(visit func(pid int, stat Stat)) error {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat, err := ReadStat(pid); err == nil {
				visit(pid, stat)
			}
		}
	}
	return err
}

// Owner returns a process's real user and group.
func Owner(pid int) (uid, gid int, err error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return 0, 0, err
	}
	_, users, _ := strings.Cut(string(text), "\nUid:")
	_, groups, _ := strings.Cut(users, "\nGid:")
	_, err1 := fmt.Sscan(users, &uid)
	_, err2 := fmt.Sscan(groups, &gid)
	return uid, gid, errors.Join(err1, err2)
}
