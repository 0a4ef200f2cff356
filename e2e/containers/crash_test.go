//go:build linux

package containers

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

func limitMemory(config *cri.ContainerConfig) { config.Linux.Resources.MemoryLimitInBytes = 32 << 20 }

func numbers(from, to int) string {
	var text strings.Builder
	for i := from; i <= to; i++ {
		text.WriteString(strconv.Itoa(i) + "\n")
	}
	return text.String()
}

// task is the container as the Task API has it.
func (c container) task() *pb.Task {
	c.t.Helper()
	found, err := c.GetTask(c.Ctx, &pb.GetTaskRequest{Task: &pb.TaskRef{FrameworkId: "cri", TaskId: c.id}})
	require.NoError(c.t, err)
	return found.GetTask()
}

func (c container) pid() int { return int(c.task().GetPid()) }

func awaitDeath(t testing.TB, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		testbed.Eventually(t, "the process has ended", func() bool { return !testbed.Alive(pid) })
	}
}

func TestResultsAndOutputOutliveTheDaemon(t *testing.T) {
	n := newNode(t).start()
	p, g := n.runPod(), n.newGate()
	hostPIDs := func(c *cri.ContainerConfig) { c.Linux.SecurityContext.NamespaceOptions.Pid = cri.NamespaceMode_NODE }
	cases := []struct {
		container
		code   int32
		reason string
	}{
		{p.run(awaitGate+"seq 200000", g.mount), 0, "Completed"},
		{p.run(awaitGate+"printf 'last words'; exit 42", g.mount), 42, "Error"},
		{p.run(awaitGate+"kill -SEGV $$", g.mount, hostPIDs), 139, "Error"}, // a PID 1 would not get it
		{p.run(awaitGate+"exec dd if=/dev/zero of=/dev/null bs=200M count=1", g.mount, limitMemory), 137, "OOMKilled"},
	}
	created, address := p.create("echo late"), p.status().GetNetwork().GetIp()
	var pids []int
	for _, c := range cases {
		pids = append(pids, c.pid())
	}
	n.KillDaemon()
	g.open(t)
	awaitDeath(t, pids...)
	testbed.Eventually(t, "the keeper has recorded the outcomes", func() bool {
		_, err := n.Records().Get(runtime.ID(cases[0].id), "outcome")
		return err == nil
	})
	before := time.Now()
	n.restart()

	for _, c := range cases {
		got := c.awaitExit()
		require.Equal(t, fmt.Sprint(c.code, c.reason), fmt.Sprint(got.GetExitCode(), got.GetReason()))
	}
	require.Less(t, cases[0].status().GetFinishedAt(), before.UnixNano())
	require.True(t, numbers(1, 200_000) == cases[0].log(), "lines were lost or repeated")
	require.Equal(t, "last words", cases[1].log())
	require.Contains(t, cases[3].status().GetMessage(), "32MiB")
	require.Equal(t, address, p.status().GetNetwork().GetIp())
	require.Equal(t, cri.ContainerState_CONTAINER_CREATED, created.status().GetState(), "a restart must not start it")
	created.begin().awaitLog("late")
	n.removePod(p.id)
	require.Empty(t, n.Leftovers())
}

