//go:build linux

package containers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// treePath is where the source of a container's Mount of that index is copied to.
func (m *Manager) treePath(id runtime.ID, index int) string {
	return filepath.Join(m.Bundle(id), treePrefix+strconv.Itoa(index))
}

// MountSandboxPaths completes the mounts whose source is in the sandbox, which Prepare came too early
// for: a fetch may make that source. It may also make a link to the host's files, so none is followed.
func (m *Manager) MountSandboxPaths(id runtime.ID, bundle Bundle, launch runtime.Launch) error {
	for i, mount := range launch.Container.Mounts {
		if !mount.InSandbox {
			continue
		}
		sandbox, err := filepath.EvalSymlinks(launch.Sandbox)
		if err != nil {
			return err
		}
		mount.Source = filepath.Join(sandbox, mount.Source)
		makeWithoutLinks(mount.Source, int(bundle.UID), int(bundle.GID))
		if _, err := treeWithoutLinks(mount, m.treePath(id, i)); err != nil {
			return err
		}
	}
	return nil
}

// makeWithoutLinks makes the folders of an absolute path that are missing, and gives those to an
// owner. It stops at a link or any other obstacle, which whoever then opens the path reports.
func makeWithoutLinks(path string, uid, gid int) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open("/", flags, 0)
	for name := range strings.FieldsFuncSeq(filepath.Clean(path), func(r rune) bool { return r == os.PathSeparator }) {
		if err != nil {
			return
		}
		parent := dir
		dir, err = unix.Openat(parent, name, flags, 0)
		if errors.Is(err, fs.ErrNotExist) {
			if unix.Mkdirat(parent, name, 0o755) == nil {
				_ = unix.Fchownat(parent, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
			}
			dir, err = unix.Openat(parent, name, flags, 0)
		}
		_ = unix.Close(parent)
	}
	if err == nil {
		_ = unix.Close(dir)
	}
}
