package cri

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

func hasLabels(labels, selector map[string]string) bool {
	for name, wanted := range selector {
		if value, ok := labels[name]; !ok || value != wanted {
			return false
		}
	}
	return true
}

func begins(id runtime.ID, prefix string) bool { return strings.HasPrefix(string(id), prefix) }

// selectPods applies a filter. The caller must hold s.mu.
func (s *Service) selectPods(filter *pb.PodSandboxFilter) (selected []*pod) {
	for _, p := range s.pods {
		if begins(p.id, filter.GetId()) && hasLabels(p.Config.Message.GetLabels(), filter.GetLabelSelector()) &&
			(filter.GetState() == nil || filter.GetState().GetState() == p.state()) {
			selected = append(selected, p)
		}
	}
	return selected
}

// selectContainers applies a filter. The caller must hold s.mu.
func (s *Service) selectContainers(filter *pb.ContainerFilter) (selected []*container) {
	candidates := s.containers
	if p := s.pods[runtime.ID(filter.GetPodSandboxId())]; p != nil {
		candidates = p.containers
	}
	for _, c := range candidates {
		if begins(c.id, filter.GetId()) && begins(c.pod.id, filter.GetPodSandboxId()) &&
			hasLabels(c.Config.Message.GetLabels(), filter.GetLabelSelector()) &&
			(filter.GetState() == nil || filter.GetState().GetState() == containerStates[c.task.Phase()]) {
			selected = append(selected, c)
		}
	}
	return selected
}

func (s *Service) listPods(filter *pb.PodSandboxFilter) (list []*pb.PodSandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.selectPods(filter) {
		list = append(list, p.summary())
	}
	return list
}

func (s *Service) listContainers(filter *pb.ContainerFilter) (list []*pb.Container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.selectContainers(filter) {
		list = append(list, c.summary())
	}
	return list
}

// inBatches sends a list in messages that any client accepts.
func inBatches[T proto.Message](items []T, send func([]T) error) error {
	const batchBytes = 1 << 20
	for len(items) > 0 {
		count := 0
		for size := 0; count < len(items) && size < batchBytes; count++ {
			size += proto.Size(items[count])
		}
		if err := send(items[:count]); err != nil {
			return err
		}
		items = items[count:]
	}
	return nil
}

// ListPodSandbox implements CRI.
func (s *Service) ListPodSandbox(_ context.Context, req *pb.ListPodSandboxRequest) (*pb.ListPodSandboxResponse, error) {
	return &pb.ListPodSandboxResponse{Items: s.listPods(req.GetFilter())}, nil
}

// StreamPodSandboxes implements CRI.
func (s *Service) StreamPodSandboxes(req *pb.StreamPodSandboxesRequest, stream pb.RuntimeService_StreamPodSandboxesServer) error {
	return inBatches(s.listPods(req.GetFilter()), func(batch []*pb.PodSandbox) error {
		return stream.Send(&pb.StreamPodSandboxesResponse{PodSandboxes: batch})
	})
}

// ListContainers implements CRI.
func (s *Service) ListContainers(_ context.Context, req *pb.ListContainersRequest) (*pb.ListContainersResponse, error) {
	return &pb.ListContainersResponse{Containers: s.listContainers(req.GetFilter())}, nil
}

// StreamContainers implements CRI.
func (s *Service) StreamContainers(req *pb.StreamContainersRequest, stream pb.RuntimeService_StreamContainersServer) error {
	return inBatches(s.listContainers(req.GetFilter()), func(batch []*pb.Container) error {
		return stream.Send(&pb.StreamContainersResponse{Containers: batch})
	})
}
