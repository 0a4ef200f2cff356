//go:build linux

package files

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"tasklet/runtime/disk"
)

// ChownTree gives dir and all in it to a user. It follows no link and crosses no
// mount. dir itself comes last, so its owner tells whether an earlier call was cut short.
func ChownTree(ctx context.Context, dir string, uid, gid int) error {
	top, err := os.OpenFile(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	if err := (&walk{ctx: ctx}).run(top, chowner{uid, gid}); err != nil {
		return err
	}
	return top.Chown(uid, gid)
}

type chowner struct{ uid, gid int }

func (c chowner) visit(folder int, name string) (bool, error) {
	info, err := lstat(folder, name)
	if err != nil || isMount(info) {
		return false, c.refused(name, err)
	}
	return isFolder(info), c.refused(name, unix.Fchownat(folder, name, c.uid, c.gid, unix.AT_SYMLINK_NOFOLLOW))
}

// refused passes over what has been removed or replaced meanwhile.
func (chowner) refused(name string, err error) error {
	for _, expected := range []error{nil, fs.ErrNotExist, unix.ENOTDIR, unix.ELOOP, disk.ErrMountPoint} {
		if errors.Is(err, expected) {
			return nil
		}
	}
	return &fs.PathError{Op: "chown", Path: name, Err: err}
}

func (chowner) left(int, string) {}
