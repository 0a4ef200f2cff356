//go:build linux

// Package account lets the fetcher act with the rights of a task's user.
//
// It runs in taskletd. It changes the file system user of threads of its own.
package account

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
)

type account struct {
	name     string
	uid, gid int
	groups   []int
}

// As returns the user with these IDs. It has no capabilities, even if it is root.
func As(name string, uid, gid uint32, groups []uint32) runtime.Account {
	a := account{name: name, uid: int(uid), gid: int(gid)}
	for _, group := range groups {
		a.groups = append(a.groups, int(group))
	}
	return a
}

func (a account) Name() string { return a.name }

func (a account) Own(root *os.Root, name string) error { return root.Lchown(name, a.uid, a.gid) }

func (a account) Open(path string) (*os.File, error) {
	var fd int
	err := thread.RunDisposable(func() (err error) {
		if err := a.assume(); err != nil {
			return fmt.Errorf("take the rights of user %d: %w", a.uid, err)
		}
		fd, err = openRegular(path)
		return err
	})
	if err != nil {
		return nil, &fs.PathError{Op: fmt.Sprintf("as user %d, open", a.uid), Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// assume changes the calling thread alone. Its real and effective IDs stay, or
// the user could signal the daemon through it.
func (a account) assume() error {
	if err := unix.Setgroups(a.groups); err != nil {
		return err
	}
	if !setID(unix.SetfsgidRetGid, a.gid) || !setID(unix.SetfsuidRetUid, a.uid) {
		return unix.EPERM
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// setID calls twice, since setfsuid and setfsgid report only the previous ID.
func setID(set func(int) (int, error), id int) bool {
	_, _ = set(id)
	now, err := set(id)
	return err == nil && now == id
}

// openRegular looks before it opens: opening a FIFO can block, and opening a
// device can act on it. It keeps out of /proc, where the kernel lets any thread
// see its own process whatever its IDs.
func openRegular(path string) (int, error) {
	found, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	switch {
	case errors.Is(err, unix.ELOOP):
		return 0, errors.New("the path has a loop of links, or a link of /proc")
	case errors.Is(err, unix.ENOSYS):
		return 0, errors.New("fetching local files needs Linux 5.6 or later")
	case err != nil:
		return 0, err
	}
	defer unix.Close(found)
	var file unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(found, &file), unix.Fstatfs(found, &system)); err != nil {
		return 0, err
	}
	if system.Type == unix.PROC_SUPER_MAGIC {
		return 0, errors.New("files of /proc cannot be fetched")
	}
	if file.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, errors.New("not a regular file; to fetch a directory, make an archive of it")
	}
	return unix.Open(fmt.Sprintf("/proc/self/fd/%d", found), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}