func TestContainersOutliveTheKeeper(t *testing.T) {
	const lines = 3000
	n := newNode(t).start()
	p, g := n.runPod(onHost), n.newGate()
	writer := p.run(fmt.Sprintf("i=0; while [ $i -lt %d ]; do i=$((i+1)); echo $i; usleep 200; done; %s exit 42", lines, awaitGate), g.mount)
	terminal := p.run("echo ready; read word; echo got $word", withTerminal)
	reader := p.run("read word; echo got $word", withStdin)
	for range 5 {
		testbed.Kill(t, n.KeeperPID(t))
	}
	n.KeeperPID(t)
	for _, c := range []container{terminal, reader} {
		attach := c.attach(c == terminal)
		attach.send("hello\n")
		c.awaitLog("got hello")
	}

	// With both down, what is written waits in the FIFOs.
	pid := writer.pid()
	n.KillDaemon()
	testbed.Kill(t, n.KeeperPID(t))
	n.restart()
	require.True(t, testbed.Alive(pid))
	writer.awaitLog(fmt.Sprintln(lines))
	highest := 0
	for line := range strings.FieldsSeq(writer.log()) {
		number, _ := strconv.Atoi(line)
		require.LessOrEqual(t, number, highest+1, "a line was lost") // a batch may come twice
		highest = max(highest, number)
	}
	g.open(t)
	if end := writer.awaitExit(); testbed.StatusOutlivesParent() || end.GetExitCode() == 42 {
		require.EqualValues(t, 42, end.GetExitCode())
	} else {
		require.Equal(t, "ExitStatusUnknown", end.GetReason())
	}
}

func TestAnExitThatNobodySawKeepsItsStatusIfTheKernelCan(t *testing.T) {
	n := newNode(t).start()
	g := n.newGate()
	c := n.runPod(onHost).run(awaitGate+"exit 0", g.mount)
	pid := c.pid()
	n.KillDaemon()
	testbed.Kill(t, n.KeeperPID(t))
	g.open(t)
	testbed.Eventually(t, "it is reaped", func() bool { return unix.Kill(pid, 0) != nil })
	n.restart()
	if end := c.awaitExit(); testbed.StatusOutlivesParent() {
		require.Equal(t, "Completed", end.GetReason())
		require.Zero(t, end.GetExitCode())
	} else {
		require.Equal(t, "ExitStatusUnknown", end.GetReason())
		require.EqualValues(t, 255, end.GetExitCode())
	}
}

// freezable is a container that can be frozen as runc does, with systemd on cgroup v1, while it sets its limits.
func freezable(t *testing.T) (c container, state string, freeze func()) {
	if !cgroup.Mounted("freezer") {
		t.Skip("needs the freezer of cgroup v1")
	}
	c = newNode(t).start().runPod(onHost).run("echo ready; exec sleep 3600")
	c.awaitLog("ready") // runc's init has threads, and can never be frozen while it executes the command.
	own := c.cgroup("freezer")
	require.Contains(t, own, c.id)
	state = filepath.Join("/sys/fs/cgroup/freezer", own, "freezer.state")
	t.Cleanup(func() { thaw(state) })
	return c, state, func() {
		testbed.Eventually(t, "it is frozen", func() bool { return read(t, write(t, state, "FROZEN")) == "FROZEN\n" })
	}
}

func thaw(state string) { _ = cgroup.Write(filepath.Dir(state), filepath.Base(state), "THAWED") }

func TestAnExecWaitsOutAnUpdateOfTheLimits(t *testing.T) {
	needSystemd(t)
	c, state, freeze := freezable(t)
	freeze()
	defer time.AfterFunc(time.Second, func() { thaw(state) }).Stop()
	require.Equal(t, "hi\n", c.sh("echo hi"))
}

func TestAContainerThatWasLeftFrozenCanBeUpdatedAndKilled(t *testing.T) {
	c, state, freeze := freezable(t)
	n := c.node
	freeze()
	_, err := n.UpdateContainerResources(n.Ctx, &cri.UpdateContainerResourcesRequest{ContainerId: c.id, Linux: &cri.LinuxContainerResources{CpuShares: 512}})
	require.NoError(t, err)
	assert.Equal(t, "THAWED\n", read(t, state))

	freeze()
	ctx, cancel := context.WithTimeout(n.Ctx, 30*time.Second)
	defer cancel()
	_, err = n.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: c.id})
	require.NoError(t, err)
	require.EqualValues(t, 137, c.status().GetExitCode())
}

// The OCI runtime's scope fails if its process has died by the time that systemd starts it.
func TestSystemdKeepsNoFailedScopeOfAContainer(t *testing.T) {
	needSystemd(t)
	c := newNode(t).start().runPod(onHost).run("exec sleep 3600")
	require.Equal(t, "CollectMode=inactive-or-failed\n", succeeds(t, exec.Command("systemctl", "show", "-p", "CollectMode", "tasklet-"+c.id+".scope")))
}

