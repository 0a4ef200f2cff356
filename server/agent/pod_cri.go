package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/rpcerror"
	"tasklet/server/versioned"
)

// MaxPods is the most CRI pods that a node has. It counts the stopped ones too.
const MaxPods = 4096

// detachedTimeout bounds work whose caller may have left. It is twice the kubelet's patience.
const detachedTimeout = 4 * time.Minute

// runDetached runs work to its end, even if the caller leaves. The kubelet gives up
// on a slow call and repeats it, and work that ended with each call might never finish.
func runDetached(ctx context.Context, work func(context.Context) error) error {
	result := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), detachedTimeout)
		defer cancel()
		result <- work(ctx)
	}()
	select {
	case err := <-result:
		return rpcerror.From(err)
	case <-ctx.Done():
		return rpcerror.From(ctx.Err())
	}
}

// creation is the work of the first call for a pod or container, which a repeated call joins.
type creation struct {
	done chan struct{}
	// err is set before done is closed.
	err error
}

func newCreation() *creation { return &creation{done: make(chan struct{})} }

func finishedCreation() *creation {
	c := newCreation()
	c.finish(nil)
	return c
}

func (c *creation) finish(err error) {
	c.err = err
	close(c.done)
}

func (c *creation) await(ctx context.Context, stage string) error {
	select {
	case <-c.done:
		return rpcerror.From(c.err)
	case <-ctx.Done():
		return status.Errorf(status.FromContextError(ctx.Err()).Code(), "still %s; the work goes on, and the same call again joins it", stage)
	}
}

// ErrPodNotReady refuses a call that needs a pod's namespaces.
func ErrPodNotReady(id runtime.ID) error {
	return status.Errorf(codes.FailedPrecondition, "the pod %s is not ready; run a new one", id)
}

// Run makes a pod with the namespaces and network of sandbox, or joins the call
// that makes the same one. It returns once the pod is ready.
func (ps *Pods) Run(ctx context.Context, spec PodSpec, sandbox runtime.Pod) (runtime.ID, error) {
	p, isNew, err := ps.admit(spec)
	if err != nil {
		return "", err
	}
	if isNew {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), detachedTimeout)
			defer cancel()
			err := ps.open(ctx, p, sandbox)
			// One try to remove it comes before the answer, so that a caller who tries
			// again at once finds the pod's ports free.
			if err != nil && ps.destroy(ctx, p) != nil {
				ps.mu.Lock()
				ps.discard(p)
				ps.mu.Unlock()
			}
			p.creation.finish(err)
		}()
	}
	return p.id, p.creation.await(ctx, "setting up the pod's namespaces and network")
}

// admit gives a new pod its name and ports, or finds the pod of an equal call.
func (ps *Pods) admit(spec PodSpec) (p *pod, isNew bool, err error) {
	id := runtime.NewLongID()
	wanted := spec.Published(id).Ports
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byName[spec.Name()]; p != nil {
		if p.visible() && !p.ready() || !p.spec.Equal(spec) {
			return nil, false, status.Errorf(codes.AlreadyExists, "the pod %s has that name, namespace, UID and attempt; remove it, or raise the attempt", p.id)
		}
		return p, false, nil
	}
	if len(ps.byName) >= MaxPods {
		return nil, false, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d pods; remove those that have stopped", MaxPods)
	}
	if err := ps.admission.checkPublishing(wanted); err != nil {
		return nil, false, err
	}
	p = ps.ensure(id, false)
	ps.register(p, spec, model.PodNotes{State: model.PodOpening}, newCreation())
	return p, true, nil
}

// register has a new or recovered CRI pod hold its name and ports. The caller must hold mu.
func (ps *Pods) register(p *pod, spec PodSpec, notes model.PodNotes, made *creation) {
	p.spec = spec
	p.notes = notes
	p.creation = made
	ps.byName[spec.Name()] = p
	if notes.State != model.PodStopped {
		ps.admission.ports.Add(p.id, spec.Published(p.id))
	}
	ps.notifyPod(p)
}

// freeName lets another pod have p's name. The caller must hold mu.
func (ps *Pods) freeName(p *pod) {
	if p.spec != nil && ps.byName[p.spec.Name()] == p {
		delete(ps.byName, p.spec.Name())
	}
}

// open writes the record before it makes anything, and marks it ready last. So after
// a crash at any point, the next daemon finds either a whole pod or one to remove.
func (ps *Pods) open(ctx context.Context, p *pod, sandbox runtime.Pod) error {
	spec, err := p.spec.Encode()
	if err != nil {
		return err
	}
	notes, err := versioned.Encode(model.PodNotes{State: model.PodOpening})
	if err != nil {
		return err
	}
	if err := ps.rt.Create(ctx, runtime.Definition{ID: p.id, Kind: runtime.KindPod, Spec: spec, Notes: notes}); err != nil {
		return err
	}
	addresses, err := ps.config.Containers.OpenPod(ctx, p.id, sandbox)
	if err != nil {
		return err
	}
	ready := model.PodNotes{State: model.PodReady, Addresses: addresses}
	defer ps.hooks().HoldNewPlugins()()
	if err := ps.hooks().PodOpened(ctx, PodStatus{ID: p.id, Spec: p.spec, PodNotes: ready}); err != nil {
		return err
	}
	return ps.setNotes(ctx, p, ready)
}

