//go:build windows

package windows

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cripb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

// rooted writes a path as the kubelet writes that of its logs: with slashes, and without a drive.
func rooted(path string) string { return filepath.ToSlash(path[len(filepath.VolumeName(path)):]) }

func (n *fakeNode) podConfig() *cripb.PodSandboxConfig {
	return &cripb.PodSandboxConfig{
		Metadata: &cripb.PodSandboxMetadata{Name: "web"}, LogDirectory: rooted(n.dir + `\logs`),
		DnsConfig:    &cripb.DNSConfig{Servers: []string{"10.96.0.10"}},
		PortMappings: []*cripb.PortMapping{{HostPort: 31080, ContainerPort: 80}},
	}
}

func (n *fakeNode) runPod(config *cripb.PodSandboxConfig, handler string) string {
	n.t.Helper()
	pod, err := n.api.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	require.NoError(n.t, err)
	return pod.GetPodSandboxId()
}

func (n *fakeNode) podStatus(id string) *cripb.PodSandboxStatus {
	answer, err := n.api.PodSandboxStatus(n.ctx, &cripb.PodSandboxStatusRequest{PodSandboxId: id})
	require.NoError(n.t, err)
	return answer.GetStatus()
}

func (n *fakeNode) removePod(id string) {
	_, err := n.api.RemovePodSandbox(n.ctx, &cripb.RemovePodSandboxRequest{PodSandboxId: id})
	require.NoError(n.t, err)
}

func (n *fakeNode) pull(image string) {
	_, err := n.images.PullImage(n.ctx, &cripb.PullImageRequest{Image: &cripb.ImageSpec{Image: image}})
	require.NoError(n.t, err)
}

// containerConfig has the directory "work" of the instance as the working directory.
func (n *fakeNode) containerConfig(name string, steps ...string) *cripb.ContainerConfig {
	return &cripb.ContainerConfig{
		Metadata: &cripb.ContainerMetadata{Name: name}, Image: &cripb.ImageSpec{Image: n.image}, LogPath: name + `\0.log`, Args: steps,
		Envs:       []*cripb.KeyValue{{Key: "WORD", Value: []byte("container")}},
		WorkingDir: "/work", Mounts: []*cripb.Mount{{HostPath: n.dir + `\work`, ContainerPath: "/work"}},
		Windows: &cripb.WindowsContainerConfig{SecurityContext: &cripb.WindowsContainerSecurityContext{RunAsUsername: "Someone"}},
	}
}

func (n *fakeNode) create(pod string, config *cripb.ContainerConfig) string {
	n.t.Helper()
	made, err := n.api.CreateContainer(n.ctx, &cripb.CreateContainerRequest{PodSandboxId: pod, Config: config})
	require.NoError(n.t, err)
	return made.GetContainerId()
}

func (n *fakeNode) startContainer(id string) string {
	n.t.Helper()
	_, err := n.api.StartContainer(n.ctx, &cripb.StartContainerRequest{ContainerId: id})
	require.NoError(n.t, err)
	return id
}

func (n *fakeNode) awaitExit(id string) (end *cripb.ContainerStatus) {
	eventually(n.t, "the container has ended", func() bool {
		answer, err := n.api.ContainerStatus(n.ctx, &cripb.ContainerStatusRequest{ContainerId: id})
		require.NoError(n.t, err)
		end = answer.GetStatus()
		return end.GetState() == cripb.ContainerState_CONTAINER_EXITED
	})
	return end
}

func (n *fakeNode) exec(id string, timeout int64, steps ...string) (*cripb.ExecSyncResponse, error) {
	return n.api.ExecSync(n.ctx, &cripb.ExecSyncRequest{ContainerId: id, Cmd: append([]string{"app.exe", conformance.PuppetFlag}, steps...), Timeout: timeout})
}

func (n *fakeNode) crash() {
	n.killDaemon()
	n.startDaemon()
}

func (n *fakeNode) runs(id string) bool {
	return slices.ContainsFunc(n.hcs.systems(), func(s fakeSystem) bool { return s.ID == id })
}

