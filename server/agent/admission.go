package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/agent/ports"
	"tasklet/server/agent/users"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// admission decides whether the node takes a task. Each decision and the taking of
// what it grants happen in one hold of mu, so that two launches can never be given
// the same ID, resources or ports.
type admission struct {
	*core
	frameworks   *Frameworks
	node         *nodeRecord
	table        *taskTable
	queue        *queue
	reservations *Reservations

	// ports is guarded by mu, and users has its own lock.
	ports ports.Table
	users *users.Pool
}

// admit adds the request's tasks to the table, paused as by addPaused. If the
// request's token is known, it returns the tasks of that earlier launch instead.
func (ad *admission) admit(req launchRequest) (tasks []*task, isNew bool, err error) {
	units := make([]runtime.ID, len(req.specs))
	for i := range units {
		units[i] = runtime.NewID()
	}
	var group *model.Group
	if req.shared != nil {
		group = &model.Group{ID: runtime.NewID(), Members: units, Shared: *req.shared}
	}
	ad.mu.Lock()
	defer ad.mu.Unlock()
	if t := ad.table.byToken[tokenKey{req.framework, req.token.GetValue()}]; t != nil {
		return t.launchedWith(), false, nil
	}
	f, err := ad.frameworks.active(req.framework)
	if err != nil {
		return nil, false, err
	}
	executor := units[0]
	if req.assigned {
		if live, err := ad.table.executors.findToJoin(req.framework, req.specs[0]); err != nil {
			return nil, false, err
		} else if live != nil {
			executor = live.Unit
			req.specs = req.specs[1:]
			req.requests = req.requests[1:]
		}
	}
	members, err := ad.accept(req, f)
	if err != nil {
		return nil, false, err
	}
	for i := range members {
		members[i].Group = group
		if members[i].IsAssigned() {
			members[i].Executor = executor
		} else {
			members[i].Sandbox = filepath.Join(ad.sandboxes(), string(units[i]))
		}
	}
	var notes model.Notes
	if req.queue {
		notes.Wait, err = ad.queue.admit(members)
	} else {
		err = ad.checkPublishing(members[0].Published().Ports, members...)
	}
	if err != nil {
		return nil, false, err
	}
	if notes.Wait == nil {
		if err := model.AssignGPUs(members, ad.config.GPUs, ad.takenGPUs); err != nil {
			return nil, false, err
		}
	}
	policy := model.Users{Default: ad.config.DefaultUser, Dynamic: ad.config.DynamicUsers != nil}
	if err := policy.Assign(members, group, ad.dynamicUserFor); err != nil {
		return nil, false, err
	}
	for i, accepted := range members {
		t := newTask(model.Task{Unit: units[i], Accepted: accepted, Notes: notes}, f)
		ad.table.addPaused(t)
		tasks = append(tasks, t)
	}
	ad.queue.advance()
	return tasks, true, nil
}

// accept checks each task of a launch against its framework and the node, counting
// those before it as running. The caller must hold mu.
func (ad *admission) accept(req launchRequest, f *framework) ([]model.Accepted, error) {
	var members []model.Accepted
	used := ad.table.live.used()
	now := time.Now()
	for i, spec := range req.specs {
		if i > 0 {
			used = resources.Add(used, members[i-1].Claim)
		}
		accepted, err := f.Accept(spec, req.requests[i], req.token, now)
		if accepted.IsExecutor() {
			// A crash can leave an executor without the task that came with it. A repeated launch must then add that task.
			accepted.Token = ""
		}
		if err == nil && ad.node.notes.Drain != nil {
			return nil, model.ErrDraining()
		}
		if err == nil {
			err = ad.checkRoom(req.framework, spec.GetId(), i)
		}
		switch {
		case err != nil:
		case req.queue && spec.GetMesos() != nil:
			err = model.ErrFixedByMesos
		case req.queue:
			err = ad.node.info.AdmitToQueue(spec, req.requests[i])
		default:
			err = cmp.Or(ad.checkReserving(accepted.Claim, ""), ad.node.info.Admit(spec, accepted.Claim, used))
		}
		if err != nil && req.shared != nil {
			return nil, model.OfMember(spec, err)
		}
		if err != nil {
			return nil, err
		}
		members = append(members, accepted)
	}
	return members, nil
}

