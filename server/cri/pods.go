package cri

import (
	"context"
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// RunPodSandbox implements CRI.
func (s *Service) RunPodSandbox(ctx context.Context, req *pb.RunPodSandboxRequest) (*pb.RunPodSandboxResponse, error) {
	config := req.GetConfig()
	sandbox, err := translatePod(config)
	if err != nil {
		return nil, err
	}
	if err := checkWindowsPod(config, s.onWindows()); err != nil {
		return nil, err
	}
	if err := s.rt.CheckPlace(req.GetRuntimeHandler(), config.GetLinux().GetCgroupParent()); err != nil {
		return nil, invalid("%v", err)
	}
	level, release := s.reserveLevel()
	defer release()
	spec := &podSpec{Handler: req.GetRuntimeHandler(), Created: time.Now(), Windows: s.onWindows(), SELinuxLevel: level}
	spec.Config.Message = config
	id, err := s.agent.Run(ctx, spec, sandbox)
	if err != nil {
		return nil, err
	}
	return &pb.RunPodSandboxResponse{PodSandboxId: string(id)}, nil
}

// StopPodSandbox implements CRI.
func (s *Service) StopPodSandbox(ctx context.Context, req *pb.StopPodSandboxRequest) (*pb.StopPodSandboxResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err == nil {
		err = s.agent.Stop(ctx, p.id)
	}
	return &pb.StopPodSandboxResponse{}, unlessGone(err)
}

// RemovePodSandbox implements CRI.
func (s *Service) RemovePodSandbox(ctx context.Context, req *pb.RemovePodSandboxRequest) (*pb.RemovePodSandboxResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err == nil {
		s.forgetPod(p)
		members := s.membersOf(p)
		if err = s.agent.Remove(ctx, p.id); err == nil {
			s.plugins.podRemoved(p, members)
		}
	}
	return &pb.RemovePodSandboxResponse{}, unlessGone(err)
}

// UpdatePodSandboxResources implements CRI. It tells of a change that the kubelet
// has made to the pod's cgroup, which is its own.
func (s *Service) UpdatePodSandboxResources(ctx context.Context, req *pb.UpdatePodSandboxResourcesRequest) (*pb.UpdatePodSandboxResourcesResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err == nil {
		err = s.plugins.podResized(ctx, p, req)
	}
	return &pb.UpdatePodSandboxResourcesResponse{}, err
}