// setNotes writes a pod's notes, and then shows them.
func (ps *Pods) setNotes(ctx context.Context, p *pod, notes model.PodNotes) error {
	text, err := versioned.Encode(notes)
	if err != nil {
		return err
	}
	err = ps.rt.SetNotes(ctx, p.id, text)
	// A pod that has lost its record can still be stopped, but it cannot become ready.
	if errors.Is(err, runtime.ErrNotFound) && notes.State != model.PodReady {
		err = nil
	}
	if err != nil {
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.notes = notes
	ps.notifyPod(p)
	return nil
}

// find is nil unless id is a CRI pod that has been made.
func (ps *Pods) find(id runtime.ID) *pod {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byID[id]; p != nil && p.visible() {
		return p
	}
	return nil
}

// Stop kills a pod's containers and takes it off the network. A pod that is gone has stopped.
func (ps *Pods) Stop(ctx context.Context, id runtime.ID) error {
	p := ps.find(id)
	if p == nil {
		return nil
	}
	return runDetached(ctx, func(ctx context.Context) error { return ps.stop(ctx, p) })
}

func (ps *Pods) stop(ctx context.Context, p *pod) error {
	endTurn, err := ps.turns.Lock(ctx, p.id)
	if err != nil {
		return err
	}
	defer endTurn()
	ps.mu.Lock()
	notes := p.notes
	ps.mu.Unlock()
	if notes.State == model.PodStopped {
		return nil
	}

	// The intent comes first. From here on no container is admitted, so the list
	// below is whole, and the next daemon finishes the stop if this one dies.
	if err := ps.setNotes(ctx, p, model.PodNotes{State: model.PodStopping, Addresses: notes.Addresses}); err != nil {
		return err
	}
	if err := ps.eachContainer(ctx, p, func(id runtime.ID) error { return ps.StopContainer(ctx, id, 0) }); err != nil {
		return err
	}
	ps.hooks().PodStopping(ctx, p.id)
	// The ports are given up only once the network no longer gets their traffic.
	if err := ps.rt.Release(ctx, p.id); err != nil {
		return err
	}
	ps.mu.Lock()
	ps.admission.ports.Remove(p.id)
	ps.mu.Unlock()
	// The addresses are left out, since they may be another pod's by now.
	return ps.setNotes(ctx, p, model.PodNotes{State: model.PodStopped})
}

// eachContainer works on all the containers of a pod that is no longer ready, at
// once. It waits for any that is still being made, whether that succeeds or not.
// The init comes last. On Windows its end would take the others' exit codes with it.
func (ps *Pods) eachContainer(ctx context.Context, p *pod, work func(runtime.ID) error) error {
	ps.mu.Lock()
	members := slices.Clone(p.members)
	ps.mu.Unlock()
	initID := model.PodInitID(p.id)
	each := func(isInit bool) error {
		var all errgroup.Group
		for _, t := range members {
			if (t.Unit == initID) != isInit {
				continue
			}
			all.Go(func() error {
				err := t.container.creation.await(ctx, "making a container of the pod")
				if ctx.Err() != nil {
					return err
				}
				return work(t.Unit)
			})
		}
		return all.Wait()
	}
	othersErr := each(false)
	initErr := each(true)
	return cmp.Or(othersErr, initErr)
}

// Remove stops a pod, and removes its containers and then its own record. In that
// order a crash never leaves a container without its pod.
func (ps *Pods) Remove(ctx context.Context, id runtime.ID) error {
	p := ps.find(id)
	if p == nil {
		return nil
	}
	return runDetached(ctx, func(ctx context.Context) error {
		if err := ps.stop(ctx, p); err != nil {
			return err
		}
		if err := ps.eachContainer(ctx, p, func(id runtime.ID) error { return ps.RemoveContainer(ctx, id) }); err != nil {
			return err
		}
		return ps.destroy(ctx, p)
	})
}

// destroy removes whatever there is of a CRI pod that has no containers.
func (ps *Pods) destroy(ctx context.Context, p *pod) error {
	if err := ps.rt.Destroy(ctx, p.id); err != nil {
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.forget(p)
	return nil
}

// discard has a half-made CRI pod destroyed, however many tries that takes. Its name
// is free at once, but it holds its ports until its network is gone. The caller must hold mu.
func (ps *Pods) discard(p *pod) {
	ps.freeName(p)
	ps.retryInBackground("remove a pod", func(ctx context.Context) error { return ps.destroy(ctx, p) })
}
