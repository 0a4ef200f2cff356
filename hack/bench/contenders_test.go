//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

// contender is a CRI runtime: ours, or containerd.
type contender struct {
	cri.RuntimeServiceClient
	images cri.ImageServiceClient
	b      *testing.B
	ctx    context.Context
	name   string
	logs   string
	// runDir is empty for containerd.
	runDir string
	// image is busybox.
	image string
	// restart sends the daemon SIGKILL, and starts another.
	restart func()
	// processes are the runtime's own.
	processes func() []int
	pods      atomic.Int64
}

func (c *contender) connect(socket, image string) *contender {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: time.Millisecond, MaxDelay: time.Millisecond}, MinConnectTimeout: time.Minute}))
	require.NoError(c.b, err)
	c.b.Cleanup(func() { _ = conn.Close() })
	c.RuntimeServiceClient, c.images = cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn)
	c.ctx, c.logs, c.image = c.b.Context(), c.b.TempDir(), image
	c.awaitRunning(0)
	c.pull(image)
	c.remove(c.launch(sleeper)) // so that nothing measured is a first time
	return c
}

func underSystemd() bool { return testbed.Driver() == "systemd" }

func peerProgram(name string) string {
	return filepath.Join(os.Getenv("TASKLET_TEST_PEER"), "bin", name)
}

// newContenders gives both one OCI runtime, one registry, and networks that are alike.
func newContenders(b *testing.B, oci string) (ours, peer *contender, images *registry.Registry) {
	if os.Getenv("TASKLET_TEST_PEER") == "" {
		b.Skip("needs containerd: make bench")
	}
	node := podbed.New(b, "--oci-runtime", oci)
	node.RunOnTmpfs().Start()
	ours = &contender{b: b, name: "tasklet", runDir: node.RunDir, restart: node.Restart, processes: func() []int { return ownProcesses(b, node.Node) }}
	return ours.connect(node.Socket, node.Busybox), newContainerd(b, node, oci), node.Registry
}

const containerdConfig = `version = 3
imports = []
root = "%[1]s/root"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.cri.v1.images"]
  pinned_images = { sandbox = %[2]q }
  registry = { config_path = %[3]q }
[plugins."io.containerd.cri.v1.runtime"]
  stats_collect_period = "1h"
  restrict_oom_score_adj = true
  cni = { bin_dirs = ["/usr/lib/cni"], conf_dir = "%[1]s/cni" }
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = %[4]q, SystemdCgroup = %[5]t }
`

func newContainerd(b *testing.B, node *podbed.Node, oci string) *contender {
	dir := b.TempDir()
	pause := node.Registry.Push("pause:latest", registry.Image(b, v1.Config{Entrypoint: []string{"/bin/sleep", "2147483647"}}, podbed.Base(b)))
	network, err := os.ReadFile(node.Dir + "/cni/10-test.conflist")
	require.NoError(b, err)
	network = []byte(strings.NewReplacer(podbed.Bridge, "peer0", "10.88.", "10.89.", node.Dir, dir).Replace(string(network)))
	require.NoError(b, errors.Join(os.Mkdir(dir+"/cni", 0o755), os.WriteFile(dir+"/cni/10-test.conflist", network, 0o644),
		os.WriteFile(dir+"/config.toml", fmt.Appendf(nil, containerdConfig, dir, pause, node.Registry.MirrorAll(), oci, underSystemd()), 0o644)))
	log, err := os.Create(dir + "/log")
	require.NoError(b, err)

	var daemon *exec.Cmd
	stop := func() {
		if daemon != nil {
			_, _ = daemon.Process.Kill(), daemon.Wait()
		}
	}
	b.Cleanup(stop)
	c := &contender{b: b, name: "containerd", processes: func() (pids []int) {
		paths, _ := filepath.Glob("/proc/[0-9]*") // the test bed's own
		for _, path := range paths {
			if pid, _ := strconv.Atoi(filepath.Base(path)); strings.HasPrefix(program(pid), "containerd") {
				pids = append(pids, pid)
			}
		}
		return pids
	}}
	c.restart = func() {
		stop()
		daemon = exec.Command(peerProgram("containerd"), "--config", dir+"/config.toml")
		daemon.Env, daemon.Stderr = append(os.Environ(), "PATH="+peerProgram("")+":"+os.Getenv("PATH")), log
		require.NoError(b, daemon.Start())
	}
	c.restart()
	return c.connect("/run/containerd/containerd.sock", node.Busybox)
}

