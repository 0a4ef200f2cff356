//go:build linux

package containers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/oci"
	"tasklet/platform_linux/stdio"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

const (
	// Each exec has a folder in the bundle. Its name says whether it has a
	// deadline, which the next daemon must then enforce.
	timedExec, openExec = "exec-timed-", "exec-open-"
	// execPatience is how long an unwanted exec is given to show its PID, and then to end.
	execPatience = 2 * time.Second
)

// Running is a container that has started.
type Running struct {
	ID runtime.ID
	record.Container
	Group cgroup.Group
}

// Exec implements runtime.Sessions.Exec.
func (r Running) Exec(ctx context.Context, launch runtime.Launch, streams runtime.Streams) (int, error) {
	prefix := openExec
	if _, timed := ctx.Deadline(); timed {
		prefix = timedExec
	}
	dir, err := os.MkdirTemp(r.Bundle, prefix)
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	process, pidFile := filepath.Join(dir, "process.json"), filepath.Join(dir, launcher.PIDFile)
	if err := r.writeProcess(process, launch, streams.Terminal); err != nil {
		return 0, err
	}
	args := []string{"exec", "--process", process, "--pid-file", pidFile}
	if streams.Terminal {
		args = append(args, "--tty")
	}
	if r.pausesInUpdates() {
		args = append(args, "--ignore-paused") // the exec then waits
	}
	line := append(commandLine(r.Container, dir, args...), string(r.ID))
	command := exec.Command(line[0], line[1:]...)
	// In its own session it gets no Ctrl-C that is meant for the daemon.
	command.Env, command.SysProcAttr = runtimeEnv, &syscall.SysProcAttr{Setsid: true}
	wait, err := stdio.StartRelay(ctx, command, streams)
	if err != nil {
		return 0, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
	case <-ctx.Done():
		r.abandon(pidFile, command, done)
		return 0, ctx.Err()
	}
	if _, err := os.Stat(pidFile); err != nil && !command.ProcessState.Success() {
		return 0, runtime.Refuse("%w", launcher.RuntimeError(line[0], filepath.Join(dir, launcher.RuntimeLog)))
	} else if !command.ProcessState.Exited() {
		return 0, fmt.Errorf("%s ended early: %v", line[0], command.ProcessState)
	}
	return command.ProcessState.ExitCode(), nil
}

// pausesInUpdates is true of runc with systemd on cgroup v1, which freezes a container while it sets its limits.
func (r Running) pausesInUpdates() bool {
	return filepath.Base(r.Runtime[0]) == "runc" && slices.Contains(r.Runtime, systemdFlag) && cgroup.Mounted("freezer")
}

// writeProcess describes a process like the container's main one.
func (r Running) writeProcess(path string, launch runtime.Launch, terminal bool) error {
	var spec struct{ Process specs.Process }
	text, err := os.ReadFile(filepath.Join(r.Bundle, specFile))
	if err := cmp.Or(err, json.Unmarshal(text, &spec)); err != nil {
		return fmt.Errorf("cannot read the container's spec: %w", err)
	}
	if spec.Process.Args, spec.Process.Terminal = oci.Command(launch), terminal; terminal {
		spec.Process.Env = append([]string{"TERM=xterm"}, spec.Process.Env...)
	}
	spec.Process.Env = runtime.LastOfEach(append(spec.Process.Env, launch.Env...))
	text, err = json.Marshal(spec.Process)
	return cmp.Or(err, os.WriteFile(path, text, 0o600))
}

// abandon kills an exec's processes, and then the runtime.
func (r Running) abandon(pidFile string, command *exec.Cmd, done <-chan struct{}) {
	for began, ended := time.Now(), false; ; {
		if pid, err := launcher.ReadPID(pidFile); err == nil {
			r.killSession(pid)
			break
		} else if ended || time.Since(began) > execPatience {
			break
		}
		select {
		case <-done:
			ended = true
		case <-time.After(2 * time.Millisecond):
		}
	}
	// The runtime reaps the process, if it is given the time.
	impatience := time.AfterFunc(execPatience/4, func() { _ = command.Process.Kill() })
	defer impatience.Stop()
	select {
	case <-done:
	case <-time.After(execPatience):
	}
}

func (r Running) killSession(leader int) {
	if err := r.Group.KillSession(leader); err != nil {
		slog.Warn("cannot kill an exec", "unit", r.ID, "error", err)
	}
}

// EndOrphanedExecs kills those of an earlier daemon that had a deadline: their
// callers are gone, and nobody else would. It must precede any Exec.
func (r Running) EndOrphanedExecs() {
	entries, _ := os.ReadDir(r.Bundle)
	for _, entry := range entries {
		dir := filepath.Join(r.Bundle, entry.Name())
		if strings.HasPrefix(entry.Name(), timedExec) {
			if pid, err := launcher.ReadPID(filepath.Join(dir, launcher.PIDFile)); err == nil {
				r.killSession(pid)
			}
		} else if !strings.HasPrefix(entry.Name(), openExec) {
			continue
		}
		_ = os.RemoveAll(dir)
	}
}
