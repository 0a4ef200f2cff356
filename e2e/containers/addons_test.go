//go:build linux

package containers

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
)

// runtimeSpec reads what `crictl inspect` or `inspectp` shows.
func (n *node) runtimeSpec(command, id string) specs.Spec {
	n.t.Helper()
	var shown struct {
		Info struct{ RuntimeSpec specs.Spec }
	}
	output, err := n.crictl(command, id).Output()
	require.NoError(n.t, err)
	require.NoError(n.t, json.Unmarshal(output, &shown))
	return shown.Info.RuntimeSpec
}

func link(t testing.TB, path string) string {
	t.Helper()
	target, err := os.Readlink(path)
	require.NoError(t, err)
	return target
}

func TestWhatAddOnsAssume(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod(func(p *cri.PodSandboxConfig) {
		p.Linux.SecurityContext.SelinuxOptions = &cri.SELinuxOption{Level: "s0:c1"}
	})
	c := p.run("exec sleep 9999", security(func(s *cri.LinuxContainerSecurityContext) { s.SelinuxOptions = &cri.SELinuxOption{Type: "container_t"} }))
	require.Regexp(t, "^[0-9a-f]{64}$", p.id)
	require.Regexp(t, "^[0-9a-f]{64}$", c.id)
	require.Regexp(t, "/("+c.id+"|tasklet-"+c.id+`\.scope)$`, c.cgroup("memory"))

	annotations := n.runtimeSpec("inspect", c.id).Annotations
	require.Equal(t, p.id, annotations["io.kubernetes.cri.sandbox-id"])
	require.Equal(t, "test", annotations["io.kubernetes.cri.sandbox-namespace"])
	netns := n.runtimeSpec("inspectp", p.id).Linux.Namespaces[0].Path
	require.Equal(t, "/var/run/netns", filepath.Dir(netns))
	pinned, err := os.Stat(netns)
	require.NoError(t, err)
	joined, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", c.pid()))
	require.NoError(t, err)
	require.True(t, os.SameFile(pinned, joined))

	large := p.request("true", func(c *cri.ContainerConfig) { c.Annotations = map[string]string{"large": strings.Repeat("x", 15<<20)} })
	_, err = n.CreateContainer(n.Ctx, large, grpc.MaxCallSendMsgSize(16<<20))
	require.NoError(t, err)
}

func TestTheKubeletsImagesAreLeftToIt(t *testing.T) {
	n := newNode(t, "--gc-delay", "1ms", "--gc-interval", "1s")
	n.start()
	n.PowerOff()
	n.restart()
	succeeds(t, n.taskctl("pull", n.registry.Push("tasks", registry.Image(t, v1.Config{}, registry.Layer(t, []registry.File{registry.Text("file", "")})))))
	listed := func() []*cri.Image {
		list, err := n.images.ListImages(n.Ctx, &cri.ListImagesRequest{})
		require.NoError(t, err)
		return list.GetImages()
	}
	testbed.Eventually(t, "the tasks' image is collected", func() bool { return !strings.Contains(fmt.Sprint(listed()), "tasks") })
	require.Len(t, listed(), 1)
	require.False(t, listed()[0].GetPinned())
}

func TestThrottlingIsReported(t *testing.T) {
	n := newNode(t).start()
	n.runPod(onHost).run("while :; do :; done", func(c *cri.ContainerConfig) {
		c.Linux.Resources = &cri.LinuxContainerResources{CpuQuota: 20_000, CpuPeriod: 100_000}
	})
	testbed.Eventually(t, "the container has been throttled", func() bool {
		answer, err := n.ListPodSandboxMetrics(n.Ctx, &cri.ListPodSandboxMetricsRequest{})
		require.NoError(t, err)
		for _, metric := range answer.GetPodMetrics()[0].GetContainerMetrics()[0].GetMetrics() {
			if metric.GetName() == "container_cpu_cfs_throttled_periods_total" {
				return metric.GetValue().GetValue() > 0
			}
		}
		return false
	})
}

// cgroupsNamed lists the cgroups of any hierarchy that have an ID in their own name, each name once.
func cgroupsNamed(id string) map[string]bool {
	names := map[string]bool{}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(entry.Name(), id) {
			names[entry.Name()] = true
		}
		return nil
	})
	return names
}

// This test makes cAdvisor's calls by itself. `make e2e-kube` has the real one.
func TestCAdvisorFindsContainersAndPods(t *testing.T) {
	n := newNode(t).start()
	parent := strings.TrimSuffix(n.CgroupRoot, ".slice") + "_pod"
	if n.Driver == "systemd" {
		parent += ".slice"
	}
	group := cgroup.Top().Child(parent)
	p := n.runPod(func(p *cri.PodSandboxConfig) { p.Linux.CgroupParent = "/" + parent })
	c := p.run("exec sleep 9999", func(c *cri.ContainerConfig) { c.Labels = map[string]string{"io.kubernetes.container.name": "main"} })
	require.Len(t, cgroupsNamed(c.id), 1, "or cAdvisor would count it twice")
	require.Empty(t, cgroupsNamed(p.id), "without cAdvisor a pod needs none")

	pidOf := func(id string) int {
		answer, err := tasksapi.NewTasksClient(n.Conn).Get(n.Ctx, &tasksapi.GetRequest{ContainerID: id})
		require.NoError(t, err)
		return int(answer.GetProcess().GetPid())
	}
	answer, err := containersapi.NewContainersClient(n.Conn).Get(n.Ctx, &containersapi.GetContainerRequest{ID: c.id})
	require.NoError(t, err)
	require.Equal(t, "main", answer.GetContainer().GetLabels()["io.kubernetes.container.name"])
	require.Equal(t, c.status().GetCreatedAt(), answer.GetContainer().GetCreatedAt().AsTime().UnixNano())
	require.Equal(t, c.pid(), pidOf(c.id))

	var last fs.FileInfo
	var standIn int
	for range 2 {
		testbed.Eventually(t, "the pod has a new cgroup", func() bool {
			now, err := os.Stat(group.Child(p.id).Memory)
			if err != nil || os.SameFile(last, now) {
				return false
			}
			standIn = pidOf(p.id)
			return true
		})
		require.Equal(t, link(t, fmt.Sprintf("/proc/%d/ns/net", c.pid())), link(t, fmt.Sprintf("/proc/%d/ns/net", standIn)))
		require.Contains(t, read(t, fmt.Sprintf("/proc/%d/net/dev", standIn)), "eth0")
		n.KillDaemon()
		last, _ = os.Stat(group.Child(p.id).Memory)
		n.restart()
	}
	standIn = pidOf(p.id)
	n.removePod(p.id)
	require.Empty(t, cgroupsNamed(p.id))
	testbed.Eventually(t, "the thread has ended", func() bool { return len(glob(fmt.Sprintf("/proc/%d/task/%d", n.DaemonPID(), standIn))) == 0 })
	require.NoError(t, cgroup.Remove(cgroup.Everywhere(group.Name)...))
}

func TestTheLinkForCAdvisorTakesOnlyAFreePlace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "c.sock")
	n := newNode(t, "--cadvisor-socket", path).start()
	kubeletStarts := func() {
		_, err := n.RuntimeConfig(n.Ctx, &cri.RuntimeConfigRequest{})
		require.NoError(t, err)
	}
	require.Empty(t, glob(path), "a node without a kubelet has no link")
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	kubeletStarts()
	require.Contains(t, n.Log(), path+" is in use")
	other.SetUnlinkOnClose(false)
	require.NoError(t, other.Close())
	kubeletStarts()
	require.Equal(t, n.Socket, link(t, path))
}
