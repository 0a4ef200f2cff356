//go:build windows

package windows

import (
	"compress/gzip"
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	cripb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/registry"
	"tasklet/platform_windows/backend"
	"tasklet/platform_windows/files"
	"tasklet/platform_windows/hcs"
	"tasklet/platform_windows/section"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/images"
	"tasklet/server/agent"
	"tasklet/server/cri"
)

// fakeNode is the daemon's parts in this process, on fakeHCS and a real keeper.
type fakeNode struct {
	instance
	t     *testing.T
	ctx   context.Context
	open  func() *backend.Backend
	image string

	rt    *backend.Backend
	agent *agent.Agent
	*cri.Service
}

func newFakeNode(t *testing.T) *fakeNode {
	t.Parallel()
	n := &fakeNode{instance: newInstance(t), t: t, ctx: t.Context()}
	t.Cleanup(func() {
		require.Empty(t, n.systems())
		require.Empty(t, n.files(string(n.objects())))
	})
	n.open = n.opener(t, backend.Config{HCS: fakeHCS{}, Supervisor: self})
	n.start()
	t.Cleanup(n.stop)
	n.image = registry.New(t).Push("app", registry.Image(t, v1.Config{Entrypoint: []string{"app.exe", conformance.PuppetFlag}, Env: []string{"Word=image"}, User: "ContainerUser"},
		registry.Layer(t, []registry.File{registry.Program("Files/app.exe", "hidden by the next layer")}),
		registry.Layer(t, []registry.File{registry.Program("Files/app.exe", contents(self))}, tarball.WithCompressionLevel(gzip.NoCompression))))
	return n
}

func (n *fakeNode) start() {
	var err error
	n.rt = n.open()
	n.agent, err = agent.Open(n.ctx, agent.Config{Runtime: n.rt, Disk: files.Disk, DataDir: n.dir + `\data`, LaunchCRI: cri.Launch, Fetcher: fetcher.New(fetcher.Options{CacheDir: n.dir + `\cache`})})
	require.NoError(n.t, err)
	n.Service = cri.New(cri.Config{Agent: n.agent, Runtime: n.rt, Images: n.rt.Images()})
}

func (n *fakeNode) stop() {
	n.agent.Close()
	require.NoError(n.t, n.rt.Close())
}

func (n *fakeNode) systems() []hcsshim.ContainerProperties {
	systems, _ := fakeHCS{}.List(string(n.objects()))
	return systems
}

func (n *fakeNode) files(dir string) []fs.DirEntry {
	entries, _ := os.ReadDir(filepath.Join(n.dir, "data", dir))
	return entries
}

func (n *fakeNode) spec(id string, steps ...string) *pb.TaskSpec {
	return &pb.TaskSpec{Id: id, Container: &pb.Container{Image: n.image, Args: steps}}
}

func (n *fakeNode) launch(spec *pb.TaskSpec) *pb.Task {
	task, err := n.agent.Launch(n.ctx, &pb.LaunchTaskRequest{Spec: spec})
	require.NoError(n.t, err)
	return task
}

func (n *fakeNode) wait(task *pb.Task) *pb.Status {
	ended, err := n.agent.Wait(n.ctx, client.Ref(task))
	require.NoError(n.t, err)
	return ended.GetStatus()
}

func (n *fakeNode) systemOf(task *pb.Task) *fakeSystem {
	return &fakeSystem{id: string(n.objects()) + "-" + task.GetIncarnation()}
}

func TestContainersOnTheFakeOutliveDaemonAndKeeper(t *testing.T) {
	n := newFakeNode(t)
	spec := asking(asking(n.spec("exits", "env WORD", "env MESOS_SANDBOX", "env USERNAME", "await go", "exit 42"), "mem", 100), "cpus", 0.5)
	spec.Command = &pb.Command{Environment: []*pb.EnvironmentVariable{{Name: "WORD", Value: "task"}}}
	exits, killed, greedy := n.launch(spec), n.launch(n.spec("killed", "sleep")), n.launch(asking(n.spec("greedy", "sleep"), "mem", 64))
	require.NotNil(t, exits.GetStartTime(), exits.GetStatus().GetMessage())
	config := n.systemOf(exits).config()
	require.Equal(t, []int64{100, 50}, []int64{config.MemoryMaximumInMB, int64(config.ProcessorWeight)})

	n.stop()
	kill(t, n.keeperPID(t))
	eventually(t, "the output is copied with both down", func() bool { return output(exits) == "task\nC:\\mesos\\sandbox\nContainerUser\n" })
	n.start()
	require.Len(t, n.systems(), 3)
	stats, err := n.agent.Stats(n.ctx, client.Ref(killed))
	require.NoError(t, err)
	require.EqualValues(t, 3, stats.GetCpuTime().GetSeconds())
	update := func(name string, amount float64) error {
		_, err := n.agent.UpdateResources(&pb.UpdateTaskResourcesRequest{Task: client.Ref(exits), Resources: asking(&pb.TaskSpec{}, name, amount).GetResources()})
		return err
	}
	require.ErrorContains(t, update("mem", 200), "not supported on Windows")
	require.NoError(t, update("disk", 500))
	_, err = n.rt.Images().Remove(n.image)
	require.NoError(t, err)
	require.Len(t, n.files(`images\layers`), 2, "containers run on them")

	require.NoError(t, os.WriteFile(exits.GetSandbox()+`\go`, nil, 0o644))
	require.EqualValues(t, 42, n.wait(exits).GetExitCode())
	_, err = n.agent.Kill(client.Ref(killed), &pb.KillPolicy{GracePeriod: durationpb.New(time.Hour)})
	require.NoError(t, err)
	require.EqualValues(t, 0xC000013A, n.wait(killed).GetExitCode(), "a shutdown, which is pending at first")
	require.NoError(t, os.WriteFile(n.systemOf(greedy).path("peak"), []byte("67108864"), 0o600))
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, n.wait(greedy).GetReason())
	eventually(t, "all is removed", func() bool { return len(n.systems())+len(n.files(`images\layers`)) == 0 })
}

