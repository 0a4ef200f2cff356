package agent

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/rpcerror"
	"tasklet/server/versioned"
)

// container is what a task of model.CRIFramework has beyond other tasks. Such a task
// asks for no resources, waits for StartContainer, and keeps its record until
// RemoveContainer. Its worker treats it like any other. It is guarded by mu.
type container struct {
	// spec is nil until Pods.Serve has decoded it, and then never changes.
	spec     ContainerSpec
	creation *creation
	// created is true once the creation has succeeded, or if an earlier daemon began it.
	created bool
}

// isLeftover reports whether a container must make way for a new one of its name.
// Either its removal has begun, or a daemon died before it had mounted the image, and
// so before it answered. The caller must hold mu.
func (t *task) isLeftover() bool {
	if !t.container.created {
		return false
	}
	if t.Notes.Acked == model.StepEnded {
		return true
	}
	notes, _ := versioned.Decode[model.ContainerNotes]([]byte(t.Notes.CRINotes))
	return !t.container.spec.IsInit() && notes.Prepared == nil && t.Notes.AwaitingStart && t.Damage == ""
}

// CreateContainer makes a container in a ready pod, or joins the call that makes the
// same one. It returns once the container's image and volumes are mounted.
func (ps *Pods) CreateContainer(ctx context.Context, podID runtime.ID, spec ContainerSpec) (runtime.ID, error) {
	p := ps.find(podID)
	if p == nil {
		return "", ErrPodNotReady(podID)
	}
	return ps.createContainer(ctx, runtime.NewLongID(), p, spec)
}

func (ps *Pods) createContainer(ctx context.Context, id runtime.ID, p *pod, spec ContainerSpec) (runtime.ID, error) {
	m, err := spec.Task(id, p.id, p.spec)
	if err != nil {
		return "", rpcerror.From(err)
	}
	for {
		t, isLeftover, err := ps.admitContainer(m, p, spec)
		if err != nil {
			return "", err
		}
		if !isLeftover {
			return t.Unit, t.container.creation.await(ctx, "mounting the container's image and volumes")
		}
		if err := ps.RemoveContainer(ctx, t.Unit); err != nil {
			return "", err
		}
	}
}

// admitContainer adds a container and begins its creation, unless the pod has one of
// that name. It then returns that one, to be joined or, if it is a leftover, removed.
func (ps *Pods) admitContainer(m model.Task, p *pod, spec ContainerSpec) (t *task, isLeftover bool, err error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if !p.ready() {
		return nil, false, ErrPodNotReady(p.id)
	}
	if i := slices.IndexFunc(p.members, func(t *task) bool { return t.container.spec.SameName(spec) }); i >= 0 {
		other := p.members[i]
		if other.isLeftover() {
			return other, true, nil
		}
		if !spec.IsInit() && (other.Phase() != runtime.Created || !other.container.spec.Equal(spec)) {
			return nil, false, status.Errorf(codes.AlreadyExists, "the pod's container %s has that name and attempt; remove it, or raise the attempt", other.Unit)
		}
		return other, false, nil
	}

	m.Framework = model.CRIFramework
	m.At = time.Now()
	m.Notes = model.Notes{AwaitingStart: true}
	if err := ps.admission.checkRoom(m.Framework, m.Spec.GetId(), 0); err != nil {
		return nil, false, err
	}
	added := newTask(m, ps.frameworks.cri)
	added.container = &container{spec: spec, creation: newCreation()}
	ps.table.addPaused(added)
	go func() { added.container.creation.finish(ps.makeContainer(added, m)) }()
	return added, false, nil
}

