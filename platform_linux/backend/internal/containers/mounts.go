//go:build linux

package containers

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/devices"
	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/cgroups/devices/config"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/userns"
	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// mounts lists the bind mounts, each with a source that exists. A later one
// replaces an earlier one on the same path.
func (m *Manager) mounts(ctx context.Context, id runtime.ID, in oci.Input) ([]runtime.Mount, error) {
	c := in.Launch.Container
	var all []runtime.Mount
	if c.Image != "" {
		all = m.Pod(c.Pod).Mounts(c.Namespaces, c.Security.ReadOnlyRoot)
	}
	all = append(all, in.Launch.SandboxMounts(oci.SandboxPath)...)
	if in.Launch.Sandbox != "" { // The links in the sandbox lead here.
		log := logs.Folder(in.Launch.Sandbox)
		all = append(all, runtime.Mount{Source: log, Target: filepath.Join(filepath.Dir(oci.SandboxPath), filepath.Base(log)), ReadOnly: true})
	}
	for i, mount := range c.Mounts {
		var err error
		if mount.Image != "" {
			mount.Source, err = m.imageSource(ctx, id, "volume"+strconv.Itoa(i), mount, in)
		} else if mount.InSandbox {
			mount.Source = m.treePath(id, i) // MountSandboxPaths puts it there.
		} else if mount.NoLinks {
			mount.Source, err = treeWithoutLinks(mount, m.treePath(id, i))
		} else if mount.Source, err = hostSource(mount); err == nil && !mount.IDs.IsZero() {
			mount.Source, err = m.shiftedTree(mount, c, m.treePath(id, i))
		} else if err == nil && mount.RecursiveReadOnly {
			mount.Source, err = readOnlyTree(mount, m.treePath(id, i))
		}
		if err != nil {
			return nil, err
		}
		all = append(all, mount)
	}
	return all, nil
}

func (m *Manager) imageSource(ctx context.Context, id runtime.ID, name string, mount runtime.Mount, in oci.Input) (string, error) {
	if !mount.ReadOnly || mount.Propagation != runtime.Private {
		return "", runtime.Refuse("the image volume at %.200q must be read-only, with private propagation", mount.Target)
	}
	if _, err := m.mountImage(ctx, id, mount.Image, in, name); err != nil {
		return "", err
	}
	source, err := securejoin.SecureJoin(filepath.Join(m.Bundle(id), name), mount.Source)
	if _, statErr := os.Stat(source); err != nil || statErr != nil {
		return "", runtime.Refuse("the image volume at %.200q has no sub-path %.200q", mount.Target, mount.Source)
	}
	return source, nil
}

func hostSource(m runtime.Mount) (string, error) {
	if !filepath.IsAbs(m.Source) {
		return "", runtime.Refuse("the mount at %.200q needs an absolute path on the host, not %.200q", m.Target, m.Source)
	}
	if _, err := os.Lstat(m.Source); m.Create && errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(m.Source, 0o755); err != nil {
			return "", err
		}
	}
	source, err := filepath.EvalSymlinks(m.Source)
	if err != nil {
		return "", runtime.Refuse("cannot mount %.200q: %w; make it first", m.Source, err)
	}
	if m.Propagation == runtime.Private {
		return source, nil
	}
	above, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(source+"/", strings.TrimSuffix(info.Mountpoint, "/")+"/"), false
	})
	if err != nil || len(above) == 0 {
		return source, err
	}
	slices.Reverse(above) // of two on one path, the later is on top
	nearest := slices.MaxFunc(above, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) })
	if !strings.Contains(nearest.Optional, "shared:") && (m.Propagation == runtime.BothWays || !strings.Contains(nearest.Optional, "master:")) {
		return "", runtime.Refuse("no mount can propagate through %.200q; run `mount --make-rshared %s` on the host", m.Source, nearest.Mountpoint)
	}
	return source, nil
}

const treePrefix = "tree"

// Started lets go of the copies that copyTree made, of which the container
// now has its own. They would keep the host from removing the mount points.
func (m *Manager) Started(id runtime.ID) {
	entries, _ := os.ReadDir(m.Bundle(id))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), treePrefix) {
			_ = mountfs.Unmount(filepath.Join(m.Bundle(id), entry.Name())) // or else Remove does
		}
	}
}

