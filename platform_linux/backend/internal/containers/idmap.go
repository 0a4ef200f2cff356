//go:build linux

package containers

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/pod"
	"tasklet/platform_linux/backend/internal/userns"
	"tasklet/runtime"
)

// shiftedTree mounts at path a copy of a mount's source, with its owners shifted. Only
// the newest OCI runtimes can do that themselves, and older ones pass over the request.
func (m *Manager) shiftedTree(mount runtime.Mount, c *runtime.Container, path string) (source string, err error) {
	if mount.Propagation != runtime.Private {
		return "", runtime.Refuse("the ID-mapped mount at %.200q must have private propagation", mount.Target)
	}
	copyWith := func(namespace string) error {
		// A mount that is read-only, but not recursively, is made so by the OCI runtime.
		source, err = copyTree(runtime.Mount{Source: mount.Source, ReadOnly: mount.RecursiveReadOnly}, path, namespace)
		return err
	}
	if mount.IDs == c.Namespaces.Users {
		err = copyWith(m.Pod(c.Pod).Pin(pod.User))
	} else {
		err = userns.With(mount.IDs, 0, func(namespaces string) error { return copyWith(filepath.Join(namespaces, string(pod.User))) })
	}
	if err != nil {
		return "", fmt.Errorf("cannot mount %.200q: %w", mount.Source, err)
	}
	return source, nil
}

// prepareForUsers does what only a container with a user namespace needs, once its mounts are known.
func (m *Manager) prepareForUsers(id runtime.ID, in *oci.Input) error {
	users := in.Launch.Container.Namespaces.Users
	if err := checkMapped(in.User.UID, in.User.AdditionalGids, users); err != nil {
		return err
	}
	// A VOLUME is a copy of the image's folder, owners and all. Where the image has none, we have made it.
	for i, volume := range in.ImageVolumes {
		var stat unix.Stat_t
		if unix.Lstat(volume.Source, &stat) == nil && stat.Uid == 0 {
			uid, gid := users.Root()
			if err := os.Lchown(volume.Source, uid, gid); err != nil {
				return err
			}
		}
		// The namespace's root could not reach it in the data folder.
		source, err := copyTree(volume, filepath.Join(m.Bundle(id), treePrefix+"-volume"+strconv.Itoa(i)), "")
		if err != nil {
			return err
		}
		in.ImageVolumes[i].Source = source
	}
	if err := errors.Join(keepLockedFlags(in.Mounts), keepLockedFlags(in.ImageVolumes)); err != nil {
		return err
	}
	return pod.OpenToRoot(m.Bundle(id), users)
}

// keepLockedFlags has each mount ask for the restrictions that its source has anyway. An OCI
// runtime sets a mount's flags anew, and in a user namespace the kernel lets none of these be dropped.
func keepLockedFlags(mounts []runtime.Mount) error {
	options := map[int64]string{unix.ST_NOSUID: "nosuid", unix.ST_NODEV: "nodev", unix.ST_NOEXEC: "noexec"}
	for i := range mounts {
		mount := &mounts[i]
		var source unix.Statfs_t
		if err := unix.Statfs(mount.Source, &source); err != nil {
			return &fs.PathError{Op: "statfs", Path: mount.Source, Err: err}
		}
		mount.ReadOnly = mount.ReadOnly || source.Flags&unix.ST_RDONLY != 0
		mount.Options = slices.Clone(mount.Options)
		for flag, option := range options {
			if source.Flags&flag != 0 {
				mount.Options = append(mount.Options, option)
			}
		}
	}
	return nil
}

// checkMapped spares the user the OCI runtime's bare "invalid argument".
func checkMapped(uid uint32, gids []uint32, users runtime.IDMappings) error {
	if uid >= users.UIDs.Count {
		return runtime.Refuse("the user %d is outside the pod's user namespace, which has %d users", uid, users.UIDs.Count)
	}
	for _, gid := range gids {
		if gid >= users.GIDs.Count {
			return runtime.Refuse("the group %d is outside the pod's user namespace, which has %d groups", gid, users.GIDs.Count)
		}
	}
	return nil
}
