//go:build linux

package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	continuity "github.com/containerd/continuity/fs"
	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/kernel/files"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/volumes"
)

// canMount is false for a daemon that is not root. All its tasks have its own user, and links to their volumes.
func canMount() bool { return os.Geteuid() == 0 }

// volumeBinds has a process without an image see its volumes in its sandbox. With a link in
// place of a mount, the volume's folder would have to be open to every task of that user.
func volumeBinds(launch runtime.Launch) (binds []launchapi.Bind) {
	if !canMount() {
		return nil
	}
	for _, volume := range launch.Volumes {
		binds = append(binds, launchapi.Bind{Source: volume.Source, Dir: launch.Sandbox, Name: volume.Target, ReadOnly: volume.ReadOnly})
	}
	return binds
}

// setUpVolumes makes a launch's named volumes fit for its user. It comes after the
// fetch. A nil user is the daemon, and imageRoot is empty without an image.
func (b *Backend) setUpVolumes(ctx context.Context, launch runtime.Launch, user *launchapi.User, imageRoot string) error {
	if !canMount() {
		return volumes.Link(ctx, launch)
	}
	if user == nil {
		user = &launchapi.User{}
	}
	for _, volume := range launch.Volumes {
		launch.Enter(runtime.StageSandbox)
		err := b.setUpVolume(ctx, volume, *user, imageRoot)
		if err == nil && filepath.IsLocal(volume.Target) {
			err = makeMountPoint(launch.Sandbox, volume.Target, *user)
		}
		if err != nil {
			return fmt.Errorf("the volume %q: %w", volume.Name, err)
		}
	}
	return nil
}

func (b *Backend) setUpVolume(ctx context.Context, volume runtime.NamedVolume, user launchapi.User, imageRoot string) error {
	others, release, err := volume.Claim(ctx)
	if err != nil {
		return err
	}
	defer release()
	if _, err := os.Lstat(volume.Source); errors.Is(err, fs.ErrNotExist) {
		if err := makeVolume(volume, imageRoot); err != nil {
			return err
		}
	}
	var stat unix.Stat_t
	if err := unix.Lstat(volume.Source, &stat); err != nil {
		return err
	}
	if !b.takesOver(user.UID, int(stat.Uid), volume.ReadOnly, others) {
		return nil
	}
	return files.ChownTree(ctx, volume.Source, user.UID, user.GID)
}

// takesOver decides whether a volume passes from its owner to the user of a task that is starting.
func (b *Backend) takesOver(user, owner int, readOnly bool, others runtime.VolumeUsers) bool {
	switch {
	case user == owner || user == 0:
		// Root needs no ownership, so a backup leaves the files to their service.
		return false
	case b.dynamicUsers != nil && b.dynamicUsers.Range().Has(owner):
		// A dynamic user is nobody once its tasks have ended.
		return owner != int(others.DynamicUser)
	case readOnly:
		return false
	default:
		// A task that is writing may need to stay the owner, unless the owner is root.
		return owner == 0 || !others.Writer
	}
}

// makeVolume makes the folder of a new volume. As in Docker, that begins as a copy of what
// the image has at its path. The copy gets its name only when it is whole and on the disk.
func makeVolume(volume runtime.NamedVolume, imageRoot string) error {
	defer crashpoint.Around(crashpoint.WriteFile, "volume")()
	draft := volume.Source + ".new"
	if err := files.Disk.RemoveTree(draft); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(draft, 0o755), os.Chmod(draft, 0o755)); err != nil {
		return err
	}
	if imageRoot != "" && filepath.IsAbs(volume.Target) {
		if err := seedVolume(draft, imageRoot, volume.Target); err != nil {
			return fmt.Errorf("cannot copy the image's files to it: %w", err)
		}
	}
	if err := os.Rename(draft, volume.Source); err != nil {
		return err
	}
	return overlay.Layers{}.FlushNames(filepath.Dir(volume.Source))
}

func seedVolume(dir, imageRoot, target string) error {
	// Nothing runs in the image's files yet, so no link can change under SecureJoin.
	seed, err := securejoin.SecureJoin(imageRoot, target)
	if err != nil {
		return err
	}
	if info, _ := os.Lstat(seed); info == nil || !info.IsDir() {
		return nil
	}
	if err := continuity.CopyDir(dir, seed, continuity.WithXAttrExclude("security.selinux")); err != nil {
		return err
	}
	return overlay.FlushTree(dir)
}

// makeMountPoint makes an empty folder in a sandbox, and gives it and those above it to the user.
func makeMountPoint(sandbox, name string, user launchapi.User) error {
	root, err := os.OpenRoot(sandbox)
	if err != nil {
		return err
	}
	defer root.Close()
	err = root.MkdirAll(name, 0o755)
	if entries, _ := fs.ReadDir(root.FS(), name); len(entries) > 0 || errors.Is(err, fs.ErrExist) || errors.Is(err, unix.ENOTDIR) {
		return volumes.ErrTargetTaken
	}
	for ; name != "." && err == nil; name = filepath.Dir(name) {
		err = root.Lchown(name, user.UID, user.GID)
	}
	return err
}
