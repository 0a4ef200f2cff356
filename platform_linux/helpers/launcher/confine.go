//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/protocol/launchapi"
)

// confine changes the calling thread, for good, in the ways that the task is to inherit.
func confine(plan launchapi.Plan) error {
	if err := joinNetwork(plan.Network); err != nil {
		return err
	}
	if err := changeMounts(plan); err != nil {
		return fmt.Errorf("cannot make the mounts for its user: %w", err)
	}
	if err := dropCapabilities(plan.DropCapabilities); err != nil {
		return err
	}
	if plan.NoNewPrivileges {
		return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	}
	return nil
}

func joinNetwork(pin string) error {
	if pin == "" {
		return nil
	}
	namespace, err := os.Open(pin)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// changeMounts carries out the plan's Replace and Reveal, in a new mount namespace.
func changeMounts(plan launchapi.Plan) error {
	if len(plan.Replace) == 0 {
		return nil
	}
	err := mountfs.Unshare()
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) {
		// Root cannot do that in an ordinary container, or in a chroot. The task's user then has only its number.
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot make a mount namespace: %w", err)
	}
	for original, replacement := range plan.Replace {
		if err := unix.Mount(replacement, original, "", unix.MS_BIND, ""); err != nil {
			return &os.PathError{Op: "mount over", Path: original, Err: err}
		}
	}
	return reveal(plan.Reveal)
}

// reveal is for a directory beneath one that only its owner may pass through,
// such as /root. That one is covered with an empty file system, in which the
// directory is mounted at its old path. The task loses sight of nothing that it could have reached.
func reveal(dir string) error {
	var barrier string
	for above := filepath.Dir(dir); above != filepath.Dir(above); above = filepath.Dir(above) {
		if info, err := os.Stat(above); err == nil && info.Mode()&unix.S_IXOTH == 0 {
			barrier = above
		}
	}
	if barrier == "" {
		return nil
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree)
	if err := unix.Mount("tasklet", barrier, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=711"); err != nil {
		return &os.PathError{Op: "mount over", Path: barrier, Err: err}
	}
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
}
