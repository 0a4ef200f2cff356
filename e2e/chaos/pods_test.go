//go:build linux

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
)

func (w *world) pull(image string) {
	_, _ = insist(w.t.Context(), w, "", w.images.PullImage, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}})
}

func (w *world) removeImage(image string) {
	_, _ = insist(w.t.Context(), w, "", w.images.RemoveImage, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image}})
}

// pod is the kubelet's hold on one pod. Its calls end with the boot that it was made in.
type pod struct {
	*world
	ctx        context.Context
	name, id   string
	config     *cri.PodSandboxConfig
	containers []*container
}

// runPod returns nil if a reboot came between.
func (w *world) runPod(network cri.NamespaceMode) *pod {
	return w.runPodWith(&cri.NamespaceOption{Network: network, Pid: cri.NamespaceMode_CONTAINER})
}

func (w *world) runPodWith(namespaces *cri.NamespaceOption) *pod {
	p := &pod{world: w, ctx: w.thisBoot(), name: w.newName("pod")}
	p.config = &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: p.name, Namespace: "chaos", Uid: p.name}, LogDirectory: filepath.Join(w.DataDir, "logs", p.name),
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: namespaces,
		}},
	}
	w.log(checker.Event{Kind: checker.Asked, Task: p.name, Plan: checker.Plan{Pod: true}})
	made, err := insist(p.ctx, w, p.name, w.pods.RunPodSandbox, &cri.RunPodSandboxRequest{Config: p.config})
	if err != nil {
		return nil
	}
	p.id = made.GetPodSandboxId()
	w.log(checker.Event{Kind: checker.Accepted, Task: p.name, Incarnation: p.id})
	answer, _ := insist(p.ctx, w, p.name, w.pods.PodSandboxStatus, &cri.PodSandboxStatusRequest{PodSandboxId: p.id})
	if address := answer.GetStatus().GetNetwork().GetIp(); address != "" {
		w.log(checker.Event{Kind: checker.Gave, Task: p.name, Text: address})
	}
	return p
}

// remove stops the pod, notes how its containers ended, and removes it.
func (p *pod) remove() {
	p.mark(checker.Kill, p.name)
	for _, c := range p.containers {
		p.mark(checker.Kill, c.name)
	}
	_, _ = insist(p.ctx, p.world, p.name, p.pods.StopPodSandbox, &cri.StopPodSandboxRequest{PodSandboxId: p.id})
	for _, c := range p.containers {
		if c.look() {
			c.readLog()
		}
	}
	_, _ = insist(p.ctx, p.world, p.name, p.pods.RemovePodSandbox, &cri.RemovePodSandboxRequest{PodSandboxId: p.id})
	_ = os.RemoveAll(p.config.GetLogDirectory())
}

type container struct {
	*pod
	name, id string
	request  *cri.CreateContainerRequest
}

// create returns nil if a reboot came between, or the image was gone.
func (p *pod) create(s script) *container {
	c := &container{pod: p, name: p.newName("container")}
	s.CRI = true
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: c.name}, Image: &cri.ImageSpec{Image: p.Busybox}, LogPath: c.name,
		Command: s.argv(c.name, "/history"), Mounts: []*cri.Mount{{HostPath: p.history.Name(), ContainerPath: "/history"}},
		Linux: &cri.LinuxContainerConfig{
			Resources:       &cri.LinuxContainerResources{MemoryLimitInBytes: memoryMiB << 20},
			SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: p.config.GetLinux().GetSecurityContext().GetNamespaceOptions()},
		},
	}
	p.log(checker.Event{Kind: checker.Asked, Task: c.name, Plan: s.Plan})
	c.request = &cri.CreateContainerRequest{PodSandboxId: p.id, Config: config, SandboxConfig: p.config}
	made, err := insist(p.ctx, p.world, c.name, p.pods.CreateContainer, c.request, codes.NotFound, codes.FailedPrecondition, codes.AlreadyExists)
	if status.Code(err) == codes.NotFound { // the image was removed or damaged
		p.pull(p.Busybox)
	}
	if err != nil {
		return nil
	}
	c.id, p.containers = made.GetContainerId(), append(p.containers, c)
	p.log(checker.Event{Kind: checker.Accepted, Task: c.name, Incarnation: c.id})
	return c
}

// start gives up when ctx ends, and the launch goes on.
func (c *container) start(ctx context.Context) (started bool) {
	_, err := insist(ctx, c.world, c.name, c.pods.StartContainer, &cri.StartContainerRequest{ContainerId: c.id}, codes.Unknown, codes.FailedPrecondition, codes.DeadlineExceeded)
	return err == nil
}

func (c *container) stop() {
	c.mark(checker.Kill, c.name)
	_, _ = insist(c.ctx, c.world, c.name, c.pods.StopContainer, &cri.StopContainerRequest{ContainerId: c.id})
}

// look notes the container's status, and reports whether it has no other to come.
func (c *container) look() (ended bool) {
	answer, err := insist(c.ctx, c.world, c.name, c.pods.ContainerStatus, &cri.ContainerStatusRequest{ContainerId: c.id}, codes.NotFound)
	if err != nil {
		c.mark(checker.Forgotten, c.name)
		return true
	}
	seen := statusOfContainer(answer.GetStatus())
	c.log(checker.Event{Kind: checker.Seen, Task: c.name, Status: seen, Text: answer.GetStatus().GetMessage()})
	return seen.Terminal()
}

// statusOfContainer gives any that has exited as TASK_FAILED, for CRI has only one such state.
func statusOfContainer(s *cri.ContainerStatus) checker.Status {
	const signalled = 128
	status := checker.Status{State: pb.TaskState_TASK_FAILED, Code: checker.NoCode, OOM: s.GetReason() == "OOMKilled", NeverStarted: s.GetReason() == "StartError"}
	switch code := s.GetExitCode(); {
	case s.GetState() == cri.ContainerState_CONTAINER_CREATED:
		status.State = pb.TaskState_TASK_STAGING
	case s.GetState() == cri.ContainerState_CONTAINER_RUNNING:
		status.State = pb.TaskState_TASK_RUNNING
	case status.NeverStarted, code == 255: // which stands for an unknown status
	case code > signalled:
		status.Signal = uint32(code - signalled)
	default:
		status.Code = int(code)
	}
	return status
}

func (c *container) readLog() {
	text, _ := os.ReadFile(filepath.Join(c.config.GetLogDirectory(), c.name))
	streams := map[string]*strings.Builder{"stdout": {}, "stderr": {}}
	for line := range strings.Lines(string(text)) {
		switch fields := strings.SplitN(line, " ", 4); {
		case len(fields) < 4 || streams[fields[1]] == nil:
			streams["stdout"].WriteString("a torn line: " + line)
		case fields[2] == "P":
			streams[fields[1]].WriteString(strings.TrimSuffix(fields[3], "\n"))
		default:
			streams[fields[1]].WriteString(fields[3])
		}
	}
	c.log(checker.Event{Kind: checker.Output, Task: c.name, Text: streams["stdout"].String(), Stderr: streams["stderr"].String()})
}
