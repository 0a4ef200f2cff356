//go:build linux

// Package containers tests images, CRI and tasks in containers. It changes the
// network, so it runs only in a test bed: see docs/internals/testing.md.
package containers

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

var tool, base, glob = podbed.Tool, podbed.Base, podbed.Glob

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// node is a podbed.Node whose helpers fail the test on any error.
type node struct {
	*podbed.Node
	cri.RuntimeServiceClient
	images   cri.ImageServiceClient
	registry *registry.Registry
	// busybox names an image in the registry.
	busybox string
	t       testing.TB
}

func newNode(t testing.TB, flags ...string) *node {
	t.Helper()
	bed := podbed.New(t, flags...)
	return &node{bed, cri.NewRuntimeServiceClient(bed.Conn), cri.NewImageServiceClient(bed.Conn), bed.Registry, bed.Busybox, t}
}

// start starts the daemon, and pulls busybox.
func (n *node) start() *node {
	n.t.Helper()
	n.Start()
	n.pull(n.busybox)
	return n
}

// startWithoutKubelet is start with a pull through the Task API, so that the image can be collected.
func (n *node) startWithoutKubelet() *node {
	n.t.Helper()
	n.Start()
	succeeds(n.t, n.taskctl("pull", n.busybox))
	return n
}

// restart also waits until the connection has noticed.
func (n *node) restart() {
	n.t.Helper()
	n.Restart()
	n.Plain()
}

func (n *node) pull(name string) string {
	n.t.Helper()
	pulled, err := n.images.PullImage(n.Ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}})
	require.NoError(n.t, err)
	return pulled.GetImageRef()
}

func (n *node) awaitClean() {
	n.t.Helper()
	defer func() { require.Empty(n.t, n.Leftovers()) }()
	testbed.Eventually(n.t, "nothing is left", func() bool { return len(n.Leftovers()) == 0 })
}

type pod struct {
	*node
	id     string
	config *cri.PodSandboxConfig
}

// podConfig is on the CNI network, and gives each container its own PID namespace.
func (n *node) podConfig() *cri.PodSandboxConfig {
	name := "pod-" + strings.ToLower(rand.Text()[:8])
	return &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: name, Namespace: "test", Uid: name}, Hostname: name, LogDirectory: filepath.Join(n.Dir, "logs", name),
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}}},
	}
}

func onHost(config *cri.PodSandboxConfig) {
	config.Linux.SecurityContext.NamespaceOptions.Network = cri.NamespaceMode_NODE
}

func (n *node) runPod(edits ...func(*cri.PodSandboxConfig)) pod {
	n.t.Helper()
	config := n.podConfig()
	for _, edit := range edits {
		edit(config)
	}
	made, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: config})
	require.NoError(n.t, err)
	return pod{n, made.GetPodSandboxId(), config}
}

func (p pod) status() *cri.PodSandboxStatus {
	p.t.Helper()
	answer, err := p.PodSandboxStatus(p.Ctx, &cri.PodSandboxStatusRequest{PodSandboxId: p.id})
	require.NoError(p.t, err)
	return answer.GetStatus()
}

func (n *node) removePod(id string) {
	n.t.Helper()
	_, err := n.RemovePodSandbox(n.Ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
	require.NoError(n.t, err)
}

func (n *node) listPods() []*cri.PodSandbox {
	n.t.Helper()
	list, err := n.ListPodSandbox(n.Ctx, &cri.ListPodSandboxRequest{})
	require.NoError(n.t, err)
	return list.GetItems()
}

type container struct {
	*node
	id string
}

type edit func(*cri.ContainerConfig)

func (p pod) request(script string, edits ...edit) *cri.CreateContainerRequest {
	name := "c-" + strings.ToLower(rand.Text()[:8])
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: p.busybox}, Command: []string{"sh", "-c", script}, LogPath: name + "/0.log",
		Linux: &cri.LinuxContainerConfig{
			Resources:       &cri.LinuxContainerResources{},
			SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}},
		},
	}
	for _, edit := range edits {
		edit(config)
	}
	return &cri.CreateContainerRequest{PodSandboxId: p.id, Config: config, SandboxConfig: p.config}
}

func (p pod) create(script string, edits ...edit) container {
	p.t.Helper()
	made, err := p.CreateContainer(p.Ctx, p.request(script, edits...))
	require.NoError(p.t, err)
	return container{p.node, made.GetContainerId()}
}

