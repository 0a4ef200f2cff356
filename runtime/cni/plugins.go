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
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"tasklet/runtime/capped"
	"tasklet/runtime/crashpoint"
)

const (
	// orphanTimeout is how long the plugins of a daemon that died are waited for.
	orphanTimeout = 30 * time.Second
	pluginTimeout = 3 * time.Minute
	// pluginGrace lets a plugin that is no longer wanted finish: half a lease may never be freed.
	pluginGrace = 10 * time.Second
	// maxPluginOutputBytes is a hundred times a result with several addresses and routes.
	maxPluginOutputBytes = 256 << 10
)

// Host is what differs by OS in running a plugin.
type Host interface {
	// Shortage reports whether an error says only that this process is short of something for now.
	Shortage(err error) bool
	// Lock takes the lock of an attachment's directory. It waits until ctx ends.
	Lock(ctx context.Context, dir string) (*os.File, error)
	Unlock(lock *os.File)
	// Prepare has a plugin inherit the lock, which may be nil.
	Prepare(command *exec.Cmd, lock *os.File)
}

// Plugins runs one attachment's plugins. They inherit a lock, which they keep if
// the daemon dies: otherwise the next daemon's DEL could overtake their ADD,
// and the address would be leased for good.
type Plugins struct {
	version.PluginDecoder
	Host Host
	lock *os.File
}

func takeTurn(ctx context.Context, host Host, dir string) (*Plugins, error) {
	waiting, cancel := context.WithTimeout(ctx, orphanTimeout)
	defer cancel()
	lock, err := host.Lock(waiting, dir)
	switch {
	case errors.Is(err, fs.ErrNotExist): // So no ADD is under way. On a full disk the directory could not be made.
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil: // A plugin that hangs must not keep a pod for ever.
	case err != nil:
		return nil, err
	}
	return &Plugins{Host: host, lock: lock}, nil
}

func (p *Plugins) close() {
	if p.lock != nil {
		p.Host.Unlock(p.lock)
	}
}

// FindInPath implements invoke.Exec.
func (*Plugins) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}

// ExecPlugin implements invoke.Exec.
func (p *Plugins) ExecPlugin(ctx context.Context, program string, input []byte, env []string) ([]byte, error) {
	defer crashpoint.Around(crashpoint.RunPlugin)()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	running, kill := context.WithTimeout(context.WithoutCancel(ctx), pluginTimeout)
	defer kill()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(pluginGrace, kill) })()
	stdout := capped.Buffer{Max: maxPluginOutputBytes}
	stderr := capped.Buffer{Max: maxPluginOutputBytes}
	command := exec.CommandContext(running, program)
	command.Stdin = bytes.NewReader(input)
	command.Stdout = &stdout
	command.Stderr = &stderr
	command.Env = env
	command.WaitDelay = time.Second
	p.Host.Prepare(command, p.lock)
	err := command.Run()
	if stdout.Dropped > 0 {
		return nil, fmt.Errorf("%s printed more than the limit of %d KiB; a plugin's log belongs on its standard error", program, maxPluginOutputBytes>>10)
	}
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return stdout.Bytes, nil
	}
	var refusal types.Error
	if json.Unmarshal(stdout.Bytes, &refusal) == nil && refusal.Msg != "" {
		return nil, &refusal
	}
	return nil, fmt.Errorf("%w: %.500s", cmp.Or(ctx.Err(), running.Err(), err), bytes.TrimSpace(stderr.Bytes))
}
