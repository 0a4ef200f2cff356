//go:build linux

// Package overlay keeps image layers in the form that overlayfs stacks, and mounts them. It unpacks
// them itself, since containerd's package gives wrong results for whiteouts in some orders, and needs
// the layers beneath from the start.
//
// It runs in taskletd. It touches only the folders that it is given.
package overlay

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/selinux/go-selinux/label"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/userns"
	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/images"
)

const (
	// maxNamedLayers is how many layers' names fit in the one page that a mount's options may take.
	maxNamedLayers = 128
	// linksName is the folder in which a taller stack has a link with a short name for each layer.
	linksName = "layer-links"
)

// Layers implements images.Layers.
type Layers struct{}

// FlushNames implements images.Layers.
func (Layers) FlushNames(dir string) error { return flush(dir) }

// RemoveAll implements images.Layers.
func (Layers) RemoveAll(dir string) error { return os.RemoveAll(dir) }

// InUse implements images.Layers. A mount's options have its layers' names, or else its source is
// a folder of links to them.
func (Layers) InUse() (map[images.LayerName]bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("overlay"))
	used := map[images.LayerName]bool{}
	for _, mount := range mounts {
		if filepath.IsAbs(mount.Source) && filepath.Base(mount.Source) == linksName {
			links, _ := os.ReadDir(mount.Source) // It may have been unmounted and removed since.
			for _, link := range links {
				target, _ := os.Readlink(filepath.Join(mount.Source, link.Name()))
				used[images.LayerName(filepath.Base(target))] = true
			}
		}
		for _, word := range strings.FieldsFunc(mount.VFSOptions, func(r rune) bool { return strings.ContainsRune(",=:", r) }) {
			used[images.LayerName(word)] = true
		}
	}
	return used, err
}

// Stack is an overlay to mount.
type Stack struct {
	// LayersDir holds Layers, which begin with the lowest.
	LayersDir string
	Layers    []images.Layer
	// Scratch is a folder for the stack's own use.
	Scratch  string
	ReadOnly bool
	// Users, if set, shifts the owners of the layers' files, as the user namespace at UserNamespace does.
	Users         runtime.IDMappings
	UserNamespace string
	// SELinuxLabel, if set, is that of every file in the mount.
	SELinuxLabel string
}

// Upper is where the changes to a stack with that Scratch are.
func Upper(scratch string) string { return filepath.Join(scratch, "upper") }

// Mount mounts the stack, and replaces any that an interrupted call left.
func (s Stack) Mount(target string) error {
	if err := mountfs.Unmount(target); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(s.Scratch), os.MkdirAll(s.LayersDir, 0o700), os.MkdirAll(s.Scratch, 0o700)); err != nil {
		return err
	}
	// Relative paths keep the options within a page, and users' folder names out of them.
	scratch, err := filepath.Rel(s.LayersDir, s.Scratch)
	if err != nil {
		return err
	}
	from := s.LayersDir
	if !s.Users.IsZero() {
		// Overlayfs keeps a copy of this mount for itself. It is read-only, so that nothing can remove a layer through it.
		from = target + "-layers"
		if err := s.mountShiftedLayers(from); err != nil {
			return fmt.Errorf("cannot shift the owners of the image's files in the data directory: %w", err)
		}
		defer func() { _ = mountfs.Unmount(from) }() // If this fails, RemoveMounts tries again.
		dir, err := os.Open(s.Scratch)
		if err != nil {
			return err
		}
		defer dir.Close()
		scratch = fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	}
	var lower, dirs []string
	for _, layer := range slices.Backward(s.Layers) {
		lower = append(lower, string(layer.Name))
	}
	source := "overlay"
	if len(lower) > maxNamedLayers {
		source = filepath.Join(s.Scratch, linksName)
		if err := shorten(lower, from, source); err != nil {
			return err
		}
		from = source
		scratch = ".."
	}
	for len(lower) < 1 || s.ReadOnly && len(lower) < 2 { // the fewest that the kernel takes
		dirs = append(dirs, fmt.Sprintf("%s/empty%d", scratch, len(lower)))
		lower = append(lower, dirs[len(dirs)-1])
	}
	options := label.FormatMountLabel("index=off,lowerdir="+strings.Join(lower, ":"), s.SELinuxLabel)
	flags := uintptr(unix.MS_RDONLY)
	if !s.ReadOnly {
		dirs = append(dirs, Upper(scratch), scratch+"/work")
		options += ",upperdir=" + Upper(scratch) + ",workdir=" + scratch + "/work"
		flags = 0
	}
	return thread.RunDisposable(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil { // or the whole process would change folder
			return err
		}
		if err := os.Chdir(from); err != nil {
			return err
		}
		err := os.MkdirAll(target, 0o755)
		for _, dir := range dirs {
			err = errors.Join(err, s.makeDir(dir))
		}
		if err != nil {
			return err
		}
		defer crashpoint.Around(crashpoint.Mount, "overlay")()
		// No container outlives a reboot, so nothing needs syncing, least of all the
		// whole file system at each unmount. Linux has "volatile" from 5.10.
		if err = unix.Mount(source, target, "overlay", flags, options+",volatile"); errors.Is(err, unix.EINVAL) {
			err = unix.Mount(source, target, "overlay", flags, options)
		}
		if err != nil {
			return fmt.Errorf("cannot mount the image with overlayfs: %w; --data-dir must be on a file system such as ext4 or xfs, and not on an overlay", err)
		}
		return nil
	})
}

// makeDir makes a folder that can be the top of the overlay, and so must belong to the container's root.
func (s Stack) makeDir(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil || s.Users.IsZero() {
		return err
	}
	uid, gid := s.Users.Root()
	return os.Chown(dir, uid, gid)
}

func (s Stack) mountShiftedLayers(target string) error {
	if err := errors.Join(mountfs.Unmount(target), os.MkdirAll(target, 0o700)); err != nil {
		return err
	}
	layers, err := unix.OpenTree(unix.AT_FDCWD, s.LayersDir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(layers)
	if err := unix.MountSetattr(layers, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	if err := userns.Shift(layers, s.UserNamespace); err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(layers, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// shorten replaces each layer's name with that of a link in dir, which leads to it in layersDir.
func shorten(names []string, layersDir, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for i, name := range names {
		names[i] = strconv.Itoa(i)
		if err := os.Symlink(filepath.Join(layersDir, name), filepath.Join(dir, names[i])); err != nil {
			return err
		}
	}
	return nil
}

// RemoveMounts unmounts each entry of dir, and only then removes it with them.
func RemoveMounts(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, mountfs.Unmount(filepath.Join(dir, entry.Name())))
	}
	if err != nil {
		return err
	}
	defer crashpoint.Around(crashpoint.RemoveFiles, "mount points")()
	return os.RemoveAll(dir)
}