func TestAnUpgradeLosesAndRepeatsNoOutput(t *testing.T) {
	n := newNode(t).start()
	p, g := n.runPod(onHost), n.newGate()
	writer := p.run("i=0; until [ -e /gate/open ]; do i=$((i+1)); echo $i; usleep 100; done; exit 7", g.mount)
	terminal := p.run("read word; echo got $word", withTerminal)
	keeper := n.KeeperPID(t)
	for i := range 5 {
		program := write(t, filepath.Join(n.Dir, "keeper"+strconv.Itoa(i)), read(t, filepath.Join(n.Bin, "tasklet-keeper")))
		n.Flags = append(n.Flags, "--keeper", program)
		n.restart()
		running, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", keeper))
		require.NoError(t, err)
		require.Equal(t, program, running)
	}
	g.open(t)
	require.EqualValues(t, 7, writer.awaitExit().GetExitCode())
	log := writer.log()
	require.True(t, numbers(1, strings.Count(log, "\n")) == log, "lines were lost or repeated")
	terminal.attach(true).send("hello\n")
	terminal.awaitLog("got hello")
}

// TestKillsAmidLaunchesLeaveNothing has each container note each of its runs.
func TestKillsAmidLaunchesLeaveNothing(t *testing.T) {
	n := newNode(t).start()
	g, random := n.newGate(), rand.New(rand.NewPCG(4, 4))
	for round := range 12 {
		var workers sync.WaitGroup
		var calls atomic.Int64
		var started sync.Map
		ctx, cancel := context.WithCancel(n.Ctx)
		for worker := range 3 {
			workers.Go(func() {
				for i := 0; ctx.Err() == nil; i++ {
					n.launchAndRemove(ctx, g, (worker+i)%2 == 0, &calls, &started)
				}
			})
		}
		// By progress, so that every step is interrupted however slow the machine is.
		target := 1 + random.Int64N(15)
		testbed.Eventually(t, "launches are under way", func() bool { return calls.Load() >= target })
		time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
		keeper := n.KeeperPID(t)
		n.KillDaemon()
		if cancel(); round%3 == 2 {
			testbed.Kill(t, keeper)
		}
		workers.Wait()
		n.restart()
		for id := range started.Range {
			require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, container{n, id.(string)}.status().GetState())
		}
		for _, p := range n.listPods() {
			n.removePod(p.GetId())
		}
		n.awaitClean()
	}
	for _, path := range glob(string(g) + "/*") {
		require.LessOrEqual(t, strings.Count(read(t, path), "ran"), 1)
	}
	require.NotEmpty(t, glob(string(g)+"/*"))
	require.Empty(t, n.allTasks())
}

func (n *node) allTasks() (tasks []*pb.Task) {
	list, err := n.ListTasks(n.Ctx, &pb.ListTasksRequest{IncludeEnded: true})
	require.NoError(n.t, err)
	return list.GetTasks()
}

// launchAndRemove stops at the first error, as there is one when the daemon dies.
func (n *node) launchAndRemove(ctx context.Context, g gate, keep bool, calls *atomic.Int64, started *sync.Map) {
	failed := func(err error) bool { calls.Add(1); return err != nil }
	config := n.podConfig()
	made, err := n.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config})
	if failed(err) {
		return
	}
	c, err := n.CreateContainer(ctx, pod{n, made.GetPodSandboxId(), config}.request("echo ran >>/gate/$HOSTNAME; exec sleep 9999", g.mount))
	if failed(err) {
		return
	}
	if _, err := n.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: c.GetContainerId()}); !failed(err) && keep {
		started.Store(c.GetContainerId(), true)
		return
	}
	_, err = n.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: made.GetPodSandboxId()})
	failed(err)
}

