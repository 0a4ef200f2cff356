//go:build linux

package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// killTimeout bounds the keeper's try at a unit's leftover processes. The
// daemon's removal of the workload does not give up.
const killTimeout = 10 * time.Second

// shortagePause is the wait for a descriptor to come free.
const shortagePause = 5 * time.Millisecond

// settle does the work of an exit on a goroutine of its own, for that may wait on a disk or a
// cgroup, and one unit must not hold up another. An upgrade waits for it. It needs h.mu.
func (h *host) settle(p *process, work func()) {
	settled := make(chan struct{})
	h.settling[p.unit] = settled
	go func() {
		defer close(settled)
		work()
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.settling[p.unit] == settled {
			delete(h.settling, p.unit)
		}
	}()
}

// handleExit is for a main process that has exited. exit is nil if its status could not be had.
//
// A unit usually ends with its main process. One that is being stopped does not:
// a shell dies of SIGTERM at once, while the database that it ran is still
// saving. Such a unit ends when its last process does, or its grace period is over.
func (h *host) handleExit(p *process, exit *runtime.Exit) {
	defer crashpoint.Around(crashpoint.Settle)()
	exitedAt := time.Now()
	if exit != nil && p.Exit == nil {
		// Without a pin only we have the status, and we may be killed before the unit ends.
		identity := p.Process
		identity.Exit = exit
		if err := h.table.SetProcess(p.unit, identity); err != nil && !errors.Is(err, runtime.ErrNotFound) {
			slog.Warn("cannot record an exit ahead of its outcome", "unit", p.unit, "error", err)
		}
	}
	if !h.inGracePeriod(p, exit, exitedAt) {
		h.finish(p, exit)
		return
	}
	go func() {
		wait.Poll(context.Background(), func() bool { return !h.inGracePeriod(p, exit, exitedAt) })
		h.mu.Lock()
		defer h.mu.Unlock()
		h.settle(p, func() { h.finish(p, exit) })
	}()
}

// inGracePeriod reports whether a unit has processes left that are to be waited for.
func (h *host) inGracePeriod(p *process, exit *runtime.Exit, exitedAt time.Time) bool {
	if p.Container != nil && p.Container.MainOnly {
		return false
	}
	stop, err := h.table.Stop(p.unit)
	switch {
	case err == nil:
		return !stop.Over(time.Now()) && h.populated(p)
	case errors.Is(err, record.ErrNoValue):
		// Somebody else is stopping it, as systemd does when the host shuts down. Nobody will tell us when time is up.
		terminated := exit != nil && exit.Signal == uint32(unix.SIGTERM)
		return terminated && time.Since(exitedAt) < p.Grace && h.populated(p)
	default:
		return false
	}
}

// populated takes a unit whose processes cannot be listed to have some.
func (h *host) populated(p *process) bool {
	if group, contained := h.group(p); contained {
		pids, err := group.Procs()
		return len(pids) > 0 || err != nil
	}
	return p.PID > 0 && unix.Kill(-p.PID, 0) == nil
}

// finish records the outcome, and only then ends what the process left behind. The
// order matters: systemd removes an empty scope, and the scope's OOM count with it.
func (h *host) finish(p *process, exit *runtime.Exit) {
	outcome := runtime.Outcome{FinishedAt: time.Now(), Exit: exit}
	outcome.OOM = h.finalOOM(p, exit)
	h.consoles.Finish(p.unit, exit) // whoever sees the outcome finds the log complete
	p.ended(outcome)
	h.unpin(p.unit)
	if group, contained := h.group(p); contained {
		go killAll(group)
	} else if p.PID > 0 {
		_ = unix.Kill(-p.PID, unix.SIGKILL)
	}
}

// Killable implements keepercore.Host.
func (*host) Killable(p record.Process) bool {
	stat, err := proc.ReadStat(p.PID)
	if err != nil {
		return !errors.Is(err, proc.ErrGone)
	}
	return stat.Birth == p.Birth && (!stat.Zombie || stat.Threads > 1)
}

// Kill implements keepercore.Host. It also reaches a main process that root has moved out of its workload.
func (h *host) Kill(p record.Process) {
	if p.Workload == "" {
		if p.PID > 0 {
			_ = unix.Kill(-p.PID, unix.SIGKILL)
		}
		return
	}
	group := h.boot.Cgroups.Find(p.Workload)
	// The main process comes first, or it might see a child die and exit with a status of its own.
	for proc.Shortage(proc.Signal(p.PID, p.Birth, unix.SIGKILL)) {
		time.Sleep(shortagePause)
	}
	killAll(group)
}

func killAll(group cgroup.Group) {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if err := group.Kill(ctx); err != nil {
		slog.Warn("cannot empty a cgroup", "error", err)
	}
}

func exitOf(status unix.WaitStatus) *runtime.Exit {
	if !status.Signaled() {
		return &runtime.Exit{Code: uint32(status.ExitStatus())}
	}
	name := unix.SignalName(status.Signal())
	if name == "" {
		name = fmt.Sprintf("SIG%d", status.Signal())
	}
	return &runtime.Exit{Signal: uint32(status.Signal()), SignalName: name}
}
