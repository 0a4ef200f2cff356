package cri

import (
	"sync"
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/agent"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

// pod is the last that the agent has said of a pod. Its id and podSpec never change.
type pod struct {
	id runtime.ID
	*podSpec
	// earlierBoot is true of a pod that only history has. It never changes either.
	earlierBoot bool

	notes      model.PodNotes
	ready      bool
	containers map[runtime.ID]*container
	cpu        cpuSample
	cadvisor   cadvisorState
	// removing is true once RemovePodSandbox has been called.
	removing bool
}

// container is the last that the agent has said of a container. Its id, pod and containerSpec never change.
type container struct {
	id  runtime.ID
	pod *pod
	*containerSpec

	task model.Task
	// notes are decoded from the task's.
	notes     containerNotes
	cpu       cpuSample
	footprint footprint

	// telling orders the container's events for NRI's plugins, and guards toldOfStop.
	telling    sync.Mutex
	toldOfStop bool
}

// frontend is the agent.PodFrontend. It keeps the service's pods and containers up
// to date, and turns each change into CRI's events.
type frontend struct{ *Service }

func (frontend) DecodePod(id runtime.ID, text []byte) (agent.PodSpec, error) {
	spec, err := versioned.Decode[podSpec](text)
	if err != nil {
		spec.Created = time.Now()
		spec.Config.Message = &pb.PodSandboxConfig{Metadata: &pb.PodSandboxMetadata{Name: "damaged-" + string(id), Uid: string(id)}}
	}
	return &spec, err
}

func (frontend) DecodeContainer(t model.Task) (agent.ContainerSpec, error) {
	spec, err := versioned.Decode[containerSpec](t.CRISpec)
	if err != nil {
		spec.Config.Message = &pb.ContainerConfig{Metadata: &pb.ContainerMetadata{Name: "damaged-" + string(t.Unit)}}
	}
	return &spec, err
}

func (f frontend) PodChanged(now agent.PodStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.pods[now.ID]
	if p == nil {
		p = &pod{id: now.ID, podSpec: now.Spec.(*podSpec), containers: map[runtime.ID]*container{}}
		f.pods[p.id] = p
		f.saveSoon(p.id)
	}
	entered := func(state model.PodState) bool { return now.State == state && p.notes.State != state }
	opened := entered(model.PodReady)
	stopped := entered(model.PodStopped)
	initEnded := now.State == model.PodReady && p.ready && !now.Ready
	p.notes = now.PodNotes
	p.ready = now.Ready
	switch {
	case opened:
		f.announce(p.id, p, pb.ContainerEventType_CONTAINER_CREATED_EVENT)
		f.announce(p.id, p, pb.ContainerEventType_CONTAINER_STARTED_EVENT)
	case stopped, initEnded:
		f.announce(p.id, p, pb.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
}

func (f frontend) PodRemoved(id runtime.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropPod(id)
}

// dropPod takes a pod out of the cache. The caller must hold s.mu.
func (s *Service) dropPod(id runtime.ID) {
	if p := s.pods[id]; p != nil {
		s.announce(id, p, pb.ContainerEventType_CONTAINER_DELETED_EVENT)
		delete(s.pods, id)
	}
}

func (f frontend) ContainerChanged(t model.Task, spec agent.ContainerSpec) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c, known := f.containers[t.Unit]
	if !known {
		c = &container{id: t.Unit, pod: f.pods[t.Pod], containerSpec: spec.(*containerSpec)}
		f.containers[c.id] = c
		c.pod.containers[c.id] = c
	}
	before := c.task
	c.task = t
	if t.Notes.CRINotes != before.Notes.CRINotes {
		c.notes, _ = versioned.Decode[containerNotes]([]byte(t.Notes.CRINotes))
	}
	if !known || before.Phase() != t.Phase() || before.Notes.CRINotes != t.Notes.CRINotes {
		f.saveSoon(c.id)
	}
	if !known {
		f.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_CREATED_EVENT)
	}
	if before.StartedAt.IsZero() && !t.StartedAt.IsZero() {
		f.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_STARTED_EVENT)
	}
	if !before.Ended() && t.Ended() {
		f.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_STOPPED_EVENT)
		if f.plugins != nil {
			go f.plugins.containerStopped(c)
		}
	}
}

func (f frontend) ContainerRemoved(id runtime.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropContainer(id)
}

// dropContainer takes a container out of the cache. The caller must hold s.mu.
func (s *Service) dropContainer(id runtime.ID) {
	if c := s.containers[id]; c != nil {
		delete(s.containers, id)
		delete(c.pod.containers, id)
		s.saveSoon(id)
		s.announce(id, c.pod, pb.ContainerEventType_CONTAINER_DELETED_EVENT)
	}
}
