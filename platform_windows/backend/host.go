//go:build windows

package backend

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// host implements lifecycle.OS.
type host struct{ *Backend }

func (h host) Workload(def runtime.Definition) (string, error) { return h.jobName(def.ID), nil }
func (h host) HoldProcess(rec record.Record) bool              { return h.alive(rec) }
func (h host) Forget(id runtime.ID)                            { h.drop(id) }

// HoldConsole has nothing to hold, since a console stays with its supervisor.
func (host) HoldConsole(context.Context, record.Record) {}

// EndOrphanedExecs finds none: an exec's job or its supervisor ends it when the daemon dies.
func (host) EndOrphanedExecs(record.Record) {}

func (h host) StopWorkload(ctx context.Context, rec record.Record, how runtime.StopMode) error {
	switch {
	case !rec.Untracked && !h.alive(rec):
		return runtime.ErrNotRunning
	case how == runtime.Forced:
		return h.kill(ctx, rec)
	case rec.Container() != nil:
		return h.containers.Shutdown(ctx, rec.ID)
	case !rec.Untracked:
		// It cannot reach a process that has left its console. The end of the grace period does.
		if err := h.Signal(ctx, rec.ID, sigInt, true); err != nil && !errors.Is(err, runtime.ErrNotRunning) {
			slog.Warn("cannot send Ctrl-C to a task", "unit", rec.ID, "error", err)
		}
	}
	return nil
}

func (h host) RemoveWorkload(ctx context.Context, rec record.Record) error {
	if err := h.kill(ctx, rec); err != nil {
		return err
	} else if rec.Outcome == nil && rec.Process.Streams() != nil {
		h.consoleOf(rec.ID).AwaitEnd(ctx) // its supervisor has the output files open
	}
	return h.containers.Remove(ctx, rec.ID)
}

// supervisorTimeout is how long a supervisor is given to record the end of its container.
const supervisorTimeout = 10 * time.Second

// kill also reaches a main process whose job has lost its name.
func (b *Backend) kill(ctx context.Context, rec record.Record) (err error) {
	var main process.Handle
	if rec.Process != nil {
		main, _ = process.Open(rec.PID, rec.Process.Birth)
		defer main.Close()
	}
	if rec.Container() != nil || rec.Untracked || b.containers.Has(rec.ID) {
		if err = b.containers.Terminate(ctx, rec.ID); err == nil && main != 0 && rec.Container() != nil {
			main.Exited(supervisorTimeout)
		}
	}
	if jobErr := b.withJob(rec.ID, func(j job.Job) error { return j.Kill(ctx) }); !errors.Is(jobErr, runtime.ErrNotRunning) {
		err = errors.Join(err, jobErr)
	}
	if main != 0 {
		main.Terminate(job.KilledCode)
	}
	return err
}
