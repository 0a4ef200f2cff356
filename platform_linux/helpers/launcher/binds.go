//go:build linux

package launcher

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/protocol/launchapi"
)

// mountBinds gives the calling thread a mount namespace that has the binds. Unlike a dynamic
// user's name they cannot be done without, since the task's data would go to its sandbox.
func mountBinds(binds []launchapi.Bind) error {
	if len(binds) == 0 {
		return nil
	}
	if err := mountfs.Unshare(); err != nil {
		return fmt.Errorf("cannot make a mount namespace for its volumes: %w; taskletd needs CAP_SYS_ADMIN for them", err)
	}
	for _, bind := range binds {
		if err := mountBind(bind); err != nil {
			return fmt.Errorf("cannot mount the volume at %q: %w", bind.Name, err)
		}
	}
	return nil
}

func mountBind(bind launchapi.Bind) error {
	dir, err := unix.Open(bind.Dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	// By the time of an exec, the task may have put a link on the way to the mount point.
	point, err := unix.Openat2(dir, bind.Name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return os.NewSyscallError("openat2", err)
	}
	defer unix.Close(point)
	tree, err := unix.OpenTree(unix.AT_FDCWD, bind.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree)
	// Root in a container may have left a set-user-ID program or a device in the volume.
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	if bind.ReadOnly {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return os.NewSyscallError("mount_setattr, which needs Linux 5.12", err)
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
}
