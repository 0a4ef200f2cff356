//go:build linux

// Package userns makes user namespaces, and mounts whose owners are shifted as by one.
//
// It runs in taskletd. It starts a process that never runs, and kills it again.
package userns

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
)

// With makes a user namespace and, owned by that, those of cloneFlags. It calls use with
// the folder in /proc that has them. They last only as long as use makes them.
//
// A process with threads cannot make or enter a user namespace, so this takes a
// child. That is traced, and therefore stops before the first instruction of its program.
func With(ids runtime.IDMappings, cloneFlags uintptr, use func(namespaces string) error) error {
	// The tracer is a thread, and it is the death of that thread that kills the child.
	return thread.RunDisposable(func() error {
		child, err := os.StartProcess("/proc/self/exe", []string{"tasklet-userns", "--version"}, &os.ProcAttr{Sys: &syscall.SysProcAttr{
			Cloneflags:                 unix.CLONE_NEWUSER | cloneFlags,
			UidMappings:                []syscall.SysProcIDMap{kernelMap(ids.UIDs)},
			GidMappings:                []syscall.SysProcIDMap{kernelMap(ids.GIDs)},
			GidMappingsEnableSetgroups: true,
			Ptrace:                     true,
			Pdeathsig:                  unix.SIGKILL,
		}})
		if err != nil {
			return fmt.Errorf("cannot make a user namespace: %w; check the sysctl user.max_user_namespaces", err)
		}
		defer func() {
			_ = child.Kill()
			// The first wait may report only that it had stopped.
			for err = nil; err == nil || errors.Is(err, unix.EINTR); {
				var status unix.WaitStatus
				if _, err = unix.Wait4(child.Pid, &status, 0, nil); err == nil && !status.Stopped() {
					break
				}
			}
			_ = child.Release()
		}()
		return use("/proc/" + strconv.Itoa(child.Pid) + "/ns")
	})
}

func kernelMap(r runtime.IDRange) syscall.SysProcIDMap {
	return syscall.SysProcIDMap{ContainerID: int(r.Inside), HostID: int(r.Outside), Size: int(r.Count)}
}

// Shift has a mount that is not attached yet show its files' owners as the user
// namespace at that path does. The mounts beneath it stay as they are.
func Shift(mount int, namespace string) error {
	user, err := os.Open(namespace)
	if err != nil {
		return err
	}
	defer user.Close()
	err = unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(user.Fd())})
	if errors.Is(err, unix.EINVAL) {
		return runtime.Refuse("its file system has no ID-mapped mounts; use ext4, xfs or btrfs, or tmpfs from Linux 6.3")
	}
	return os.NewSyscallError("mount_setattr", err)
}

// Supported reports whether overlayfs takes ID-mapped layers, which it does from Linux 5.19.
func Supported() bool {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	_, err := os.Stat("/proc/self/ns/user")
	return err == nil && (major > 5 || major == 5 && minor >= 19)
}
