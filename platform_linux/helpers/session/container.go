//go:build linux

package session

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/platform_linux/protocol/sessionapi"
)

// containerExec is a command in a container.
type containerExec struct {
	sessionapi.ContainerExec
	family family
	// mounts is the namespace in which the OCI runtime runs, or nil for ours.
	mounts *os.File
	// processes tells those of the exec from the container's others.
	processes cgroup.Exec
}

func newContainerExec(plan sessionapi.ContainerExec, family family, mounts *os.File) *containerExec {
	return &containerExec{ContainerExec: plan, family: family, mounts: mounts, processes: cgroup.Exec{Mark: proc.MarkDescendants()}}
}

// start has the OCI runtime start the command and exit, which makes the command our child.
// A runtime that stayed would copy the streams, and wait for all who hold them open.
func (c *containerExec) start(ctx context.Context, terminal bool, ends *streams) (pid int, err error) {
	dir, err := os.MkdirTemp(c.Bundle, "exec-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	process := filepath.Join(dir, "process.json")
	if err := os.WriteFile(process, c.Process, 0o600); err != nil {
		return 0, err
	}
	flags := append([]string{"--process", process}, c.Flags...)
	if terminal {
		err = c.runWithTerminal(ctx, dir, flags, ends)
	} else {
		err = c.runRuntime(ctx, dir, flags, ends)
	}
	if err != nil {
		return 0, err
	}
	if c.processes.Leader, err = launchapi.ReadPID(filepath.Join(dir, launchapi.PIDFile)); err != nil {
		return 0, fmt.Errorf("the OCI runtime did not say what it started: %w", err)
	}
	if c.RaiseOOMScore {
		// OCI runtimes give an exec the container's score, whatever they are told.
		pids, _ := c.Group.ProcessesOf(c.processes)
		for _, pid := range pids {
			_ = proc.SetOOMScore(pid, proc.MaxOOMScore)
		}
	}
	return c.processes.Leader, nil
}

func (c *containerExec) runRuntime(ctx context.Context, dir string, flags []string, ends *streams) error {
	log := filepath.Join(dir, launchapi.RuntimeLog)
	argv := slices.Concat(c.Runtime,
		[]string{"--log", log, "--log-format", "json", "exec", "--detach", "--pid-file", filepath.Join(dir, launchapi.PIDFile)},
		flags, []string{string(c.ID)})
	program, release := launchapi.ProtectRuntime(argv[0])
	defer func() { go release() }() // The kernel takes a while to let go of a mount.
	pid, err := c.fork(program, argv, &syscall.ProcAttr{Env: c.Env, Files: ends.descriptors()})
	if err != nil {
		return fmt.Errorf("cannot run %s: %w", argv[0], err)
	}
	status, err := c.family.awaitOnly(ctx, pid)
	switch {
	case err != nil:
		return err
	case status.Signaled():
		return fmt.Errorf("%s was ended by the signal %q", filepath.Base(argv[0]), status.Signal())
	case status.ExitStatus() != 0:
		return launchapi.RuntimeError(argv[0], log)
	}
	return nil
}

// fork starts the runtime in its mount namespace and v1 cgroups. It is born there, of a thread that then ends.
func (c *containerExec) fork(program string, argv []string, attributes *syscall.ProcAttr) (pid int, err error) {
	if len(c.Enter) == 0 && c.mounts == nil {
		return syscall.ForkExec(program, argv, attributes)
	}
	err = thread.RunDisposable(func() (err error) {
		if err := cgroup.MoveThread(c.Enter); err != nil {
			return err
		}
		if err := enterMounts(c.mounts); err != nil {
			return err
		}
		pid, err = syscall.ForkExec(program, argv, attributes)
		return err
	})
	return pid, err
}

// runWithTerminal takes the terminal that the runtime makes in the container.
func (c *containerExec) runWithTerminal(ctx context.Context, dir string, flags []string, ends *streams) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	path := sessionapi.SocketPath(folder, "terminal")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := c.runRuntime(ctx, dir, append(flags, "--tty", "--console-socket", path), ends); err != nil {
		return err
	}
	master, err := consoleapi.ReceiveTerminal(listener, time.Now().Add(5*time.Second))
	if err != nil {
		return err
	}
	ends.useTerminal(master)
	return nil
}

// kill ends the exec's processes. Those that have lost their parent are the
// container's first process's children and not ours, so they are looked for in its cgroup.
func (c *containerExec) kill() {
	if c.processes.Leader == 0 {
		c.family.killAll() // The runtime may still be at work.
	}
	_ = c.Group.KillExec(c.processes)
	c.family.killAll()
}
