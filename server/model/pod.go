package model

import "tasklet/runtime"

// PodState is how far a CRI pod has come. It only moves forward. It is empty for
// a pod whose record is lost or damaged, which can only be stopped and removed.
type PodState string

// The states, in order.
const (
	PodOpening  PodState = "opening"
	PodReady    PodState = "ready"
	PodStopping PodState = "stopping"
	PodStopped  PodState = "stopped"
)

// PodNotes are the changing part of a CRI pod's record.
type PodNotes struct {
	State     PodState `json:"state"`
	Addresses []string `json:"addresses,omitempty"`
}

// ContainerNotes are the part of a task's Notes.CRINotes that the agent writes.
type ContainerNotes struct {
	// Prepared is nil until the container's image has been mounted.
	Prepared *runtime.Prepared `json:"prepared,omitempty"`
}

// PodInitID names the container that holds a pod's shared PID namespace.
func PodInitID(pod runtime.ID) runtime.ID { return runtime.HashID(runtime.KindPod, string(pod)) }
