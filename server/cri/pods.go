package cri

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/stored"
)

// MaxPods counts the stopped ones too.
const MaxPods = 4096

type podName struct {
	name, namespace, uid string
	attempt              uint32
}

func nameOfPod(config *pb.PodSandboxConfig) podName {
	m := config.GetMetadata()
	return podName{m.GetName(), m.GetNamespace(), m.GetUid(), m.GetAttempt()}
}

// pod's id and podSpec never change.
type pod struct {
	id runtime.ID
	podSpec
	*making

	notes      podNotes
	containers map[runtime.ID]*container
	cpu        cpuSample
}

func (p *pod) shown() bool { return p.notes.State != podOpening }

// ready is false too once the shared PID namespace has ended. It needs s.mu.
func (p *pod) ready() bool {
	init := p.containers[initOf(p.id)]
	return p.notes.State == podReady && (init == nil || !init.task.Ended())
}

func (p *pod) notReady() error {
	return status.Errorf(codes.FailedPrecondition, "the pod %s is not ready; run a new one", p.id)
}

func (p *pod) namespaces() *pb.NamespaceOption {
	return namespacesOf(p.Config.Message)
}

func initOf(pod runtime.ID) runtime.ID { return runtime.HashID(runtime.KindPod, string(pod)) }

// addPod needs s.mu.
func (s *Service) addPod(id runtime.ID, spec podSpec, notes podNotes, made *making) *pod {
	p := &pod{id: id, podSpec: spec, notes: notes, making: made, containers: map[runtime.ID]*container{}}
	s.pods[id], s.podsByName[nameOfPod(spec.Config.Message)] = p, p
	return p
}

func (s *Service) dropPod(p *pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods[p.id] == p && p.shown() {
		s.announce(p.id, p, pb.ContainerEventType_CONTAINER_DELETED_EVENT)
	}
	delete(s.pods, p.id)
	if name := nameOfPod(p.Config.Message); s.podsByName[name] == p {
		delete(s.podsByName, name)
	}
}

// lostPod stands for one whose spec cannot be read, so that it can be seen and removed.
func lostPod(id runtime.ID) podSpec {
	spec := podSpec{Created: time.Now()}
	spec.Config.Message = &pb.PodSandboxConfig{Metadata: &pb.PodSandboxMetadata{Name: "damaged-" + string(id), Uid: string(id)}}
	return spec
}

func (s *Service) restorePods(units []runtime.Unit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, unit := range units {
		spec, specErr := stored.Decode[podSpec](unit.Spec)
		notes, notesErr := stored.Decode[podNotes](unit.Notes)
		if err := cmp.Or(specErr, notesErr); err != nil {
			slog.Warn("a pod's record is damaged; it is shown as not ready", "pod", unit.ID, "damage", unit.Damage, "error", err)
			if notes = (podNotes{}); specErr != nil {
				spec = lostPod(unit.ID)
			}
		}
		s.addPod(unit.ID, spec, notes, alreadyMade())
	}
}

// resumePods finishes what an earlier daemon began. Nobody was told of a pod
// that was still opening, so that is removed.
func (s *Service) resumePods() {
	s.mu.Lock()
	states := map[*pod]podState{}
	for _, p := range s.pods {
		states[p] = p.notes.State
	}
	s.mu.Unlock()
	for p, state := range states {
		switch state {
		case podOpening:
			s.agent.DiscardPod(p.id)
			s.dropPod(p)
		case podStopping:
			go func() {
				_ = outlast(context.Background(), func(ctx context.Context) error { return s.stopPod(ctx, p) })
			}()
		}
	}
}

// RunPodSandbox implements CRI.
func (s *Service) RunPodSandbox(ctx context.Context, req *pb.RunPodSandboxRequest) (*pb.RunPodSandboxResponse, error) {
	config := req.GetConfig()
	shared, err := translatePod(config)
	if err := cmp.Or(err, checkWindowsPod(config.GetWindows())); err != nil {
		return nil, err
	}
	if err := s.rt.CheckPlace(req.GetRuntimeHandler(), config.GetLinux().GetCgroupParent()); err != nil {
		return nil, invalid("%v", err)
	}
	s.mu.Lock()
	p := s.podsByName[nameOfPod(config)]
	switch {
	case p == nil && len(s.pods) >= MaxPods:
		err = status.Errorf(codes.ResourceExhausted, "the node has its limit of %d pods; remove those that have stopped", MaxPods)
	case p == nil:
		spec := podSpec{Handler: req.GetRuntimeHandler(), Created: time.Now()}
		spec.Config.Message = config
		p = s.addPod(runtime.NewID(), spec, podNotes{State: podOpening}, &making{done: make(chan struct{})})
		go s.openPod(p, shared)
	case p.shown() && !p.ready() || p.Handler != req.GetRuntimeHandler() || !proto.Equal(p.Config.Message, config):
		err = status.Errorf(codes.AlreadyExists, "the pod %s has that name, namespace, UID and attempt; remove it, or raise the attempt", p.id)
	}
	s.mu.Unlock()
	if err == nil {
		err = p.await(ctx, "setting up the pod's namespaces and network")
	}
	if err != nil {
		return nil, err
	}
	return &pb.RunPodSandboxResponse{PodSandboxId: string(p.id)}, nil
}

