package agent

import (
	"context"
	"errors"
	"time"

	"tasklet/runtime"
	"tasklet/server/agent/datadisk"
	"tasklet/server/collector"
	"tasklet/server/model"
)

// workers carries out what the model asks for each task. A task has a goroutine
// of its own for as long as there is something to do, so a stuck one holds up no
// other, and an idle one costs nothing.
type workers struct {
	*core
	frameworks *Frameworks
	pods       *Pods
	admission  *admission
	node       *nodeRecord
	resizer    *resizer
	restarts   *Restarts
	table      *taskTable
	disk       *datadisk.Manager

	// cleanups has a slot for each release or destroy that is under way.
	cleanups chan struct{}
}

const maxCleanups = 32

// workerState is the part of a task that its worker keeps, under mu.
type workerState struct {
	// busy is true while the task has a goroutine, or is paused.
	busy bool
	// stale is true if the unit may have changed, and must be inspected.
	stale bool
	// timer wakes the worker at a deadline, or for another try.
	timer *time.Timer
	// cancelAction is set during a start or a resize.
	cancelAction context.CancelFunc

	// The task's goroutine alone uses these, and may read them without the lock.
	// failures counts those in a row.
	failures int
	// adoptedEnded is true of a task that had ended when this daemon found it, until that is reported.
	adoptedEnded bool
}

// timeoutOf lets a start take as long as its pull, fetch or network plugins, which have limits of their own.
// A large volume takes long to give to another user.
func timeoutOf(t *task, action model.Action) time.Duration {
	if action == model.Start && (t.Spec.GetContainer() != nil || len(t.Spec.GetUris())+len(t.Spec.GetVolumes()) > 0 || t.Group != nil && t.Group.CNI) {
		return 24 * time.Hour
	}
	return actionTimeout
}

// actionInspect is the one action that the model does not ask for.
const actionInspect model.Action = "inspect"

// wake gives a task a goroutine if it has none and there is something to do. A
// goroutine that is at work asks the model again before it ends, so no change is
// missed. The caller must hold mu.
func (w *workers) wake(t *task) {
	if !t.worker.busy && w.next(t) != model.Idle {
		t.worker.busy = true
		w.background.Go(func() { w.work(t) })
	}
}

// resume lets the workers of tasks from addPaused begin.
func (w *workers) resume(tasks ...*task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range tasks {
		t.paused = false
		t.worker.busy = false
		w.table.executors.update(t)
		w.wake(t)
	}
}

// markStale has a task's unit inspected. The caller must hold mu.
func (w *workers) markStale(t *task) {
	t.worker.stale = true
	w.wake(t)
}

// next asks the model what to do, and sets the task's timer if the answer holds
// only until some time. The caller must hold mu.
func (w *workers) next(t *task) model.Action {
	if !w.serving || t.removed {
		return model.Idle
	}
	if t.worker.stale {
		return actionInspect
	}
	t.External = w.externalState(t)
	action, at := t.Next(time.Now(), t.owner.Framework)
	if t.Done.Released && t.Settled() {
		w.frameworks.disown(t)
	}
	if !at.IsZero() {
		w.wakeAfter(t, time.Until(at))
	}
	return action
}

// externalState tells the model what other records mean for a task. A drain leaves
// CRI's containers to the kubelet. The caller must hold mu.
func (w *workers) externalState(t *task) model.ExternalState {
	state := model.ExternalState{Preceded: t.previous != nil}
	if !t.isCRI() {
		state.Drain = w.node.notes.Drain
	}
	w.table.executors.describe(t, &state)
	if t.inGroup() {
		state.GroupFailure = t.pod.failure
		state.GroupLive = t.pod.live()
	}
	return state
}

// wakeAfter sets the task's one timer. The timer does nothing itself: it has the
// model asked again about this one incarnation, which by then may be long gone.
// So a deadline can never hit a later task of the same ID. The caller must hold mu.
func (w *workers) wakeAfter(t *task, pause time.Duration) {
	if t.worker.timer != nil {
		t.worker.timer.Stop()
	}
	t.worker.timer = time.AfterFunc(pause, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.wake(t)
	})
}

