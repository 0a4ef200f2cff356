package agent

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Restarts gives tasks their next attempts: by their policies, and at a client's
// request. It only writes the new attempt's record. The workers of the two attempts
// do the rest, as model.Attempt describes, and so does a daemon that comes later.
type Restarts struct {
	*core
	admission  *admission
	node       *nodeRecord
	reconciler *reconciler
	table      *taskTable
	workers    *workers
}

// Restart returns once the next attempt is on record.
func (r *Restarts) Restart(req *pb.RestartTaskRequest) (*pb.Task, error) {
	t, err := r.follow(req.GetTask(), func(t *task) (*model.Task, error) {
		isDone := req.Restarts != nil && t.Attempt.Restarts > int(req.GetRestarts())
		if isDone || t.StartedAt.IsZero() { // An attempt that has yet to start is as new as any.
			return nil, nil
		}
		return new(t.Restart(time.Now())), nil
	})
	if err == nil {
		err = r.table.updateNotes(t, t.WithoutPause)
	}
	if err != nil {
		return nil, err
	}
	return r.table.view(t), nil
}

// Replace returns once an attempt with the new spec is on record, or if the task has that spec.
func (r *Restarts) Replace(req *pb.ReplaceTaskRequest) (*pb.ReplaceTaskResponse, error) {
	request, err := model.CheckLaunch(req.GetSpec(), nil)
	if err != nil {
		return nil, err
	}
	if err := r.admission.users.Refresh(); err != nil {
		return nil, unavailable("find which dynamic users are free", err)
	}
	if req.GetSpec().GetMesos() != nil {
		return nil, model.ErrFixedByMesos
	}
	ref := &pb.TaskRef{FrameworkId: req.GetFrameworkId(), TaskId: req.GetSpec().GetId()}
	response := &pb.ReplaceTaskResponse{}
	t, err := r.follow(ref, func(t *task) (*model.Task, error) {
		if err := checkGroupStays(t, req); err != nil {
			return nil, err
		}
		if t.HasSpec(req.GetSpec(), request) {
			response.Revision = string(t.Revision())
			return nil, nil
		}
		response.Changed = true
		next, err := r.admitReplacement(t, req.GetSpec(), request)
		if err != nil || req.GetDryRun() {
			return nil, err
		}
		if err := r.assignUser(t, &next); err != nil {
			return nil, err
		}
		// Until the replacement is in the table, these hold what it needs more.
		if !next.Queued() {
			t.reserved = resources.Sum(slices.Values([]resources.List{t.Needs(), next.Needs().Minus(t.Needs())}))
			r.table.live.invalidate()
			if !t.inGroup() {
				r.admission.ports.Add(next.Unit, next.NeededPorts())
			}
		}
		response.Revision = string(next.Revision())
		return &next, nil
	})
	if err != nil {
		return nil, err
	}
	response.Task = r.table.view(t)
	return response, nil
}

// checkGroupStays refuses a replacement that would change what the task shares with others.
func checkGroupStays(t *task, req *pb.ReplaceTaskRequest) error {
	if req.GetGroup() != nil && (!t.inGroup() || !reflect.DeepEqual(t.Group.Shared, model.SharedBy(req.GetGroup()))) {
		return status.Errorf(codes.FailedPrecondition,
			"the task %q is not in a group with this network and these volumes, and a live group cannot change; kill its tasks first", t.Spec.GetId())
	}
	if !t.inGroup() {
		return nil
	}
	_, err := model.CheckGroup(&pb.TaskGroup{Tasks: []*pb.TaskSpec{req.GetSpec()}}, nil)
	return err
}

// admitReplacement checks a new spec as a launch would be checked, but counts what
// the task has now as free. The caller must hold mu.
func (r *Restarts) admitReplacement(t *task, spec *pb.TaskSpec, request resources.List) (model.Task, error) {
	ad := r.admission
	accepted, err := t.owner.Accept(spec, request, nil, time.Now())
	if err != nil {
		return model.Task{}, err
	}
	next := t.Replace(time.Now(), accepted)
	if next.Queued() {
		return next, cmp.Or(r.node.info.AdmitToQueue(spec, request), ad.queue.checkGPUsExist([]model.Accepted{accepted}))
	}
	// Earlier attempts that are still stopping may hold some of it too.
	var held []resources.List
	wanted := next.NeededPorts().Ports
	for earlier := t; earlier != nil && !earlier.Ended(); earlier = earlier.previous {
		held = append(held, earlier.holds())
		wanted = earlier.NeededPorts().Without(wanted)
	}
	more := next.Needs().Minus(resources.Sum(slices.Values(held)))
	if err := cmp.Or(ad.checkReserving(more, t.networkOwner()), r.node.info.Admit(spec, more, r.table.live.used()), ad.checkPublishing(wanted)); err != nil {
		return model.Task{}, err
	}
	next.GPUs, err = r.gpusFor(t, accepted)
	return next, err
}

