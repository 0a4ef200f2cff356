package agent

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// task is a model.Task at work. Agent.mu guards it; Unit and Accepted never change.
type task struct {
	model.Task
	key   history.Key
	owner *framework
	// group is nil for a task by itself. Like key and owner, it never changes.
	group *group

	// changing orders the changes to one task, each of which is written to the
	// record before it is shown. It is taken before Agent.mu.
	changing sync.Mutex
	// started is closed when the task has left TASK_STAGING, and gone when it has no record.
	started, ended, gone chan struct{}
	// refusal is why the record could not be made. It is set before they close.
	refusal error

	working, doubted, dropped bool
	failures                  int
	timer                     *time.Timer
	// foundEnded belongs to the task's worker.
	foundEnded bool
	// interrupt cancels a start or a resize that is under way.
	interrupt  context.CancelFunc
	stopChecks context.CancelFunc
	stage      runtime.Stage
	stageAt    time.Time
	diskBytes  int64

	// resizing orders the updates of its resources. It is taken before changing.
	resizing sync.Mutex
	// reserved is what it holds during such an update.
	reserved resources.List
	// marked is markOutput's alone.
	marked logs.Sizes
}

// holds is what the task has of the node. It needs a.mu.
func (t *task) holds() resources.List {
	if t.reserved != nil {
		return t.reserved
	}
	return t.Allotment().Request
}

// add needs a.mu.
func (a *Agent) add(m model.Task, owner *framework) *task {
	t := &task{
		Task: m, key: history.KeyOf(m.Framework, m.Spec.GetId()), owner: owner,
		started: make(chan struct{}), ended: make(chan struct{}), gone: make(chan struct{}),
	}
	a.units[t.Unit], owner.tasks[t] = t, true
	a.live.add(t)
	a.join(t)
	if old := a.latest[t.key]; old == nil || old.Settled() && (!t.Settled() || t.At.After(old.At)) {
		a.latest[t.key] = t
	}
	if t.Token != "" {
		a.tokens[tokenKey{t.Framework, t.Token}] = t
	}
	a.publish(t, model.StepStaging)
	return t
}

// drop needs a.mu.
func (a *Agent) drop(t *task) {
	if t.dropped = true; t.timer != nil {
		t.timer.Stop() // only to let go of the task
	}
	delete(a.units, t.Unit)
	a.live.remove(t)
	if a.latest[t.key] == t {
		delete(a.latest, t.key)
	}
	if key := (tokenKey{t.Framework, t.Token}); a.tokens[key] == t {
		delete(a.tokens, key)
	}
	a.leave(t)
	a.tendChecks(t)
	a.disown(t)
	a.tellWatcher(t)
	close(t.gone)
}

// disown needs a.mu.
func (a *Agent) disown(t *task) {
	delete(t.owner.tasks, t)
	a.advanceTeardown(t.owner)
}

// publish tells those who wait that a task has changed. It needs a.mu.
func (a *Agent) publish(t *task, before model.Step) {
	a.tellWatcher(t)
	if before == model.StepStaging && t.Step() != before {
		close(t.started)
	}
	if before != model.StepEnded && t.Ended() {
		close(t.ended)
		a.live.remove(t)
		a.tellGroup(t)
	}
	a.tendChecks(t)
	for s := range t.owner.subscribers {
		s.enqueue(t, before)
	}
}

// change applies edit to a task in memory.
func (a *Agent) change(t *task, edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := t.Step()
	edit()
	a.publish(t, before)
	a.wake(t)
}

// note replaces a task's notes with what decide, called under a.mu, returns.
func (a *Agent) note(t *task, decide func() model.Notes) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	a.mu.Lock()
	notes := decide()
	same := reflect.DeepEqual(notes, t.Notes) || t.dropped
	a.mu.Unlock()
	if same {
		return nil
	}
	text, err := notes.Encode()
	if err == nil {
		err = a.rt.SetNotes(a.ctx, t.Unit, text)
	}
	// A task that has lost its record and its processes must still come to its end.
	if err != nil && !errors.Is(err, runtime.ErrNotFound) {
		return unavailable("write the task's record", err)
	}
	a.change(t, func() {
		if t.Notes = notes; notes.Kill.Wanted() && t.interrupt != nil {
			t.interrupt()
		}
	})
	return nil
}

// inspect brings a task up to date with its unit.
func (a *Agent) inspect(ctx context.Context, t *task) error {
	unit, err := a.rt.Inspect(ctx, t.Unit)
	if errors.Is(err, runtime.ErrNotFound) || err == nil && unit.Incomplete {
		unit.Outcome, unit.Damage = &runtime.Outcome{FinishedAt: time.Now()}, "the record is missing"
	} else if err != nil {
		return err
	}
	// A kill that is being written must be seen together with the outcome, or
	// the next daemon would give another cause of death.
	t.changing.Lock()
	defer t.changing.Unlock()
	wasLive, wasStaging := !t.Ended(), t.StartedAt.IsZero()
	a.change(t, func() { t.Observe(unit) })
	if wasStaging && !t.StartedAt.IsZero() {
		t.log().Info("task started", "pid", t.PID)
	}
	if wasLive && t.Ended() {
		a.reportEnd(t)
	}
	return nil
}
