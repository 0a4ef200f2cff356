//go:build linux

package pod

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/userns"
	"tasklet/runtime"
)

// pinWithUsers is pin for a pod with a user namespace. That must own the others, or
// the pod's root could not set up its network, or mount /sys and /dev/mqueue.
func (p Pod) pinWithUsers(config runtime.Pod) error {
	err := userns.With(config.Users, unix.CLONE_NEWNET|unix.CLONE_NEWUTS|unix.CLONE_NEWIPC, func(namespaces string) error {
		for _, namespace := range Own(config.Namespaces) {
			if err := Bind(filepath.Join(namespaces, string(namespace)), p.Pin(namespace)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.inside([]Namespace{Network, UTS}, func() error { return setUpNetwork(config) })
}

func checkUsers(shared runtime.Namespaces) error {
	switch {
	case shared.Users.IsZero():
		return nil
	case shared.HostNetwork || shared.HostIPC:
		return runtime.Refuse("a pod with a user namespace cannot share the host's network or IPC namespace")
	case !userns.Supported():
		return runtime.Refuse("user namespaces need Linux 5.19; leave hostUsers at true")
	}
	return nil
}

// giveToRoot has the pod's root own the files that its containers get.
func (p Pod) giveToRoot(users runtime.IDMappings) error {
	if users.IsZero() {
		return nil
	}
	uid, gid := users.Root()
	err := os.Chown(p.shm(), uid, gid)
	for _, name := range etcFiles {
		err = errors.Join(err, os.Chown(filepath.Join(p.Dir, name), uid, gid))
	}
	return errors.Join(err, OpenToRoot(p.Dir, users))
}

// OpenToRoot lets the root of a user namespace, and nobody else, pass through a unit's folder in the run
// folder. OCI runtimes have become that user when they look up a container's root, and some its mounts.
func OpenToRoot(dir string, users runtime.IDMappings) error {
	_, gid := users.Root()
	kind := filepath.Dir(dir)
	return errors.Join(os.Chmod(filepath.Dir(kind), 0o711), os.Chmod(kind, 0o711), os.Chown(dir, -1, gid), os.Chmod(dir, 0o710))
}

// pingGroups is the one sysctl whose value has IDs.
const pingGroups = "net/ipv4/ping_group_range"

// asHostGroups translates a range of the pod's groups, since we write it from outside the pod's user namespace.
func asHostGroups(text string, groups runtime.IDRange) string {
	var first, last uint32
	if _, err := fmt.Sscan(text, &first, &last); err != nil || first > last || first >= groups.Count {
		return "1 0" // This allows no group.
	}
	return fmt.Sprint(groups.Outside+first, " ", groups.Outside+min(last, groups.Count-1))
}

// asRoot runs work on this thread, which must be disposable, as the root of the pod's user namespace.
func asRoot(users runtime.IDMappings, work func() error) error {
	const unchanged = ^uintptr(0)
	uid, _ := users.Root()
	// The raw call changes only this thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged); errno != 0 {
		return errno
	}
	defer unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged) //nolint:errcheck // The real ID is still root.
	return work()
}