// slowNetwork wraps the bridge plugin in one that waits at the gate on ADD.
func (n *node) slowNetwork() gate {
	g := n.newGate()
	write(n.t, n.Dir+"/plugins/bridge", fmt.Sprintf(`#!/bin/sh
if [ $CNI_COMMAND = ADD ]; then echo >>%[1]s/adds; until [ -e %[1]s/open ]; do sleep 0.02; done; fi
if [ $CNI_COMMAND = DEL ] && [ ! -e %[1]s/did-ADD ]; then touch %[1]s/early-DEL; fi
/usr/lib/cni/bridge >%[1]s/$$; status=$?; touch %[1]s/did-$CNI_COMMAND; cat %[1]s/$$; exit $status
`, g))
	n.Flags = append(n.Flags, "--cni-bin-dir", n.Dir+"/plugins, /usr/lib/cni")
	return g
}

func TestATimedOutRunIsJoined(t *testing.T) {
	n := newNode(t)
	g := n.slowNetwork()
	other := n.start().runPod(onHost)
	req := &cri.RunPodSandboxRequest{Config: n.podConfig()}
	hurried, cancel := context.WithCancel(n.Ctx)
	go func() { awaitFile(t, string(g)+"/adds"); cancel() }()
	_, err := n.RunPodSandbox(hurried, req)
	require.Equal(t, codes.Canceled, status.Code(err))
	require.Equal(t, "hi\n", other.output("echo hi"), "one stuck pod must hold up no other")
	require.Len(t, n.listPods(), 1)

	time.AfterFunc(100*time.Millisecond, func() { g.open(t) })
	first, err := n.RunPodSandbox(n.Ctx, req)
	require.NoError(t, err)
	n.restart()
	again, err := n.RunPodSandbox(n.Ctx, req)
	require.NoError(t, err)
	require.Equal(t, first.GetPodSandboxId(), again.GetPodSandboxId())
	require.Equal(t, "\n", read(t, string(g)+"/adds"))
	req.Config.Hostname = "another"
	_, err = n.RunPodSandbox(n.Ctx, req)
	require.Equal(t, codes.AlreadyExists, status.Code(err))

	create := other.request("true")
	one, err := n.CreateContainer(n.Ctx, create)
	require.NoError(t, err)
	n.restart()
	two, err := n.CreateContainer(n.Ctx, create)
	require.NoError(t, err)
	require.Equal(t, one.GetContainerId(), two.GetContainerId())
}

func TestAPluginThatOutlivesTheDaemonLeaksNoAddress(t *testing.T) {
	n := newNode(t)
	g := n.slowNetwork()
	n.start()
	go func() {
		_, _ = n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: n.podConfig()}, grpc.WaitForReady(false))
	}()
	awaitFile(t, string(g)+"/adds")
	n.restart()
	require.Empty(t, n.listPods())
	testbed.Eventually(t, "the daemon waits for the lock on the network's directory", func() bool {
		require.NoFileExists(t, string(g)+"/early-DEL")
		return slices.ContainsFunc(testbed.OpenFiles(n.DaemonPID()), func(path string) bool { return filepath.Base(filepath.Dir(path)) == "networks" })
	})
	require.NoFileExists(t, string(g)+"/did-DEL")
	g.open(t)
	awaitFile(t, string(g)+"/did-ADD")
	n.awaitClean()
	require.NoFileExists(t, string(g)+"/early-DEL")
}

func TestAHungRuntimeCanBeStopped(t *testing.T) {
	n := newNode(t)
	g := n.newGate()
	hung := n.hungRuntime(string(g) + "/called")
	n.Flags = append(n.Flags, "--runtime-handlers", " hung = "+hung+",")
	n.start()
	config := n.podConfig()
	made, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: "hung"})
	require.NoError(t, err)
	c := pod{n, made.GetPodSandboxId(), config}.create("true")
	result := make(chan error, 1)
	go func() {
		_, err := n.StartContainer(n.Ctx, &cri.StartContainerRequest{ContainerId: c.id})
		result <- err
	}()
	awaitFile(t, string(g)+"/called")
	require.Equal(t, "hi\n", n.runPod(onHost).output("echo hi"))
	_, err = n.StopPodSandbox(n.Ctx, &cri.StopPodSandboxRequest{PodSandboxId: made.GetPodSandboxId()})
	require.NoError(t, err)
	require.Error(t, <-result)
	require.Equal(t, "StartError", c.status().GetReason())
}

