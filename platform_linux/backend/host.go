//go:build linux

package backend

import (
	"context"
	"errors"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// host implements lifecycle.OS.
type host struct{ *Backend }

func (h host) Workload(def runtime.Definition) (string, error) { return h.driver.Workload(def) }
func (h host) HoldProcess(rec record.Record) bool              { return h.handles.alive(rec) }
func (h host) Forget(id runtime.ID)                            { h.handles.drop(id) }

func (h host) HoldConsole(ctx context.Context, rec record.Record) {
	if isInteractive(rec.Process.Streams()) {
		h.handles.holdConsole(ctx, h.consoles, rec.ID)
	}
}

func (h host) EndOrphanedExecs(rec record.Record) {
	if rec.Container() != nil {
		container := h.asContainer(rec)
		h.containers.EndOrphanedCheckpoint(container)
		container.EndOrphanedExecs()
	}
	for _, over := range h.sessions.execs.Adopt(rec.ID) {
		h.noteExecUntil(rec, over)
	}
	h.sessions.inputs.Adopt(rec.ID)
	// While the record says that an exec runs, the keeper puts every OOM kill down to that exec.
	if h.sharesOOMCount(rec) {
		h.countExecs(rec, 0)
	}
}

func (h host) RemoveWorkload(ctx context.Context, rec record.Record) error {
	err := h.kill(ctx, rec)
	h.sessions.unitEnded(rec.ID)
	if rec.Workload != "" {
		err = errors.Join(err, h.driver.Remove(ctx, rec.Workload))
	}
	if err != nil {
		return err // a process may still need its files
	}
	return h.containers.Remove(ctx, rec.ID, rec.Container())
}
