package agent

import (
	"iter"
	"maps"
	"slices"

	"tasklet/runtime"
	"tasklet/server/agent/datadisk"
	"tasklet/server/history"
	"tasklet/server/model"
)

// diskTasks shows the table and the pods to package datadisk. It implements datadisk.Tasks.
type diskTasks struct {
	*core
	pods  *Pods
	table *taskTable
}

// forDisk copies a task. The caller must hold mu.
func (t *task) forDisk() datadisk.Task { return datadisk.Task{Task: t.Task, Meter: &t.diskMeter} }

// selectForDisk copies the tasks that are wanted, or all if that is nil. The caller must hold mu.
func selectForDisk(tasks iter.Seq[*task], wanted func(*model.Task) bool) []datadisk.Task {
	var selected []datadisk.Task
	for t := range tasks {
		if wanted == nil || wanted(&t.Task) {
			selected = append(selected, t.forDisk())
		}
	}
	return selected
}

func (d *diskTasks) Get(id runtime.ID) (datadisk.Task, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.table.byUnit[id]
	if t == nil {
		return datadisk.Task{}, false
	}
	return t.forDisk(), true
}

func (d *diskTasks) Live(wanted func(*model.Task) bool) []datadisk.Task {
	d.mu.Lock()
	defer d.mu.Unlock()
	return selectForDisk(maps.Keys(d.table.live.tasks), wanted)
}

func (d *diskTasks) All(wanted func(*model.Task) bool) []datadisk.Task {
	d.mu.Lock()
	defer d.mu.Unlock()
	return selectForDisk(maps.Values(d.table.byUnit), wanted)
}

func (d *diskTasks) Members(group runtime.ID) []datadisk.Task {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.pods.byID[group]
	if p == nil || !p.isGroup {
		return nil
	}
	return selectForDisk(slices.Values(p.members), nil)
}

func (d *diskTasks) UpdateNotes(id runtime.ID, decide func(*model.Task) model.Notes) error {
	return d.update(id, func(t *task) model.Notes { return decide(&t.Task) })
}

func (d *diskTasks) UpdateMemberNotes(id runtime.ID, decide func(*model.Task, []datadisk.Task) model.Notes) error {
	return d.update(id, func(t *task) model.Notes {
		return decide(&t.Task, selectForDisk(slices.Values(t.pod.members), nil))
	})
}

func (d *diskTasks) update(id runtime.ID, decide func(*task) model.Notes) error {
	d.mu.Lock()
	t := d.table.byUnit[id]
	d.mu.Unlock()
	if t == nil {
		return nil
	}
	return d.table.updateNotes(t, func() model.Notes { return decide(t) })
}

// UsesSandbox is true until the end of a task, or of all in a group, is acknowledged.
func (d *diskTasks) UsesSandbox(id runtime.ID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	busy := func(t *task) bool { return !t.Settled() || !t.Done.Released }
	if p := d.pods.byID[id]; p != nil && p.isGroup {
		return slices.ContainsFunc(p.members, busy)
	}
	t := d.table.byIncarnation[id]
	return t != nil && (busy(t) || t.groupIsLive())
}

func (d *diskTasks) UsesResult(key history.Key) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.table.latest[key] != nil
}

func (d *diskTasks) HasCRIPods() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.pods.byID {
		if !p.isGroup {
			return true
		}
	}
	return false
}