func TestWhatGoesWrongWithContainersOnTheFake(t *testing.T) {
	n := newFakeNode(t)
	missing := n.spec("missing")
	missing.Command = &pb.Command{Argv: []string{"absent.exe"}}
	require.Contains(t, n.wait(n.launch(missing)).GetMessage(), "absent.exe")
	networked := n.spec("networked", "sleep")
	networked.Container.Network = pb.Network_NETWORK_CNI
	require.Contains(t, n.wait(n.launch(networked)).GetMessage(), "pod networks")

	unwatched := n.launch(n.spec("unwatched", "sleep"))
	kill(t, int(unwatched.GetPid()))
	require.Equal(t, pb.TaskState_TASK_GONE, n.wait(unwatched).GetState(), "a supervisor's own exit code is not the task's")
	eventually(t, "its container is removed", func() bool { return len(n.systems()) == 0 })

	// One whose record is lost is found by our Owner, and is left alone until it is killed.
	lost := n.launch(n.spec("lost", "sleep"))
	n.stop()
	records := section.NewStore(n.objects())
	require.NoError(t, records.Remove(runtime.ID(lost.GetIncarnation())))
	n.start()
	ref := &pb.TaskRef{TaskId: lost.GetIncarnation()}
	found, err := n.agent.Kill(ref, &pb.KillPolicy{GracePeriod: durationpb.New(0)})
	require.NoError(t, err)
	require.NotEmpty(t, found.GetDamage())
	eventually(t, "it is removed", func() bool { return len(n.systems())+len(n.files(string(n.objects()))) == 0 })
}

func TestAContainersFileOfVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+`\unit`, 0o700))
	require.NoError(t, os.WriteFile(dir+`\unit\stack.json`, []byte(`{"version":1,"layers":["top","base"],"volume":"V:","process":{"CommandLine":"app"}}`), 0o600))
	used, err := hcs.Layers{ContainersDir: dir}.InUse()
	require.NoError(t, err)
	require.Equal(t, map[images.LayerName]bool{"top": true, "base": true}, used)
	require.NoError(t, hcs.Workshop{Service: fakeHCS{}, Dir: dir}.Prepare(t.Context(), "unit", runtime.Launch{Container: &runtime.Container{Pod: "pod"}}),
		"one that is mounted needs no image")
}

func hostPod(name, logs string) *cripb.PodSandboxConfig {
	return &cripb.PodSandboxConfig{
		Metadata: &cripb.PodSandboxMetadata{Name: name}, LogDirectory: logs,
		Windows: &cripb.WindowsPodSandboxConfig{SecurityContext: &cripb.WindowsSandboxSecurityContext{
			NamespaceOptions: &cripb.WindowsNamespaceOption{Network: cripb.NamespaceMode_NODE},
		}},
	}
}

