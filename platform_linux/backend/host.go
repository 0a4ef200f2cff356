//go:build linux

package backend

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// host implements lifecycle.OS.
type host struct{ *Backend }

func (h host) Workload(def runtime.Definition) (string, error) { return h.driver.Workload(def) }
func (h host) Alive(rec record.Record) bool                    { return h.handles.alive(rec) }
func (h host) Forget(id runtime.ID)                            { h.handles.drop(id) }

func (h host) Attend(ctx context.Context, rec record.Record) {
	if rec.Process.Streams() != nil {
		h.handles.holdConsole(ctx, h.consoles, rec.ID)
	}
	if rec.Container() != nil && !h.listed.Load() {
		h.asContainer(rec).EndOrphanedExecs()
	}
}

func (h host) Halt(ctx context.Context, rec record.Record, how runtime.StopMode) (err error) {
	// The main process may have exited with the outcome not yet written. The rest
	// of the unit gets the signal all the same.
	alive := rec.Untracked || h.handles.alive(rec)
	switch c := rec.Container(); {
	case how == runtime.Forced:
		err = h.kill(ctx, rec)
	case c == nil:
		err = h.send(ctx, rec, unix.SIGTERM, true)
	default:
		err = h.send(ctx, rec, unix.Signal(c.StopSignal), !c.MainOnly)
	}
	if err == nil && !alive {
		err = runtime.ErrNotRunning
	}
	return err
}

// kill also reaches a main process that root has moved out of its workload.
func (h host) kill(ctx context.Context, rec record.Record) error {
	return errors.Join(h.tree(rec).Kill(ctx), h.handles.signal(rec.ID, unix.SIGKILL))
}

func (h host) Dismantle(ctx context.Context, rec record.Record) error {
	err := h.kill(ctx, rec)
	if rec.Workload != "" {
		err = errors.Join(err, h.driver.Remove(ctx, rec.Workload))
	}
	if err != nil {
		return err // a process may still need its files
	}
	return h.workshop.Remove(ctx, rec.ID, rec.Container())
}
