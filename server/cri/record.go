package cri

import (
	"encoding/json"
	"time"

	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/model"
)

// podSpec is the part of a pod's record that is written once.
type podSpec struct {
	Config  wire[pb.PodSandboxConfig, *pb.PodSandboxConfig] `json:"config"`
	Handler string                                          `json:"handler,omitempty"`
	Created time.Time                                       `json:"created"`
	// Windows is true on that OS.
	Windows bool `json:"windows,omitempty"`
	// SELinuxLevel is for its containers that have a label and name no level.
	SELinuxLevel string `json:"seLinuxLevel,omitempty"`
}

// containerSpec is written once. With containerNotes it is all that a start needs.
type containerSpec struct {
	Config wire[pb.ContainerConfig, *pb.ContainerConfig] `json:"config"`
	// Init marks the container that holds a pod's PID namespace, or on Windows its sandbox. CRI never shows it.
	Init bool `json:"init,omitempty"`

	// Windows is true on that OS, where Config's section for it counts and Linux's defaults do not.
	Windows bool `json:"windows,omitempty"`

	// These are the pod's.
	Handler    string                                              `json:"handler,omitempty"`
	Namespaces wire[pb.NamespaceOption, *pb.NamespaceOption]       `json:"namespaces"`
	Pod        wire[pb.PodSandboxMetadata, *pb.PodSandboxMetadata] `json:"pod,omitzero"`
	// Hostname is set only on Windows, where each container is given it.
	Hostname string `json:"hostname,omitempty"`

	SELinux runtime.SELinuxLabel `json:"seLinux,omitzero"`
	Log     string               `json:"log,omitempty"`
	// Target is the container whose PID namespace it joins, in that mode.
	Target runtime.ID `json:"target,omitempty"`
	Image  imageRef   `json:"image"`
	// Volumes has the images of Config's mounts, by their index.
	Volumes map[int]imageRef `json:"volumes,omitempty"`
}

// imageRef is what a name stood for when a container was made.
type imageRef struct {
	ID string `json:"id"`
	// Name is a tag, and Digest a repository's, if the image had one. Otherwise they are the ID.
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// containerNotes are the changing part of a container's record, in its task's Notes.CRINotes.
type containerNotes struct {
	model.ContainerNotes
	// One of these is set once the resources have been updated.
	WindowsResources wire[pb.WindowsContainerResources, *pb.WindowsContainerResources] `json:"windowsResources,omitzero"`
	Resources        wire[pb.LinuxContainerResources, *pb.LinuxContainerResources]     `json:"resources,omitzero"`
}

// wire stores a message in protobuf's wire format, which CRI keeps stable.
type wire[M any, P interface {
	*M
	proto.Message
}] struct{ Message P }

func (w wire[M, P]) MarshalJSON() ([]byte, error) {
	encoded, err := proto.Marshal(w.Message)
	if err != nil {
		return nil, err
	}
	return json.Marshal(encoded)
}

func (w *wire[M, P]) UnmarshalJSON(text []byte) error {
	var encoded []byte
	if err := json.Unmarshal(text, &encoded); err != nil {
		return err
	}
	w.Message = new(M)
	return proto.Unmarshal(encoded, w.Message)
}
