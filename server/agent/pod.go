package agent

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/collector"
	"tasklet/server/model"
)

// A pod is a set of tasks that share a network and its published ports. It is
// either a task group of the Task API or a pod of CRI, and both live by these steps:
//
//	           task group                           CRI pod
//	admit      with its members, by admission       by Pods.Run
//	open       by the runtime, for the first        by Pods.open, before any member
//	           member that starts
//	join       all members at once                  one by one, while it is ready
//	stop       when a member fails                  by Pods.Stop
//	destroy    when the last member has ended       by Pods.Remove
//	forget     with its last member's record        with its own record
//
// They differ in what is stored. A CRI pod has a record, since it exists without
// members. A group has none: each member's record names the others.
//
// A pod is guarded by mu.
type pod struct {
	id      runtime.ID
	isGroup bool
	// members has those that are on record.
	members []*task

	// failure is the first that a member of a group had. The model kills the others for it.
	failure string

	// The rest is a CRI pod's. spec is nil until Pods.Serve has decoded it, and then never changes.
	spec     PodSpec
	notes    model.PodNotes
	creation *creation
}

// live reports whether any member has not ended.
func (p *pod) live() bool {
	return slices.ContainsFunc(p.members, func(t *task) bool { return !t.Ended() })
}

// visible reports whether the PodFrontend is told of the pod.
func (p *pod) visible() bool { return p.spec != nil && p.notes.State != model.PodOpening }

// ready reports whether containers may be added and started. That is over once
// the shared PID namespace has ended, since no process can enter it again.
func (p *pod) ready() bool {
	initID := model.PodInitID(p.id)
	initEnded := slices.ContainsFunc(p.members, func(t *task) bool { return t.Unit == initID && t.Ended() })
	return p.notes.State == model.PodReady && !initEnded
}

// launchedWith lists the tasks of t's launch, in its order. The caller must hold mu.
func (t *task) launchedWith() []*task {
	if !t.inGroup() {
		return []*task{t}
	}
	members := slices.DeleteFunc(slices.Clone(t.pod.members), func(m *task) bool { return m.Superseded })
	return slices.SortedFunc(slices.Values(members), func(x, y *task) int {
		return slices.Index(t.Group.Members, x.Incarnation()) - slices.Index(t.Group.Members, y.Incarnation())
	})
}

// Pods holds the task groups and the CRI pods. Its exported methods are CRI's calls.
// Its maps are guarded by mu, since a pod takes its ports, and a container its place
// in a pod that is ready, in the same step as they are admitted.
type Pods struct {
	*core
	frameworks *Frameworks
	admission  *admission
	reconciler *reconciler
	table      *taskTable
	workers    *workers

	// byID has every pod from before anything is made for it until all is gone. So a
	// listing never takes a pod that is being made or removed for an orphan.
	byID map[runtime.ID]*pod
	// byName has the CRI pods, except those that are being discarded.
	byName map[string]*pod
	// frontend is nil until Serve, and undecoded has the pods' records until then.
	frontend  PodFrontend
	undecoded []runtime.Unit

	podHooks atomic.Pointer[PodHooks]

	// turns orders the slow calls on one pod or container.
	turns wait.KeyedMutex[runtime.ID]
}

// has reports whether id is a pod's. The caller must hold mu.
func (ps *Pods) has(id runtime.ID) bool { return ps.byID[id] != nil }

// ensure returns the pod with that ID, which it adds if need be. The caller must hold mu.
func (ps *Pods) ensure(id runtime.ID, isGroup bool) *pod {
	p := ps.byID[id]
	if p == nil {
		p = &pod{id: id, isGroup: isGroup}
		ps.byID[id] = p
	}
	return p
}

// join puts a task that is being added to the table in its pod, if it has one.
// The caller must hold mu.
func (ps *Pods) join(t *task) {
	switch {
	case t.inGroup():
		t.pod = ps.ensure(t.Group.ID, true)
	case t.isCRI():
		t.pod = ps.ensure(t.Pod, false)
		if t.container == nil { // It comes from a listing.
			t.container = &container{creation: finishedCreation(), created: true}
			ps.decodeContainer(t)
		}
	default:
		return
	}
	t.pod.members = append(t.pod.members, t)
}

// memberEnded lets the others of a group act on a member's end: a failure has them
// killed, and the last end lets their records go. The caller must hold mu.
func (ps *Pods) memberEnded(t *task) {
	if !t.inGroup() {
		return
	}
	p := t.pod
	p.failure = cmp.Or(p.failure, t.GroupFailure())
	for _, member := range p.members {
		if p.failure != "" && !member.Ended() {
			member.interrupt()
		}
		ps.workers.wake(member)
	}
}

// releaseGroup removes the network of a task's group, if all its members have ended.
// Members that end together may each do so, which is safe.
func (ps *Pods) releaseGroup(ctx context.Context, t *task) error {
	ps.mu.Lock()
	over := t.inGroup() && !t.pod.live()
	ps.mu.Unlock()
	if !over {
		return nil
	}
	collector.Touch(t.GroupDir()) // The age of its volumes counts from now.
	return ps.rt.Destroy(ctx, t.pod.id)
}

// leave takes a task that has lost its record out of its pod. The caller must hold mu.
func (ps *Pods) leave(t *task) {
	p := t.pod
	if p == nil {
		return
	}
	p.members = slices.DeleteFunc(p.members, func(other *task) bool { return other == t })
	if p.isGroup && len(p.members) == 0 {
		ps.forget(p)
	}
}

// forget drops a pod of which nothing is left on the host. The caller must hold mu.
func (ps *Pods) forget(p *pod) {
	if ps.byID[p.id] != p { // Another call has removed it at the same time.
		return
	}
	delete(ps.byID, p.id)
	ps.freeName(p)
	ps.admission.ports.Remove(p.id)
	ps.table.queue.advance()
	if p.visible() {
		ps.frontend.PodRemoved(p.id)
	}
}

// resumeGroups is resume for the groups of the first listing. The caller must hold mu.
func (ps *Pods) resumeGroups() {
	for _, p := range ps.byID {
		if p.isGroup {
			ps.resume(p)
		}
	}
}

// resume finishes what an earlier daemon left undone. A pod that was half made is
// removed, since no client was told of it and nothing ran in it. The caller must
// hold mu, and for a group must have held it since the members were adopted, so
// that none of their workers has begun.
func (ps *Pods) resume(p *pod) {
	switch {
	case p.isGroup && ps.isHalfMade(p):
		for _, t := range slices.Clone(p.members) {
			ps.table.remove(t)
			ps.reconciler.discard(t.Unit)
		}
		// The launch may have been repeated since, with the same IDs and token, and these may have hidden it.
		for _, t := range ps.table.byUnit {
			if !t.Superseded {
				ps.table.index(t)
			}
		}
	case p.notes.State == model.PodOpening:
		ps.discard(p)
	case p.notes.State == model.PodStopping:
		go func() { _ = ps.Stop(context.Background(), p.id) }() // The kubelet calls again if this fails.
	}
}

// isHalfMade reports whether a crash came while a group's records were being written,
// or being removed by resume. If any member has begun, all records were there once,
// and those that are missing have been lost since. The caller must hold mu.
func (ps *Pods) isHalfMade(group *pod) bool {
	anyBegun := slices.ContainsFunc(group.members, func(t *task) bool { return t.Begun() || t.Restarted() })
	anyMissing := slices.ContainsFunc(group.members[0].Group.Members, func(id runtime.ID) bool { return ps.table.byUnit[id] == nil })
	return anyMissing && !anyBegun
}
