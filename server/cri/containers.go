package cri

import (
	"cmp"
	"context"
	"math"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/rpcerror"
	"tasklet/server/versioned"
)

// CreateContainer implements CRI.
func (s *Service) CreateContainer(ctx context.Context, req *pb.CreateContainerRequest) (*pb.CreateContainerResponse, error) {
	p, err := s.pod(req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	spec, err := s.resolve(p, req.GetConfig())
	if err != nil {
		return nil, rpcerror.From(err)
	}
	id, err := s.agent.CreateContainer(ctx, p.id, &spec)
	if err != nil {
		return nil, err
	}
	return &pb.CreateContainerResponse{ContainerId: string(id)}, nil
}

// resolve checks a configuration, and settles what its names stand for.
func (s *Service) resolve(p *pod, config *pb.ContainerConfig) (spec containerSpec, err error) {
	if err := cmp.Or(checkContainer(config, p.Config.Message), checkWindows(config, p.Config.Message, s.onWindows())); err != nil {
		return spec, err
	}
	spec = p.newContainer(config, s.onWindows())
	spec.SELinux = s.labelOf(p.podSpec, config.GetLinux().GetSecurityContext())
	if dir := logDirectory(p.Config.Message); dir != "" && config.GetLogPath() != "" {
		spec.Log = filepath.Join(dir, config.GetLogPath())
	}
	if options := config.GetLinux().GetSecurityContext().GetNamespaceOptions(); options.GetPid() == pb.NamespaceMode_TARGET {
		target, err := s.container(options.GetTargetId())
		if err != nil || target.pod != p {
			return spec, invalid("the pod has no container %.80q to share a PID namespace with", options.GetTargetId())
		}
		spec.Target = target.id
	}
	for i, mount := range config.GetMounts() {
		if name := mount.GetImage().GetImage(); name != "" {
			if spec.Volumes[i], err = s.findImage(mount.GetImage()); err != nil {
				return spec, err
			}
		}
	}
	spec.Image, err = s.findImage(config.GetImage())
	return spec, err
}

// findImage prefers the image's names in the repository that the user named.
func (s *Service) findImage(spec *pb.ImageSpec) (imageRef, error) {
	image, err := s.config.Images.Find(spec.GetImage())
	tag, digest := image.NamesLike(cmp.Or(spec.GetUserSpecifiedImage(), spec.GetImage()))
	return imageRef{ID: image.ID.String(), Name: cmp.Or(tag, digest, image.ID.String()), Digest: cmp.Or(digest, image.ID.String())}, err
}

// StartContainer implements CRI.
func (s *Service) StartContainer(ctx context.Context, req *pb.StartContainerRequest) (*pb.StartContainerResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil {
		err = s.plugins.aroundStart(ctx, c, func() error { return s.agent.StartContainer(ctx, c.id) })
	}
	return &pb.StartContainerResponse{}, err
}

// StopContainer implements CRI.
func (s *Service) StopContainer(ctx context.Context, req *pb.StopContainerRequest) (*pb.StopContainerResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil {
		err = s.agent.StopContainer(ctx, c.id, seconds(req.GetTimeout()))
	}
	if err == nil {
		s.plugins.containerStopped(c)
	}
	return &pb.StopContainerResponse{}, unlessGone(err)
}

// seconds takes a negative count as none, and does not overflow.
func seconds(count int64) time.Duration {
	return time.Duration(min(max(count, 0), math.MaxInt32)) * time.Second
}

// RemoveContainer implements CRI.
func (s *Service) RemoveContainer(ctx context.Context, req *pb.RemoveContainerRequest) (*pb.RemoveContainerResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil && c.pod.earlierBoot {
		s.forgetContainer(c)
	} else if err == nil {
		err = s.agent.RemoveContainer(ctx, c.id)
	}
	if err == nil {
		s.plugins.containerRemoved(c)
	}
	return &pb.RemoveContainerResponse{}, unlessGone(err)
}

// UpdateContainerResources implements CRI. What the request leaves at zero stays as it is.
func (s *Service) UpdateContainerResources(ctx context.Context, req *pb.UpdateContainerResourcesRequest) (*pb.UpdateContainerResourcesResponse, error) {
	c, err := s.container(req.GetContainerId())
	switch {
	case err != nil:
	case c.Windows:
		err = s.updateWindowsResources(ctx, c, req)
	case proto.Size(req.GetWindows()) > 0:
		err = errNotWindows
	default:
		err = s.plugins.aroundUpdate(ctx, c, req.GetLinux(), func(change *pb.LinuxContainerResources) error { return s.updateResources(ctx, c, change) })
	}
	return &pb.UpdateContainerResourcesResponse{}, err
}

func (s *Service) updateResources(ctx context.Context, c *container, change *pb.LinuxContainerResources) error {
	return s.agent.UpdateContainer(ctx, c.id, func(criNotes string) (string, runtime.Limits, error) { return c.withResources(criNotes, change) })
}

func (s *Service) updateWindowsResources(ctx context.Context, c *container, req *pb.UpdateContainerResourcesRequest) error {
	if proto.Size(req.GetLinux()) > 0 {
		return notOnWindows("resources for Linux")
	} else if err := checkWindowsResources(req.GetWindows()); err != nil {
		return err
	}
	return s.agent.UpdateContainer(ctx, c.id, func(criNotes string) (string, runtime.Limits, error) {
		return c.withWindowsResources(criNotes, req.GetWindows())
	})
}

// withResources returns the container's notes and limits after a change.
func (c *containerSpec) withResources(criNotes string, change *pb.LinuxContainerResources) (string, runtime.Limits, error) {
	notes, _ := versioned.Decode[containerNotes]([]byte(criNotes)) // Damaged notes count as none.
	if err := checkHugePagesKept(c.resources(notes), change); err != nil {
		return "", runtime.Limits{}, err
	}
	notes.Resources.Message = updated(c.resources(notes), change)
	text, err := versioned.Encode(notes)
	return string(text), limits(notes.Resources.Message), err
}

// ReopenContainerLog implements CRI.
func (s *Service) ReopenContainerLog(ctx context.Context, req *pb.ReopenContainerLogRequest) (*pb.ReopenContainerLogResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil {
		err = s.rt.ReopenLog(ctx, c.id)
	}
	return &pb.ReopenContainerLogResponse{}, rpcerror.From(err)
}
