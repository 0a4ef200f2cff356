package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

// The callers of these views must hold s.mu. What they share with a pod or container never changes.

func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func (p *pod) state() pb.PodSandboxState {
	if p.ready {
		return pb.PodSandboxState_SANDBOX_READY
	}
	return pb.PodSandboxState_SANDBOX_NOTREADY
}

func (p *pod) summary() *pb.PodSandbox {
	config := p.Config.Message
	return &pb.PodSandbox{
		Id: string(p.id), Metadata: config.GetMetadata(), State: p.state(), CreatedAt: nanos(p.Created),
		Labels: config.GetLabels(), Annotations: config.GetAnnotations(), RuntimeHandler: p.Handler,
	}
}

func (p *pod) status() *pb.PodSandboxStatus {
	config := p.Config.Message
	network := &pb.PodSandboxNetworkStatus{}
	for i, address := range p.notes.Addresses {
		if i == 0 {
			network.Ip = address
		} else {
			network.AdditionalIps = append(network.AdditionalIps, &pb.PodIP{Ip: address})
		}
	}
	return &pb.PodSandboxStatus{
		Id: string(p.id), Metadata: config.GetMetadata(), State: p.state(), CreatedAt: nanos(p.Created),
		Labels: config.GetLabels(), Annotations: config.GetAnnotations(), RuntimeHandler: p.Handler,
		Network: network, Linux: &pb.LinuxPodSandboxStatus{Namespaces: &pb.Namespace{Options: p.namespaces()}},
	}
}

func (p *pod) containerStatuses() (all []*pb.ContainerStatus) {
	for _, c := range p.containers {
		all = append(all, c.status())
	}
	return all
}

var containerStates = map[runtime.Phase]pb.ContainerState{
	runtime.Created: pb.ContainerState_CONTAINER_CREATED,
	runtime.Running: pb.ContainerState_CONTAINER_RUNNING,
	runtime.Exited:  pb.ContainerState_CONTAINER_EXITED,
}

func (c *container) summary() *pb.Container {
	config := c.Config.Message
	return &pb.Container{
		Id: string(c.id), PodSandboxId: string(c.pod.id), Metadata: config.GetMetadata(),
		State: containerStates[c.task.Phase()], CreatedAt: nanos(c.task.At),
		Image: config.GetImage(), ImageRef: c.Image.Digest, ImageId: c.Image.ID,
		Labels: config.GetLabels(), Annotations: config.GetAnnotations(),
	}
}

func (c *container) status() *pb.ContainerStatus {
	config := c.Config.Message
	status := &pb.ContainerStatus{
		Id: string(c.id), Metadata: config.GetMetadata(),
		State: containerStates[c.task.Phase()], CreatedAt: nanos(c.task.At), StartedAt: nanos(c.task.StartedAt),
		Image:    &pb.ImageSpec{Image: c.Image.Name, UserSpecifiedImage: config.GetImage().GetUserSpecifiedImage()},
		ImageRef: c.Image.Digest, ImageId: c.Image.ID,
		Labels: config.GetLabels(), Annotations: config.GetAnnotations(), LogPath: c.Log,
		Resources: &pb.ContainerResources{Linux: c.resources(c.notes)}, StopSignal: config.GetStopSignal(),
	}
	for i, mount := range config.GetMounts() {
		if image, ok := c.Volumes[i]; ok {
			mount = proto.CloneOf(mount)
			mount.Image.ImageRef = image.ID
		}
		status.Mounts = append(status.Mounts, mount)
	}
	if prepared := c.notes.Prepared; c.Windows {
		status.Resources = &pb.ContainerResources{Windows: c.windowsResources(c.notes)}
	} else if prepared != nil {
		user := &pb.LinuxContainerUser{Uid: int64(prepared.UID), Gid: int64(prepared.GID)}
		for _, gid := range prepared.Groups {
			user.SupplementalGroups = append(user.SupplementalGroups, int64(gid))
		}
		status.User = &pb.ContainerUser{Linux: user}
		status.StopSignal = criSignal(prepared.StopSignal)
	}
	if outcome := c.task.Outcome; outcome != nil {
		status.FinishedAt = nanos(outcome.FinishedAt)
		// The kubelet puts a message before the container's own last words, so plain ends have none.
		if status.ExitCode, status.Reason = exitOf(*outcome); outcome.Exit == nil || status.Reason == "OOMKilled" {
			status.Message = c.cause()
		}
	}
	return status
}

