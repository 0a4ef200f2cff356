package agent

import (
	"cmp"
	"log/slog"

	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

// PodSpec is CRI's description of a pod. It never changes.
type PodSpec interface {
	// Name is unique among the node's pods.
	Name() string
	// Equal reports whether a call with other repeats the call with this one.
	Equal(other PodSpec) bool
	// Encode gives the spec of the pod's record.
	Encode() ([]byte, error)
	Published(id runtime.ID) model.Published
	// Init describes the container that holds the pod's shared PID namespace.
	Init() ContainerSpec
}

// ContainerSpec is CRI's description of a container. It never changes.
type ContainerSpec interface {
	// SameName reports whether the two cannot be in one pod.
	SameName(other ContainerSpec) bool
	// Equal reports whether a call with other repeats the call with this one.
	Equal(other ContainerSpec) bool
	IsInit() bool
	// NeedsInit reports whether the pod's init must run first.
	NeedsInit() bool
	// Task gives the container as the agent records it, and as the Task API shows it.
	Task(id, podID runtime.ID, pod PodSpec) (model.Task, error)
}

// PodStatus is a CRI pod as it is at one moment.
type PodStatus struct {
	ID   runtime.ID
	Spec PodSpec
	model.PodNotes
	Ready bool
}

// PodFrontend is CRI's service, as the agent sees it. It is told of each change in
// order, of a pod before its containers, and of neither until it has been made. It is
// never told of an init. Its methods are called under the agent's lock, so they must
// not block or call the agent.
type PodFrontend interface {
	// DecodePod and DecodeContainer read what Encode and Task gave. With an error they
	// return a stand-in, so that what is damaged can still be seen and removed.
	DecodePod(id runtime.ID, spec []byte) (PodSpec, error)
	DecodeContainer(t model.Task) (ContainerSpec, error)

	PodChanged(status PodStatus)
	PodRemoved(id runtime.ID)
	ContainerChanged(t model.Task, spec ContainerSpec)
	ContainerRemoved(id runtime.ID)
}

// adopt takes in a CRI pod of the first listing. The caller must hold mu.
func (ps *Pods) adopt(unit runtime.Unit) {
	ps.ensure(unit.ID, false)
	ps.undecoded = append(ps.undecoded, unit)
}

// Serve tells the frontend of all CRI pods and containers, and from then on of each
// change. It must be called once, before any other method and before clients are
// served, since only now are the ports of the recovered pods known.
func (ps *Pods) Serve(frontend PodFrontend) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.frontend = frontend
	for _, unit := range ps.undecoded {
		ps.decodePod(unit)
	}
	ps.undecoded = nil
	for _, p := range ps.byID {
		if p.isGroup {
			continue
		}
		for _, t := range p.members {
			ps.decodeContainer(t)
			ps.notifyContainer(t)
		}
		ps.resume(p)
	}
}

// decodePod completes an adopted pod from its record. The caller must hold mu.
func (ps *Pods) decodePod(unit runtime.Unit) {
	spec, specErr := ps.frontend.DecodePod(unit.ID, unit.Spec)
	notes, notesErr := versioned.Decode[model.PodNotes](unit.Notes)
	if err := cmp.Or(specErr, notesErr); err != nil {
		slog.Warn("a pod's record is damaged; it is shown as not ready", "pod", unit.ID, "damage", unit.Damage, "error", err)
		notes = model.PodNotes{}
	}
	ps.register(ps.byID[unit.ID], spec, notes, finishedCreation())
}

// decodeContainer completes an adopted container, and its pod if that has no record.
// Before Serve it does nothing. The caller must hold mu.
func (ps *Pods) decodeContainer(t *task) {
	if ps.frontend == nil {
		return
	}
	spec, err := ps.frontend.DecodeContainer(t.Task)
	if err != nil {
		slog.Warn("a container's record is damaged", "container", t.Unit, "error", err)
	}
	t.container.spec = spec
	if t.pod.spec == nil {
		slog.Warn("a pod's record is lost; it is shown as not ready", "pod", t.Pod)
		standIn, _ := ps.frontend.DecodePod(t.Pod, nil)
		ps.register(t.pod, standIn, model.PodNotes{}, finishedCreation())
	}
}

// notifyPod tells the frontend how a CRI pod is now. The caller must hold mu.
func (ps *Pods) notifyPod(p *pod) {
	// A late note on the pod's init can come after the pod has been removed, and
	// must not bring it back.
	if p.visible() && ps.byID[p.id] == p {
		ps.frontend.PodChanged(PodStatus{ID: p.id, Spec: p.spec, PodNotes: p.notes, Ready: p.ready()})
	}
}

// notifyContainer tells the frontend how a task is now, if that is its business.
// The caller must hold mu.
func (ps *Pods) notifyContainer(t *task) {
	c := t.container
	if c == nil || !t.pod.visible() {
		return
	}
	switch {
	case !c.created || c.spec.IsInit():
	case t.removed:
		ps.frontend.ContainerRemoved(t.Unit)
	default:
		ps.frontend.ContainerChanged(t.Task, c.spec)
	}
	if t.Unit == model.PodInitID(t.pod.id) { // The pod is ready only until this ends.
		ps.notifyPod(t.pod)
	}
}
