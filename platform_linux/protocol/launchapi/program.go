//go:build linux

package launchapi

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ProtectRuntime returns a path by which to run an OCI runtime, which is good until release is called.
//
// A container could overwrite the runtime's program through /proc/PID/exe (CVE-2019-5736). Against that,
// crun first executes itself again from a read-only mount that is attached nowhere. If it finds that it runs
// from such a mount already, it saves loading itself twice. It makes that check itself, so where
// the path is returned unchanged, it is as well protected.
func ProtectRuntime(program string) (path string, release func()) {
	if filepath.Base(program) != "crun" || !isELF(program) {
		return program, func() {}
	}
	mount, err := unix.OpenTree(unix.AT_FDCWD, program, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return program, func() {}
	}
	release = func() { _ = unix.Close(mount) }
	if unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}) != nil {
		return program, release
	}
	// The path is not through /proc/self, since a new child renumbers its descriptors.
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), mount), release
}

// isELF is false for a script that wraps the runtime, and needs its own path.
func isELF(program string) bool {
	const elfMagic = "\x7fELF"
	file, err := os.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	magic := make([]byte, len(elfMagic))
	_, err = io.ReadFull(file, magic)
	return err == nil && string(magic) == elfMagic
}