// exitOf never makes up a 0 or a 137. Nor does it give CONTAINER_UNKNOWN, which
// the kubelet restarts whatever the policy.
func exitOf(outcome runtime.Outcome) (code int32, reason string) {
	const startError, signalled, unknown = 128, 128, 255
	switch exit := outcome.Exit; {
	case outcome.NotStarted != "":
		return startError, "StartError"
	case exit == nil:
		code = unknown
		reason = "ExitStatusUnknown"
	case exit.Signal != 0:
		code = signalled + int32(exit.Signal)
		reason = "Error"
	case exit.Code != 0:
		code = int32(exit.Code)
		reason = "Error"
	default:
		return 0, "Completed"
	}
	if outcome.OOM != nil {
		reason = "OOMKilled"
	}
	return code, reason
}

// cause fills in the limit, which under systemd goes with the container's own cgroup.
func (c *container) cause() string {
	t := c.task
	if t.Outcome.Interrupted == lostInReboot {
		return lostInReboot
	}
	if t.Outcome.OOM != nil {
		outcome := *t.Outcome
		oom := *t.Outcome.OOM
		oom.LimitBytes = cmp.Or(oom.LimitBytes, uint64(max(c.resources(c.notes).GetMemoryLimitInBytes(), 0)))
		outcome.OOM = &oom
		t.Outcome = &outcome
	}
	return t.Status().GetMessage()
}

// details is what crictl shows as "info".
type details struct {
	PID         int                  `json:"pid,omitempty"`
	Cgroup      string               `json:"cgroup,omitempty"`
	SandboxID   runtime.ID           `json:"sandboxID,omitempty"`
	Damage      string               `json:"damage,omitempty"`
	Config      *pb.PodSandboxConfig `json:"config,omitempty"`
	RuntimeSpec *specs.Spec          `json:"runtimeSpec,omitempty"`
}

// specIfAsked reads a file, so s.mu must not be held.
func (s *Service) specIfAsked(id runtime.ID, verbose bool) *specs.Spec {
	if !verbose {
		return nil
	}
	return s.rt.OCISpec(id)
}

func (d details) ifAsked(verbose bool) map[string]string {
	if !verbose {
		return nil
	}
	text, _ := json.Marshal(d)
	return map[string]string{"info": string(text)}
}

// PodSandboxStatus implements CRI.
func (s *Service) PodSandboxStatus(_ context.Context, req *pb.PodSandboxStatusRequest) (*pb.PodSandboxStatusResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	spec := s.specIfAsked(p.id, req.GetVerbose())
	s.mu.Lock()
	defer s.mu.Unlock()
	return &pb.PodSandboxStatusResponse{
		Status: p.status(), ContainersStatuses: p.containerStatuses(), Timestamp: time.Now().UnixNano(),
		Info: details{Config: p.Config.Message, RuntimeSpec: spec}.ifAsked(req.GetVerbose()),
	}, nil
}

// ContainerStatus implements CRI.
func (s *Service) ContainerStatus(_ context.Context, req *pb.ContainerStatusRequest) (*pb.ContainerStatusResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err != nil {
		return nil, err
	}
	spec := s.specIfAsked(c.id, req.GetVerbose())
	s.mu.Lock()
	defer s.mu.Unlock()
	info := details{Cgroup: c.task.Workload, SandboxID: c.pod.id, Damage: c.task.Damage, RuntimeSpec: spec}
	if c.task.Phase() == runtime.Running {
		info.PID = c.task.PID
	}
	return &pb.ContainerStatusResponse{Status: c.status(), Info: info.ifAsked(req.GetVerbose())}, nil
}
