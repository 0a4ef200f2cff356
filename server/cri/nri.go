package cri

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/containerd/nri/pkg/adaptation"
	nrilog "github.com/containerd/nri/pkg/log"
	nrigen "github.com/containerd/nri/pkg/runtime-tools/generate"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-tools/generate"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/agent"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

// plugins tells the plugins of the Node Resource Interface of each pod and container, and
// carries out what they ask for. It is nil unless the node has an NRI socket, and then no call does anything.
//
// It stores nothing. A plugin that connects, as each does again after a restart of ours, is
// told of all that there is. The library disconnects one that takes over 2 s for a call.
type plugins struct {
	*Service
	nri *adaptation.Adaptation
}

// NRIConfig says where plugins are.
type NRIConfig struct {
	// Socket is where they connect. PluginDir has those that we start, and ConfigDir their settings.
	Socket, PluginDir, ConfigDir string
}

// StartNRI serves plugins until Close. It must be called before clients are served.
func (s *Service) StartNRI(config NRIConfig) (err error) {
	nrilog.Set(nriLogger{})
	p := &plugins{Service: s}
	p.nri, err = adaptation.New("tasklet", semantic(s.config.Version), p.synchronize, p.applyUpdates,
		adaptation.WithSocketPath(config.Socket), adaptation.WithPluginPath(config.PluginDir), adaptation.WithPluginConfigPath(config.ConfigDir))
	if err == nil {
		err = p.nri.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot serve NRI: %w; check nri-socket", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plugins = p
	s.agent.SetHooks(p)
	return nil
}

// nriLogger leaves out the library's account of each step.
type nriLogger struct{}

func (nriLogger) Debugf(context.Context, string, ...any) {}

func (nriLogger) Infof(_ context.Context, format string, args ...any) {
	slog.Debug("NRI", "event", fmt.Sprintf(format, args...))
}

func (nriLogger) Warnf(_ context.Context, format string, args ...any) {
	slog.Warn("NRI", "event", fmt.Sprintf(format, args...))
}

func (l nriLogger) Errorf(ctx context.Context, format string, args ...any) {
	l.Warnf(ctx, format, args...)
}

// warn is for the events that no plugin can prevent.
func warn(event string, id runtime.ID, err error) {
	if err != nil {
		slog.Warn("an NRI plugin has failed", "event", event, "unit", id, "error", err)
	}
}

// synchronize tells a new plugin of this boot's pods and containers.
func (p *plugins) synchronize(ctx context.Context, tell adaptation.SyncCB) error {
	var pods []*adaptation.PodSandbox
	var containers []*adaptation.Container
	p.mu.Lock()
	all := slices.DeleteFunc(slices.Collect(maps.Values(p.pods)), func(pod *pod) bool { return pod.earlierBoot })
	var members []*container
	for _, pod := range all {
		members = slices.AppendSeq(members, maps.Values(pod.containers))
	}
	p.mu.Unlock()
	for _, pod := range all {
		pods = append(pods, p.describePod(pod))
	}
	for _, c := range members {
		containers = append(containers, p.describe(c))
	}
	updates, err := tell(ctx, pods, containers)
	if err != nil {
		return err
	}
	p.applyOrWarn(ctx, updates)
	return nil
}

// HoldNewPlugins implements agent.PodHooks. A plugin that connected in the middle of a
// creation would hear of its result neither through the event nor through the list.
func (p *plugins) HoldNewPlugins() (release func()) { return p.nri.BlockPluginSync().Unblock }

// PodOpened implements agent.PodHooks.
func (p *plugins) PodOpened(ctx context.Context, opened agent.PodStatus) error {
	described := p.describePod(&pod{id: opened.ID, podSpec: opened.Spec.(*podSpec), notes: opened.PodNotes})
	err := p.nri.RunPodSandbox(ctx, &adaptation.RunPodSandboxRequest{Pod: described})
	if err == nil {
		return nil
	}
	// The plugins before the one that has refused must let go of the pod.
	warn("StopPodSandbox", opened.ID, p.nri.StopPodSandbox(ctx, &adaptation.StopPodSandboxRequest{Pod: described}))
	warn("RemovePodSandbox", opened.ID, p.nri.RemovePodSandbox(ctx, &adaptation.RemovePodSandboxRequest{Pod: described}))
	return fmt.Errorf("an NRI plugin has refused the pod: %w", err)
}

// PodStopping implements agent.PodHooks.
func (p *plugins) PodStopping(ctx context.Context, id runtime.ID) {
	pod, err := p.pod(string(id))
	if err != nil {
		return
	}
	for _, c := range p.membersOf(pod) {
		p.containerStopped(c)
	}
	warn("StopPodSandbox", id, p.nri.StopPodSandbox(ctx, &adaptation.StopPodSandboxRequest{Pod: p.describePod(pod)}))
}

func (s *Service) membersOf(p *pod) []*container {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(p.containers))
}