func (p pod) run(script string, edits ...edit) container {
	p.t.Helper()
	return p.create(script, edits...).begin()
}

// output runs a script to its end, which must be success.
func (p pod) output(script string, edits ...edit) string {
	p.t.Helper()
	c := p.run(script, edits...)
	require.Zero(p.t, c.awaitExit().GetExitCode(), c.log())
	return c.log()
}

func (c container) begin() container {
	c.t.Helper()
	_, err := c.StartContainer(c.Ctx, &cri.StartContainerRequest{ContainerId: c.id})
	require.NoError(c.t, err)
	return c
}

func (c container) status() *cri.ContainerStatus {
	c.t.Helper()
	answer, err := c.ContainerStatus(c.Ctx, &cri.ContainerStatusRequest{ContainerId: c.id})
	require.NoError(c.t, err)
	return answer.GetStatus()
}

func (c container) awaitExit() *cri.ContainerStatus {
	c.t.Helper()
	testbed.Eventually(c.t, "the container exits", func() bool { return c.status().GetState() == cri.ContainerState_CONTAINER_EXITED })
	return c.status()
}

func (c container) log() string { return readLog(c.t, c.status().GetLogPath()) }

// readLog returns the output of both streams.
func readLog(t testing.TB, path string) string {
	t.Helper()
	var output strings.Builder
	for line := range strings.Lines(read(t, path)) {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 && fields[2] == "F" {
			output.WriteString(fields[3])
		} else if len(fields) == 4 {
			output.WriteString(strings.TrimSuffix(fields[3], "\n"))
		}
	}
	return output.String()
}

func (c container) awaitLog(text string) {
	c.t.Helper()
	testbed.Eventually(c.t, "the log has "+text, func() bool { return strings.Contains(c.log(), text) })
}

func (c container) sh(script string) string {
	c.t.Helper()
	answer, err := c.ExecSync(c.Ctx, &cri.ExecSyncRequest{ContainerId: c.id, Cmd: []string{"sh", "-c", script}})
	require.NoError(c.t, err)
	require.Zero(c.t, answer.GetExitCode(), "%s", answer.GetStderr())
	return string(answer.GetStdout())
}

// gate is a folder that a container has at /gate, by which a test tells it to go on.
type gate string

const awaitGate = "until [ -e /gate/open ]; do sleep 0.02; done; "

func (n *node) newGate() gate {
	dir, err := os.MkdirTemp(n.Dir, "gate")
	require.NoError(n.t, cmp.Or(err, os.Chmod(dir, 0o777)))
	return gate(dir)
}

func (g gate) mount(config *cri.ContainerConfig) {
	config.Mounts = append(config.Mounts, &cri.Mount{HostPath: string(g), ContainerPath: "/gate"})
}

func (g gate) open(t testing.TB) { write(t, string(g)+"/open", "") }

func awaitFile(t testing.TB, path string) {
	t.Helper()
	testbed.Eventually(t, path+" exists", func() bool { return len(glob(path)) > 0 })
}

func (n *node) crictl(args ...string) *exec.Cmd {
	return exec.CommandContext(n.Ctx, tool("crictl"), append([]string{"--config", os.DevNull, "--timeout", "3m", "-r", "unix://" + n.Socket, "-i", "unix://" + n.Socket}, args...)...)
}

func (n *node) taskctl(args ...string) *exec.Cmd {
	return exec.CommandContext(n.Ctx, filepath.Join(n.Bin, "taskctl"), append([]string{"--endpoint", n.Socket}, args...)...)
}

var succeeds, fails = transcript.Success, transcript.Failure

func needSystemd(t *testing.T) {
	t.Helper()
	if testbed.Driver() != "systemd" {
		t.Skip("needs the systemd driver")
	}
}

// cgroup is the container's in a v1 controller or, on a host without that, in v2.
func (c container) cgroup(controller string) (path string) {
	for line := range strings.FieldsSeq(read(c.t, fmt.Sprintf("/proc/%d/cgroup", c.pid()))) {
		if _, v1, ok := strings.Cut(line, ":"+controller+":"); ok {
			return v1
		} else if v2, ok := strings.CutPrefix(line, "0::"); ok {
			path = v2
		}
	}
	return path
}
