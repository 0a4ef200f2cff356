//go:build linux

package containers

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/signal"
	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// userOf picks the USER[:GROUP] to look up in the image.
func userOf(launch runtime.Launch, imageUser string) string {
	userOnly, _, _ := strings.Cut(imageUser, ":")
	if launch.Container.KeepImageGroup && sameUser(launch.User, userOnly) {
		return imageUser
	}
	return cmp.Or(launch.User, imageUser)
}

func sameUser(a, b string) bool {
	idA, errA := strconv.Atoi(a)
	idB, errB := strconv.Atoi(b)
	return a == b || errA == nil && errB == nil && idA == idB
}

// stopSignalOf passes over an image's STOPSIGNAL that names no signal, since containerd starts
// such an image. One that the launch names must be right.
func stopSignalOf(given, ofImage string) string {
	if _, err := signal.ParseSignal(ofImage); err != nil {
		ofImage = "SIGTERM"
	}
	return cmp.Or(given, ofImage)
}

// clearMountPoints removes from a container's files what the OCI runtime could not mount on, as
// Docker does. An image that was made from a host's files may have a link for /etc/resolv.conf
// that leads nowhere, or one for /dev.
func clearMountPoints(root string) error {
	remove := func(path string, isWrong func(fs.FileMode) bool) error {
		if info, err := os.Lstat(path); err == nil && isWrong(info.Mode()) {
			return os.RemoveAll(path)
		}
		return nil
	}
	for _, folder := range kernelFolders {
		if err := remove(filepath.Join(root, folder), func(mode fs.FileMode) bool { return !mode.IsDir() }); err != nil {
			return err
		}
	}
	etc := filepath.Join(root, resolveIn(root, "/etc"))
	for _, name := range []string{"hosts", "hostname", "resolv.conf"} {
		if err := remove(filepath.Join(etc, name), func(mode fs.FileMode) bool { return !mode.IsRegular() }); err != nil {
			return err
		}
	}
	return nil
}

// makeLinkTargets makes the mount points that the image's links lead to. runc would make them, but
// crun fails at a link that leads nowhere.
func makeLinkTargets(root string, mounts []runtime.Mount) {
	for _, mount := range mounts {
		point := filepath.Join(root, resolveIn(root, mount.Target))
		source, err := os.Stat(mount.Source)
		if err != nil || point == filepath.Join(root, mount.Target) {
			continue
		}
		// If these fail, the OCI runtime says why it cannot mount there.
		if source.IsDir() {
			_ = os.MkdirAll(point, 0o755)
		} else if os.MkdirAll(filepath.Dir(point), 0o755) == nil {
			_ = unix.Mknod(point, unix.S_IFREG|0o644, 0)
		}
	}
}
