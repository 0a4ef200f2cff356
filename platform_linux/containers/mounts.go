//go:build linux

package containers

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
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

	"tasklet/platform_linux/oci"
	"tasklet/platform_linux/overlay"
	"tasklet/runtime"
)

// mounts lists the bind mounts, each with a source that exists. A later one
// replaces an earlier one on the same path.
func (s *Workshop) mounts(ctx context.Context, id runtime.ID, in oci.Input) ([]runtime.Mount, error) {
	c := in.Launch.Container
	var all []runtime.Mount
	if c.Image != "" {
		all = s.Pod(c.Pod).Mounts(c.Namespaces, c.Security.ReadOnlyRoot)
	}
	// Nothing runs in the image's files yet, so no link can change under SecureJoin.
	for _, target := range slices.Sorted(maps.Keys(in.Image.Volumes)) {
		source, err := securejoin.SecureJoin(in.Root, target)
		if err != nil {
			return nil, err
		}
		// What the image calls a volume exists, and stays writable.
		if os.MkdirAll(source, 0o755) == nil && c.Security.ReadOnlyRoot && source != in.Root {
			all = append(all, runtime.Mount{Source: source, Target: target})
		}
	}
	all = append(all, in.Launch.SandboxMounts(oci.SandboxPath)...)
	for i, m := range c.Mounts {
		var err error
		if m.Image != "" {
			m.Source, err = s.imageSource(ctx, id, "volume"+strconv.Itoa(i), m, c.Pull)
		} else if m.Source, err = hostSource(m); err == nil && m.RecursiveReadOnly {
			m.Source, err = readOnlyTree(m, filepath.Join(s.Bundle(id), treePrefix+strconv.Itoa(i)))
		}
		if err != nil {
			return nil, err
		}
		all = append(all, m)
	}
	return all, nil
}

func (s *Workshop) imageSource(ctx context.Context, id runtime.ID, name string, m runtime.Mount, policy runtime.PullPolicy) (string, error) {
	if !m.ReadOnly || m.Propagation != runtime.Private {
		return "", runtime.Refuse("the image volume at %.200q must be read-only, with private propagation", m.Target)
	}
	if _, err := s.mountImage(ctx, id, m.Image, policy, name); err != nil {
		return "", err
	}
	source, err := securejoin.SecureJoin(filepath.Join(s.Bundle(id), name), m.Source)
	if _, statErr := os.Stat(source); err != nil || statErr != nil {
		return "", runtime.Refuse("the image volume at %.200q has no sub-path %.200q", m.Target, m.Source)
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

// Started lets go of the copies that readOnlyTree made, of which the container
// now has its own. They would keep the host from removing the mount points.
func (s *Workshop) Started(id runtime.ID) {
	entries, _ := os.ReadDir(s.Bundle(id))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), treePrefix) {
			_ = overlay.Unmount(filepath.Join(s.Bundle(id), entry.Name())) // or else Remove does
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
	info, err := os.Stat(m.Source)
	if err := cmp.Or(err, overlay.Unmount(path)); err != nil {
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
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}); err != nil {
		return "", os.NewSyscallError("mount_setattr", err)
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
			return nil, runtime.Refuse("%.200q is neither a device nor a folder that has one", given.Source)
		}
		for _, d := range found {
			add(d, filepath.Join("/", given.Target, strings.TrimPrefix(d.Path, source)), given.Access)
		}
	}
	return all, nil
}