// makeContainer writes the record of a container that was admitted as m, and mounts
// its image. Its worker stays paused meanwhile, or a kill could release the
// container while mounts are still being added. After a failure it is removed.
func (ps *Pods) makeContainer(t *task, m model.Task) error {
	if err := ps.table.createRecords(t); err != nil {
		return err
	}
	if !t.container.spec.IsInit() { // An init is made within a start, which holds them already.
		defer ps.hooks().HoldNewPlugins()()
	}
	err := ps.prepare(m, t.container.spec)
	ps.workers.resume(t)
	if err != nil {
		ctx, cancel := context.WithTimeout(ps.ctx, actionTimeout)
		defer cancel()
		_ = ps.RemoveContainer(ctx, t.Unit) // If this times out, its worker still goes on.
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	t.container.created = true
	ps.notifyContainer(t)
	return nil
}

// prepare does all of a container's start but run its process, and notes that it has.
func (ps *Pods) prepare(m model.Task, spec ContainerSpec) error {
	ctx, cancel := context.WithTimeout(context.Background(), detachedTimeout)
	defer cancel()
	launch, err := ps.config.LaunchCRI(m)
	if err != nil {
		return err
	}
	prepared, err := ps.config.Containers.Prepare(ctx, m.Unit, launch)
	if err != nil {
		return err
	}
	text, err := versioned.Encode(model.ContainerNotes{Prepared: &prepared})
	if err != nil {
		return err
	}
	m.Notes.CRINotes = string(text)
	if !spec.IsInit() {
		if m.Notes.CRINotes, err = ps.hooks().ContainerPrepared(ctx, m, spec); err != nil {
			return err
		}
	}
	return ps.setCRINotes(m.Unit, m.Notes.CRINotes)
}

// findContainer is nil unless id is a CRI container that is on record.
func (ps *Pods) findContainer(id runtime.ID) *task {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if t := ps.table.byUnit[id]; t != nil && t.container != nil {
		return t
	}
	return nil
}

func (ps *Pods) setCRINotes(id runtime.ID, text string) error {
	t := ps.findContainer(id)
	if t == nil {
		return runtime.ErrNotFound
	}
	return ps.table.updateNotes(t, func() model.Notes {
		notes := t.Notes
		notes.CRINotes = text
		return notes
	})
}

// StartContainer returns once a container runs, or has failed to.
func (ps *Pods) StartContainer(ctx context.Context, id runtime.ID) error {
	return runDetached(ctx, func(ctx context.Context) error { return ps.startContainer(ctx, id) })
}

func (ps *Pods) startContainer(ctx context.Context, id runtime.ID) error {
	endTurn, err := ps.turns.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer endTurn()
	errEnded := status.Errorf(codes.FailedPrecondition, "the container %s has ended, and runs only once; create a new one", id)
	t := ps.findContainer(id)
	if t == nil { // It has been removed while this call waited.
		return errEnded
	}
	ps.mu.Lock()
	phase := t.Phase()
	ready := t.pod.ready()
	ps.mu.Unlock()
	switch {
	case phase == runtime.Running:
		return nil
	case phase == runtime.Exited:
		return errEnded
	case !ready:
		return ErrPodNotReady(t.pod.id)
	}

	// A pod gets an init only when the first container wants to share a PID namespace.
	// The init's ID is always the same, so containers that start together join one creation.
	if t.container.spec.NeedsInit() {
		initID, err := ps.createContainer(ctx, model.PodInitID(t.pod.id), t.pod, t.pod.spec.Init())
		if err != nil {
			return err
		}
		if err := ps.startContainer(ctx, initID); err != nil {
			return err
		}
	}

	// This note is all it takes. The worker starts the task as it does any other, in
	// this daemon or in the next.
	err = ps.table.updateNotes(t, func() model.Notes {
		notes := t.Notes
		notes.AwaitingStart = false
		return notes
	})
	if err != nil {
		return err
	}
	if err := ps.await(ctx, t.started); err != nil {
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if t.StartedAt.IsZero() {
		return status.Errorf(codes.Unknown, "cannot start the container: %s", t.Status().GetMessage())
	}
	return nil
}

// ContainerUpdate turns a container's Notes.CRINotes into its new ones and its new limits.
type ContainerUpdate func(criNotes string) (string, runtime.Limits, error)

// UpdateContainer changes a container's limits. The OS gets them before the record
// does, so that limits which it refuses are never shown.
func (ps *Pods) UpdateContainer(ctx context.Context, id runtime.ID, update ContainerUpdate) error {
	return runDetached(ctx, func(ctx context.Context) error {
		// With the turn, no start can read the old limits after we have found it waiting.
		endTurn, err := ps.turns.Lock(ctx, id)
		if err != nil {
			return err
		}
		defer endTurn()
		t := ps.findContainer(id)
		if t == nil {
			return runtime.ErrNotFound
		}
		ps.mu.Lock()
		before := t.Notes.CRINotes
		awaitingStart := t.Notes.AwaitingStart && !t.Ended()
		ps.mu.Unlock()
		after, limits, err := update(before)
		if err != nil {
			return err
		}
		if !awaitingStart { // Otherwise the start applies them.
			if err := ps.rt.Update(ctx, id, limits); err != nil {
				return err
			}
		}
		return ps.setCRINotes(id, after)
	})
}

// withKill is the notes of a container that is to end. The caller must hold mu.
func (t *task) withKill(grace time.Duration) model.Notes {
	return t.WithKill(time.Now(), &pb.KillPolicy{GracePeriod: durationpb.New(grace)}, model.KillRequested, t.owner.Framework)
}

// StopContainer kills a container, and returns once it has ended. One that is gone has ended.
func (ps *Pods) StopContainer(ctx context.Context, id runtime.ID, grace time.Duration) error {
	t := ps.findContainer(id)
	if t == nil {
		return nil
	}
	if err := ps.table.updateNotes(t, func() model.Notes { return t.withKill(grace) }); err != nil {
		return err
	}
	return ps.await(ctx, t.ended)
}

// RemoveContainer kills a container, and returns once nothing is left of it. The kill
// and the acknowledgement of its end are one note, so the next daemon finishes the removal.
func (ps *Pods) RemoveContainer(ctx context.Context, id runtime.ID) error {
	t := ps.findContainer(id)
	if t == nil {
		return nil
	}
	err := ps.table.updateNotes(t, func() model.Notes {
		notes := t.withKill(0)
		notes.Acked = model.StepEnded
		return notes
	})
	if err != nil {
		return err
	}
	return ps.await(ctx, t.gone)
}
