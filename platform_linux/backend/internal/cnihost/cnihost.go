//go:build linux

// Package cnihost runs CNI plugins as Linux needs. It runs in taskletd.
package cnihost

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime/wait"
)

// Host implements cni.Host.
type Host struct{}

// Shortage implements cni.Host.
func (Host) Shortage(err error) bool { return proc.Shortage(err) }

// Lock implements cni.Host.
func (Host) Lock(ctx context.Context, dir string) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return nil, errors.Join(ctx.Err(), lock.Close())
		}
	}
	return lock, nil
}

// Unlock implements cni.Host. A close would not be enough if a plugin has left a process of its own running.
func (Host) Unlock(lock *os.File) {
	_ = unix.Flock(int(lock.Fd()), unix.LOCK_UN)
	_ = lock.Close()
}

// Prepare implements cni.Host. A plugin gets a process group, so that its own children are killed with it.
func (Host) Prepare(command *exec.Cmd, lock *os.File) {
	command.ExtraFiles = []*os.File{lock}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return unix.Kill(-command.Process.Pid, unix.SIGKILL) }
}
