//go:build linux

package backend

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/containers"
	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/holderapi"
	"tasklet/runtime"
	"tasklet/runtime/keeperlink"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

func (h host) StopWorkload(ctx context.Context, rec record.Record, how runtime.StopMode) (err error) {
	// The main process may have exited with the outcome not yet written. The rest
	// of the unit gets the signal all the same.
	alive := rec.Untracked || h.handles.alive(rec)
	switch c := rec.Container(); {
	case how == runtime.Forced:
		err = h.kill(ctx, rec)
	case c == nil:
		err = h.terminate(rec)
	default:
		containers.AwaitCommand(ctx, rec.PID)
		if alive && !c.MainOnly && oci.WellKnown(c.Runtime[0]) {
			h.holdPIDNamespace(ctx, rec)
		}
		err = h.send(rec, unix.Signal(c.StopSignal), !c.MainOnly)
	}
	if err == nil && !alive {
		err = runtime.ErrNotRunning
	}
	return err
}

// terminate sends the stop signal to every process of a unit without an image.
func (h host) terminate(rec record.Record) error {
	code := unix.SIGTERM
	if rec.Process != nil && rec.Process.StopSignal != 0 {
		code = unix.Signal(rec.Process.StopSignal)
	}
	if rec.Workload == "" || rec.Untracked { // The kernel signals a process group in one step.
		return h.tree(rec).Signal(code)
	}
	group := h.cgroups.Find(rec.Workload)
	disposition := proc.DispositionOf(rec.PID, code)
	listed, err := group.Procs()
	err = errors.Join(err, group.SignalEach(listed, code))
	// A new child of a process with a handler may be the one that is to do the cleaning up.
	if !disposition.Caught && !disposition.Ignored {
		// Our caller is waiting to record that the signal was sent, so that a crash does not repeat it.
		go h.terminateOrphans(rec.ID, group, listed, code)
	}
	return err
}

// terminateOrphans is for a main process that forked between the listing and its
// signal, as a shell that has just started does. That child would sit out the
// grace period unaware. A shell blocks signals while it forks, so it has forked
// its last only when it is dead.
func (h host) terminateOrphans(id runtime.ID, group cgroup.Group, listed []int, code unix.Signal) {
	dying, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if !wait.Poll(dying, func() bool { return !h.stillAlive(id) }) {
		return
	}
	members, _ := group.Members()
	for pid, stat := range members {
		_, signalled := slices.BinarySearch(listed, pid)
		if _, hasParent := members[stat.Parent]; !signalled && !hasParent {
			_ = proc.Signal(pid, stat.Birth, code) // The end of the grace period reaches it in any case.
		}
	}
}

// kill also reaches a main process that root has moved out of its workload.
func (h host) kill(ctx context.Context, rec record.Record) error {
	return errors.Join(h.tree(rec).Kill(ctx), h.handles.signal(rec.ID, unix.SIGKILL))
}

// holdPIDNamespace keeps a container's other processes alive past the exit of
// its main one. The stop goes on if that cannot be had.
func (h host) holdPIDNamespace(ctx context.Context, rec record.Record) {
	hold := holderapi.Hold{PID: rec.PID, Birth: rec.Process.Birth, Group: h.cgroups.Find(rec.Workload)}
	// In the keeper's cgroup the holder outlives a restart of our service. A stop must not wait long for a keeper.
	bounded, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = h.Keeper.Do(bounded, func(k *keeperlink.Peer) error {
		hold.Cgroups = h.cgroups.Beside(k.PID)
		return nil
	})
	if err := hold.Start(ctx, h.containers.KeeperProgram); err != nil {
		slog.Warn("a container's other processes will end with its main process", "unit", rec.ID, "error", err)
	}
}
