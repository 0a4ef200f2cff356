package agent_test

import (
	"context"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/runtime/fake"
)

const (
	podReady    = cri.PodSandboxState_SANDBOX_READY
	podNotReady = cri.PodSandboxState_SANDBOX_NOTREADY

	containerCreated = cri.ContainerState_CONTAINER_CREATED
	containerRunning = cri.ContainerState_CONTAINER_RUNNING
	containerExited  = cri.ContainerState_CONTAINER_EXITED

	ownPIDs    = cri.NamespaceMode_CONTAINER
	sharedPIDs = cri.NamespaceMode_POD
)

// podRequest publishes the port 31000.
func podRequest(name string, pids cri.NamespaceMode) *cri.RunPodSandboxRequest {
	return &cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: name, Namespace: "default", Uid: name},
		PortMappings: []*cri.PortMapping{{HostPort: 31000, ContainerPort: 80}},
		Linux:        &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: &cri.NamespaceOption{Pid: pids}}},
	}}
}

func containerRequest(pod, name, script string, pids cri.NamespaceMode) *cri.CreateContainerRequest {
	return &cri.CreateContainerRequest{PodSandboxId: pod, Config: &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: "app"}, Command: []string{script},
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: &cri.NamespaceOption{Pid: pids}}},
	}}
}

func (n node) runPod(name string, pids cri.NamespaceMode) string {
	n.t.Helper()
	got, err := n.CRI.RunPodSandbox(n.Ctx, podRequest(name, pids))
	n.done(err)
	return got.GetPodSandboxId()
}

// onPod runs a test on a node with the image app and one pod.
func onPod(t *testing.T, pids cri.NamespaceMode, test func(t *testing.T, n node, pod string)) {
	onNode(t, func(t *testing.T, n node) {
		n.AddImage("app")
		test(t, n, n.runPod("web", pids))
	})
}

func (n node) create(req *cri.CreateContainerRequest) string {
	n.t.Helper()
	got, err := n.CRI.CreateContainer(n.Ctx, req)
	n.done(err)
	return got.GetContainerId()
}

func (n node) startContainer(id string) error {
	_, err := n.CRI.StartContainer(n.Ctx, &cri.StartContainerRequest{ContainerId: id})
	return err
}

func (n node) runContainer(req *cri.CreateContainerRequest) string {
	n.t.Helper()
	id := n.create(req)
	n.done(n.startContainer(id))
	return id
}

func (n node) stopPod(id string) error {
	_, err := n.CRI.StopPodSandbox(n.Ctx, &cri.StopPodSandboxRequest{PodSandboxId: id})
	return err
}

func (n node) removePod(id string) error {
	_, err := n.CRI.RemovePodSandbox(n.Ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
	return err
}

func (n node) podIs(want cri.PodSandboxState, id string) *cri.PodSandboxStatus {
	n.t.Helper()
	got, err := n.CRI.PodSandboxStatus(n.Ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
	n.done(err)
	require.Equal(n.t, want, got.GetStatus().GetState())
	return got.GetStatus()
}

func (n node) containerIs(want cri.ContainerState, id string) *cri.ContainerStatus {
	n.t.Helper()
	got, err := n.CRI.ContainerStatus(n.Ctx, &cri.ContainerStatusRequest{ContainerId: id})
	n.done(err)
	require.Equal(n.t, want, got.GetStatus().GetState())
	return got.GetStatus()
}

func (n node) pods() []*cri.PodSandbox {
	n.t.Helper()
	got, err := n.CRI.ListPodSandbox(n.Ctx, &cri.ListPodSandboxRequest{})
	n.done(err)
	return got.GetItems()
}

func TestAContainerWaitsForItsStartAndStaysUntilItIsRemoved(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		req := containerRequest(pod, "c", "sleep 10s; exit 3", ownPIDs)
		id := n.create(req)
		n.Restart()
		pass(time.Minute)
		require.Equal(t, id, n.create(req))
		n.containerIs(containerCreated, id)
		n.done(n.startContainer(id))
		n.containerIs(containerRunning, id)

		pass(time.Minute)
		n.Restart()
		require.EqualValues(t, 3, n.containerIs(containerExited, id).GetExitCode())
		requireCode(t, codes.FailedPrecondition, n.startContainer(id))
		_, err := n.CRI.CreateContainer(n.Ctx, req)
		requireCode(t, codes.AlreadyExists, err)
		for range 2 {
			_, err = n.CRI.RemoveContainer(n.Ctx, &cri.RemoveContainerRequest{ContainerId: id})
			n.done(err)
		}
		require.Equal(t, []runtime.ID{runtime.ID(pod)}, n.records())
	})
}

