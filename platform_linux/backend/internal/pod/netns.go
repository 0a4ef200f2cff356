//go:build linux

package pod

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/mountfs"
)

// netnsDir is where `ip netns` keeps network namespaces. The agents of network
// add-ons run in containers that mount this folder, and can reach a namespace nowhere else.
const netnsDir = "/var/run/netns"

func (p Pod) publicNetns() string { return filepath.Join(netnsDir, "tasklet-"+string(p.ID)) }

// publishNetns has the network namespace pinned in netnsDir, with a link to that in the pod's folder.
func (p Pod) publishNetns() error {
	if err := shareNetnsDir(); err != nil {
		return err
	}
	return os.Symlink(p.publicNetns(), filepath.Join(p.Dir, string(Network)))
}

var sharingNetnsDir sync.Mutex

// shareNetnsDir makes the folder a shared mount, as `ip netns add` does. If that came
// later it would cover our pins with copies, and the covered ones could never be unmounted.
func shareNetnsDir() error {
	sharingNetnsDir.Lock()
	defer sharingNetnsDir.Unlock()
	if err := os.MkdirAll(netnsDir, 0o755); err != nil {
		return err
	}
	share := func() error { return os.NewSyscallError("mount", unix.Mount("", netnsDir, "", unix.MS_SHARED, "")) }
	if err := share(); !errors.Is(err, unix.EINVAL) { // That error says that it is not a mount yet.
		return err
	}
	if err := unix.Mount(netnsDir, netnsDir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	return share()
}

func (p Pod) removePublicNetns() error {
	path := p.publicNetns()
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := mountfs.Unmount(path); err != nil {
		return err
	}
	return os.Remove(path)
}
