//go:build linux

// Package service is how taskletd meets the host as a service. It makes the API
// socket or takes it from systemd, and tells systemd that the daemon is well.
package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen makes a socket that only our own user can connect to. It replaces one
// that a dead daemon left, and nothing else.
func Listen(path string) (net.Listener, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("the path %s is too long for a socket; choose a shorter --socket", path)
	}
	if info, err := os.Lstat(path); err == nil {
		conn, err := net.Dial("unix", path)
		if err == nil {
			_ = conn.Close()
		}
		if info.Mode().Type() != fs.ModeSocket || !errors.Is(err, unix.ECONNREFUSED) {
			return nil, fmt.Errorf("%s is in use, or is not a socket; choose another --socket", path)
		}
		_ = os.Remove(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return nil, err
	}
	// The file takes the socket's mode, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	return config.Listen(context.Background(), "unix", path)
}
