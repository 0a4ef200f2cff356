//go:build linux

// Package pins keeps exit statuses while no process of ours is alive. From Linux 6.15 a
// pidfd gives the status of a process that has been reaped, and a bind mount keeps a pidfd in being.
//
// Mounts on the host would be copied into every new mount namespace, and systemd would read
// them all again at each change. So the pins are in a mount namespace of their own, which holds
// nothing else. The host has only the two mounts, on one file, that keep that namespace.
//
// The keeper makes the namespace and removes pins, launchers add them, and taskletd removes it at a purge.
package pins

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
)

// Namespace is the path of the file on which the pins' namespace is mounted.
type Namespace string

// Set is an open Namespace. Each pin is a file in its root, named by the unit.
type Set struct {
	Namespace
	root *os.File
}

// Open makes the namespace, unless it is there. It gives errors.ErrUnsupported
// if the kernel cannot pin, or we may not mount.
func (n Namespace) Open() (*Set, error) {
	if err := probe(); err != nil {
		return nil, err
	}
	var stat unix.Statfs_t
	if unix.Statfs(string(n), &stat) != nil || stat.Type != unix.NSFS_MAGIC {
		if err := n.make(); err != nil {
			return nil, errors.Join(err, n.Remove())
		}
	}
	set := &Set{Namespace: n}
	err := thread.RunDisposable(func() error {
		return n.visit(func() (err error) {
			set.root, err = os.Open("/")
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return set, nil
}

func probe() error {
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(self)
	mount, err := mountOf(proc.Handle(self))
	if err != nil {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return unix.Close(mount)
}

func mountOf(process proc.Handle) (fd int, err error) {
	fd, err = unix.OpenTree(int(process), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	return fd, os.NewSyscallError("open_tree", err)
}

// make replaces whatever an interrupted call has left.
func (n Namespace) make() error {
	path := string(n)
	if err := n.Remove(); err != nil {
		return err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	// The kernel mounts a mount namespace only where that cannot propagate.
	if err := unix.Mount(path, path, "", unix.MS_BIND, ""); err != nil {
		return &fs.PathError{Op: "mount", Path: path, Err: err}
	}
	if err := unix.Mount("", path, "", unix.MS_PRIVATE, ""); err != nil {
		return &fs.PathError{Op: "mount", Path: path, Err: err}
	}
	// It also mounts only a namespace with a higher number than the mounter's. Linux 6.18
	// deals out the numbers to each CPU in batches, so there only some CPUs can make one.
	var allowed unix.CPUSet
	err := unix.SchedGetaffinity(0, &allowed)
	for cpu := 0; allowed.Count() > 0; cpu++ {
		if allowed.IsSet(cpu) {
			allowed.Clear(cpu)
			if err = n.makeOn(cpu); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ELOOP) {
				break
			}
		}
	}
	return err
}

func (n Namespace) makeOn(cpu int) error {
	var namespace *os.File
	err := thread.RunDisposable(func() (err error) {
		var only unix.CPUSet
		only.Set(cpu)
		_ = unix.SchedSetaffinity(0, &only) // Any CPU may do.
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if namespace, err = os.Open("/proc/thread-self/ns/mnt"); err != nil {
			return err
		}
		return emptyRoot(filepath.Dir(string(n)))
	})
	defer namespace.Close()
	if err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount("/proc/self/fd/"+strconv.Itoa(int(namespace.Fd())), string(n), "", unix.MS_BIND, ""))
}

// emptyRoot leaves the calling thread's new namespace with one empty file system, which it
// first mounts on dir. Copies of the host's mounts would keep their file systems busy.
func emptyRoot(dir string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := unix.Mount("tasklet", dir, "tmpfs", 0, "mode=700"); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := os.Chdir(dir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH))
}

// visit runs work inside the namespace. The caller must be locked to its thread, which
// has a working directory of its own afterwards.
func (n Namespace) visit(work func() error) error {
	home, err := os.Open("/proc/thread-self/ns/mnt")
	if err != nil {
		return err
	}
	defer home.Close()
	pins, err := os.Open(string(n))
	if err != nil {
		return err
	}
	defer pins.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Setns(int(pins.Fd()), unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("setns", err)
	}
	err = work()
	return errors.Join(err, os.NewSyscallError("setns", unix.Setns(int(home.Fd()), unix.CLONE_NEWNS)))
}

// Pin keeps the status of a unit's process. The caller must be locked to its thread, for good.
func (n Namespace) Pin(id runtime.ID, process proc.Handle) error {
	mount, err := mountOf(process)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return n.visit(func() error {
		path := "/" + string(id)
		if err := unix.Mknod(path, unix.S_IFREG|0o600, 0); err != nil && !errors.Is(err, unix.EEXIST) {
			return os.NewSyscallError("mknod", err)
		}
		return os.NewSyscallError("move_mount", unix.MoveMount(mount, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH))
	})
}

// Remove removes the namespace, and with it all pins. It need not exist.
func (n Namespace) Remove() error {
	if _, err := os.Lstat(string(n)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := mountfs.Unmount(string(n)); err != nil {
		return err
	}
	return os.Remove(string(n))
}

// Get returns a new handle of a unit's pinned process, or fs.ErrNotExist.
func (s *Set) Get(id runtime.ID) (proc.Handle, error) {
	fd, err := unix.Openat(int(s.root.Fd()), string(id), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open the pin of", Path: string(id), Err: err}
	}
	// If whoever made the file died before the mount, it is only a file.
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) == nil && stat.Type != unix.PID_FS_MAGIC {
		_ = unix.Close(fd)
		return -1, fs.ErrNotExist
	}
	return proc.Handle(fd), nil
}

// Unpin removes a unit's pin, if it has one. From another namespace, to unlink a file also unmounts what is on it.
func (s *Set) Unpin(id runtime.ID) { _ = unix.Unlinkat(int(s.root.Fd()), string(id), 0) }

// IDs names the units that have pins.
func (s *Set) IDs() ([]runtime.ID, error) {
	entries, err := os.ReadDir("/proc/self/fd/" + strconv.Itoa(int(s.root.Fd())))
	ids := make([]runtime.ID, len(entries))
	for i, entry := range entries {
		ids[i] = runtime.ID(entry.Name())
	}
	return ids, err
}

// Close leaves the pins.
func (s *Set) Close() { _ = s.root.Close() }
