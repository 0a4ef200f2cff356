//go:build linux

package containers

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/hack/bench/figures"
)

// crowd is a node with running containers, and an OCI runtime that hangs.
type crowd struct {
	*node
	pod        pod
	containers []container
	called     string
}

// hungRuntime is an OCI runtime that makes the file called, and starts nothing.
func (n *node) hungRuntime(called string) string {
	return write(n.t, n.Dir+"/hung", fmt.Sprintf("#!/bin/sh\ncase $* in *' run '*) touch %s; exec sleep 9999; esac\n", called))
}

func newCrowd(tb testing.TB, size int) *crowd {
	n := newNode(tb)
	c := &crowd{node: n, called: n.Dir + "/called"}
	hung := n.hungRuntime(c.called)
	n.Flags = append(n.Flags, "--runtime-handlers", "hung="+hung)
	n.start()
	for i := range size {
		if i%2 == 0 {
			c.pod = n.runPod(onHost)
		}
		c.containers = append(c.containers, c.pod.run("exec sleep 9999"))
	}
	return c
}

// stall hangs one start, and gives ten minutes of grace to one container that ignores its signal.
func (c *crowd) stall() (starting, stopping container, release func()) {
	config := c.podConfig()
	onHost(config)
	made, err := c.RunPodSandbox(c.Ctx, &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: "hung"})
	require.NoError(c.t, err)
	starting, stopping = pod{c.node, made.GetPodSandboxId(), config}.create("true"), c.pod.run("exec sleep 9999")
	var calls sync.WaitGroup
	calls.Go(func() { _, _ = c.StartContainer(c.Ctx, &cri.StartContainerRequest{ContainerId: starting.id}) })
	calls.Go(func() {
		_, _ = c.StopContainer(c.Ctx, &cri.StopContainerRequest{ContainerId: stopping.id, Timeout: 600})
	})
	awaitFile(c.t, c.called)
	testbed.Eventually(c.t, "the stop has begun", func() bool { return stopping.task().GetStatus().GetState() == pb.TaskState_TASK_KILLING })
	return starting, stopping, func() {
		c.removePod(made.GetPodSandboxId())
		_, err := c.RemoveContainer(c.Ctx, &cri.RemoveContainerRequest{ContainerId: stopping.id})
		require.NoError(c.t, err)
		require.NoError(c.t, os.Remove(c.called))
		calls.Wait()
	}
}

func (c *crowd) list() int {
	c.listPods()
	listed, err := c.ListContainers(c.Ctx, &cri.ListContainersRequest{})
	require.NoError(c.t, err)
	return len(listed.GetContainers())
}

// A start that hung, or a long stop, held a lock that the kubelet's listing needed.
func TestAHungStartAndALongStopHoldUpNothing(t *testing.T) {
	c := newCrowd(t, 2)
	starting, stopping, release := c.stall()
	defer release()
	require.Equal(t, 4, c.list())
	require.Equal(t, pb.LaunchStage_LAUNCH_STAGE_PROCESS, starting.task().GetStage())
	log := stopping.status().GetLogPath()
	require.NoError(t, os.Remove(log))
	_, err := c.ReopenContainerLog(c.Ctx, &cri.ReopenContainerLogRequest{ContainerId: stopping.id})
	require.NoError(t, err)
	require.FileExists(t, log)
	require.Equal(t, "hi\n", c.pod.output("echo hi"))
	require.Equal(t, cri.ContainerState_CONTAINER_CREATED, starting.status().GetState())
	require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, stopping.status().GetState())
}

// BenchmarkStalls takes turns with and without the two, and prints the ratios.
func BenchmarkStalls(b *testing.B) {
	const size, turns, listsInATurn = 200, 10, 50
	c, times := newCrowd(b, size), map[string]figures.Samples{}
	measure := func(when string, containers []container) {
		timed := func(what string, call func()) {
			began := time.Now()
			call()
			times[what+when] = append(times[what+when], time.Since(began))
		}
		time.Sleep(200 * time.Millisecond) // for clean-ups to end
		for range listsInATurn {
			timed("ListContainers", func() { require.Equal(b, len(containers), c.list()) })
		}
		for _, one := range containers {
			timed("ContainerStatus", func() { one.status() })
		}
	}
	for range turns {
		measure("", c.containers)
		starting, stopping, release := c.stall()
		measure(" stalled", append(slices.Clone(c.containers), starting, stopping))
		release()
	}
	for _, what := range []string{"ListContainers", "ContainerStatus"} {
		with, without := times[what+" stalled"], times[what]
		figures.Row{
			Section: "200 containers, with one start hung and one stop in a long grace period, over without",
			What:    what, Ours: with.String(), Peer: without.String(), Value: with.Millis(50) / without.Millis(50),
		}.Print(os.Stdout)
	}
}

// With other runtimes a reload halved a CPU quota of another period, let a container swap, and refused it terminals.
func TestAReloadOfSystemdChangesNoContainer(t *testing.T) {
	needSystemd(t)
	n := newNode(t).start()
	p := n.runPod(onHost)
	c := p.run("exec sleep 9999", func(config *cri.ContainerConfig) {
		config.Linux.Resources = &cri.LinuxContainerResources{CpuPeriod: 50_000, CpuQuota: 10_000, MemoryLimitInBytes: 32 << 20, MemorySwapLimitInBytes: 32 << 20}
	})
	_, err := n.UpdateContainerResources(n.Ctx, &cri.UpdateContainerResourcesRequest{
		ContainerId: c.id, Linux: &cri.LinuxContainerResources{CpuQuota: 25_000, MemoryLimitInBytes: 64 << 20, MemorySwapLimitInBytes: 64 << 20},
	})
	require.NoError(t, err)
	const withSwap = readLimits + "; cat memory.swap.max memory/memory.memsw.limit_in_bytes 2>/dev/null; true"
	limits := c.sh(withSwap)
	require.Regexp(t, `^67108864\n25000 50000\n(0\n|67108864\n)?$`, limits)
	for _, disturbance := range []string{"daemon-reload", "daemon-reexec"} {
		succeeds(t, exec.Command("systemctl", disturbance))
		p.output("true")
		require.Equal(t, limits, c.sh(withSwap), disturbance)
		require.Contains(t, c.sh("exec 3<>/dev/ptmx && echo opened"), "opened", disturbance)
	}
}

func TestALeftoverThatHangsHoldsUpNothing(t *testing.T) {
	n := newNode(t).start()
	n.runPod()
	n.PowerOff()
	g := n.newGate()
	write(t, n.Dir+"/plugins/bridge", fmt.Sprintf("#!/bin/sh\necho >>%[1]s/calls; until [ -e %[1]s/open ]; do sleep 0.02; done; exec /usr/lib/cni/bridge\n", g))
	n.Flags = append(n.Flags, "--cni-bin-dir", n.Dir+"/plugins, /usr/lib/cni")
	n.restart()
	awaitFile(t, string(g)+"/calls")
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "f"}})
	require.NoError(t, err)
	require.NotContains(t, n.Log(), "will try again", "the call waited until the removal had timed out")
	g.open(t)
	n.awaitClean()
}
