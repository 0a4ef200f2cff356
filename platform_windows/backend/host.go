//go:build windows

package backend

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"tasklet/platform_windows/job"
	"tasklet/platform_windows/process"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// host implements lifecycle.OS.
type host struct{ *Backend }

func (h host) Workload(def runtime.Definition) (string, error) { return h.jobName(def.ID), nil }
func (h host) Alive(rec record.Record) bool                    { return h.alive(rec) }
func (h host) Forget(id runtime.ID)                            { h.drop(id) }

// Attend has nothing to take over, since a console stays with its supervisor.
func (host) Attend(context.Context, record.Record) {}

func (h host) Halt(ctx context.Context, rec record.Record, how runtime.StopMode) error {
	switch {
	case !rec.Untracked && !h.alive(rec):
		return runtime.ErrNotRunning
	case how == runtime.Forced:
		return h.kill(ctx, rec)
	case rec.Container() != nil:
		return h.workshop.Shutdown(rec.ID)
	case !rec.Untracked:
		// It cannot reach a process that has left its console. The end of the grace period does.
		if err := h.Signal(ctx, rec.ID, sigInt, true); err != nil && !errors.Is(err, runtime.ErrNotRunning) {
			slog.Warn("cannot send Ctrl-C to a task", "unit", rec.ID, "error", err)
		}
	}
	return nil
}

func (h host) Dismantle(ctx context.Context, rec record.Record) error {
	if err := h.kill(ctx, rec); err != nil {
		return err
	} else if rec.Outcome == nil && rec.Process.Streams() != nil {
		h.consoleOf(rec.ID).AwaitEnd(ctx) // its supervisor has the output files open
	}
	return h.workshop.Remove(ctx, rec.ID)
}

// supervisorPatience is how long a supervisor is given to record the end of its container.
const supervisorPatience = 10 * time.Second

// kill also reaches a main process whose job has lost its name.
func (b *Backend) kill(ctx context.Context, rec record.Record) (err error) {
	var main process.Handle
	if rec.Process != nil {
		main, _ = process.Open(rec.PID, rec.Process.Birth)
		defer main.Close()
	}
	if (rec.Container() != nil || rec.Untracked) && b.workshop.Service.Check() == nil {
		if err = b.workshop.Terminate(ctx, rec.ID); err == nil && main != 0 && rec.Container() != nil {
			main.Exited(supervisorPatience)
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
