package cri

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	taskpb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/rpcerror"
	"tasklet/server/stored"
)

// container's id, pod and containerSpec never change.
type container struct {
	id  runtime.ID
	pod *pod
	containerSpec
	*making

	// made is true once the container can be started.
	made bool
	// task is the agent's, as it last was, and notes come from it.
	task      model.Task
	notes     containerNotes
	cpu       cpuSample
	footprint footprint
}

func (c *container) shown() bool { return c.made && !c.Init }

func (c *container) beingRemoved() bool { return c.made && c.task.Notes.Acked == model.StepEnded }

// halfMade is true if a daemon died before it had mounted the image, and so before it answered.
func (c *container) halfMade() bool {
	return c.shown() && c.notes.Prepared == nil && c.task.Notes.Held && c.task.Damage == ""
}

// addContainer needs s.mu.
func (s *Service) addContainer(id runtime.ID, p *pod, spec containerSpec, made *making) *container {
	c := &container{id: id, pod: p, containerSpec: spec, making: made}
	s.containers[id], p.containers[id] = c, c
	return c
}

// dropContainer needs s.mu.
func (s *Service) dropContainer(c *container) {
	delete(s.containers, c.id)
	delete(c.pod.containers, c.id)
}

// observe is the agent's Watcher.
func (s *Service) observe(t model.Task, removed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.containers[t.Unit]
	if c == nil && removed {
		return
	} else if c == nil {
		c = s.restoreContainer(t)
	}
	before := c.task
	if c.task = t; t.Notes.Origin != before.Notes.Origin {
		c.notes, _ = stored.Decode[containerNotes]([]byte(t.Notes.Origin))
	}
	if removed {
		s.dropContainer(c)
	}
	switch ended := t.Ended() && !before.Ended(); {
	case c.Init && ended && c.pod.notes.State == podReady:
		s.announce(c.pod.id, c.pod, pb.ContainerEventType_CONTAINER_STOPPED_EVENT)
	case !c.shown():
	case removed:
		s.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_DELETED_EVENT)
	default:
		if before.StartedAt.IsZero() && !t.StartedAt.IsZero() {
			s.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_STARTED_EVENT)
		}
		if ended {
			s.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_STOPPED_EVENT)
		}
	}
}

// restoreContainer needs s.mu.
func (s *Service) restoreContainer(t model.Task) *container {
	spec, err := stored.Decode[containerSpec](t.Origin)
	if err != nil {
		slog.Warn("a container's record is damaged", "container", t.Unit, "error", err)
		spec.Config.Message = &pb.ContainerConfig{Metadata: &pb.ContainerMetadata{Name: "damaged-" + string(t.Unit)}}
	}
	p := s.pods[t.Pod]
	if p == nil {
		slog.Warn("a pod's record is lost; it is shown as not ready", "pod", t.Pod)
		p = s.addPod(t.Pod, lostPod(t.Pod), podNotes{}, alreadyMade())
	}
	c := s.addContainer(t.Unit, p, spec, alreadyMade())
	c.made = true
	return c
}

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
	c, err := s.create(ctx, runtime.NewID(), p, spec)
	if err != nil {
		return nil, err
	}
	return &pb.CreateContainerResponse{ContainerId: string(c.id)}, nil
}