func TestAPodsWholeLifeWithAKillOfTheDaemonAfterEachStep(t *testing.T) {
	n := newFakeNode(t).startDaemon()
	networkReady := func() bool {
		state, err := n.api.Status(n.ctx, &cripb.StatusRequest{})
		require.NoError(t, err)
		require.True(t, state.GetStatus().GetConditions()[0].GetStatus())
		return state.GetStatus().GetConditions()[1].GetStatus()
	}
	require.False(t, networkReady())
	n.installCNI(t)
	require.True(t, networkReady())
	n.pull(n.image)

	pod := n.runPod(n.podConfig(), "")
	n.crash()
	require.Equal(t, "127.0.0.2", n.podStatus(pod).GetNetwork().GetIp())
	namespace := n.hcs.names("namespaces")[0]
	require.Regexp(t, `"servers":\["10.96.0.10"\].*"hostPort":31080`, contents(n.hcs.path("namespaces", namespace, "endpoint")))
	exits := n.create(pod, n.containerConfig("exits", "say hello", "await go", "complain bye", "exit 42"))
	stays := n.create(pod, n.containerConfig("stays", "sleep"))
	killed := n.create(pod, n.containerConfig("killed", "sleep"))
	n.crash()
	n.startContainer(exits)
	n.crash()
	n.startContainer(stays)
	n.startContainer(killed)
	require.Equal(t, namespace, n.ociSpec(stays).Windows.Network.NetworkNamespace)
	require.Len(t, n.hcs.systems(), 4, "the sandbox and three containers")
	n.crash()

	answer, err := n.exec(exits, 0, "env USERNAME", "env WORD", "complain oops", "exit 3")
	require.NoError(t, err)
	require.Equal(t, "Someone\ncontainer\n oops\n 3", fmt.Sprintf("%s %s %d", answer.GetStdout(), answer.GetStderr(), answer.GetExitCode()))
	_, err = n.exec(exits, 1, "sleep")
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))
	stats, err := n.api.PodSandboxStats(n.ctx, &cripb.PodSandboxStatsRequest{PodSandboxId: pod})
	require.NoError(t, err)
	measured := stats.GetStats().GetWindows()
	require.Len(t, measured.GetContainers(), 3)
	require.EqualValues(t, 3*8192, measured.GetMemory().GetCommitMemoryBytes().GetValue())
	require.EqualValues(t, 7, measured.GetNetwork().GetDefaultInterface().GetRxBytes().GetValue())
	_, err = n.api.UpdateContainerResources(n.ctx, &cripb.UpdateContainerResourcesRequest{
		ContainerId: stays, Windows: &cripb.WindowsContainerResources{CpuMaximum: 500, MemoryLimitInBytes: 1 << 20},
	})
	require.NoError(t, err)
	require.JSONEq(t, `{"cpu": {"maximum": 500}, "memory": {"limit": 1048576}}`, contents(n.hcs.path("updates", stays)))

	log := n.dir + `\logs\exits\0.log`
	eventually(t, "the log can be rotated", func() bool { return contents(log) != "" && os.Rename(log, log+".1") == nil })
	require.Regexp(t, `^\S+ stdout F hello\n$`, contents(log+".1"))
	_, err = n.api.ReopenContainerLog(n.ctx, &cripb.ReopenContainerLogRequest{ContainerId: exits})
	require.NoError(t, err)
	require.FileExists(t, log)

	// An exec ends with the daemon. A container that ends with both daemon and keeper down keeps its code.
	api := n.api
	go func() {
		_, _ = api.ExecSync(n.ctx, &cripb.ExecSyncRequest{ContainerId: stays, Cmd: []string{"app.exe", pidFileRole, "exec.pid"}})
	}()
	orphan := awaitPID(t, n.dir+`\work\exec.pid`)
	keeper := n.keeperPID(t)
	n.killDaemon()
	kill(t, keeper)
	eventually(t, "the exec has ended", func() bool { return !alive(orphan) })
	require.NoError(t, os.WriteFile(n.dir+`\work\go`, nil, 0o644))
	eventually(t, "the container has ended", func() bool { return !n.runs(exits) })
	eventually(t, "its supervisor has ended", func() bool { return !n.hasJob(exits) })
	n.startDaemon()
	require.EqualValues(t, 42, n.awaitExit(exits).GetExitCode())
	require.Regexp(t, `^\S+ stderr F bye\n$`, contents(log))
	require.Equal(t, cripb.PodSandboxState_SANDBOX_READY, n.podStatus(pod).GetState())

	_, err = n.api.StopContainer(n.ctx, &cripb.StopContainerRequest{ContainerId: stays, Timeout: 3600})
	require.NoError(t, err)
	require.EqualValues(t, 0xC000013A, uint32(n.awaitExit(stays).GetExitCode()), "a shutdown")
	_, err = n.api.StopPodSandbox(n.ctx, &cripb.StopPodSandboxRequest{PodSandboxId: pod})
	require.NoError(t, err)
	require.EqualValues(t, 137, n.awaitExit(killed).GetExitCode(), "the sandbox's end does not take the code with it")
	require.Empty(t, n.hcs.names("leases"))
	n.crash()
	n.removePod(pod)
	n.requireNothingLeft()
}

func TestAKillOfTheDaemonDuringAnADDLeaksNoAddress(t *testing.T) {
	n := newFakeNode(t).startDaemon()
	n.installCNI(t)
	require.NoError(t, writeFile(n.hcs.path("hold"), nil))
	api := n.api
	go func() { _, _ = api.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: n.podConfig()}) }()
	eventually(t, "the plugin runs", func() bool { return exists(n.hcs.path("holding")) })
	n.crash()
	require.Len(t, n.hcs.names("namespaces"), 1, "the next daemon waits for the plugin")
	require.NoError(t, os.Remove(n.hcs.path("hold")))
	eventually(t, "the half-made pod is removed", func() bool { return len(n.files(string(n.objects())+"-networks")) == 0 })
	n.requireNothingLeft()
}

