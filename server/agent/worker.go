package agent

import (
	"context"
	"errors"
	"time"

	"tasklet/runtime"
	"tasklet/server/collector"
	"tasklet/server/model"
)

const actionTimeout = time.Minute

// timeoutOf lets a start take as long as its pull, fetch or network plugins, which have limits of their own.
func timeoutOf(t *task, action model.Action) time.Duration {
	if action == model.Start && (t.Spec.GetContainer() != nil || len(t.Spec.GetUris()) > 0 || t.Group != nil && t.Group.CNI) {
		return 24 * time.Hour
	}
	return actionTimeout
}

// look is the one action that the model does not ask for.
const look model.Action = "inspect"

// wake gives a task a goroutine for as long as there is something to do. Each
// task has its own, so a stuck one holds up no other. It needs a.mu.
func (a *Agent) wake(t *task) {
	if !t.working && a.next(t) != model.Rest {
		t.working = true
		a.background.Go(func() { a.work(t) })
	}
}

// next sets the task's timer if it is to rest. It needs a.mu.
func (a *Agent) next(t *task) model.Action {
	if !a.serving || t.dropped {
		return model.Rest
	}
	if t.doubted {
		return look
	}
	a.situate(t)
	action, at := t.Next(time.Now(), t.owner.Framework)
	if t.Done.Released && t.Settled() {
		a.disown(t)
	}
	if !at.IsZero() {
		a.wakeAfter(t, time.Until(at))
	}
	return action
}

// wakeAfter needs a.mu. A timer does nothing itself: it has the model asked
// again about this one incarnation, which by then may be long gone.
func (a *Agent) wakeAfter(t *task, pause time.Duration) {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.timer = time.AfterFunc(pause, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.wake(t)
	})
}

func (a *Agent) work(t *task) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for action := a.next(t); action != model.Rest; action = a.next(t) {
		ctx, cancel := context.WithTimeout(a.ctx, timeoutOf(t, action))
		if action == model.Start || action == model.Resize {
			t.interrupt = cancel
		}
		t.doubted = false
		a.mu.Unlock()
		err := a.perform(ctx, t, action)
		if errors.Is(ctx.Err(), context.Canceled) {
			err = nil
		} else if err != nil && !errors.Is(err, errBusy) {
			t.log().Warn("cannot "+string(action)+" a task; will try again", "error", err)
		}
		cancel()
		a.mu.Lock()
		if t.interrupt = nil; err != nil {
			a.wakeAfter(t, backoff(t.failures))
			t.failures++
			break
		}
		t.failures = 0
	}
	t.working = false
}

func (a *Agent) perform(ctx context.Context, t *task, action model.Action) error {
	switch action {
	case model.Start:
		return errors.Join(a.start(ctx, t), a.inspect(ctx, t))
	case model.Condemn:
		return a.note(t, func() model.Notes {
			notes := t.Notes
			notes.Kill = t.Sentence(time.Now(), t.owner.Framework)
			return notes
		})
	case model.Resize:
		return a.resize(ctx, t)
	case model.Ask:
		return a.stop(ctx, t, runtime.Graceful, &t.Done.Asked)
	case model.Force:
		return a.stop(ctx, t, runtime.Forced, &t.Done.Forced)
	case model.Release:
		return a.chore(ctx, t, a.release)
	case model.Abandon:
		return a.note(t, func() model.Notes {
			notes := t.Notes
			notes.Acked = model.StepEnded
			return notes
		})
	case model.Destroy:
		return a.chore(ctx, t, a.destroy)
	default:
		return a.inspect(ctx, t)
	}
}

func (a *Agent) stop(ctx context.Context, t *task, how runtime.StopMode, done *bool) error {
	err := a.rt.Stop(ctx, t.Unit, how)
	if err == nil {
		err = a.note(t, func() model.Notes {
			notes := t.Notes
			notes.Kill.Delivered = true
			return notes
		})
	}
	if err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
		return err
	}
	a.change(t, func() { *done, t.doubted = true, true })
	return nil
}

// chore keeps thousands of clean-ups, as after a restart, from taking a thread
// each. One that has failed before may be stuck, and takes no place.
func (a *Agent) chore(ctx context.Context, t *task, do func(context.Context, *task) error) error {
	if t.failures == 0 {
		select {
		case a.chores <- struct{}{}:
			defer func() { <-a.chores }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return do(ctx, t)
}

// release cannot change the outcome, however it goes.
func (a *Agent) release(ctx context.Context, t *task) error {
	err := errors.Join(a.rt.Release(ctx, t.Unit), a.releaseGroup(ctx, t))
	if t.Outcome.NotStarted != "" && t.Sandbox != "" {
		_ = a.config.Disk.RemoveTree(t.Sandbox)
	} else if t.Sandbox != "" {
		collector.Touch(t.Sandbox)
	}
	if t.owner != a.cri { // whose containers are forgotten when they are removed
		a.reportUnseenEnd(t)
		if err := a.history.Put(a.detail(t)); err != nil {
			t.log().Warn("cannot write a task's history", "error", err)
		}
	}
	if err == nil {
		a.change(t, func() { t.Done.Released = true })
	}
	return err
}

func (a *Agent) destroy(ctx context.Context, t *task) error {
	if err := a.rt.Destroy(ctx, t.Unit); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.drop(t)
	return nil
}