// readOnlyTree mounts at path a copy of a tree of mounts, each read-only. OCI
// runtimes have an option for that, but some pass over it, or claim it and fail.
func readOnlyTree(m runtime.Mount, path string) (string, error) {
	if !m.ReadOnly || m.Propagation != runtime.Private {
		return "", runtime.Refuse("the recursive read-only mount %.200q must also be read-only, and have private propagation", m.Target)
	} else if !oci.ThisHost().RecursiveReadOnly {
		return "", runtime.Refuse("recursive read-only mounts need Linux 5.12")
	}
	return copyTree(m, path, "")
}

// treeWithoutLinks is for a source beneath which a task may have planted a link.
// The OCI runtime would look the path up again, and so is given a copy of what was found here.
func treeWithoutLinks(m runtime.Mount, path string) (string, error) {
	if !oci.ThisHost().RecursiveReadOnly {
		return "", runtime.Refuse("the volumes of an unprivileged task, and paths in a sandbox, need Linux 5.12")
	}
	if m.Create {
		makeWithoutLinks(m.Source, 0, 0)
	}
	found, err := unix.Openat2(unix.AT_FDCWD, filepath.Clean(m.Source), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) {
		return "", runtime.Refuse("cannot mount %.200q: it has a symbolic link, which is not followed for an unprivileged task or in a sandbox; give the real path", m.Source)
	} else if err != nil {
		return "", runtime.Refuse("cannot mount %.200q: %w; make it first", m.Source, err)
	}
	defer unix.Close(found)
	m.Source = "/proc/self/fd/" + strconv.Itoa(found)
	return copyTree(m, path, "")
}

// copyTree mounts at path a private copy of a tree of mounts. If m is read-only, each of them is.
// With the path of a user namespace, the owners of the topmost are shifted as by that.
func copyTree(m runtime.Mount, path, userNamespace string) (string, error) {
	attributes := unix.MountAttr{Propagation: unix.MS_PRIVATE}
	if m.ReadOnly {
		attributes.Attr_set = unix.MOUNT_ATTR_RDONLY
	}
	info, err := os.Stat(m.Source)
	if err != nil {
		return "", err
	}
	// An earlier try at this launch may have left its copy here.
	if err := mountfs.Unmount(path); err != nil {
		return "", err
	}
	if info.IsDir() {
		err = os.MkdirAll(path, 0o700)
	} else {
		err = os.WriteFile(path, nil, 0o600)
	}
	if err != nil {
		return "", err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, m.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return "", os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree)
	// Private before it is attached, or unmounting the copy would unmount the host's.
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes); err != nil {
		return "", os.NewSyscallError("mount_setattr", err)
	}
	if userNamespace != "" {
		if err := userns.Shift(tree, userNamespace); err != nil {
			return "", err
		}
	}
	return path, os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// findDevices lists the host's for a privileged container, and then those given.
func findDevices(c runtime.Container) (all []oci.Device, err error) {
	add := func(d *config.Device, path, access string) {
		all = append(all, oci.Device{Access: access, LinuxDevice: specs.LinuxDevice{
			Path: path, Type: string(d.Type), Major: d.Major, Minor: d.Minor, FileMode: &d.FileMode, UID: &d.Uid, GID: &d.Gid,
		}})
	}
	if c.Security.Privileged {
		found, err := devices.HostDevices()
		if err != nil {
			return nil, err
		}
		for _, d := range found {
			if d.Path != "/dev/ptmx" { // it has terminals of its own
				add(d, d.Path, "rwm")
			}
		}
	}
	for _, given := range c.Devices {
		if given.Access == "" || strings.Trim(given.Access, "rwm") != "" {
			return nil, runtime.Refuse("the access to the device %.200q is %.20q; use some of the letters r, w and m", given.Source, given.Access)
		}
		source, err := filepath.EvalSymlinks(given.Source)
		if err != nil {
			return nil, runtime.Refuse("no such device: %w", err)
		}
		found, _ := devices.GetDevices(source)
		if d, err := devices.DeviceFromPath(source, given.Access); err == nil {
			found = append(found, d)
		}
		if len(found) == 0 {
			return nil, runtime.Refuse("%.200q is neither a device nor a directory that has one", given.Source)
		}
		for _, d := range found {
			add(d, filepath.Join("/", given.Target, strings.TrimPrefix(d.Path, source)), given.Access)
		}
	}
	return all, nil
}