func TestWhatGoesWrongInAPod(t *testing.T) {
	n := newFakeNode(t).startDaemon()
	n.installCNI(t)
	n.pull(n.image)
	pod := n.runPod(n.podConfig(), "")
	for refusal, change := range map[string]func(*cripb.ContainerConfig){
		"HostProcess must be set on a pod and on all": func(c *cripb.ContainerConfig) { c.Windows.SecurityContext.HostProcess = true },
		"Linux security context": func(c *cripb.ContainerConfig) {
			c.Linux = &cripb.LinuxContainerConfig{SecurityContext: &cripb.LinuxContainerSecurityContext{ReadonlyRootfs: true}}
		},
	} {
		config := n.containerConfig("refused")
		change(config)
		_, err := n.api.CreateContainer(n.ctx, &cripb.CreateContainerRequest{PodSandboxId: pod, Config: config})
		require.ErrorContains(t, err, refusal)
	}
	missing := n.containerConfig("missing")
	missing.Command = []string{"absent.exe"}
	_, err := n.api.StartContainer(n.ctx, &cripb.StartContainerRequest{ContainerId: n.create(pod, missing)})
	require.ErrorContains(t, err, "absent.exe")

	unwatched := n.startContainer(n.create(pod, n.containerConfig("unwatched", "sleep")))
	other := n.startContainer(n.create(pod, n.containerConfig("other", "sleep")))
	kill(t, n.mainPID(t, unwatched))
	require.EqualValues(t, 255, n.awaitExit(unwatched).GetExitCode(), "a supervisor's own exit code is not the container's")
	eventually(t, "its container has been ended", func() bool { return !n.runs(unwatched) })
	require.True(t, n.runs(other))

	kill(t, n.hcs.systems()[0].Holder)
	require.EqualValues(t, 255, n.awaitExit(other).GetExitCode(), "it has ended with the shim")
	eventually(t, "the pod is not ready", func() bool { return n.podStatus(pod).GetState() == cripb.PodSandboxState_SANDBOX_NOTREADY })
	n.removePod(pod)
	n.requireNothingLeft()
}

// greetOnce listens at an address that the stand-in plugin leases, and returns the port.
func greetOnce(t *testing.T, address string) uint16 {
	listener, err := net.Listen("tcp", address+":0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hello from "+address)
			_ = conn.Close()
		}
	}()
	return uint16(listener.Addr().(*net.TCPAddr).Port)
}

func requireGreeting(t *testing.T, address string, dial func(port uint16) (net.Conn, error)) {
	t.Helper()
	conn, err := dial(greetOnce(t, address))
	require.NoError(t, err)
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "hello from "+address, string(greeting))
}

func TestPortForwardingReachesThePodAndNotTheHost(t *testing.T) {
	n := newFakeNode(t).start()
	n.installCNI(t)
	hostProcess := &cripb.PodSandboxConfig{
		Metadata: &cripb.PodSandboxMetadata{Name: "proxy"},
		Windows:  &cripb.WindowsPodSandboxConfig{SecurityContext: &cripb.WindowsSandboxSecurityContext{HostProcess: true}},
	}
	for address, config := range map[string]*cripb.PodSandboxConfig{"127.0.0.2": n.podConfig(), "127.0.0.1": hostProcess} {
		pod, err := n.cri.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: config})
		require.NoError(t, err)
		requireGreeting(t, address, func(port uint16) (net.Conn, error) {
			return n.rt.Dial(n.ctx, runtime.ID(pod.GetPodSandboxId()), runtime.Namespaces{}, port)
		})
	}
}

func TestCRIOnThePipe(t *testing.T) {
	n := newNode(t)
	n.flags = append(n.flags, "--cni-conf-dir", n.dir+`\no networks`)
	n.start()
	address, _ := client.Address(n.pipe)
	conn := dialCRI(t, address)
	api := cripb.NewRuntimeServiceClient(conn)
	state, err := api.Status(n.ctx, &cripb.StatusRequest{})
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(state.GetStatus().GetConditions()[1].GetMessage(), "no CNI network is configured in "+n.dir))
	_, err = cripb.NewImageServiceClient(conn).ImageFsInfo(n.ctx, &cripb.ImageFsInfoRequest{})
	require.NoError(t, err)

	config := &cripb.PodSandboxConfig{Metadata: &cripb.PodSandboxMetadata{Name: "web"}}
	_, err = api.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: config})
	require.ErrorContains(t, err, "no CNI network")
	config.Windows = &cripb.WindowsPodSandboxConfig{SecurityContext: &cripb.WindowsSandboxSecurityContext{HostProcess: true}}
	_, err = api.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: config})
	require.NoError(t, err, "the network's add-on must run before there is a network")
	n.killDaemon()
	n.start()
	pods, err := cripb.NewRuntimeServiceClient(dialCRI(t, address)).ListPodSandbox(n.ctx, &cripb.ListPodSandboxRequest{})
	require.NoError(t, err)
	require.Len(t, pods.GetItems(), 1)
	require.Equal(t, cripb.PodSandboxState_SANDBOX_READY, pods.GetItems()[0].GetState())
}