// work is a task's goroutine. It holds mu except during an action, so the last
// question to the model and the clearing of busy are one step.
func (w *workers) work(t *task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for action := w.next(t); action != model.Idle; action = w.next(t) {
		ctx, cancel := context.WithTimeout(w.ctx, timeoutOf(t, action))
		if action == model.Start || action == model.Resize {
			t.worker.cancelAction = cancel
		}
		t.worker.stale = false
		w.mu.Unlock()
		err := w.perform(ctx, t, action)
		if errors.Is(ctx.Err(), context.Canceled) {
			err = nil // A kill has interrupted it, or the agent is closing.
		} else if err != nil && !errors.Is(err, errBusy) {
			t.log().Warn("cannot "+string(action)+" a task; will try again", "error", err)
		}
		cancel()
		w.mu.Lock()
		t.worker.cancelAction = nil
		if err != nil {
			w.wakeAfter(t, backoff(t.worker.failures))
			t.worker.failures++
			break
		}
		t.worker.failures = 0
	}
	t.worker.busy = false
}

func (w *workers) perform(ctx context.Context, t *task, action model.Action) error {
	switch action {
	case model.Start:
		// Even a start that has failed may have left an outcome, or a running process.
		startErr := w.start(ctx, t)
		return errors.Join(startErr, w.inspect(ctx, t))
	case model.NoteInterruption:
		err := w.table.updateNotes(t, t.WithInterruption)
		if err == nil {
			w.table.change(t, func() { t.Interrupted = false })
		}
		return err
	case model.NoteKill:
		return w.table.updateNotes(t, func() model.Notes {
			notes := t.Notes
			notes.Kill = t.DueKill(time.Now(), t.owner.Framework)
			return notes
		})
	case model.EndWait:
		return w.table.updateNotes(t, t.WithoutWait)
	case model.NoteProof:
		return w.table.updateNotes(t, t.WithProof)
	case model.HandOver:
		return w.handOver(ctx, t)
	case model.Resize:
		return w.resizer.resize(ctx, t)
	case model.Fit:
		return w.resizer.fit(ctx, t)
	case model.NoteEnd:
		return w.table.executors.noteEnd(t)
	case model.SetDeadline:
		w.setDeadline(ctx, t)
		return nil
	case model.StopGracefully:
		return w.stop(ctx, t, runtime.Graceful, &t.Done.StoppedGracefully)
	case model.StopForcibly:
		return w.stop(ctx, t, runtime.Forced, &t.Done.StoppedForcibly)
	case model.Release:
		return w.throttled(ctx, t, w.release)
	case model.Abandon:
		return w.table.updateNotes(t, func() model.Notes {
			notes := t.Notes
			notes.Acked = model.StepEnded
			return notes
		})
	case model.Destroy:
		return w.throttled(ctx, t, w.destroy)
	default:
		return w.inspect(ctx, t)
	}
}

// inspect brings a task up to date with its unit.
func (w *workers) inspect(ctx context.Context, t *task) error {
	unit, err := runtime.InspectAndAdopt(ctx, w.rt, t.Unit)
	if errors.Is(err, runtime.ErrNotFound) || err == nil && unit.Incomplete {
		unit.Outcome = &runtime.Outcome{FinishedAt: time.Now()}
		unit.Damage = "the record is missing"
	} else if err != nil {
		return err
	}
	if unit.Outcome != nil {
		if err := w.disk.BeforeEnd(ctx, t.Unit); err != nil {
			t.log().Warn("cannot note that a task has hit its disk quota", "error", err)
		}
	}
	// A kill may be on its way to the record right now. If the outcome were shown
	// without it, clients would be told that the task ended by itself, while the
	// next daemon, which reads both, would say that it was killed. So we wait for it.
	t.recordMu.Lock()
	defer t.recordMu.Unlock()
	wasLive := !t.Ended()
	wasStaging := t.StartedAt.IsZero()
	var next *task
	if wasLive && unit.Outcome != nil {
		w.noteUsage(ctx, t)
		// The next attempt is on record before this one's end is shown, and the two changes
		// are shown together. So no client sees the task end, and nothing that it holds is ever free.
		if next, err = w.restarts.afterEnd(t, unit); err != nil {
			w.table.change(t, func() { t.worker.stale = true })
			return err
		}
		if next == nil {
			w.commitEnd(t, unit)
		}
	}
	w.table.change(t, func() {
		w.restarts.show(next)
		t.Observe(unit)
	})
	if wasStaging && !t.StartedAt.IsZero() {
		t.log().Info("task started", "pid", t.PID)
	}
	if wasLive && t.Ended() {
		w.reportEnd(t)
	}
	return nil
}

// setDeadline does not try again, for that would hold up the signal. The worker keeps to the deadline in any case.
func (w *workers) setDeadline(ctx context.Context, t *task) {
	w.mu.Lock()
	deadline := t.Notes.Kill.Deadline
	w.mu.Unlock()
	if err := w.rt.SetDeadline(ctx, t.Unit, deadline); err != nil && !errors.Is(err, runtime.ErrNotFound) {
		t.log().Warn("a task's grace period will end only while the daemon runs", "error", err)
	}
	w.table.change(t, func() { t.Done.Deadline = deadline })
}

