package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"reflect"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/history"
	"tasklet/server/model"
)

// taskTable holds every task that has a record, under mu. All changes to a task
// go through it, so that it can tell the other parts in the same step.
type taskTable struct {
	*core
	frameworks *Frameworks
	pods       *Pods
	admission  *admission
	checker    *checker
	executors  *Executors
	queue      *queue
	saved      *savedTasks
	workers    *workers

	byUnit map[runtime.ID]*task
	// The next three have only the current attempts. latest has the last incarnation of each task ID.
	latest        map[history.Key]*task
	byToken       map[tokenKey]*task
	byIncarnation map[runtime.ID]*task
	// coming has the attempts whose records are being written.
	coming map[runtime.ID]*model.Task
	live   liveSet
}

type tokenKey struct{ framework, token string }

// add puts a new or recovered task in the table. The caller must hold mu.
func (tt *taskTable) add(t *task) {
	tt.byUnit[t.Unit] = t
	t.owner.tasks[t] = true
	tt.link(t)
	tt.live.add(t)
	tt.pods.join(t)
	if !t.Queued() {
		tt.admission.ports.Add(t.networkOwner(), t.NeededPorts())
	}
	if !t.Superseded {
		tt.index(t)
	}
	tt.publish(t, model.StepStaging)
}

// link joins an attempt to those before and after it that are on record. The caller must hold mu.
func (tt *taskTable) link(t *task) {
	if previous := tt.byUnit[t.Attempt.Previous]; previous != nil && previous.key == t.key {
		t.over = previous.over
		tt.supersede(previous, t)
	} else if next := tt.byUnit[model.NextUnit(t.Unit)]; next != nil && next.key == t.key {
		t.over = next.over
		tt.supersede(t, next)
	}
}

func (tt *taskTable) supersede(previous, next *task) {
	previous.Superseded = true
	previous.next = next
	next.previous = previous
	previous.interrupt()
	tt.live.invalidate()
}

// index lets a task's current attempt be found. The caller must hold mu.
func (tt *taskTable) index(t *task) {
	tt.byIncarnation[t.Incarnation()] = t
	// A listing gives the incarnations of an ID in any order. At most one of them
	// is not settled, and that is the last; among settled ones the time decides.
	if old := tt.latest[t.key]; old == nil || old.Superseded || old.Settled() && (!t.Settled() || t.At.After(old.At)) {
		tt.latest[t.key] = t
	}
	if t.Token != "" {
		tt.byToken[tokenKey{t.Framework, t.Token}] = t
	}
}

// addPaused adds a task whose record is yet to be written. Its recordMu is held
// until createRecords has run, so that a kill or a repeated launch waits for the
// record. Its worker does nothing until workers.resume. The caller must hold mu;
// taking recordMu out of order is safe here, since nobody else can reach the task yet.
func (tt *taskTable) addPaused(t *task) {
	t.recordMu.Lock()
	t.paused = true
	t.worker.busy = true
	tt.add(t)
}

// createRecords writes the records of all the tasks from addPaused, or of none.
// After a failure they have left the table, and each has the error as its createErr.
func (tt *taskTable) createRecords(tasks ...*task) error {
	var err error
	for _, t := range tasks {
		defer t.recordMu.Unlock()
		if err == nil {
			err = tt.createRecord(t)
		}
	}
	if err == nil {
		return nil
	}
	for _, t := range tasks {
		_ = tt.rt.Destroy(tt.ctx, t.Unit) // If this fails, the next listing finds the unit.
	}
	err = unavailable("write the task's record", err)
	tt.mu.Lock()
	defer tt.mu.Unlock()
	for _, t := range tasks {
		t.createErr = err
		tt.remove(t)
		close(t.started)
		close(t.ended)
		close(t.over)
	}
	return err
}

func (tt *taskTable) createRecord(t *task) error {
	def, err := t.Definition()
	if err != nil {
		return err
	}
	return tt.rt.Create(tt.ctx, def)
}

// remove takes a task that has no record out of the table. The caller must hold mu.
func (tt *taskTable) remove(t *task) {
	t.removed = true
	if t.worker.timer != nil {
		t.worker.timer.Stop() // It would do nothing, but it keeps the task in memory.
	}
	delete(tt.byUnit, t.Unit)
	tt.live.remove(t)
	if tt.latest[t.key] == t {
		delete(tt.latest, t.key)
	}
	if key := (tokenKey{t.Framework, t.Token}); tt.byToken[key] == t {
		delete(tt.byToken, key)
	}
	if tt.byIncarnation[t.Incarnation()] == t {
		delete(tt.byIncarnation, t.Incarnation())
	}
	if t.next != nil {
		t.next.previous = nil
		tt.workers.wake(t.next)
	}
	tt.admission.updatePorts(t)
	tt.queue.update(t)
	tt.pods.leave(t)
	tt.checker.update(t)
	tt.executors.update(t)
	tt.frameworks.disown(t)
	tt.pods.notifyContainer(t)
	close(t.gone)
}

// publish tells the other parts, and the callers who wait, that a task has changed
// since it was at the step before. The caller must hold mu.
func (tt *taskTable) publish(t *task, before model.Step) {
	tt.pods.notifyContainer(t)
	if before.Staging() && !t.Step().Staging() {
		close(t.started)
	}
	if before != model.StepEnded && t.Ended() {
		close(t.ended)
		tt.live.remove(t)
		tt.pods.memberEnded(t)
		if !t.Superseded {
			close(t.over)
		}
	}
	tt.admission.updatePorts(t)
	tt.queue.update(t)
	tt.checker.update(t)
	tt.executors.update(t)
	for s := range t.owner.subscribers {
		s.enqueue(t, before)
	}
}