func TestStopContainerWaitsOutItsTimeout(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		id := n.runContainer(containerRequest(pod, "c", stubborn, ownPIDs))
		began := time.Now()
		_, err := n.CRI.StopContainer(n.Ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: 30})
		n.done(err)
		require.Equal(t, 30*time.Second, time.Since(began))
		require.EqualValues(t, 137, n.containerIs(containerExited, id).GetExitCode())
	})
}

func TestAStoppedPodHasNoProcessesAddressOrPorts(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		started, waiting := n.runContainer(containerRequest(pod, "a", stubborn, ownPIDs)), n.create(containerRequest(pod, "b", "sleep", ownPIDs))
		n.Restart()
		require.NotEmpty(t, n.podIs(podReady, pod).GetNetwork().GetIp())
		n.refuses(codes.ResourceExhausted, request("rival", "sleep", reserving(31000)))
		_, err := n.CRI.RunPodSandbox(n.Ctx, podRequest("rival", ownPIDs))
		requireCode(t, codes.ResourceExhausted, err)

		n.done(n.stopPod(pod))
		n.containerIs(containerExited, started)
		n.containerIs(containerExited, waiting)
		require.Empty(t, n.podIs(podNotReady, pod).GetNetwork().GetIp())
		for _, unit := range n.Host.Units() {
			require.Empty(t, unit.Addresses)
		}
		_, err = n.CRI.CreateContainer(n.Ctx, containerRequest(pod, "late", "sleep", ownPIDs))
		requireCode(t, codes.FailedPrecondition, err)
		successor := n.runPod("rival", ownPIDs)

		n.done(n.removePod(pod))
		n.done(n.removePod(pod))
		n.done(n.stopPod(pod))
		require.Equal(t, []runtime.ID{runtime.ID(successor)}, n.records())
	})
}

func TestARepeatedRunPodSandboxJoinsTheFirst(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		release := n.Host.Hold(fake.OpenPod)
		ctx, cancel := context.WithTimeout(n.Ctx, time.Minute)
		defer cancel()
		_, err := n.CRI.RunPodSandbox(ctx, podRequest("web", ownPIDs))
		requireCode(t, codes.DeadlineExceeded, err)
		require.Empty(t, n.pods())
		first := n.records()
		time.AfterFunc(time.Second, release)
		require.Equal(t, []runtime.ID{runtime.ID(n.runPod("web", ownPIDs))}, first)
		_, err = n.CRI.RunPodSandbox(n.Ctx, podRequest("web", sharedPIDs))
		requireCode(t, codes.AlreadyExists, err)
	})
}

func TestAPodOrContainerThatCannotBeMadeLeavesNothing(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		for _, method := range []fake.Method{fake.Create, fake.OpenPod, fake.SetNotes} {
			repair := n.Host.Fail(method, errHost)
			_, err := n.CRI.RunPodSandbox(n.Ctx, podRequest("web", ownPIDs))
			require.ErrorContains(t, err, errHost.Error(), method)
			pass(0)
			require.Empty(t, n.records(), method)
			repair()
		}
		n.AddImage("app")
		pod := n.runPod("web", ownPIDs)
		req := containerRequest(pod, "c", "sleep", ownPIDs)
		for _, method := range []fake.Method{fake.Create, fake.Prepare} {
			repair := n.Host.Fail(method, errHost)
			_, err := n.CRI.CreateContainer(n.Ctx, req)
			require.ErrorContains(t, err, errHost.Error(), method)
			pass(0)
			require.Equal(t, []runtime.ID{runtime.ID(pod)}, n.records(), method)
			repair()
		}
		n.containerIs(containerRunning, n.runContainer(req))
	})
}

func TestAPodKeepsItsPortsUntilItsNetworkIsReleased(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		repair := n.Host.Fail(fake.Release, errHost)
		require.ErrorContains(t, n.stopPod(pod), errHost.Error())
		n.podIs(podNotReady, pod)
		require.Equal(t, "[31000-31000]", n.used("ports"))
		n.Kill()
		repair()
		n.Start() // The next daemon finishes the stop unasked.
		n.is(running, n.launch("next", "sleep", reserving(31000)))
	})
}

func TestAPodIsNotReadyOnceItsSharedPIDNamespaceHasEnded(t *testing.T) {
	onPod(t, sharedPIDs, func(t *testing.T, n node, pod string) {
		require.Empty(t, n.Host.Runs(), "an init runs only when a container needs it")
		n.runContainer(containerRequest(pod, "a", "sleep", sharedPIDs))
		n.runContainer(containerRequest(pod, "b", "sleep", sharedPIDs))
		runs := n.Host.Runs()
		require.Len(t, runs, 3)
		listed, err := n.CRI.ListContainers(n.Ctx, &cri.ListContainersRequest{})
		n.done(err)
		require.Len(t, listed.GetContainers(), 2)

		n.done(n.Host.End(runs[2].Container.PIDsOf, runtime.Outcome{Exit: &runtime.Exit{Code: 1}}))
		n.podIs(podNotReady, pod)
		n.done(n.removePod(pod))
		require.Empty(t, n.records())
	})
}