// stop signals a task, and notes that it has. The signal comes first: a crash
// between the two repeats it, where the other order could lose it.
func (w *workers) stop(ctx context.Context, t *task, how runtime.StopMode, done *bool) error {
	err := w.rt.Stop(ctx, t.Unit, how)
	if err == nil {
		err = w.table.updateNotes(t, func() model.Notes {
			notes := t.Notes
			notes.Kill.Delivered = true
			return notes
		})
	}
	if err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
		return err
	}
	w.table.change(t, func() {
		*done = true
		t.worker.stale = true
	})
	return nil
}

// throttled keeps thousands of clean-ups, as after a restart, from taking a thread
// each. One that has failed before may be stuck, so it takes no slot from the others.
func (w *workers) throttled(ctx context.Context, t *task, do func(context.Context, *task) error) error {
	if t.worker.failures == 0 {
		select {
		case w.cleanups <- struct{}{}:
			defer func() { <-w.cleanups }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return do(ctx, t)
}

// release removes all of an ended task but its record, and writes its history. The
// outcome is on record already, and nothing that goes wrong here changes it. Every
// step is tried, whether or not those before it have failed.
func (w *workers) release(ctx context.Context, t *task) error {
	workloadErr := w.rt.Release(ctx, t.Unit)
	groupErr := w.pods.releaseGroup(ctx, t)
	userErr := w.releaseUser(t)
	diskErr := w.disk.AfterRelease(ctx, t.Unit)
	savedErr := w.table.saved.sync(t.key)
	if t.NeverRan() && t.Sandbox != "" {
		_ = w.config.Disk.RemoveTree(t.Sandbox)
	} else if t.Sandbox != "" {
		collector.Touch(t.Sandbox) // Its age counts from now.
	}
	if !t.isCRI() && !t.Superseded { // A CRI container is forgotten when it is removed.
		w.reportUnseenEnd(t)
		if err := w.history.Put(w.table.detail(t)); err != nil {
			t.log().Warn("cannot write a task's history", "error", err)
		}
	}
	if err := errors.Join(workloadErr, groupErr, userErr, diskErr, savedErr); err != nil {
		return err
	}
	w.table.change(t, func() { t.Done.Released = true })
	return nil
}

// releaseUser removes what an ended task's dynamic user has left in memory.
// Where tasks have one user, the last to be released does it.
func (w *workers) releaseUser(t *task) error {
	w.mu.Lock()
	shared := w.table.userIsShared(t)
	w.mu.Unlock()
	if t.ReservedUser() == 0 || shared || w.config.DynamicUsers == nil {
		return nil
	}
	return w.config.DynamicUsers.RemoveIPC(t.ReservedUser())
}

// handOver is destroy for a superseded attempt. It first leaves its end in its successor's record.
func (w *workers) handOver(ctx context.Context, t *task) error {
	outputEnd := w.outputEnd(&t.Task)
	err := w.table.updateNotes(t.next, func() model.Notes {
		notes := t.next.Notes
		notes.Past = t.AsPast()
		notes.Past.OutputEnd = &outputEnd
		return notes
	})
	if err != nil {
		return err
	}
	return w.throttled(ctx, t, w.destroy)
}

// destroy removes the record, and with it the task.
func (w *workers) destroy(ctx context.Context, t *task) error {
	if err := w.rt.Destroy(ctx, t.Unit); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.table.remove(t)
	return nil
}

// reportEnd tells the log and the observer.
func (w *workers) reportEnd(t *task) {
	w.mu.Lock()
	status := t.Status()
	superseded := t.Superseded
	w.mu.Unlock()
	if superseded {
		t.log().Info("attempt ended", "state", status.GetState().String(), "cause", status.GetMessage())
		return
	}
	t.log().Info("task ended", "state", status.GetState().String(), "cause", status.GetMessage())
	if w.config.Observer != nil {
		w.config.Observer.Ended(status)
	}
}

// reportUnseenEnd is for a task that had ended when this daemon found it. It must
// come before the task's history is written: if that exists, an earlier daemon has reported the end.
func (w *workers) reportUnseenEnd(t *task) {
	if t.worker.adoptedEnded && w.table.viewOrHistory(nil, t.key).GetIncarnation() != string(t.Incarnation()) {
		w.reportEnd(t)
	}
	t.worker.adoptedEnded = false
}
