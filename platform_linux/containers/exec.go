//go:build linux

package containers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/launcher"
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

// Exec implements runtime.Containers.Exec.
func (r Running) Exec(ctx context.Context, argv []string, streams runtime.Streams) (int, error) {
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
	if err := r.writeProcess(process, argv, streams.Terminal); err != nil {
		return 0, err
	}
	args := []string{"exec", "--process", process, "--pid-file", pidFile}
	if streams.Terminal {
		args = append(args, "--tty")
	}
	line := append(commandLine(r.Container, dir, args...), string(r.ID))
	command := exec.Command(line[0], line[1:]...)
	// In its own session it gets no Ctrl-C that is meant for the daemon.
	command.Env, command.SysProcAttr = runtimeEnv, &syscall.SysProcAttr{Setsid: true}
	start := startWithPipes
	if streams.Terminal {
		start = startWithTerminal
	}
	wait, err := start(command, streams)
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
		return 0, launcher.RuntimeError(line[0], filepath.Join(dir, launcher.RuntimeLog))
	} else if !command.ProcessState.Exited() {
		return 0, fmt.Errorf("%s ended early: %v", line[0], command.ProcessState)
	}
	return command.ProcessState.ExitCode(), nil
}

// writeProcess describes a process like the container's main one.
func (r Running) writeProcess(path string, argv []string, terminal bool) error {
	var spec struct{ Process specs.Process }
	text, err := os.ReadFile(filepath.Join(r.Bundle, specFile))
	if err := cmp.Or(err, json.Unmarshal(text, &spec)); err != nil {
		return fmt.Errorf("cannot read the container's spec: %w", err)
	}
	if spec.Process.Args, spec.Process.Terminal = argv, terminal; terminal {
		spec.Process.Env = runtime.LastOfEach(append([]string{"TERM=xterm"}, spec.Process.Env...))
	}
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

func startWithPipes(command *exec.Cmd, streams runtime.Streams) (wait func(), err error) {
	command.Stdout, command.Stderr = streams.Out, streams.Err
	if streams.In != nil {
		input, err := command.StdinPipe()
		if err != nil {
			return nil, err
		}
		go func() {
			_, _ = io.Copy(input, streams.In)
			_ = input.Close()
		}()
	}
	return func() { _ = command.Wait() }, command.Start()
}

// startWithTerminal gives the runtime a terminal, which it joins to the process's own.
func startWithTerminal(command *exec.Cmd, streams runtime.Streams) (wait func(), err error) {
	master, slave, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer slave.Close()
	// Until the runtime has taken over, early input must be neither echoed nor edited.
	modes, err := unix.IoctlGetTermios(int(slave.Fd()), unix.TCGETS)
	if err == nil {
		modes.Lflag &^= unix.ECHO | unix.ICANON | unix.ISIG
		err = unix.IoctlSetTermios(int(slave.Fd()), unix.TCSETS, modes)
	}
	command.Stdin, command.Stdout, command.Stderr, command.SysProcAttr.Setctty = slave, slave, slave, true
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, errors.Join(err, master.Close())
	}
	return func() {
		defer master.Close()
		over := make(chan struct{})
		defer close(over)
		go followResizes(master, streams.Resize, over)
		if streams.In != nil {
			go func() { _, _ = io.Copy(master, streams.In) }()
		}
		if _, err := io.Copy(cmp.Or(streams.Out, io.Discard), master); !errors.Is(err, unix.EIO) {
			_ = master.Close() // the client has gone: hang up
		}
		_ = command.Wait()
	}, nil
}

func followResizes(master *os.File, sizes <-chan runtime.TerminalSize, over <-chan struct{}) {
	raw, err := master.SyscallConn()
	for err == nil {
		select {
		case size, open := <-sizes:
			if !open {
				return
			}
			err = raw.Control(func(fd uintptr) {
				_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Height, Col: size.Width})
			})
		case <-over:
			return
		}
	}
}