func TestADamagedPodIsShownAndCanBeRemoved(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		id := n.runContainer(containerRequest(pod, "c", "sleep", ownPIDs))
		n.Host.Damage(runtime.ID(pod))
		n.Restart()
		n.podIs(podNotReady, pod)
		n.containerIs(containerRunning, id)
		n.done(n.removePod(pod))
		require.Empty(t, n.records())
	})
}

func TestADrainSparesPods(t *testing.T) {
	onPod(t, ownPIDs, func(_ *testing.T, n node, pod string) {
		id := n.runContainer(containerRequest(pod, "c", "sleep", ownPIDs))
		n.drain("")
		pass(time.Minute)
		n.containerIs(containerRunning, id)
		n.done(n.reactivate())
	})
}

func TestEventsTellAPodsLifeInOrder(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.AddImage("app")
		stream, err := n.CRI.GetContainerEvents(n.Ctx, &cri.GetEventsRequest{})
		n.done(err)
		pod := n.runPod("web", ownPIDs)
		id := n.runContainer(containerRequest(pod, "c", "sleep", ownPIDs))
		n.done(n.removePod(pod))
		names := map[string]string{pod: "pod", id: "container"}
		for _, want := range []string{
			"pod CONTAINER_CREATED_EVENT", "pod CONTAINER_STARTED_EVENT",
			"container CONTAINER_CREATED_EVENT", "container CONTAINER_STARTED_EVENT",
			"container CONTAINER_STOPPED_EVENT", "pod CONTAINER_STOPPED_EVENT",
			"container CONTAINER_DELETED_EVENT", "pod CONTAINER_DELETED_EVENT",
		} {
			event, err := stream.Recv()
			require.NoError(t, err)
			require.Equal(t, want, names[event.GetContainerId()]+" "+event.GetContainerEventType().String())
		}
	})
}

func TestAPodWithoutACgroupUsesTheSumOfItsRunningContainers(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		n.runContainer(containerRequest(pod, "a", "eat 16; spin", ownPIDs))
		n.runContainer(containerRequest(pod, "b", "eat 32; sleep", ownPIDs))
		n.runContainer(containerRequest(pod, "ended", "eat 64; exit 0", ownPIDs))
		measure := func() *cri.LinuxPodSandboxStats {
			got, err := n.CRI.ListPodSandboxStats(n.Ctx, &cri.ListPodSandboxStatsRequest{})
			n.done(err)
			require.Len(t, got.GetStats(), 1)
			return got.GetStats()[0].GetLinux()
		}
		require.Nil(t, measure().GetCpu().GetUsageNanoCores(), "one reading gives no rate")
		pass(10 * time.Second)
		stats := measure()
		require.Len(t, stats.GetContainers(), 2)
		require.EqualValues(t, 48<<20, stats.GetMemory().GetWorkingSetBytes().GetValue())
		require.EqualValues(t, 1e9, stats.GetCpu().GetUsageNanoCores().GetValue())
	})
}

func TestAWindowsContainerHasOneCPUSettingAtATime(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Kill()
		n.Host.OS = "windows"
		n.Start()
		n.AddImage("app")
		req := containerRequest(n.runPod("web", ownPIDs), "main", "sleep", ownPIDs)
		req.Config.Windows = &cri.WindowsContainerConfig{Resources: &cri.WindowsContainerResources{CpuCount: 2, CpuShares: 50, MemoryLimitInBytes: 1 << 30}}
		id := n.runContainer(req)
		memory := &specs.WindowsMemoryResources{Limit: new(uint64(1 << 30))}
		require.Equal(t, &specs.WindowsResources{CPU: &specs.WindowsCPUResources{Count: new(uint64(2))}, Memory: memory}, n.Host.Limits(runtime.ID(id)).Windows)

		update := func(change *cri.WindowsContainerResources) error {
			_, err := n.CRI.UpdateContainerResources(n.Ctx, &cri.UpdateContainerResourcesRequest{ContainerId: id, Windows: change})
			return err
		}
		require.NoError(t, update(&cri.WindowsContainerResources{CpuMaximum: 100}))
		require.Equal(t, &specs.WindowsResources{CPU: &specs.WindowsCPUResources{Maximum: new(uint16(100))}, Memory: memory}, n.Host.Limits(runtime.ID(id)).Windows)
		requireCode(t, codes.InvalidArgument, update(&cri.WindowsContainerResources{CpuMaximum: 70_000}))
		requireCode(t, codes.InvalidArgument, update(&cri.WindowsContainerResources{RootfsSizeInBytes: 1}))
	})
}