// gpusFor picks a replacement's devices, and first those that the task has. The caller must hold mu.
func (r *Restarts) gpusFor(t *task, replacement model.Accepted) ([]string, error) {
	own := t.NeededGPUs()
	isOwn := func(device string) bool { return slices.Contains(own, device) }
	kept := slices.DeleteFunc(slices.Clone(r.config.GPUs), func(device string) bool { return !isOwn(device) })
	devices := slices.Concat(kept, slices.DeleteFunc(slices.Clone(r.config.GPUs), isOwn))
	members := []model.Accepted{replacement}
	err := model.AssignGPUs(members, devices, func() []string { return slices.DeleteFunc(r.admission.takenGPUs(), isOwn) })
	return members[0].GPUs, err
}

// assignUser lets a replacement keep the task's dynamic user, who owns the sandbox, unless
// a volume that it shares has another. The caller must hold mu.
func (r *Restarts) assignUser(t *task, next *model.Task) error {
	members := []model.Accepted{next.Accepted}
	policy := model.Users{Default: r.config.DefaultUser, Dynamic: r.config.DynamicUsers != nil}
	err := policy.Assign(members, nil, func(tasks []*model.Accepted) (runtime.UserID, error) {
		if shared, err := r.admission.userOfVolumes(tasks); shared != 0 || err != nil {
			return shared, err
		}
		if ids := t.ReservedUsers(); len(ids) > 0 {
			return ids[0], nil
		}
		return r.admission.users.Allocate()
	})
	next.Accepted = members[0]
	return err
}

// follow calls decide, under mu, with a live task's current attempt. If that returns
// another, it makes that the current one. It returns the current attempt.
func (r *Restarts) follow(ref *pb.TaskRef, decide func(*task) (*model.Task, error)) (*task, error) {
	t, _, err := r.table.find(ref)
	if err != nil {
		return nil, err
	} else if t == nil {
		return nil, status.Errorf(codes.FailedPrecondition, "the task %q has ended; launch it again", ref.GetTaskId())
	}
	for {
		current, decided, err := r.followAttempt(t, decide)
		if decided || err != nil {
			return current, err
		}
		t = current
	}
}

// followAttempt is follow for one attempt. It decides nothing if that was
// superseded while it waited for the locks.
func (r *Restarts) followAttempt(t *task, decide func(*task) (*model.Task, error)) (current *task, decided bool, err error) {
	// These keep out an update of the resources and a kill, which would otherwise
	// be noted in this record after the next one has been made from it.
	t.resizeMu.Lock()
	defer t.resizeMu.Unlock()
	defer r.admission.unreserve(t)
	t.recordMu.Lock()
	defer t.recordMu.Unlock()

	var m *model.Task
	r.mu.Lock()
	current = t.latest()
	if current == t {
		if err = cmp.Or(t.createErr, t.CheckRestartable(), r.checkNameIsFree(t)); err == nil {
			m, err = decide(t)
		}
	}
	if m != nil {
		r.table.coming[m.Unit] = m
	}
	r.mu.Unlock()
	if m == nil {
		return current, current == t, err
	}

	next, err := r.create(t, m)
	if err != nil {
		return nil, true, err
	}
	r.table.change(t, func() {
		t.reserved = nil
		r.show(next)
	})
	r.table.saved.update(next)
	return next, true, nil
}

// afterEnd writes the record of the attempt that is to follow t, whose unit has
// ended. It returns nil if none is. The caller must hold t.recordMu, and call show.
func (r *Restarts) afterEnd(t *task, unit runtime.Unit) (*task, error) {
	r.mu.Lock()
	ended := t.Task
	ended.Observe(unit)
	m, wanted := ended.NextAttempt(time.Now())
	// A unit of that name that is not linked to t has a damaged record, and may be running.
	if !wanted || r.table.byUnit[m.Unit] != nil {
		r.mu.Unlock()
		return nil, nil
	}
	if r.checkNameIsFree(t) != nil {
		r.mu.Unlock()
		return nil, errBusy
	}
	r.table.coming[m.Unit] = &m
	r.mu.Unlock()
	return r.create(t, &m)
}

// checkNameIsFree fails while what an earlier try left of the next attempt's record
// is being removed. The caller must hold mu.
func (r *Restarts) checkNameIsFree(t *task) error {
	if id := model.NextUnit(t.Unit); r.reconciler.orphans[id] || r.table.byUnit[id] != nil {
		return status.Error(codes.Unavailable, "the record of an earlier try at a restart has yet to be removed")
	}
	return nil
}

// create writes the record of an attempt that is in table.coming, and is to follow t.
func (r *Restarts) create(t *task, m *model.Task) (*task, error) {
	next := newTask(*m, t.owner)
	err := r.table.createRecord(next)
	if err == nil {
		return next, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.table.coming, m.Unit)
	r.admission.ports.Remove(m.Unit)
	r.reconciler.discard(m.Unit) // The write may have got through, and must not be taken for a restart.
	return nil, unavailable("write the record of the task's next attempt", err)
}

// show makes an attempt from create the current one. It does nothing for nil. The caller must hold mu.
func (r *Restarts) show(next *task) {
	if next == nil {
		return
	}
	delete(r.table.coming, next.Unit)
	r.table.add(next)
	r.workers.wake(next)
}