// checkRoom refuses an ID that is in use, and a task beyond the node's limits. It
// counts some more tasks as live: the earlier members of a group. The caller must hold mu.
func (ad *admission) checkRoom(frameworkID, taskID string, more int) error {
	switch old := ad.table.latest[history.KeyOf(frameworkID, taskID)]; {
	case !ad.serving:
		return errClosing
	case old != nil && !old.Ended():
		return status.Errorf(codes.AlreadyExists, "the task %q is still running; kill it or choose another ID", taskID)
	case old != nil && !old.Settled():
		return status.Errorf(codes.AlreadyExists, "the task %q has ended, but its last update is not acknowledged; acknowledge it or choose another ID", taskID)
	case len(ad.table.live.tasks)+more >= model.MaxLiveTasks:
		return status.Errorf(codes.ResourceExhausted, "the node has its limit of %d live tasks; wait for some to end", model.MaxLiveTasks)
	case len(ad.table.byUnit)-len(ad.table.live.tasks) >= model.MaxEndedRecords:
		return status.Errorf(codes.ResourceExhausted,
			"the node has its limit of %d ended tasks on record; acknowledge their updates, or wait for their launch tokens to expire", model.MaxEndedRecords)
	}
	return nil
}

// takenGPUs lists the devices of the live tasks. The caller must hold mu.
func (ad *admission) takenGPUs() (devices []string) {
	for t := range ad.table.live.holders {
		devices = append(devices, t.NeededGPUs()...)
	}
	for _, t := range ad.table.coming {
		devices = append(devices, t.NeededGPUs()...)
	}
	return devices
}

// checkPublishing refuses ports that another has published or reserved. Those of a role's
// reservation are only for publishers that claim them. The caller must hold mu.
func (ad *admission) checkPublishing(wanted []runtime.PortMapping, publishers ...model.Accepted) error {
	if len(wanted) == 0 {
		return nil
	}
	var own resources.List
	for _, publisher := range publishers {
		own = resources.Add(own, publisher.Claim)
	}
	if err := cmp.Or(ad.ports.CheckPublishing(wanted), ad.reservations.state.CheckPublishing(wanted, own)); err != nil {
		return err
	}
	for t := range ad.table.live.holders {
		if err := t.CheckPublishing(wanted, t.holds()); err != nil {
			return err
		}
	}
	return nil
}

// checkReserving refuses a request for a port that is reserved, or that any but
// own has published. The caller must hold mu.
func (ad *admission) checkReserving(request resources.List, own runtime.ID) error {
	wanted := resources.List{request.Get(resources.Ports)}
	if wanted[0].Empty() {
		return nil
	}
	// The sum says quickly whether a port is taken. The tasks are searched only to name the holder.
	if _, taken := wanted.Minus(ad.table.live.used()).Lacks(wanted); taken {
		for t := range ad.table.live.holders {
			if err := t.CheckReserving(request, t.holds()); err != nil {
				return err
			}
		}
	}
	return ad.ports.CheckReserving(request, own)
}

// updatePorts follows a change to a task. Its ports, or its group's, may be admitted
// again once all who use them have ended, and are free once all have been released,
// which removes their network. The caller must hold mu.
func (ad *admission) updatePorts(t *task) {
	owner := t.networkOwner()
	if !ad.ports.Has(owner) {
		return
	}
	members := []*task{t}
	if t.inGroup() {
		members = t.pod.members
	}
	anyLive := slices.ContainsFunc(members, func(m *task) bool { return !m.removed && !m.Ended() })
	anyUnreleased := slices.ContainsFunc(members, func(m *task) bool { return !m.removed && !m.Done.Released })
	ad.ports.SetEnded(owner, !anyLive)
	if !anyUnreleased {
		ad.ports.Remove(owner)
	}
}

// reserve admits an update of a task's resources. Until unreserve the task holds
// both allocations, since it is not yet known which of them will stay.
func (ad *admission) reserve(t *task, req *pb.UpdateTaskResourcesRequest) (old, next model.Allocation, err error) {
	ad.mu.Lock()
	defer ad.mu.Unlock()
	old = t.Allocation()
	if next, err = t.Changed(req, t.owner.Framework); err != nil {
		return old, next, err
	}
	if err := t.CheckGPUsKept(next, ad.config.GPUs); err != nil {
		return old, next, err
	}
	more := next.Request.Minus(t.Needs())
	if err := ad.checkReserving(more, t.networkOwner()); err != nil {
		return old, next, err
	}
	if err := ad.node.info.Admit(nil, more, ad.table.live.used()); err != nil {
		return old, next, err
	}
	t.reserved = resources.Sum(slices.Values([]resources.List{t.Needs(), more}))
	ad.table.live.invalidate()
	return old, next, nil
}

func (ad *admission) unreserve(t *task) {
	ad.mu.Lock()
	defer ad.mu.Unlock()
	t.reserved = nil
	ad.table.live.invalidate()
	ad.queue.advance()
}

// dropFallback lets go of what a replacement that has passed its trial held only
// for a rollback. The caller must hold mu.
func (ad *admission) dropFallback(t *task) {
	ad.table.live.invalidate()
	if !t.inGroup() {
		ad.ports.Remove(t.Unit)
		ad.ports.Add(t.Unit, t.NeededPorts())
	}
}
