//go:build linux

package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"tasklet/runtime/disk"

	"golang.org/x/sys/unix"
)

// execProcess is what a walk does. Its errors end the walk.
type execProcess interface {
	// visit meets a name in an open folder, and says whether to enter it.
	visit(folder int, name string) (enter bool, err error)
	// refused is told of a folder that could not be entered.
	refused(name string, err error) error
	// left is called when all in a folder has been met.
	left(parent int, name string)
}

// walk goes through a tree of any depth with three descriptors. It climbs by
// "..", and trusts that only if it leads to the folder that it came from.
type walk struct {
	ctx    context.Context
	top    *os.File
	here   *os.File
	levels []level
}

type level struct {
	name string
	id   disk.FileID
	// pending are the folders in this one that have yet to be entered.
	pending []string
}

// run walks beneath top, which it does not close.
func (w *walk) run(top *os.File, v execProcess) (err error) {
	w.top = top
	defer func() { w.moveTo(nil) }()
	if err := w.enter(top, ".", v); err != nil {
		return err
	}
	for len(w.levels) > 0 && err == nil {
		last := &w.levels[len(w.levels)-1]
		if n := len(last.pending); n > 0 {
			name := last.pending[n-1]
			last.pending = last.pending[:n-1]
			err = w.enter(w.here, name, v)
		} else {
			err = w.climb(v)
		}
	}
	return err
}

func (w *walk) enter(parent *os.File, name string, v execProcess) error {
	folder, id, err := openFolder(parent, name)
	if err != nil {
		return v.refused(name, err)
	}
	w.moveTo(folder)
	w.levels = append(w.levels, level{name: name, id: id})
	last := &w.levels[len(w.levels)-1]
	fd := int(folder.Fd())
	return disk.EachName(w.ctx, folder, func(name string) error {
		enter, err := v.visit(fd, name)
		if enter {
			last.pending = append(last.pending, name)
		}
		return err
	})
}

func (w *walk) climb(v execProcess) error {
	depth := len(w.levels) - 1
	name := w.levels[depth].name
	w.levels = w.levels[:depth]
	if depth == 0 {
		return nil
	}
	if !w.step(w.here, "..", w.levels[depth-1].id) {
		w.retrace()
	}
	if len(w.levels) == depth {
		v.left(int(w.here.Fd()), name)
	}
	return w.ctx.Err()
}

// retrace comes down from the top again, and gives up the levels that have moved.
func (w *walk) retrace() {
	from := w.top
	for depth, level := range w.levels {
		if !w.step(from, level.name, level.id) {
			w.levels = w.levels[:depth]
			return
		}
		from = w.here
	}
}

// step moves to a folder if it is the one expected.
func (w *walk) step(from *os.File, name string, want disk.FileID) bool {
	folder, id, err := openFolder(from, name)
	if err != nil {
		return false
	}
	if id != want {
		folder.Close()
		return false
	}
	w.moveTo(folder)
	return true
}

func (w *walk) moveTo(folder *os.File) {
	if w.here != nil {
		w.here.Close()
	}
	w.here = folder
}

// path is for messages.
func (w *walk) path(name string) string {
	var parts []string
	for _, level := range w.levels {
		parts = append(parts, level.name)
	}
	return filepath.Join(append(parts, name)...)
}

func openFolder(parent *os.File, name string) (*os.File, disk.FileID, error) {
	fd, err := openNoFollow(int(parent.Fd()), name, unix.O_RDONLY)
	if err != nil {
		return nil, disk.FileID{}, err
	}
	info, err := lstat(fd, "")
	if err != nil {
		unix.Close(fd)
		return nil, disk.FileID{}, err
	}
	return os.NewFile(uintptr(fd), name), idOf(info), nil
}

// openNoFollow opens a folder. The kernel refuses a link or a mount in the same
// step, so neither can be slipped in after a check.
func openNoFollow(parent int, name string, flags uint64) (int, error) {
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags:   flags | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	switch {
	case errors.Is(err, unix.EXDEV):
		err = disk.ErrMountPoint
	case errors.Is(err, unix.ENOSYS):
		err = errors.New("this needs Linux 5.6 or later")
	}
	return fd, err
}

func lstat(folder int, name string) (info unix.Statx_t, err error) {
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
	err = unix.Statx(folder, name, flags, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_NLINK|unix.STATX_INO|unix.STATX_BLOCKS, &info)
	return info, err
}

func idOf(info unix.Statx_t) disk.FileID {
	return disk.FileID{Device: unix.Mkdev(info.Dev_major, info.Dev_minor), Number: info.Ino}
}

func isFolder(info unix.Statx_t) bool { return info.Mode&unix.S_IFMT == unix.S_IFDIR }

func isMount(info unix.Statx_t) bool { return info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }
