//go:build linux

package backend

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

var _ runtime.FileAccess = (*Backend)(nil)

// fileUser is whom a copy acts as.
type fileUser struct {
	uid, gid int
	// overrides is true if it may read and write files whatever their modes.
	overrides bool
}

// UseFiles implements runtime.FileAccess.
func (b *Backend) UseFiles(ctx context.Context, id runtime.ID, place runtime.FilePlace, use func(*os.Root) error) error {
	open := b.openSandbox
	if place.Sandbox == "" {
		open = b.openContainerRoot
	}
	root, user, err := open(ctx, id, place)
	if err != nil {
		return err
	}
	defer root.Close()
	if os.Geteuid() != 0 { // The unit is then our own user's.
		return use(root)
	}
	return thread.RunDisposable(func() error {
		if err := user.become(); err != nil {
			return err
		}
		return use(root)
	})
}

func (b *Backend) openContainerRoot(ctx context.Context, id runtime.ID, place runtime.FilePlace) (*os.Root, fileUser, error) {
	var user fileUser
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return nil, user, err
	}
	if c := rec.Container(); c == nil || !oci.WellKnown(c.Runtime[0]) {
		// A runtime such as gVisor has the container's files where the host's kernel does not see them.
		return nil, user, runtime.Refuse("only the files of a container of runc or crun can be reached, and the sandbox of any task")
	}
	if user.uid, user.gid, err = proc.Owner(rec.PID); err != nil {
		return nil, user, b.unlessEnded(ctx, id, err)
	}
	user.overrides = user.uid == 0 || !place.Unprivileged
	root, err := b.openRootOf(rec)
	return root, user, b.unlessEnded(ctx, id, err)
}

func (b *Backend) openSandbox(ctx context.Context, id runtime.ID, place runtime.FilePlace) (*os.Root, fileUser, error) {
	var owner unix.Stat_t
	if err := unix.Stat(place.Sandbox, &owner); err != nil {
		return nil, fileUser{}, err
	}
	user := fileUser{uid: int(owner.Uid), gid: int(owner.Gid), overrides: owner.Uid == 0}
	if place.Volume == "" {
		if root := b.openSandboxWithVolumes(ctx, id, place.Sandbox); root != nil {
			return root, user, nil
		}
	}
	root, err := os.OpenRoot(cmp.Or(place.Volume, place.Sandbox))
	return root, user, err
}

// openSandboxWithVolumes opens a running unit's sandbox in that unit's mount
// namespace, where its volumes are mounted. It gives nil for any other unit.
func (b *Backend) openSandboxWithVolumes(ctx context.Context, id runtime.ID, sandbox string) *os.Root {
	if id == "" {
		return nil
	}
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return nil
	}
	top, err := b.openRootOf(rec)
	if err != nil {
		return nil
	}
	defer top.Close()
	resolved, _ := filepath.EvalSymlinks(sandbox)
	root, err := top.OpenRoot("." + resolved + "/.")
	if err != nil {
		return nil
	}
	// A task can make a mount namespace of its own, and have anything at that path.
	found, foundErr := root.Stat(".")
	wanted, wantedErr := os.Stat(sandbox)
	if foundErr != nil || wantedErr != nil || !os.SameFile(found, wanted) {
		_ = root.Close()
		return nil
	}
	return root
}

// openRootOf opens the top of the main process's mount namespace. /proc/PID/root would
// not do, since that is a mere folder for a program that has called chroot.
func (b *Backend) openRootOf(rec record.Record) (root *os.Root, err error) {
	namespace, err := os.Open("/proc/" + strconv.Itoa(rec.PID) + "/ns/mnt")
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	// It was found by PID, and so is the unit's only if that process has not exited since.
	if !b.stillAlive(rec.ID) {
		return nil, runtime.ErrNotRunning
	}
	err = thread.RunDisposable(func() (err error) {
		// A thread that shares its root with others cannot change its mount namespace.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("setns", err)
		}
		root, err = os.OpenRoot("/")
		return err
	})
	return root, err
}

// become changes the calling thread alone, for good. It gives up every capability
// but the one to override modes, so it cannot change another's file or exceed a quota.
func (u fileUser) become() error {
	if err := unix.Setgroups(nil); err != nil {
		return os.NewSyscallError("setgroups", err)
	}
	_ = unix.Setfsgid(u.gid)
	_ = unix.Setfsuid(u.uid)
	// Neither call tells of a failure. One with an invalid ID returns the ID that is in force.
	uid, _ := unix.SetfsuidRetUid(-1)
	gid, _ := unix.SetfsgidRetGid(-1)
	if uid != u.uid || gid != u.gid {
		return errors.New("cannot act as the task's user; taskletd needs CAP_SETUID and CAP_SETGID")
	}
	var sets [2]unix.CapUserData
	if u.overrides {
		sets[0].Effective = 1 << unix.CAP_DAC_OVERRIDE
		sets[0].Permitted = 1 << unix.CAP_DAC_OVERRIDE
	}
	return os.NewSyscallError("capset", unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]))
}