// change applies edit, which is called under mu, to a task in memory only.
func (tt *taskTable) change(t *task, edit func()) {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	before := t.Step()
	edit()
	tt.publish(t, before)
	tt.workers.wake(t)
}

// updateNotes replaces a task's notes with what decide returns, which is called
// under mu. The notes are written to the record first and shown afterwards.
// recordMu is held throughout, so no other change comes between the two.
func (tt *taskTable) updateNotes(t *task, decide func() model.Notes) error {
	t.recordMu.Lock()
	defer t.recordMu.Unlock()
	return tt.writeNotes(t, decide)
}

// noteDownloading tells the next daemon whether this one may have died of the task's image or URIs.
// A failure to write that must not fail the launch, since it only makes the count of deaths less exact.
func (tt *taskTable) noteDownloading(t *task, downloading bool) {
	_ = tt.updateNotes(t, func() model.Notes { return t.WithDownloading(downloading) })
}

// writeNotes is updateNotes for a caller who holds t.recordMu.
func (tt *taskTable) writeNotes(t *task, decide func() model.Notes) error {
	tt.mu.Lock()
	notes := decide()
	same := reflect.DeepEqual(notes, t.Notes) || t.removed
	tt.mu.Unlock()
	if same {
		return nil
	}
	text, err := notes.Encode()
	if err == nil {
		err = tt.rt.SetNotes(tt.ctx, t.Unit, text)
	}
	// A task that has lost its record and its processes must still come to its end.
	if err != nil && !errors.Is(err, runtime.ErrNotFound) {
		return unavailable("write the task's record", err)
	}
	tt.change(t, func() {
		wasOnTrial := t.OnTrial()
		t.SetNotes(notes)
		if notes.Kill.Wanted() {
			t.interrupt()
		}
		if wasOnTrial && !t.OnTrial() {
			tt.admission.dropFallback(t)
		}
	})
	tt.saved.update(t)
	return nil
}

// running lists the running tasks that are wanted, which is called under mu.
func (tt *taskTable) running(wanted func(*task) bool) (tasks []*task) {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	for t := range tt.live.tasks {
		if t.Phase() == runtime.Running && wanted(t) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// view shows the task that t is an attempt of.
func (tt *taskTable) view(t *task) *pb.Task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	t = t.latest()
	view := t.view()
	tt.queue.describe(t, view)
	return view
}

// detail is view with the timeline and the earlier attempts.
func (tt *taskTable) detail(t *task) *pb.Task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	t = t.latest()
	view := t.view()
	tt.queue.describe(t, view)
	view.Timeline = t.Timeline()
	view.Attempts = t.PastAttempts()
	return view
}

// find returns a task's view, and the task too unless only history has it.
func (tt *taskTable) find(ref *pb.TaskRef) (*task, *pb.Task, error) {
	frameworkID := orDefault(ref.GetFrameworkId())
	if err := cmp.Or(model.CheckID("framework", frameworkID), model.CheckID("task", ref.GetTaskId())); err != nil {
		return nil, nil, err
	}
	key := history.KeyOf(frameworkID, ref.GetTaskId())
	tt.mu.Lock()
	t := tt.latest[key]
	if ref.GetIncarnation() != "" {
		t = tt.byIncarnation[runtime.ID(ref.GetIncarnation())]
	}
	tt.mu.Unlock()
	if t != nil && t.key == key {
		return t, tt.view(t), nil
	}
	view, err := tt.history.Get(key)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, status.Errorf(codes.NotFound, "the framework %q has no task %q", frameworkID, ref.GetTaskId())
	case err != nil:
		return nil, nil, status.Errorf(codes.DataLoss, "the task %q has ended, but its result cannot be read: %v", ref.GetTaskId(), err)
	case ref.GetIncarnation() != "" && ref.GetIncarnation() != view.GetIncarnation():
		return nil, nil, status.Errorf(codes.NotFound, "the task %q has no incarnation %.80q on record", ref.GetTaskId(), ref.GetIncarnation())
	}
	return nil, view, nil
}

// findLive finds a task that is on record and has not ended.
func (tt *taskTable) findLive(ref *pb.TaskRef) (*task, error) {
	t, view, err := tt.find(ref)
	if err == nil && (t == nil || view.GetFinishTime() != nil) {
		err = errNotRunning(ref.GetTaskId())
	} else if err == nil && t.IsAssigned() {
		err = status.Errorf(codes.FailedPrecondition, "the task %q is run by a custom executor, and has no process of its own; name that executor", ref.GetTaskId())
	}
	return t, err
}

// viewOrHistory is nil if there is no task and no result that can be read.
func (tt *taskTable) viewOrHistory(t *task, key history.Key) *pb.Task {
	if t != nil {
		return tt.view(t)
	}
	view, err := tt.history.Get(key)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("cannot read a task's history", "error", err)
	} else if err == nil {
		view.Timeline = nil
		view.Attempts = nil
	}
	return view
}

// dynamicUsers lists those of all the tasks on record.
func (tt *taskTable) dynamicUsers() []runtime.UserID {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	var ids []runtime.UserID
	for _, t := range tt.byUnit {
		ids = append(ids, t.ReservedUsers()...)
	}
	for _, t := range tt.coming {
		ids = append(ids, t.ReservedUsers()...)
	}
	return ids
}
