//go:build linux

// Package containers tests images, CRI and tasks in containers. It changes the
// network, so it runs only in a test bed: see docs/testing.md.
//
// TASKLET_TEST_TOOLS names the folder that `hack/testbed/tools.sh cri` made, and
// TASKLET_TEST_OCI the OCI runtime: runc, or crun from that folder.
package containers

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/cgroup"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

func tool(name string) string { return filepath.Join(os.Getenv("TASKLET_TEST_TOOLS"), name) }

func ociRuntime() string {
	if os.Getenv("TASKLET_TEST_OCI") == "crun" {
		return tool("crun")
	}
	return "runc"
}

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

const (
	passwd = "root:x:0:0:root:/root:/bin/sh\nwww-data:x:33:33:www-data:/var/www:/bin/false\nnobody:x:65534:65534:nobody:/home:/bin/false\n"
	groups = "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"
)

var baseLayer v1.Layer

// base has a static busybox. Tests here run one at a time.
func base(t testing.TB) v1.Layer {
	t.Helper()
	if baseLayer != nil {
		return baseLayer
	}
	applets, err := exec.Command(tool("busybox"), "--list").Output()
	require.NoError(t, err)
	files := []registry.File{registry.Dir("tmp").WithMode(0o1777)}
	for dir := range strings.FieldsSeq("bin etc home root usr usr/sbin var var/run var/www") {
		files = append(files, registry.Dir(dir))
	}
	files = append(files, registry.Program("bin/busybox", read(t, tool("busybox"))),
		registry.Text("etc/passwd", passwd), registry.Text("etc/group", groups), registry.Text("var/www/index.html", "hello\n"))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, registry.Link("bin/"+applet, "busybox"))
		}
	}
	baseLayer = registry.Layer(t, files)
	return baseLayer
}

// node is a daemon with a registry and a bridge network of its own. Its test fails
// if a purge leaves a mount, a lease, an interface or a file of a container's.
type node struct {
	*testbed.Node
	cri.RuntimeServiceClient
	images   cri.ImageServiceClient
	registry *registry.Registry
	// busybox names an image in the registry.
	busybox string
	t       *testing.T
}

const bridge = "tasklet0"

func newNode(t *testing.T, flags ...string) *node {
	t.Helper()
	if os.Getenv("TASKLET_TEST_PRIVATE") == "" {
		t.Skip("needs a test bed's private network; run `make e2e-cri`")
	}
	n := &node{registry: registry.New(t), t: t}
	n.busybox = n.registry.Push("busybox:latest", registry.Image(t, v1.Config{Cmd: []string{"sh"}}, base(t)))
	mirrors := n.registry.MirrorAll()
	n.Node = testbed.NewNode(t, testbed.Driver())
	n.Flags = slices.Concat([]string{"--oci-runtime", ociRuntime(), "--cni-conf-dir", n.Dir + "/cni", "--registry-config-dir", mirrors}, flags)
	n.AfterPurge = func() { require.Empty(t, n.leftovers()) }
	n.RuntimeServiceClient, n.images = cri.NewRuntimeServiceClient(n.Conn), cri.NewImageServiceClient(n.Conn)
	write(t, n.Dir+"/cni/10-test.conflist", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "test", "plugins": [
		{"type": "bridge", "bridge": %q, "isGateway": true, "hairpinMode": true, "ipam": {"type": "host-local",
		 "dataDir": %q, "ranges": [[{"subnet": "10.88.0.0/16"}]], "routes": [{"dst": "0.0.0.0/0"}]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`, bridge, n.Dir+"/leases"))
	return n
}

// start starts the daemon, and pulls busybox.
func (n *node) start() *node {
	n.t.Helper()
	n.Start()
	n.pull(n.busybox)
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

func glob(patterns ...string) (all []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		all = append(all, matches...)
	}
	return all
}

// leftovers is empty when the node has no pod or container.
func (n *node) leftovers() []string {
	left := glob(n.Dir+"/leases/test/10.*", n.Dir+"/*/*/containers/*", n.Dir+"/*/*/pods/*", n.Dir+"/*/*/networks/*", n.RunDir+"/*/oci/*/[0-9a-f]*")
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(n.Dir))
	require.NoError(n.t, err)
	for _, mount := range mounts {
		left = append(left, "a mount on "+mount.Mountpoint)
	}
	for _, dir := range cgroup.Everywhere(n.Workloads.Name) {
		left = append(left, glob(dir+"/"+cgroup.ContainerPrefix+"*", dir+"/*.slice/*.slice")...)
	}
	if links, _ := exec.Command("ip", "-o", "link", "show", "master", bridge).Output(); len(links) > 0 {
		left = append(left, string(links))
	}
	return left
}

func (n *node) awaitClean() {
	n.t.Helper()
	defer func() { require.Empty(n.t, n.leftovers()) }()
	testbed.Eventually(n.t, "nothing is left", func() bool { return len(n.leftovers()) == 0 })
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

// succeeds returns what a command printed.
func succeeds(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func fails(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	output, err := command.CombinedOutput()
	require.Error(t, err, "%s", output)
	return string(output)
}
