package cri

import (
	"context"
	"log/slog"
	"maps"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	versionapi "github.com/containerd/containerd/api/services/version/v1"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/rpcerror"
)

// The kubelet's cAdvisor measures cgroups by itself, but it learns whose they are
// only from containerd or CRI-O. When a cgroup appears that has 64 hex digits in its
// name, it asks containerd for the labels and the PID of that ID, once. This file
// answers those two calls, and the one for a version. All else of containerd's API is Unimplemented.
//
// A pod's traffic is read from /proc/PID/net/dev of what cAdvisor takes for its pause
// container. A pod here has none. So once cAdvisor has asked about any of a pod's
// containers, the pod gets an empty cgroup, and a thread of ours in its network stands
// in for the process. A node without cAdvisor pays for neither.

func (s *Service) registerForCAdvisor(server grpc.ServiceRegistrar) {
	versionapi.RegisterVersionServer(server, cadvisorVersion{service: s})
	containersapi.RegisterContainersServer(server, cadvisorContainers{service: s})
	tasksapi.RegisterTasksServer(server, cadvisorTasks{service: s})
}

type cadvisorVersion struct {
	versionapi.UnimplementedVersionServer
	service *Service
}

func (v cadvisorVersion) Version(context.Context, *emptypb.Empty) (*versionapi.VersionResponse, error) {
	return &versionapi.VersionResponse{Version: "tasklet " + v.service.config.Version}, nil
}

type cadvisorContainers struct {
	containersapi.UnimplementedContainersServer
	service *Service
}

// podImage stands where containerd has the pause image. Dashboards take a series without an image for a mere cgroup.
const podImage = "tasklet-pod"

func (h cadvisorContainers) Get(_ context.Context, req *containersapi.GetContainerRequest) (*containersapi.GetContainerResponse, error) {
	s := h.service
	s.mu.Lock()
	defer s.mu.Unlock()
	p, c, err := s.findForCAdvisor(req.GetID())
	if err != nil {
		return nil, err
	}
	// cAdvisor must be able to decode a spec, but the kubelet has it read nothing from that.
	answer := &containersapi.Container{ID: req.GetID(), Labels: map[string]string{}, Spec: &anypb.Any{Value: []byte(`{"process":{}}`)}}
	const kindLabel = "io.cri-containerd.kind"
	if c == nil {
		maps.Copy(answer.Labels, p.Config.Message.GetLabels())
		answer.Labels[kindLabel] = "sandbox"
		answer.Image = podImage
		answer.CreatedAt = timestamppb.New(p.Created)
	} else {
		maps.Copy(answer.Labels, c.Config.Message.GetLabels())
		answer.Labels[kindLabel] = "container"
		answer.Image = c.Image.Name
		answer.CreatedAt = timestamppb.New(c.task.At)
		s.showPodSoon(p)
	}
	return &containersapi.GetContainerResponse{Container: answer}, nil
}

// findForCAdvisor returns a pod, or a container and its pod. It knows only those
// in a cgroup of the kubelet's. The caller must hold s.mu.
func (s *Service) findForCAdvisor(id string) (*pod, *container, error) {
	p := s.pods[runtime.ID(id)]
	c := s.containers[runtime.ID(id)]
	if c != nil {
		p = c.pod
	}
	if p == nil || p.cgroupParent() == "" {
		return nil, nil, status.Errorf(codes.NotFound, "container %.80q not found", id)
	}
	return p, c, nil
}

type cadvisorTasks struct {
	tasksapi.UnimplementedTasksServer
	service *Service
}

func (h cadvisorTasks) Get(ctx context.Context, req *tasksapi.GetRequest) (*tasksapi.GetResponse, error) {
	s := h.service
	process := &task.Process{ID: req.GetContainerID(), Status: task.Status_RUNNING}
	s.mu.Lock()
	p, c, err := s.findForCAdvisor(req.GetContainerID())
	switch {
	case err != nil:
	case c == nil:
		p.cadvisor = podShown
	case c.task.Phase() == runtime.Created:
		process.Status = task.Status_UNKNOWN // cAdvisor then asks again.
	case c.task.Phase() == runtime.Exited:
		code, _ := exitOf(*c.task.Outcome)
		process.Status = task.Status_STOPPED
		process.ExitStatus = uint32(code)
	default:
		process.Pid = uint32(c.task.PID)
	}
	s.mu.Unlock()
	if err == nil && c == nil {
		var pid int
		pid, err = s.rt.PodNetworkPID(ctx, p.id)
		process.Pid = uint32(pid)
	}
	return &tasksapi.GetResponse{Process: process}, rpcerror.From(err)
}

// cadvisorState is how far this daemon has come in showing a pod to cAdvisor.
type cadvisorState int

const (
	podUnshown cadvisorState = iota
	podShowing
	podShown
)

// showPodSoon gives a pod with a network of its own a new empty cgroup, unless this
// daemon has. The caller must hold s.mu.
func (s *Service) showPodSoon(p *pod) {
	if p.cadvisor != podUnshown || !p.ready || p.namespaces().GetNetwork() == pb.NamespaceMode_NODE {
		return
	}
	p.cadvisor = podShowing
	go s.showPod(p)
}

// showPod tries again until cAdvisor has asked for the pod's PID. It does not ask
// twice about one cgroup, and its first call may fail just after a restart of ours.
func (s *Service) showPod(p *pod) {
	const firstPause, lastPause = 5 * time.Second, 3 * time.Minute
	for pause := firstPause; pause < lastPause; pause *= 2 {
		s.mu.Lock()
		wanted := p.ready && p.cadvisor == podShowing
		s.mu.Unlock()
		if !wanted {
			return
		}
		if err := s.rt.MakePodCgroup(s.ctx, p.id, p.cgroupParent()); err != nil {
			slog.Warn("cAdvisor may not show a pod's traffic", "pod", p.id, "error", err)
		}
		if !wait.Sleep(s.ctx, pause) {
			return
		}
	}
}

// showPodsAgain is for the pods that an earlier daemon has shown. Its threads are
// gone, and only a new cgroup makes cAdvisor ask for ours.
func (s *Service) showPodsAgain() {
	for _, id := range s.rt.PodsWithCgroups() {
		s.mu.Lock()
		if p := s.pods[id]; p != nil {
			s.showPodSoon(p)
		}
		s.mu.Unlock()
	}
}
