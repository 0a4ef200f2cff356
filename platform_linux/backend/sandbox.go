//go:build linux

package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/account"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/logs"
)

// setUpSandbox makes and fills a launch's sandbox. A nil owner is the daemon.
func setUpSandbox(ctx context.Context, launch runtime.Launch, owner *launchapi.User) error {
	launch.Enter(runtime.StageSandbox)
	if err := makeSandbox(launch, owner); err != nil {
		return fmt.Errorf("cannot make the sandbox: %w", err)
	}
	if err := fill(ctx, launch, owner); err != nil {
		return err
	}
	// After the fetch, which could otherwise replace a link.
	if err := linkVolumes(launch, owner); err != nil || owner == nil {
		return err
	}
	// Only now, so that the owner's other processes cannot meddle with a fetch.
	if err := os.Lchown(launch.Sandbox, owner.UID, owner.GID); err != nil {
		return fmt.Errorf("cannot give the sandbox to its user: %w", err)
	}
	return nil
}

func fill(ctx context.Context, launch runtime.Launch, owner *launchapi.User) error {
	if launch.Fill == nil {
		return nil
	}
	launch.Enter(runtime.StageFetch)
	if owner == nil || owner.UID == 0 && owner.GID == 0 && launch.Container == nil {
		return launch.Fill(ctx, fetcher.Self)
	}
	name := strconv.Itoa(owner.UID)
	if launch.DynamicUser != 0 {
		name = "dynamic" // Each is new, so they would otherwise never find a file in the cache.
	}
	err := launch.Fill(ctx, account.As(name, uint32(owner.UID), uint32(owner.GID), owner.Credential().Groups))
	if errors.Is(err, fs.ErrPermission) && launch.DynamicUser != 0 {
		return fmt.Errorf("%w; %s", err, runtime.DynamicUserRemedy)
	}
	return err
}

// makeSandbox also makes the log beside it. That stays ours, and the owner's group may read it.
func makeSandbox(launch runtime.Launch, owner *launchapi.User) error {
	defer crashpoint.Around(crashpoint.WriteFile, "sandbox")()
	log := logs.Folder(launch.Sandbox)
	// The sandbox is first, since the collector takes a log without one for a leftover.
	if err := errors.Join(makeUnlistedDir(launch.Sandbox, 0o750), makeUnlistedDir(log, 0o750)); err != nil {
		return err
	}
	if owner != nil {
		// With the setgid bit, all that is made in the folder gets its group.
		if err := errors.Join(os.Lchown(log, -1, owner.GID), os.Chmod(log, 0o750|fs.ModeSetgid)); err != nil {
			return err
		}
	}
	return logs.Show(launch.Sandbox, launch.Console != nil && launch.Console.Rotation.FileBytes > 0)
}

// makeUnlistedDir makes a folder among others that no task may list.
func makeUnlistedDir(dir string, mode fs.FileMode) error {
	err := os.Mkdir(dir, mode)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.MkdirAll(filepath.Dir(dir), 0o711), os.MkdirAll(dir, mode))
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// makeVolumes opens each to all. It is their parent that keeps strangers out,
// and that stays ours, so that no member can put a link in a volume's place.
func makeVolumes(group runtime.Group) error {
	for _, volume := range group.Volumes {
		source := group.Source(volume)
		if err := errors.Join(makeUnlistedDir(group.Dir, 0o710), os.MkdirAll(source, 0o777), os.Chmod(source, 0o777)); err != nil {
			return fmt.Errorf("cannot make the group's volumes: %w", err)
		}
		// Without ACLs a member's files have the modes that its umask gives.
		_ = unix.Setxattr(source, "system.posix_acl_default", openToAll, 0)
	}
	return nil
}

// openToAll is the default ACL user::rwx,group::rwx,other::rwx, in the kernel's
// format: a version, and then the tag, permissions and unused ID of each entry.
// It takes the place of the umask, so members of different users can write to each other's files.
var openToAll = []byte{
	2, 0, 0, 0,
	0x01, 0, 7, 0, 0xff, 0xff, 0xff, 0xff,
	0x04, 0, 7, 0, 0xff, 0xff, 0xff, 0xff,
	0x20, 0, 7, 0, 0xff, 0xff, 0xff, 0xff,
}

// linkVolumes puts a link to each of the group's volumes in the sandbox. A container has a mount there instead.
func linkVolumes(launch runtime.Launch, owner *launchapi.User) error {
	group := launch.Group
	if group == nil || len(group.Volumes) == 0 {
		return nil
	}
	for _, volume := range group.Volumes {
		link := filepath.Join(launch.Sandbox, volume.Name)
		if target, _ := os.Readlink(link); target == group.Source(volume) {
			continue // An earlier try at this launch made it.
		}
		if _, err := os.Lstat(link); err == nil {
			return fmt.Errorf("a URI has put %q in the sandbox, which is the name of one of the group's volumes; rename either", volume.Name)
		}
		if launch.Container == nil {
			if err := os.Symlink(group.Source(volume), link); err != nil {
				return fmt.Errorf("cannot make the sandbox: %w", err)
			}
		}
	}
	if launch.Container != nil || owner == nil || owner.UID == 0 {
		return nil
	}
	return os.Lchown(group.Dir, -1, cmp.Or(int(group.GID), owner.GID))
}
