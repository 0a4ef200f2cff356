//go:build linux

package service

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Link makes path lead to our socket. It replaces a socket that nobody listens
// on, and nothing else. containerd replaces the link in turn whenever it starts.
func Link(path, socket string) error {
	if target, _ := os.Readlink(path); target == socket {
		return nil
	}
	if info, err := os.Lstat(path); err == nil {
		conn, err := net.Dial("unix", path)
		if err == nil {
			_ = conn.Close()
		}
		isSocket := info.Mode()&(fs.ModeSocket|fs.ModeSymlink) != 0
		if !isSocket || !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("%s is in use", path)
		}
		_ = os.Remove(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return err
	}
	return os.Symlink(socket, path)
}

// Unlink undoes Link.
func Unlink(path, socket string) error {
	if target, _ := os.Readlink(path); target != socket {
		return nil
	}
	return os.Remove(path)
}
