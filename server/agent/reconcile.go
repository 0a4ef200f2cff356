package agent

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/agent/datadisk"
	"tasklet/server/model"
)

// reconciler brings memory in line with what the runtime lists: once at the start,
// and from then on at each hint and now and then for the hints that were lost.
type reconciler struct {
	*core
	frameworks   *Frameworks
	pods         *Pods
	node         *nodeRecord
	table        *taskTable
	workers      *workers
	disk         *datadisk.Manager
	reservations *Reservations

	// orphans has the half-made units that are being removed. It is guarded by mu.
	orphans map[runtime.ID]bool
}

// listInterval is how long a lost hint can go unrepaired. It grows with the node,
// so that listing never takes more than about a thousandth of a core.
func (r *reconciler) listInterval() time.Duration {
	const least, perTask = 30 * time.Second, 100 * time.Millisecond
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(least, time.Duration(len(r.table.live.tasks))*perTask)
}

// recover takes in the first listing. Nothing is done for any task until all
// are known, and then only what would be done at any other time.
func (r *reconciler) recover(ctx context.Context) error {
	units, err := runtime.ListAndAdopt(ctx, r.rt)
	if err != nil {
		return fmt.Errorf("cannot list the units: %w", err)
	}
	removeDrafts(r.config.DataDir, filepath.Dir(r.frameworks.file("")), r.table.saved.dir(), r.history.Dir)
	if err := r.node.restore(ctx, units); err != nil {
		return err
	}
	r.frameworks.restore(ctx, units)
	if err := r.reservations.restore(); err != nil {
		return err
	}
	for i := range units {
		r.disk.BeforeAdopt(ctx, &units[i])
		r.workers.noteUnseenUsage(ctx, &units[i])
	}
	if units, err = r.table.saved.restore(ctx, units); err != nil {
		return err
	}
	// This runs once mu is free again.
	defer r.table.saved.syncAll()

	r.mu.Lock()
	defer r.mu.Unlock()
	// Workers begin as their tasks are adopted, but each first waits for mu.
	r.serving = true
	// Tasks come first, so that a pod with a damaged record is known from its
	// containers, and is not removed as an orphan from under them.
	runtime.SortTasksFirst(units)
	for _, unit := range laterAttemptsFirst(units) {
		if unit.Kind == runtime.KindPod {
			r.pods.adopt(unit)
		}
		r.adopt(unit)
	}
	r.reservations.coverLiveTasks()
	// The members of a half-made group never were tasks, and must leave no result.
	r.pods.resumeGroups()
	r.workers.commitFoundEnds()
	r.table.queue.open()
	for _, f := range r.frameworks.byID {
		r.frameworks.armFailover(f, firstSubscribeTimeout)
		r.frameworks.advanceTeardown(f)
	}
	return nil
}

// laterAttemptsFirst moves each attempt ahead of the one before it, whose end would
// otherwise be taken for its task's. It keeps the order of the other units.
func laterAttemptsFirst(units []runtime.Unit) []runtime.Unit {
	left := make(map[runtime.ID]*runtime.Unit, len(units))
	for i := range units {
		left[units[i].ID] = &units[i]
	}
	sorted := make([]runtime.Unit, 0, len(units))
	var take func(runtime.ID)
	take = func(id runtime.ID) {
		if unit := left[id]; unit != nil {
			delete(left, id)
			take(model.NextUnit(id))
			sorted = append(sorted, *unit)
		}
	}
	for _, unit := range units {
		take(unit.ID)
	}
	return sorted
}

