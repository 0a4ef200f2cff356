package agent

import (
	"context"
	"errors"
	"time"

	"github.com/docker/go-units"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/agent/datadisk"
	"tasklet/server/model"
)

// resizer keeps the limits that the OS enforces in line with the tasks' records.
// It works on a task only while it holds that task's resizeMu.
type resizer struct {
	*core
	admission *admission
	table     *taskTable
	disk      *datadisk.Manager
}

// resizeTries take about five seconds, which a reload of systemd or a lack of descriptors does not outlast.
const resizeTries = 9

// errBusy has an action tried again, with nothing logged.
var errBusy = errors.New("busy")

// update puts the new allocation on record before the OS has it, so the next
// daemon completes an update that a crash interrupts, or undoes it if the OS refuses.
func (r *resizer) update(t *task, req *pb.UpdateTaskResourcesRequest) (*pb.Task, error) {
	t.resizeMu.Lock()
	defer t.resizeMu.Unlock()
	old, next, err := r.admission.reserve(t, req)
	if err != nil {
		return nil, err
	}
	defer r.admission.unreserve(t)
	ctx, cancel := context.WithTimeout(r.ctx, actionTimeout)
	defer cancel()
	if err := r.checkFits(ctx, t, old.Runtime(), next.Runtime()); err != nil {
		return nil, err
	}
	if err := r.apply(ctx, t, func() model.Notes { return t.WithUpdate(next) }); err != nil {
		// If the old limits cannot be enforced either, the task's worker tries again.
		_ = r.apply(r.ctx, t, t.WithUpdateUndone)
		return nil, sessionError(t, "update", err)
	}
	return r.table.view(t), nil
}

// checkFits refuses a limit that would have the kernel kill the task.
func (r *resizer) checkFits(ctx context.Context, t *task, old, next runtime.Limits) error {
	if next.MemoryLimitBytes == 0 || old.MemoryLimitBytes != 0 && next.MemoryLimitBytes >= old.MemoryLimitBytes {
		return nil
	}
	stats, err := r.rt.Stats(ctx, t.Unit)
	if err != nil {
		return sessionError(t, "measure", err)
	} else if stats.WorkingSetBytes > uint64(next.MemoryLimitBytes) {
		return status.Errorf(codes.FailedPrecondition, "the task %q uses %s of memory, more than the new limit of %s; give a higher one",
			t.Spec.GetId(), units.BytesSize(float64(stats.WorkingSetBytes)), units.BytesSize(float64(next.MemoryLimitBytes)))
	}
	return nil
}

// apply records the allocation that decide returns, and then enforces it. The caller must hold t.resizeMu.
func (r *resizer) apply(ctx context.Context, t *task, decide func() model.Notes) error {
	if err := r.table.updateNotes(t, func() model.Notes {
		t.Done.Resized = false
		return decide()
	}); err != nil {
		return err
	}
	if err := r.enforce(ctx, t); err != nil {
		return err
	}
	return r.table.updateNotes(t, t.WithUpdateTaken)
}

// enforce gives the OS the limits on record, unless it has them. The caller must hold t.resizeMu.
func (r *resizer) enforce(ctx context.Context, t *task) error {
	r.mu.Lock()
	limits := t.Allocation().Runtime()
	done := t.Done.Resized
	r.mu.Unlock()
	if done {
		return nil
	}
	if err := r.disk.SetQuota(t.Unit); err != nil {
		return err
	}
	err := r.rt.Update(ctx, t.Unit, limits)
	if err == nil || errors.Is(err, runtime.ErrNotRunning) {
		r.table.change(t, func() { t.Done.Resized = true })
	}
	return err
}

// resize is the worker's way to enforce the limits on record.
func (r *resizer) resize(ctx context.Context, t *task) error {
	// An update that is under way enforces them itself. The worker must not wait
	// for it, because it may have to kill the task meanwhile.
	if !t.resizeMu.TryLock() {
		return errBusy
	}
	defer t.resizeMu.Unlock()
	defer r.admission.unreserve(t) // That sums up again what the tasks hold.
	err := r.enforce(ctx, t)
	switch {
	case err == nil, errors.Is(err, runtime.ErrNotRunning):
		return r.table.updateNotes(t, t.WithUpdateTaken)
	case t.worker.failures+1 < resizeTries, errors.Is(ctx.Err(), context.Canceled):
		return err
	}
	t.log().Warn("giving up a change to a task's limits", "error", err)
	return r.table.updateNotes(t, func() model.Notes {
		// Limits that are gone back to are enforced in their turn.
		t.Done.Resized = t.Notes.Previous == nil
		return t.WithUpdateGivenUp(time.Now(), err, t.owner.Framework)
	})
}

// fit gives an executor the limits that it and its tasks need now. While it uses more memory than
// that it keeps the limit that it has, since its tasks' processes may take a while to exit.
func (r *resizer) fit(ctx context.Context, t *task) error {
	t.resizeMu.Lock()
	defer t.resizeMu.Unlock()
	r.mu.Lock()
	limits := t.Allocation().Runtime()
	t.Done.Limits = nil // A task that comes now must not be launched on the strength of the old ones.
	r.mu.Unlock()
	stats, err := r.rt.Stats(ctx, t.Unit)
	switch {
	case err != nil:
	case limits.MemoryLimitBytes > 0 && stats.WorkingSetBytes > uint64(limits.MemoryLimitBytes):
		limits.MemoryLimitBytes = int64(stats.WorkingSetBytes) // The limit in force is at least that.
		r.table.change(t, func() { t.Done.Limits = &limits })
		return errBusy
	default:
		err = errors.Join(r.disk.SetQuota(t.Unit), r.rt.Update(ctx, t.Unit, limits))
	}
	if err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
		return err
	}
	r.table.change(t, func() { t.Done.Limits = &limits })
	return nil
}

// updateOOMScores looks at the tasks whose memory limit is above their request,
// since their rank depends on what they use. On a full node each has its turn less often.
func (r *resizer) updateOOMScores() {
	const leastPause, pausePerTask = 500 * time.Millisecond, 40 * time.Millisecond
	for pause := leastPause; wait.Sleep(r.ctx, pause); {
		running := 0
		tasks := r.table.running(func(t *task) bool {
			running++
			return t.Allocation().Runtime().MayExceedMemoryRequest()
		})
		for _, t := range tasks {
			r.updateOOMScore(t)
		}
		pause = max(leastPause, time.Duration(len(tasks))*pausePerTask, time.Duration(running)*time.Millisecond)
	}
}

func (r *resizer) updateOOMScore(t *task) {
	// An update that is under way sets the score itself, and from newer limits than we would read.
	if !t.resizeMu.TryLock() {
		return
	}
	defer t.resizeMu.Unlock()
	r.mu.Lock()
	limits := t.Allocation().Runtime()
	r.mu.Unlock()
	err := r.rt.UpdateOOMScore(r.ctx, t.Unit, limits)
	if err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) && r.ctx.Err() == nil {
		t.log().Warn("cannot update a task's OOM score", "error", err)
	}
}