// podRemoved is given the containers that the pod had before its removal.
func (p *plugins) podRemoved(pod *pod, members []*container) {
	if p == nil || pod.earlierBoot {
		return
	}
	for _, c := range members {
		p.containerRemoved(c)
	}
	defer p.HoldNewPlugins()()
	warn("RemovePodSandbox", pod.id, p.nri.RemovePodSandbox(p.ctx, &adaptation.RemovePodSandboxRequest{Pod: p.describePod(pod)}))
}

func (p *plugins) podResized(ctx context.Context, pod *pod, req *pb.UpdatePodSandboxResourcesRequest) error {
	if p == nil {
		return nil
	}
	described := p.describePod(pod)
	_, err := p.nri.UpdatePodSandbox(ctx, &adaptation.UpdatePodSandboxRequest{
		Pod: described, OverheadLinuxResources: toNRIResources(req.GetOverhead()), LinuxResources: toNRIResources(req.GetResources()),
	})
	if err != nil {
		return fmt.Errorf("an NRI plugin has refused the pod's resources: %w", err)
	}
	warn("PostUpdatePodSandbox", pod.id, p.nri.PostUpdatePodSandbox(ctx, &adaptation.PostUpdatePodSandboxRequest{Pod: described}))
	return nil
}

// ContainerPrepared implements agent.PodHooks.
func (p *plugins) ContainerPrepared(ctx context.Context, t model.Task, spec agent.ContainerSpec) (criNotes string, err error) {
	pod, err := p.pod(string(t.Pod))
	if err != nil {
		return "", err
	}
	c := &container{id: t.Unit, pod: pod, containerSpec: spec.(*containerSpec), task: t}
	if c.notes, err = versioned.Decode[containerNotes]([]byte(t.Notes.CRINotes)); err != nil {
		return "", err
	}
	described := p.describe(c)
	described.State = adaptation.ContainerState_CONTAINER_UNKNOWN
	answer, err := p.nri.CreateContainer(ctx, &adaptation.CreateContainerRequest{Pod: p.describePod(pod), Container: described})
	if err == nil {
		p.applyOrWarn(ctx, answer.GetUpdate())
		err = p.adjust(c, answer.GetAdjust())
	}
	if err != nil {
		p.tellRemoved(c)
		return "", fmt.Errorf("an NRI plugin has refused the container, or asked for what cannot be done: %w", err)
	}
	warn("PostCreateContainer", c.id, p.nri.PostCreateContainer(ctx, &adaptation.PostCreateContainerRequest{Pod: p.describePod(pod), Container: p.describe(c)}))
	text, err := versioned.Encode(c.notes)
	return string(text), err
}

// adjust changes a new container's spec. Its limits and OOM score go to its notes instead, since they are settled only at its start.
func (p *plugins) adjust(c *container, adjustment *adaptation.ContainerAdjustment) error {
	linux := adjustment.GetLinux()
	if linux.GetCgroupsPath() != "" {
		return runtime.Refuse("a container's cgroup cannot be moved")
	}
	change, err := fromNRIResources(linux.GetResources())
	if err != nil {
		return err
	}
	c.notes.Resources.Message = adjusted(c.resources(c.notes), change, linux.GetOomScoreAdj())
	return p.rt.EditOCISpec(c.id, func(spec *specs.Spec, injectCDI func(*specs.Spec, []string) error) error {
		editor := generate.NewFromSpec(spec)
		return nrigen.SpecGenerator(&editor, nrigen.WithCDIDeviceInjector(injectCDI)).Adjust(adjustment)
	})
}

