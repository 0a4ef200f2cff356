package cri

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	taskpb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/agent"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

// This file has what the agent needs to know of CRI's messages. A *podSpec is
// an agent.PodSpec, and a *containerSpec an agent.ContainerSpec. The agent has no
// specs but those that this package gave it, so they may be converted back.

func (p *podSpec) namespaces() *pb.NamespaceOption { return namespacesOf(p.Config.Message) }

func (p *podSpec) cgroupParent() string { return p.Config.Message.GetLinux().GetCgroupParent() }

func (p *podSpec) Name() string {
	m := p.Config.Message.GetMetadata()
	return fmt.Sprintf("%q %q %q %d", m.GetName(), m.GetNamespace(), m.GetUid(), m.GetAttempt())
}

func (p *podSpec) Equal(other agent.PodSpec) bool {
	o := other.(*podSpec)
	return p.Handler == o.Handler && proto.Equal(p.Config.Message, o.Config.Message)
}

func (p *podSpec) Encode() ([]byte, error) { return versioned.Encode(p) }

func (p *podSpec) Published(id runtime.ID) model.Published {
	m := p.Config.Message.GetMetadata()
	return model.Published{
		Holder: fmt.Sprintf("the pod %.300q (%s)", m.GetNamespace()+"/"+m.GetName(), id),
		Ports:  portsOf(p.Config.Message),
	}
}

// newContainer gives a container what it takes from its pod.
func (p *podSpec) newContainer(config *pb.ContainerConfig, onWindows bool) containerSpec {
	spec := containerSpec{Windows: onWindows, Handler: p.Handler, Volumes: map[int]imageRef{}}
	spec.Config.Message = config
	spec.Namespaces.Message = p.namespaces()
	spec.Pod.Message = p.Config.Message.GetMetadata()
	if onWindows {
		spec.Hostname = p.Config.Message.GetHostname()
	}
	return spec
}

func (p *podSpec) Init() agent.ContainerSpec {
	if p.Windows {
		return p.windowsInit()
	}
	spec := &containerSpec{Init: true, Handler: p.Handler}
	spec.Namespaces.Message = p.namespaces()
	spec.Config.Message = &pb.ContainerConfig{
		Metadata: &pb.ContainerMetadata{Name: "POD"},
		Linux: &pb.LinuxContainerConfig{
			Resources:       &pb.LinuxContainerResources{CpuShares: 2, OomScoreAdj: -998},
			SecurityContext: &pb.LinuxContainerSecurityContext{NamespaceOptions: &pb.NamespaceOption{Pid: pb.NamespaceMode_CONTAINER}},
		},
	}
	return spec
}

func (c *containerSpec) SameName(other agent.ContainerSpec) bool {
	o := other.(*containerSpec)
	return c.Init == o.Init && proto.Equal(c.Config.Message.GetMetadata(), o.Config.Message.GetMetadata())
}

func (c *containerSpec) Equal(other agent.ContainerSpec) bool {
	return proto.Equal(c.Config.Message, other.(*containerSpec).Config.Message)
}

func (c *containerSpec) IsInit() bool { return c.Init }

// NeedsInit is true of every container on Windows, since the init's shim runs them all.
func (c *containerSpec) NeedsInit() bool { return c.pidMode() == pb.NamespaceMode_POD }

func (c *containerSpec) Task(id, podID runtime.ID, pod agent.PodSpec) (model.Task, error) {
	encoded, err := versioned.Encode(c)
	if err != nil {
		return model.Task{}, err
	}
	config := c.Config.Message
	podConfig := pod.(*podSpec).Config.Message
	spec := &taskpb.TaskSpec{
		Id:        string(id),
		Name:      strings.Join([]string{podConfig.GetMetadata().GetNamespace(), podConfig.GetMetadata().GetName(), config.GetMetadata().GetName()}, "/"),
		Labels:    config.GetLabels(),
		Command:   &taskpb.Command{Argv: slices.Concat(config.GetCommand(), config.GetArgs())},
		Container: &taskpb.Container{Image: c.Image.Name, RuntimeHandler: c.Handler},
	}
	accepted := model.Accepted{Spec: spec, Pod: podID, CRISpec: encoded, CgroupParent: podConfig.GetLinux().GetCgroupParent()}
	return model.Task{Unit: id, Accepted: accepted}, nil
}
