package keeper

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// watch is a unit whose end the keeper waits for. Its timer and deadline are guarded by Keeper.mu.
type watch struct {
	process record.Process
	// timer is nil for a unit that has had no deadline. It fires at deadline.
	timer    *time.Timer
	deadline time.Time
}

// deadlineOf reads when a unit is to be killed, which is zero for never, and whether that is
// the end of a grace period. A grace period takes the place of a time limit, even an earlier one.
func (k *Keeper) deadlineOf(id runtime.ID, p record.Process) (at time.Time, stopping bool) {
	stop, err := k.table.Stop(id)
	switch {
	case err == nil && stop.Forced:
		// The daemon records a forced stop before it sends SIGKILL, and may have died between the two.
		return time.Now(), true
	case err == nil && !stop.Deadline.IsZero():
		return stop.Deadline, true
	case p.MaxTime > 0:
		return p.StartedAt.Add(p.MaxTime), false
	default:
		return time.Time{}, false
	}
}

// armDeadline sets a watched unit's timer from its record. It only ever brings a timer
// forward, so that two calls cannot undo each other. One that fires too early is set again.
func (k *Keeper) armDeadline(id runtime.ID) {
	k.mu.Lock()
	w := k.watched[id]
	k.mu.Unlock()
	if w == nil {
		return
	}
	at, _ := k.deadlineOf(id, w.process)

	k.mu.Lock()
	defer k.mu.Unlock()
	if at.IsZero() || k.watched[id] != w || !w.deadline.IsZero() && !at.Before(w.deadline) {
		return
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.deadline = at
	w.timer = time.AfterFunc(time.Until(at), func() { k.enforceDeadline(id, w) })
}

// armDeadlines is for when a daemon has gone. It may have written a deadline and not lived to say so.
func (k *Keeper) armDeadlines() {
	k.mu.Lock()
	ids := slices.Collect(maps.Keys(k.watched))
	k.mu.Unlock()
	for _, id := range ids {
		k.armDeadline(id)
	}
}

// enforceDeadline kills a unit if its record still says that its time is up.
func (k *Keeper) enforceDeadline(id runtime.ID, w *watch) {
	k.mu.Lock()
	w.deadline = time.Time{}
	ended := k.watched[id] != w
	k.mu.Unlock()

	switch at, stopping := k.deadlineOf(id, w.process); {
	case ended, at.IsZero():
	case time.Now().Before(at):
		k.armDeadline(id)
	case stopping:
		k.host.Kill(w.process)
	case k.host.Killable(w.process):
		// The cause goes on record first, for the next keeper may be the one to see the exit.
		if err := k.table.SetOverdue(id); err != nil {
			slog.Warn("cannot record that a unit is killed at its time limit", "unit", id, "error", err)
		}
		k.host.Kill(w.process)
	}
}