// resolve checks a configuration, and settles what its names stand for.
func (s *Service) resolve(p *pod, config *pb.ContainerConfig) (spec containerSpec, err error) {
	windows := s.rt.Info().OS == "windows"
	if err := cmp.Or(checkContainer(config, p.Config.Message), checkWindows(config, windows)); err != nil {
		return spec, err
	}
	spec = containerSpec{Windows: windows, Handler: p.Handler, Volumes: map[int]imageRef{}}
	spec.Config.Message, spec.Namespaces.Message = config, p.namespaces()
	if dir := p.Config.Message.GetLogDirectory(); dir != "" && config.GetLogPath() != "" {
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

// create makes a container, or joins the call that makes the same one.
func (s *Service) create(ctx context.Context, id runtime.ID, p *pod, spec containerSpec) (c *container, err error) {
	config := spec.Config.Message
	s.mu.Lock()
	for _, other := range p.containers {
		if other.Init == spec.Init && proto.Equal(other.Config.Message.GetMetadata(), config.GetMetadata()) {
			c = other
		}
	}
	switch {
	case !p.ready():
		err = p.notReady()
	case c != nil && (c.beingRemoved() || c.halfMade()): // what an earlier daemon failed to make
		s.mu.Unlock()
		if err := s.agent.Remove(ctx, c.id); err != nil {
			return nil, err
		}
		return s.create(ctx, id, p, spec)
	case c == nil:
		c = s.addContainer(id, p, spec, &making{done: make(chan struct{})})
		go s.hold(c)
	case !spec.Init && (c.task.Phase() != runtime.Created || !proto.Equal(c.Config.Message, config)):
		err = status.Errorf(codes.AlreadyExists, "the pod's container %s has that name and attempt; remove it, or raise the attempt", c.id)
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return c, c.await(ctx, "mounting the container's image and volumes")
}

func (s *Service) hold(c *container) {
	defer close(c.done)
	ctx, cancel := context.WithTimeout(context.Background(), workTimeout)
	defer cancel()
	t, err := c.newTask()
	if err == nil {
		err = s.agent.Hold(t, func() (string, error) {
			prepared, err := s.rt.Prepare(ctx, c.id, c.launch(c.id, c.pod.id, containerNotes{}))
			notes, encodeErr := stored.Encode(containerNotes{Prepared: &prepared})
			return string(notes), cmp.Or(err, encodeErr)
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.refusal, c.made = err, err == nil; err != nil && c.task.Unit == "" {
		s.dropContainer(c) // the agent never had it
	} else if c.shown() {
		s.announce(c.id, c.pod, pb.ContainerEventType_CONTAINER_CREATED_EVENT)
	}
}

// newTask is the container as the agent, and so the Task API, has it.
func (c *container) newTask() (model.Task, error) {
	config, pod := c.Config.Message, c.pod.Config.Message
	origin, err := stored.Encode(c.containerSpec)
	spec := &taskpb.TaskSpec{
		Id:        string(c.id),
		Name:      strings.Join([]string{pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), config.GetMetadata().GetName()}, "/"),
		Labels:    config.GetLabels(),
		Command:   &taskpb.Command{Argv: slices.Concat(config.GetCommand(), config.GetArgs())},
		Container: &taskpb.Container{Image: c.Image.Name, RuntimeHandler: c.Handler},
	}
	return model.Task{Unit: c.id, Accepted: model.Accepted{Spec: spec, Pod: c.pod.id, Origin: origin, CgroupParent: pod.GetLinux().GetCgroupParent()}}, err
}

// StartContainer implements CRI.
func (s *Service) StartContainer(ctx context.Context, req *pb.StartContainerRequest) (*pb.StartContainerResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil {
		err = outlast(ctx, func(ctx context.Context) error { return s.start(ctx, c) })
	}
	return &pb.StartContainerResponse{}, err
}

func (s *Service) start(ctx context.Context, c *container) error {
	release, err := s.turns.Take(ctx, c.id)
	if err != nil {
		return err
	}
	defer release()
	s.mu.Lock()
	phase, ready := c.task.Phase(), c.pod.ready()
	s.mu.Unlock()
	switch {
	case phase == runtime.Running:
		return nil
	case phase == runtime.Exited:
		return status.Errorf(codes.FailedPrecondition, "the container %s has ended, and runs only once; create a new one", c.id)
	case !ready:
		return c.pod.notReady()
	case c.pidsOf(c.pod.id) == initOf(c.pod.id):
		if err := s.startInit(ctx, c.pod); err != nil {
			return err
		}
	}
	t, err := s.agent.Begin(ctx, c.id)
	if err == nil && t.StartedAt.IsZero() {
		err = status.Errorf(codes.Unknown, "cannot start the container: %s", t.Status().GetMessage())
	}
	return err
}

// startInit gives a pod a PID namespace, when the first container wants to share one.
func (s *Service) startInit(ctx context.Context, p *pod) error {
	spec := containerSpec{Init: true, Handler: p.Handler}
	spec.Namespaces.Message = p.namespaces()
	spec.Config.Message = &pb.ContainerConfig{
		Metadata: &pb.ContainerMetadata{Name: "POD"},
		Linux: &pb.LinuxContainerConfig{
			Resources:       &pb.LinuxContainerResources{CpuShares: 2, OomScoreAdj: -998},
			SecurityContext: &pb.LinuxContainerSecurityContext{NamespaceOptions: &pb.NamespaceOption{Pid: pb.NamespaceMode_CONTAINER}},
		},
	}
	init, err := s.create(ctx, initOf(p.id), p, spec)
	if err != nil {
		return err
	}
	return s.start(ctx, init)
}

// StopContainer implements CRI.
func (s *Service) StopContainer(ctx context.Context, req *pb.StopContainerRequest) (*pb.StopContainerResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil {
		err = s.agent.End(ctx, c.id, seconds(req.GetTimeout()))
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
	if err == nil {
		err = s.agent.Remove(ctx, c.id)
	}
	return &pb.RemoveContainerResponse{}, unlessGone(err)
}

// UpdateContainerResources implements CRI. What the request leaves at zero stays as it is.
func (s *Service) UpdateContainerResources(ctx context.Context, req *pb.UpdateContainerResourcesRequest) (*pb.UpdateContainerResourcesResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil && c.Windows {
		err = notOnWindows("changing a container's limits")
	} else if err == nil {
		err = outlast(ctx, func(ctx context.Context) error { return s.update(ctx, c, req.GetLinux()) })
	}
	return &pb.UpdateContainerResourcesResponse{}, err
}

func (s *Service) update(ctx context.Context, c *container, change *pb.LinuxContainerResources) error {
	release, err := s.turns.Take(ctx, c.id)
	if err != nil {
		return err
	}
	defer release()
	s.mu.Lock()
	notes, held := c.notes, c.task.Notes.Held && !c.task.Ended()
	s.mu.Unlock()
	notes.Resources.Message = updated(c.resources(notes), change)
	if !held { // or else the start applies them
		if err := s.rt.Update(ctx, c.id, limits(notes.Resources.Message)); err != nil {
			return err
		}
	}
	text, err := stored.Encode(notes)
	if err != nil {
		return err
	}
	return s.agent.Amend(c.id, string(text))
}

// ReopenContainerLog implements CRI.
func (s *Service) ReopenContainerLog(ctx context.Context, req *pb.ReopenContainerLogRequest) (*pb.ReopenContainerLogResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err == nil {
		err = s.rt.ReopenLog(ctx, c.id)
	}
	return &pb.ReopenContainerLogResponse{}, rpcerror.From(err)
}