func TestLeftoversOfARebootAreSwept(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod().run("echo data >/file; echo ready; exec sleep 9999")
	c.awaitLog("ready")
	awaitFile(t, n.DataDir+"/cri/"+c.id+".json")
	awaitFile(t, n.DataDir+"/cri/"+n.listPods()[0].GetId()+".json")
	n.PowerOff()
	require.NotEmpty(t, glob(n.Dir+"/leases/test/10.*"))
	require.NoError(t, os.RemoveAll(n.Dir+"/cni"), "the lease must be undone with the network that made it")
	n.restart()
	require.Equal(t, cri.PodSandboxState_SANDBOX_NOTREADY, n.listPods()[0].GetState())
	require.Equal(t, "ExitStatusUnknown", c.status().GetReason())
	require.Equal(t, "ready\n", c.log())
	n.awaitClean()
	require.Equal(t, "hi\n", n.runPod(onHost).output("echo hi"), "the image is still there")
}

func TestDamageHarmsOnlyItself(t *testing.T) {
	n := newNode(t).start()
	lost, whole := n.runPod(), n.runPod()
	inLost, inWhole := lost.run("exec httpd -f -h /var/www"), whole.run("exec sleep 9999")
	nameless := whole.run("exec sleep 9999")
	address, namelessPID := lost.status().GetNetwork().GetIp(), nameless.pid()
	n.KillDaemon()
	require.NoError(t, n.Records().Put(runtime.ID(lost.id), "header", []byte("junk")))
	require.NoError(t, n.Records().Remove(runtime.ID(nameless.id)))
	for _, path := range glob(n.RunDir+"/*/containers/*/*.json", n.DataDir+"/*/networks/*/*.json") {
		require.NoError(t, os.Truncate(path, 0))
	}
	n.restart()

	require.Equal(t, cri.PodSandboxState_SANDBOX_NOTREADY, lost.status().GetState())
	require.Equal(t, cri.PodSandboxState_SANDBOX_READY, whole.status().GetState())
	for _, c := range []container{inLost, inWhole} {
		require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, c.status().GetState())
	}
	awaitPage(t, address)
	require.True(t, testbed.Alive(namelessPID))
	ref := &pb.TaskRef{TaskId: nameless.id}
	killed, err := n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: ref})
	require.NoError(t, err)
	_, err = n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: client.Ref(killed.GetTask())})
	require.NoError(t, err)
	n.removePod(lost.id)
	n.removePod(whole.id)
	n.awaitClean()
}

func awaitPage(t testing.TB, address string) {
	t.Helper()
	testbed.Eventually(t, address+" answers", func() bool {
		page, _ := exec.Command(tool("busybox"), "wget", "-qO-", "http://"+address).Output()
		return string(page) == "hello\n"
	})
}

func TestAFullDiskDropsOutputAndSaysSo(t *testing.T) {
	n := newNode(t).start()
	disk := t.TempDir()
	require.NoError(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=256k"))
	defer func() { require.NoError(t, unix.Unmount(disk, unix.MNT_DETACH)) }()
	filler := write(t, disk+"/filler", strings.Repeat("x", 192<<10))
	g := n.newGate()
	c := n.runPod(onHost, func(p *cri.PodSandboxConfig) { p.LogDirectory = disk }).run("seq 100000; touch /gate/written; "+awaitGate+"echo again", g.mount)
	awaitFile(t, string(g)+"/written")
	require.NoError(t, os.Remove(filler))
	g.open(t)
	require.Zero(t, c.awaitExit().GetExitCode())
	require.Regexp(t, `tasklet: \d{6} bytes of output were dropped`, c.log())
}
