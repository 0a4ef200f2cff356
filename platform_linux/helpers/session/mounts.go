//go:build linux

package session

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/platform_linux/protocol/sessionapi"
)

// runtimeMounts is the mount namespace in which a helper that serves many execs runs crun.
//
// crun reads the whole mount table at each exec, to learn whether there is SELinux. Each pod has
// several mounts in the run folder, so a probe would cost more with every pod of the node. An exec
// needs none of those mounts, and this namespace has the run folder's file system without them.
type runtimeMounts struct {
	execs int
	// namespace is nil while crun is to run in the helper's own.
	namespace *os.File
}

// prepare comes before each exec. To make the namespace costs as much as a few execs save,
// so that waits for the second. If it cannot be made, execs are only slower.
func (m *runtimeMounts) prepare(plan sessionapi.ContainerExec) (namespace *os.File) {
	if filepath.Base(plan.Runtime[0]) != "crun" {
		return nil
	}
	if m.execs++; m.execs == 2 {
		_ = thread.RunDisposable(func() (err error) {
			if err = hideMountsBeside(plan.Bundle); err == nil {
				m.namespace, err = os.Open("/proc/thread-self/ns/mnt")
			}
			return err
		})
	}
	return m.namespace
}

// hideMountsBeside gives the calling thread a mount namespace in which nothing is mounted on dir's
// file system, now or later. That must be a tmpfs, as /run is. Beneath any other there may
// be mounts that have the runtime's program or its libraries.
func hideMountsBeside(dir string) error {
	point, err := tmpfsOf(dir)
	if err != nil {
		return err
	}
	// The host's unmounts still reach us, so we keep no disk busy. Ours below cannot reach the host.
	if err := mountfs.Unshare(); err != nil {
		return err
	}
	bare, err := unix.OpenTree(unix.AT_FDCWD, point, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(bare)
	if err := unix.MountSetattr(bare, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_PRIVATE}); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	if err := unix.Unmount(point, unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("umount", err)
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(bare, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// tmpfsOf finds the mount point of the tmpfs that has dir.
func tmpfsOf(dir string) (point string, err error) {
	var fileSystem unix.Statfs_t
	if unix.Statfs(dir, &fileSystem) != nil || fileSystem.Type != unix.TMPFS_MAGIC {
		return "", errors.ErrUnsupported
	}
	if point, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	for ; point != "/"; point = filepath.Dir(point) {
		var stat unix.Statx_t
		if err := unix.Statx(unix.AT_FDCWD, point, 0, 0, &stat); err != nil {
			return "", os.NewSyscallError("statx", err)
		}
		if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
			return point, nil
		}
	}
	return "", errors.ErrUnsupported
}

// enterMounts moves the calling thread, for good, into a mount namespace. With nil it does nothing.
func enterMounts(namespace *os.File) error {
	if namespace == nil {
		return nil
	}
	// The kernel refuses a thread that shares its working directory with others.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
}