func TestCRIOnTheFake(t *testing.T) {
	n := newFakeNode(t)
	_, err := n.rt.Images().Pull(n.ctx, n.image, images.Credentials{}, nil)
	require.NoError(t, err)
	pod, err := n.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: hostPod("web", n.dir+`\logs`)})
	require.NoError(t, err)
	create := func(change func(*cripb.ContainerConfig)) (*cripb.CreateContainerResponse, error) {
		config := &cripb.ContainerConfig{
			Metadata: &cripb.ContainerMetadata{Name: "main"}, Image: &cripb.ImageSpec{Image: n.image}, LogPath: `main\0.log`,
			Args:       []string{"say hello", "await go", "complain bye", "exit 42"},
			Envs:       []*cripb.KeyValue{{Key: "WORD", Value: []byte("container")}},
			WorkingDir: "/work", Mounts: []*cripb.Mount{{HostPath: n.dir + `\work`, ContainerPath: "/work"}},
			Windows: &cripb.WindowsContainerConfig{SecurityContext: &cripb.WindowsContainerSecurityContext{RunAsUsername: "Someone"}},
		}
		change(config)
		return n.CreateContainer(n.ctx, &cripb.CreateContainerRequest{PodSandboxId: pod.GetPodSandboxId(), Config: config})
	}
	for feature, change := range map[string]func(*cripb.ContainerConfig){
		"HostProcess": func(c *cripb.ContainerConfig) { c.Windows.SecurityContext.HostProcess = true },
		"devices":     func(c *cripb.ContainerConfig) { c.Devices = []*cripb.Device{{HostPath: "class/1"}} },
		"Linux security context": func(c *cripb.ContainerConfig) {
			c.Linux = &cripb.LinuxContainerConfig{SecurityContext: &cripb.LinuxContainerSecurityContext{ReadonlyRootfs: true}}
		},
	} {
		_, err := create(change)
		require.ErrorContains(t, err, feature)
	}
	made, err := create(func(*cripb.ContainerConfig) {})
	require.NoError(t, err)
	id, log := made.GetContainerId(), n.dir+`\logs\main\0.log`
	n.stop()
	n.start()
	_, err = n.StartContainer(n.ctx, &cripb.StartContainerRequest{ContainerId: id})
	require.NoError(t, err)

	exec := func(timeout int64, steps ...string) (*cripb.ExecSyncResponse, error) {
		return n.ExecSync(n.ctx, &cripb.ExecSyncRequest{ContainerId: id, Cmd: append([]string{"app.exe", conformance.PuppetFlag}, steps...), Timeout: timeout})
	}
	answer, err := exec(0, "env USERNAME", "env WORD", "complain oops", "exit 3")
	require.NoError(t, err)
	require.Equal(t, "Someone\ncontainer\n oops\n 3", fmt.Sprintf("%s %s %d", answer.GetStdout(), answer.GetStderr(), answer.GetExitCode()))
	_, err = exec(1, "sleep")
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))

	eventually(t, "the log can be rotated", func() bool { return contents(log) != "" && os.Rename(log, log+".1") == nil })
	require.Regexp(t, `^\S+ stdout F hello\n$`, contents(log+".1"))
	_, err = n.ReopenContainerLog(n.ctx, &cripb.ReopenContainerLogRequest{ContainerId: id})
	require.NoError(t, err)
	require.FileExists(t, log)
	n.stop()
	require.NoError(t, os.WriteFile(n.dir+`\work\go`, nil, 0o644))
	eventually(t, "it has ended", func() bool { return len(n.systems()) == 0 })
	n.start()
	eventually(t, "its code shows", func() bool {
		answer, err := n.ContainerStatus(n.ctx, &cripb.ContainerStatusRequest{ContainerId: id})
		require.NoError(t, err)
		return answer.GetStatus().GetExitCode() == 42
	})
	require.Regexp(t, `^\S+ stderr F bye\n$`, contents(log))
	_, err = n.RemovePodSandbox(n.ctx, &cripb.RemovePodSandboxRequest{PodSandboxId: pod.GetPodSandboxId()})
	require.NoError(t, err)
	require.Empty(t, n.files(string(n.objects())))
}

func TestCRIOnThePipe(t *testing.T) {
	n := newNode(t).start()
	address, _ := client.Address(n.pipe)
	conn, err := grpc.NewClient("passthrough:///pipe", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return winio.DialPipeContext(ctx, address) }))
	require.NoError(t, err)
	defer conn.Close()
	api := cripb.NewRuntimeServiceClient(conn)
	version, err := api.Version(n.ctx, &cripb.VersionRequest{})
	require.NoError(t, err)
	require.Equal(t, "tasklet", version.GetRuntimeName())
	state, err := api.Status(n.ctx, &cripb.StatusRequest{})
	require.NoError(t, err)
	require.Contains(t, state.GetStatus().GetConditions()[1].GetMessage(), "use the host's network")
	_, err = cripb.NewImageServiceClient(conn).ImageFsInfo(n.ctx, &cripb.ImageFsInfoRequest{})
	require.NoError(t, err)

	_, err = api.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: &cripb.PodSandboxConfig{Metadata: &cripb.PodSandboxMetadata{Name: "own"}}})
	require.ErrorContains(t, err, "pod networks (CNI) are not supported on Windows")
	_, err = api.RunPodSandbox(n.ctx, &cripb.RunPodSandboxRequest{Config: hostPod("web", "")})
	require.NoError(t, err)
	n.killDaemon()
	n.start()
	eventually(t, "the pod is listed", func() bool {
		pods, _ := api.ListPodSandbox(n.ctx, &cripb.ListPodSandboxRequest{})
		return len(pods.GetItems()) == 1 && pods.GetItems()[0].GetState() == cripb.PodSandboxState_SANDBOX_READY
	})
}
