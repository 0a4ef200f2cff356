package agent

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

// listInterval is how long a lost hint can go unrepaired. It grows with the node,
// so that listing never takes more than about a thousandth of a core.
func (a *Agent) listInterval() time.Duration {
	const least, perTask = 30 * time.Second, 100 * time.Millisecond
	a.mu.Lock()
	defer a.mu.Unlock()
	return max(least, time.Duration(len(a.live.tasks))*perTask)
}

// recover takes in the first listing. Nothing is done for any task until all
// are known, and then only what would be done at any other time.
func (a *Agent) recover(ctx context.Context) error {
	units, err := a.rt.List(ctx)
	if err != nil {
		return fmt.Errorf("cannot list the units: %w", err)
	}
	if err := a.identify(ctx, units); err != nil {
		return err
	}
	a.recoverFrameworks(ctx, units)

	a.mu.Lock()
	defer a.mu.Unlock()
	a.serving = true
	// Tasks first: a pod that a container is in is no debris, whatever became of its record.
	runtime.SortTasksFirst(units)
	for _, unit := range units {
		if unit.Kind == runtime.KindPod {
			a.pods[unit.ID], a.firstPods = true, append(a.firstPods, unit)
		}
		a.adopt(unit)
	}
	for _, g := range a.groups {
		a.discardUnadmitted(g)
	}
	for _, f := range a.frameworks {
		a.armFailover(f, firstSubscribePatience)
		a.advanceTeardown(f)
	}
	return nil
}

// adopt takes in a unit that is not in memory. It needs a.mu.
func (a *Agent) adopt(unit runtime.Unit) {
	switch {
	case a.units[unit.ID] != nil, a.debris[unit.ID], unit.ID == nodeUnit, a.pods[unit.ID], a.groups[unit.ID] != nil, unit.Kind == runtime.KindPod:
	case unit.Kind != runtime.KindTask && unit.Workload == "" && a.isFrameworkUnit(unit.ID):
	case unit.Incomplete, unit.Kind == runtime.KindFramework,
		unit.Kind == "" && unit.Workload == "" && unit.Phase() == runtime.Created: // nothing ran in any of these
		a.discard(unit.ID)
	case unit.Kind == runtime.KindTask, unit.Damage != "":
		t := model.TaskOf(unit)
		if t.Damage != "" {
			slog.Warn("a task's record is damaged", "unit", unit.ID, "task", t.Spec.GetId(), "damage", t.Damage)
		}
		if t.Pod != "" {
			a.pods[t.Pod] = true
		}
		adopted := a.add(t, a.ownerOf(&t))
		adopted.foundEnded = t.Ended()
		a.wake(adopted)
	}
}

// discard needs a.mu.
func (a *Agent) discard(id runtime.ID) {
	a.debris[id] = true
	a.persevere("remove a half-made unit", func(ctx context.Context) error { return a.removeDebris(ctx, id) })
}

func (a *Agent) removeDebris(ctx context.Context, id runtime.ID) error {
	// First what can hang, such as a network plugin, which must not hold up frameworks and drains.
	if err := a.rt.Release(ctx, id); err != nil {
		return err
	}
	// A framework's unit has the same name each time, and may be wanted again.
	a.administering.Lock()
	defer a.administering.Unlock()
	a.mu.Lock()
	wanted := a.isFrameworkUnit(id)
	a.mu.Unlock()
	if !wanted {
		if err := a.rt.Destroy(ctx, id); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.debris, id)
	return nil
}

// follow acts on hints, and lists now and then for what they missed.
func (a *Agent) follow() {
	listing := make(chan struct{}, 1)
	a.background.Go(func() {
		for wait.Woken(a.ctx, listing, a.listInterval()) {
			if err := a.resync(); err != nil && a.ctx.Err() == nil {
				slog.Error("cannot list the units", "error", err)
			}
		}
	})
	for {
		select {
		case <-a.ctx.Done():
			return
		case hint := <-a.rt.Hints():
			if hint.ID == "" {
				wait.Signal(listing)
			}
			a.mu.Lock()
			if t := a.units[hint.ID]; t != nil {
				a.doubt(t)
			}
			a.mu.Unlock()
		}
	}
}

// doubt has a task's unit inspected. It needs a.mu.
func (a *Agent) doubt(t *task) {
	t.doubted = true
	a.wake(t)
}

// resync takes a listing as hints too: it may be out of date by now.
func (a *Agent) resync() error {
	units, err := a.rt.List(a.ctx)
	if err != nil {
		return err
	}
	listed := make(map[runtime.ID]runtime.Phase, len(units))
	var strangers []runtime.ID
	a.mu.Lock()
	for _, unit := range units {
		if t := a.units[unit.ID]; t == nil && unit.ID != nodeUnit && unit.Kind != runtime.KindFramework && !a.pods[unit.ID] && a.groups[unit.ID] == nil {
			strangers = append(strangers, unit.ID)
		} else if t != nil && !unit.Incomplete && (unit.Damage == "" || unit.Damage == t.Damage) {
			listed[unit.ID] = unit.Phase()
		}
	}
	for t := range a.live.tasks {
		if phase, ok := listed[t.Unit]; !ok || phase != t.Phase() {
			a.doubt(t)
		}
	}
	a.mu.Unlock()

	for _, id := range strangers {
		if unit, err := a.rt.Inspect(a.ctx, id); err == nil {
			a.mu.Lock()
			known := a.units[id] != nil
			a.adopt(unit)
			if t := a.units[id]; !known && t != nil && t.group != nil {
				a.discardUnadmitted(t.group)
			}
			a.mu.Unlock()
		}
	}
	return nil
}