// aroundStart tells the plugins before and after a container's start, which any of them may refuse.
func (p *plugins) aroundStart(ctx context.Context, c *container, start func() error) error {
	if p == nil || p.phaseOf(c) != runtime.Created {
		return start()
	}
	defer p.HoldNewPlugins()()
	// The event of a quick exit must not overtake these.
	c.telling.Lock()
	defer c.telling.Unlock()
	if err := p.nri.StartContainer(ctx, &adaptation.StartContainerRequest{Pod: p.describePod(c.pod), Container: p.describe(c)}); err != nil {
		return fmt.Errorf("an NRI plugin has refused the container's start: %w", err)
	}
	if err := start(); err != nil {
		return err
	}
	warn("PostStartContainer", c.id, p.nri.PostStartContainer(ctx, &adaptation.PostStartContainerRequest{Pod: p.describePod(c.pod), Container: p.describe(c)}))
	return nil
}

func (s *Service) phaseOf(c *container) runtime.Phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.task.Phase()
}

// aroundUpdate lets the plugins change the kubelet's new resources for a container before update applies them.
func (p *plugins) aroundUpdate(ctx context.Context, c *container, wanted *pb.LinuxContainerResources, update func(*pb.LinuxContainerResources) error) error {
	if p == nil {
		return update(wanted)
	}
	defer p.HoldNewPlugins()()
	answer, err := p.nri.UpdateContainer(ctx, &adaptation.UpdateContainerRequest{
		Pod: p.describePod(c.pod), Container: p.describe(c), LinuxResources: toNRIResources(wanted),
	})
	if err != nil {
		return fmt.Errorf("an NRI plugin has refused the container's resources: %w", err)
	}
	var others []*adaptation.ContainerUpdate
	for _, u := range answer.GetUpdate() {
		if u.GetContainerId() == string(c.id) {
			change, err := fromNRIResources(u.GetLinux().GetResources())
			if err != nil {
				return err
			}
			wanted = updated(wanted, change)
		} else if u != nil {
			others = append(others, u)
		}
	}
	p.applyOrWarn(ctx, others)
	if err := update(wanted); err != nil {
		return err
	}
	warn("PostUpdateContainer", c.id, p.nri.PostUpdateContainer(ctx, &adaptation.PostUpdateContainerRequest{Pod: p.describePod(c.pod), Container: p.describe(c)}))
	return nil
}

// containerStopped tells of a container's end, and returns once that has been done. It is called
// when the end is seen, and by each call whose event must come later. Only the first call tells.
func (p *plugins) containerStopped(c *container) {
	if p == nil || c.pod.earlierBoot {
		return
	}
	c.telling.Lock()
	defer c.telling.Unlock()
	if c.toldOfStop {
		return
	}
	c.toldOfStop = true
	answer, err := p.nri.StopContainer(p.ctx, &adaptation.StopContainerRequest{Pod: p.describePod(c.pod), Container: p.describe(c)})
	warn("StopContainer", c.id, err)
	p.applyOrWarn(p.ctx, answer.GetUpdate())
}

func (p *plugins) containerRemoved(c *container) {
	if p == nil || c.pod.earlierBoot {
		return
	}
	defer p.HoldNewPlugins()()
	p.tellRemoved(c)
}

func (p *plugins) tellRemoved(c *container) {
	p.containerStopped(c)
	warn("RemoveContainer", c.id, p.nri.RemoveContainer(p.ctx, &adaptation.RemoveContainerRequest{Pod: p.describePod(c.pod), Container: p.describe(c)}))
}

// applyUpdates changes containers' limits for a plugin, and returns the updates that have failed.
func (p *plugins) applyUpdates(ctx context.Context, updates []*adaptation.ContainerUpdate) (failed []*adaptation.ContainerUpdate, err error) {
	for _, update := range updates {
		if updateErr := p.applyUpdate(ctx, update); updateErr != nil && !update.GetIgnoreFailure() {
			failed = append(failed, update)
			err = errors.Join(err, updateErr)
		}
	}
	return failed, err
}

// applyUpdate takes a container that has ended or gone for one that needs no limits.
func (p *plugins) applyUpdate(ctx context.Context, update *adaptation.ContainerUpdate) error {
	c, err := p.container(update.GetContainerId())
	if err != nil || p.phaseOf(c) == runtime.Exited {
		return unlessGone(err)
	}
	change, err := fromNRIResources(update.GetLinux().GetResources())
	if err != nil {
		return err
	}
	return p.updateResources(ctx, c, change)
}

func (p *plugins) applyOrWarn(ctx context.Context, updates []*adaptation.ContainerUpdate) {
	if _, err := p.applyUpdates(ctx, updates); err != nil {
		slog.Warn("cannot change containers' limits for an NRI plugin", "error", err)
	}
}
