//go:build linux

package cgroup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// OOMAlarm returns a descriptor, and the edge-triggered epoll events on it that
// mean that OOM may soon have something to say. It also fires for other reasons:
// on v1, for an OOM above the group, and once some time after the group's removal.
func (g Group) OOMAlarm() (fd int, events uint32, err error) {
	if g.Unified {
		fd, err = unix.Open(path.Join(g.Memory, "memory.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return fd, unix.EPOLLPRI | unix.EPOLLET, err
	}
	fd, err = g.subscribe("memory.oom_control", "")
	return fd, unix.EPOLLIN | unix.EPOLLET, err
}

// RemovalAlarm rings only for a v1 group's removal, and after an OOMAlarm has:
// it is a threshold that cannot be reached, and the kernel waits for RCU to set or drop one.
func (g Group) RemovalAlarm() (fd int, err error) { return g.subscribe("memory.usage_in_bytes", " -1") }

func (g Group) subscribe(file, argument string) (fd int, err error) {
	control, err := unix.Open(path.Join(g.Memory, file), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(control)
	if fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return -1, err
	}
	if err := Write(g.Memory, "cgroup.event_control", fmt.Sprintf("%d %d%s", fd, control, argument)); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Rings returns how often a v1 alarm has rung since the last call.
func Rings(alarm int) uint64 {
	var count [8]byte
	_, _ = unix.Read(alarm, count[:])
	return binary.NativeEndian.Uint64(count[:])
}

// AwaitRing waits until a v1 alarm has rung, or the timeout has passed.
func AwaitRing(alarm int, timeout time.Duration) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(alarm), Events: unix.POLLIN}}, max(int(time.Until(deadline).Milliseconds()), 0))
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