// adopt takes in a unit that is not in memory, or has it removed. The caller must hold mu.
func (r *reconciler) adopt(unit runtime.Unit) {
	switch {
	case r.table.byUnit[unit.ID] != nil, r.table.coming[unit.ID] != nil, r.orphans[unit.ID], unit.ID == nodeUnit, r.pods.has(unit.ID), unit.Kind == runtime.KindPod:
		// It is known. Only this daemon makes pods, so the first listing had all the others.
	case unit.Kind != runtime.KindTask && unit.Workload == "" && r.frameworks.hasUnit(unit.ID):
		// It is the record of a framework that is known, even if it is damaged.
	case unit.Incomplete, unit.Kind == runtime.KindFramework,
		unit.Kind == "" && unit.Workload == "" && unit.Phase() == runtime.Created:
		// Nothing ever ran in any of these, so nothing is lost with them.
		r.discard(unit.ID)
	case unit.Kind == runtime.KindTask, unit.Damage != "":
		m := model.TaskOf(unit)
		if m.Damage != "" {
			slog.Warn("a task's record is damaged", "unit", unit.ID, "task", m.Spec.GetId(), "damage", m.Damage)
		}
		// An attempt that another is to follow must not be shown as ended until that is on
		// record. Its worker comes upon its end again, and goes on as it would have at the time.
		_, restartDue := m.NextAttempt(time.Now())
		restartDue = restartDue && r.table.byUnit[model.NextUnit(m.Unit)] == nil
		if restartDue {
			m.Outcome = nil
		}
		m.ResumeAt = time.Now().Add(m.DownloadPause())
		t := newTask(m, r.frameworks.ownerOf(&m))
		t.worker.stale = restartDue
		t.worker.adoptedEnded = t.Ended()
		r.table.add(t)
		r.workers.wake(t)
	}
}

// discard has a unit removed, however many tries that takes. The caller must hold mu.
func (r *reconciler) discard(id runtime.ID) {
	r.orphans[id] = true
	r.retryInBackground("remove a half-made unit", func(ctx context.Context) error { return r.removeOrphan(ctx, id) })
}

func (r *reconciler) removeOrphan(ctx context.Context, id runtime.ID) error {
	// Release can hang in a network plugin. It comes before adminMu is taken, so that
	// it cannot hold up changes to frameworks, or a drain.
	if err := r.rt.Release(ctx, id); err != nil {
		return err
	}
	// A framework's unit has the same name each time, and the framework may have
	// registered again by now. With adminMu held it cannot do so between the check and Destroy.
	r.adminMu.Lock()
	defer r.adminMu.Unlock()
	r.mu.Lock()
	wanted := r.frameworks.hasUnit(id)
	r.mu.Unlock()
	if !wanted {
		if err := r.rt.Destroy(ctx, id); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.orphans, id)
	return nil
}

// run acts on hints, and lists now and then for what they missed. Listings have a
// goroutine of their own, so that a slow one holds up no hint.
func (r *reconciler) run() {
	listing := make(chan struct{}, 1)
	r.background.Go(func() {
		for wait.Woken(r.ctx, listing, r.listInterval()) {
			if err := r.relist(); err != nil && r.ctx.Err() == nil {
				slog.Error("cannot list the units", "error", err)
			}
		}
	})
	for {
		select {
		case <-r.ctx.Done():
			return
		case hint := <-r.rt.Hints():
			if hint.ID == "" {
				wait.Signal(listing)
			}
			r.mu.Lock()
			if t := r.table.byUnit[hint.ID]; t != nil {
				r.workers.markStale(t)
			}
			r.mu.Unlock()
		}
	}
}

// relist compares a listing with memory. The listing may be out of date by the time
// it is compared, so it changes nothing itself: each difference only has that unit inspected.
func (r *reconciler) relist() error {
	units, err := runtime.ListAndAdopt(r.ctx, r.rt)
	if err != nil {
		return err
	}
	listed := make(map[runtime.ID]runtime.Phase, len(units))
	var unknown []runtime.ID
	r.mu.Lock()
	for _, unit := range units {
		if t := r.table.byUnit[unit.ID]; t == nil && unit.ID != nodeUnit && unit.Kind != runtime.KindFramework && !r.pods.has(unit.ID) {
			unknown = append(unknown, unit.ID)
		} else if t != nil && !unit.Incomplete && (unit.Damage == "" || unit.Damage == t.Damage) {
			listed[unit.ID] = unit.Phase()
		}
	}
	for t := range r.table.live.tasks {
		if phase, ok := listed[t.Unit]; !ok || phase != t.Phase() {
			r.workers.markStale(t)
		}
	}
	r.mu.Unlock()

	for _, id := range unknown {
		if unit, err := runtime.InspectAndAdopt(r.ctx, r.rt, id); err == nil {
			r.mu.Lock()
			known := r.table.byUnit[id] != nil
			r.adopt(unit)
			if t := r.table.byUnit[id]; !known && t != nil && t.inGroup() {
				r.pods.resume(t.pod)
			}
			r.mu.Unlock()
		}
	}
	return nil
}