func (s *Service) openPod(p *pod, shared runtime.Pod) {
	defer close(p.done)
	ctx, cancel := context.WithTimeout(context.Background(), workTimeout)
	defer cancel()
	s.agent.ClaimPod(p.id)
	spec, err1 := stored.Encode(p.podSpec)
	notes, err2 := stored.Encode(podNotes{State: podOpening})
	err := cmp.Or(err1, err2, s.rt.Create(ctx, runtime.Definition{ID: p.id, Kind: runtime.KindPod, Spec: spec, Notes: notes}))
	var addresses []string
	if err == nil {
		addresses, err = s.rt.OpenPod(ctx, p.id, shared)
	}
	if err == nil {
		err = s.notePod(ctx, p, podNotes{State: podReady, Addresses: addresses})
	}
	if p.refusal = err; err != nil {
		_ = s.rt.Destroy(ctx, p.id) // before the caller tries again
		s.agent.DiscardPod(p.id)
		s.dropPod(p)
	}
}

// notePod writes the notes, and then shows them.
func (s *Service) notePod(ctx context.Context, p *pod, notes podNotes) error {
	text, err := stored.Encode(notes)
	// A pod that has lost its record can still be stopped.
	if err = cmp.Or(err, s.rt.SetNotes(ctx, p.id, text)); err != nil && (notes.State == podReady || !errors.Is(err, runtime.ErrNotFound)) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p.notes = notes; notes.State {
	case podReady:
		s.announce(p.id, p, pb.ContainerEventType_CONTAINER_CREATED_EVENT)
		s.announce(p.id, p, pb.ContainerEventType_CONTAINER_STARTED_EVENT)
	case podStopped:
		s.announce(p.id, p, pb.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
	return nil
}

// StopPodSandbox implements CRI.
func (s *Service) StopPodSandbox(ctx context.Context, req *pb.StopPodSandboxRequest) (*pb.StopPodSandboxResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err == nil {
		err = outlast(ctx, func(ctx context.Context) error { return s.stopPod(ctx, p) })
	}
	return &pb.StopPodSandboxResponse{}, unlessGone(err)
}

func (s *Service) stopPod(ctx context.Context, p *pod) error {
	release, err := s.turns.Take(ctx, p.id)
	if err != nil {
		return err
	}
	defer release()
	s.mu.Lock()
	notes := p.notes
	s.mu.Unlock()
	if notes.State == podStopped {
		return nil
	}
	// From here on no container is added.
	if err := s.notePod(ctx, p, podNotes{State: podStopping, Addresses: notes.Addresses}); err != nil {
		return err
	}
	if err := s.eachContainer(ctx, p, func(id runtime.ID) error { return s.agent.End(ctx, id, 0) }); err != nil {
		return err
	}
	if err := s.rt.Release(ctx, p.id); err != nil {
		return err
	}
	return s.notePod(ctx, p, podNotes{State: podStopped}) // its addresses may be another's now
}

// eachContainer works on a stopped pod's containers at once, each when it has been made.
func (s *Service) eachContainer(ctx context.Context, p *pod, work func(runtime.ID) error) error {
	s.mu.Lock()
	containers := slices.Collect(maps.Values(p.containers))
	s.mu.Unlock()
	var all errgroup.Group
	for _, c := range containers {
		all.Go(func() error {
			if err := c.await(ctx, "making a container of the pod"); ctx.Err() != nil {
				return err
			}
			return work(c.id)
		})
	}
	return all.Wait()
}

// RemovePodSandbox implements CRI.
func (s *Service) RemovePodSandbox(ctx context.Context, req *pb.RemovePodSandboxRequest) (*pb.RemovePodSandboxResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err == nil {
		err = outlast(ctx, func(ctx context.Context) error { return s.removePod(ctx, p) })
	}
	return &pb.RemovePodSandboxResponse{}, unlessGone(err)
}

func (s *Service) removePod(ctx context.Context, p *pod) error {
	if err := s.stopPod(ctx, p); err != nil {
		return err
	}
	if err := s.eachContainer(ctx, p, func(id runtime.ID) error { return s.agent.Remove(ctx, id) }); err != nil {
		return err
	}
	if err := s.rt.Destroy(ctx, p.id); err != nil {
		return err
	}
	s.agent.ForgetPod(p.id)
	s.dropPod(p)
	return nil
}

// UpdatePodSandboxResources implements CRI. It tells of a change that the kubelet
// has made to the pod's cgroup, which is its own.
func (s *Service) UpdatePodSandboxResources(_ context.Context, req *pb.UpdatePodSandboxResourcesRequest) (*pb.UpdatePodSandboxResourcesResponse, error) {
	_, err := s.pod(req.GetPodSandboxId())
	return &pb.UpdatePodSandboxResourcesResponse{}, err
}
