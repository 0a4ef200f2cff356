//go:build windows

// Package cnihost runs CNI plugins as Windows needs. It runs in taskletd.
package cnihost

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"tasklet/runtime/wait"
)

// Host implements cni.Host.
type Host struct{}

// Shortage implements cni.Host. Windows has no limit on a process's handles that a daemon would meet.
func (Host) Shortage(error) bool { return false }

// Lock implements cni.Host. The lock is a file that is open and not shared, which lasts while any process has the handle.
func (Host) Lock(ctx context.Context, dir string) (*os.File, error) {
	path := filepath.Join(dir, "lock")
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	inherited := &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), InheritHandle: 1}
	for {
		handle, err := windows.CreateFile(name, windows.GENERIC_READ, 0, inherited, windows.OPEN_ALWAYS, windows.FILE_ATTRIBUTE_NORMAL, 0)
		switch {
		case err == nil:
			return os.NewFile(uintptr(handle), path), nil
		case !errors.Is(err, windows.ERROR_SHARING_VIOLATION):
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		case !wait.Sleep(ctx, 10*time.Millisecond):
			return nil, ctx.Err()
		}
	}
}

// Unlock implements cni.Host.
func (Host) Unlock(lock *os.File) { _ = lock.Close() }

// Prepare implements cni.Host.
func (Host) Prepare(command *exec.Cmd, lock *os.File) {
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
	if lock != nil {
		command.SysProcAttr.AdditionalInheritedHandles = []syscall.Handle{syscall.Handle(lock.Fd())}
	}
}
