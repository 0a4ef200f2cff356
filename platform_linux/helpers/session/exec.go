//go:build linux

package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/platform_linux/protocol/sessionapi"
)

// signalBase is added to the number of the signal that ended a command, as a shell does.
const signalBase = 128

// exec runs the command, and returns its exit code once the session has all its output.
// If ctx ends first, it kills the command with all that it started, and returns ctx's error.
func (s *session) exec(ctx context.Context, plan sessionapi.Plan, ends *streams) (code int, err error) {
	if err := ends.open(plan); err != nil {
		return 0, err
	}
	family := adoptOrphans()
	defer family.release()

	var pid int
	kill := family.killAll
	if plan.Container == nil {
		pid, err = startOnHost(ctx, *plan.Host, ends)
	} else {
		inside := newContainerExec(*plan.Container, family, s.mounts.prepare(*plan.Container))
		kill = inside.kill
		pid, err = inside.start(ctx, plan.Terminal, ends)
	}
	if err != nil {
		kill()
		return 0, cmp.Or(ctx.Err(), err)
	}
	ends.connect(s)
	defer ends.drain()
	defer close(s.exited)

	status, err := family.await(ctx, pid)
	// In a unit without a workload, nothing else would end what the exec leaves.
	if err != nil || plan.Host != nil && plan.Host.Workload == "" {
		kill()
	}
	if status.Signaled() {
		return signalBase + int(status.Signal()), err
	}
	return status.ExitStatus(), err
}

// startOnHost starts a launcher, which enters the unit and becomes the command.
func startOnHost(ctx context.Context, plan launchapi.Plan, ends *streams) (pid int, err error) {
	text, err := json.Marshal(plan)
	if err != nil {
		return 0, err
	}
	launcher, socket, err := launchapi.NewConn()
	if err != nil {
		return 0, err
	}
	defer launcher.Close()
	pid, err = launchapi.SpawnWith(ends.descriptors(), int(socket.Fd()))
	_ = socket.Close()
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, launcher.Close)()
	report, err := launcher.Exchange(text)
	if report.Error != "" {
		err = errors.New(report.Error)
	}
	return pid, err
}

// family is our children, and the orphans of our descendants. None can get away
// from a subreaper, except to the first process of another PID namespace.
type family struct {
	exits chan os.Signal
}

func adoptOrphans() family {
	f := family{exits: make(chan os.Signal, 1)}
	signal.Notify(f.exits, unix.SIGCHLD)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	return f
}

// await reaps all children that exit, until the one with that PID has.
func (f family) await(ctx context.Context, pid int) (unix.WaitStatus, error) {
	return f.awaitAmong(ctx, pid, -1)
}

// awaitOnly leaves the other children's statuses for later.
func (f family) awaitOnly(ctx context.Context, pid int) (unix.WaitStatus, error) {
	return f.awaitAmong(ctx, pid, pid)
}

func (f family) awaitAmong(ctx context.Context, pid, among int) (unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		reaped, err := unix.Wait4(among, &status, unix.WNOHANG, nil)
		switch {
		case err != nil:
			return 0, os.NewSyscallError("wait4", err)
		case reaped == pid:
			return status, nil
		case reaped > 0:
			continue
		}
		select {
		case <-f.exits:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// killAll signals only our own children, whose PIDs cannot be reused until we
// reap them. Their children then become ours.
func (family) killAll() {
	for {
		children := proc.ChildrenOf(os.Getpid())
		if len(children) == 0 {
			return
		}
		for _, pid := range children {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		for _, pid := range children {
			_, _ = unix.Wait4(pid, nil, 0, nil)
		}
	}
}

// childless reports whether we have no child, living or dead.
func childless() bool {
	return errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD)
}

// release has the kernel reap whatever the command has left, when that exits.
func (family) release() {
	signal.Ignore(unix.SIGCHLD)
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			return
		}
	}
}
