//go:build linux

// Package dynamicuser is the runtime.DynamicUsers of Linux. It runs in the
// daemon, which must be root.
package dynamicuser

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/moby/sys/user"

	"tasklet/runtime"
	"tasklet/runtime/disk"
)

// Host implements runtime.DynamicUsers.
type Host struct{ ids runtime.UserRange }

// New refuses a range in which an account or a group of the host has its ID.
// A task would get that account's files, and its end would remove some of them.
func New(ids runtime.UserRange) (Host, error) {
	users, err := user.ParsePasswdFileFilter(passwdFile, func(u user.User) bool { return ids.Has(u.Uid) })
	if len(users) > 0 {
		return Host{}, fmt.Errorf("dynamic-users: the user %q has the ID %d, which is in %v; give a range that no account uses", users[0].Name, users[0].Uid, ids)
	} else if ignoreAbsence(err) != nil {
		return Host{}, err
	}
	groups, err := user.ParseGroupFileFilter(groupFile, func(g user.Group) bool { return ids.Has(g.Gid) })
	if len(groups) > 0 {
		return Host{}, fmt.Errorf("dynamic-users: the group %q has the ID %d, which is in %v; give a range that no account uses", groups[0].Name, groups[0].Gid, ids)
	}
	return Host{ids}, ignoreAbsence(err)
}

// Range implements runtime.DynamicUsers.
func (h Host) Range() runtime.UserRange { return h.ids }

// Owners implements runtime.DynamicUsers. A file's group counts as its user
// does, since that is how a task group's volumes are owned.
func (h Host) Owners(sandboxes string) (map[runtime.UserID]bool, error) {
	owners := map[runtime.UserID]bool{}
	for _, dir := range append([]string{sandboxes, "/tmp", "/var/tmp"}, ipcDirs...) {
		root, err := os.OpenRoot(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		err = eachEntry(root, func(_ string, stat *syscall.Stat_t) error {
			for _, id := range []uint32{stat.Uid, stat.Gid} {
				if h.ids.Has(int(id)) {
					owners[runtime.UserID(id)] = true
				}
			}
			return nil
		})
		if err := errors.Join(err, root.Close()); err != nil {
			return nil, err
		}
	}
	return owners, nil
}

// eachEntry follows no link, and passes over what is removed meanwhile.
func eachEntry(root *os.Root, visit func(name string, stat *syscall.Stat_t) error) error {
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return disk.EachName(context.Background(), dir, func(name string) error {
		info, err := root.Lstat(name)
		if err != nil {
			// Another user's FUSE mount refuses even root. It is nothing of ours.
			if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTCONN) {
				return nil
			}
			return ignoreAbsence(err)
		}
		return visit(name, info.Sys().(*syscall.Stat_t))
	})
}

func ignoreAbsence(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