func (c *contender) pull(image string) {
	_, err := c.images.PullImage(c.ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}})
	require.NoError(c.b, err, c.name)
}

// recipe is a pod with one container.
type recipe struct {
	command []string
	network cri.NamespaceMode
	seccomp *cri.SecurityProfile
}

var sleeper = recipe{command: []string{"/bin/sleep", "100000"}, network: cri.NamespaceMode_NODE}

type pod struct{ sandbox, container, log string }

// cgroupParent is a cgroup for the pod, as the kubelet would name it.
func (c *contender) cgroupParent(pod string) string {
	if underSystemd() {
		return "bench" + c.name + "-" + pod + ".slice"
	}
	return "/" + c.name + "/" + pod
}

// launch makes the kubelet's three calls.
func (c *contender) launch(r recipe) pod {
	name := "pod" + strconv.FormatInt(c.pods.Add(1), 10)
	namespaces := &cri.NamespaceOption{Network: r.network, Pid: cri.NamespaceMode_CONTAINER}
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: name, Uid: name, Namespace: "bench"}, LogDirectory: c.logs,
		Linux: &cri.LinuxPodSandboxConfig{CgroupParent: c.cgroupParent(name), SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces}},
	}
	sandbox, err := c.RunPodSandbox(c.ctx, &cri.RunPodSandboxRequest{Config: config})
	require.NoError(c.b, err, c.name)
	created, err := c.CreateContainer(c.ctx, &cri.CreateContainerRequest{PodSandboxId: sandbox.GetPodSandboxId(), SandboxConfig: config, Config: &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: c.image}, Command: r.command, LogPath: name + ".log",
		Linux: &cri.LinuxContainerConfig{
			Resources:       &cri.LinuxContainerResources{},
			SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: namespaces, Seccomp: r.seccomp},
		},
	}})
	require.NoError(c.b, err, c.name)
	_, err = c.StartContainer(c.ctx, &cri.StartContainerRequest{ContainerId: created.GetContainerId()})
	require.NoError(c.b, err, c.name)
	return pod{sandbox.GetPodSandboxId(), created.GetContainerId(), filepath.Join(c.logs, name+".log")}
}

// remove makes the kubelet's four calls, with no grace period.
func (c *contender) remove(p pod) {
	_, err1 := c.StopContainer(c.ctx, &cri.StopContainerRequest{ContainerId: p.container})
	_, err2 := c.StopPodSandbox(c.ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.sandbox})
	_, err3 := c.RemoveContainer(c.ctx, &cri.RemoveContainerRequest{ContainerId: p.container})
	_, err4 := c.RemovePodSandbox(c.ctx, &cri.RemovePodSandboxRequest{PodSandboxId: p.sandbox})
	require.NoError(c.b, errors.Join(err1, err2, err3, err4), c.name)
}

func (c *contender) listRunning() (int, error) {
	list, err := c.ListContainers(c.ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}}})
	return len(list.GetContainers()), err
}

// awaitRunning waits until that many pods are listed as ready, and containers as running.
func (c *contender) awaitRunning(want int) {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		pods, err := c.ListPodSandbox(c.ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}})
		if err == nil && len(pods.GetItems()) == want {
			if running, err := c.listRunning(); err == nil && running == want {
				return
			}
		}
		require.Less(c.b, time.Since(began), time.Minute, "%s: %v", c.name, err)
	}
}
