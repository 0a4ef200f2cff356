//go:build linux

package cni

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
	"golang.org/x/sys/unix"

	"tasklet/runtime/crashpoint"
	"tasklet/runtime/wait"
)

const (
	// orphanPatience is how long the plugins of a daemon that died are waited for.
	orphanPatience = 30 * time.Second
	pluginTimeout  = 3 * time.Minute
	// pluginGrace lets a plugin that is no longer wanted finish: half a lease may never be freed.
	pluginGrace = 10 * time.Second
)

// plugins runs one attachment's plugins. They inherit a lock, which they keep if
// the daemon dies: otherwise the next daemon's DEL could overtake their ADD,
// and the address would be leased for good.
type plugins struct {
	version.PluginDecoder
	lock *os.File
}

func takeTurn(ctx context.Context, dir string) (*plugins, error) {
	lock, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) { // so no ADD is under way; and on a full disk it could not be made
		return &plugins{}, nil
	} else if err != nil {
		return nil, err
	}
	for began := time.Now(); time.Since(began) < orphanPatience && unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; {
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return nil, errors.Join(ctx.Err(), lock.Close())
		}
	}
	return &plugins{lock: lock}, nil
}

// close unlocks first, in case a plugin has left a process of its own running.
func (p *plugins) close() {
	if p.lock != nil {
		_, _ = unix.Flock(int(p.lock.Fd()), unix.LOCK_UN), p.lock.Close()
	}
}

// FindInPath implements invoke.Exec.
func (*plugins) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}

// ExecPlugin implements invoke.Exec.
func (p *plugins) ExecPlugin(ctx context.Context, program string, input []byte, env []string) ([]byte, error) {
	defer crashpoint.Around(crashpoint.RunPlugin)()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	running, kill := context.WithTimeout(context.WithoutCancel(ctx), pluginTimeout)
	defer kill()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(pluginGrace, kill) })()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(running, program)
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &stdout, &stderr
	command.Env, command.ExtraFiles = env, []*os.File{p.lock}
	command.SysProcAttr, command.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	command.Cancel = func() error { return unix.Kill(-command.Process.Pid, unix.SIGKILL) }
	err := command.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return stdout.Bytes(), nil
	}
	var refusal types.Error
	if json.Unmarshal(stdout.Bytes(), &refusal) == nil && refusal.Msg != "" {
		return nil, &refusal
	}
	return nil, fmt.Errorf("%w: %.500s", cmp.Or(ctx.Err(), running.Err(), err), bytes.TrimSpace(stderr.Bytes()))
}
