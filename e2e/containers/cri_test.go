//go:build linux

package containers

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
)

func security(change func(*cri.LinuxContainerSecurityContext)) edit {
	return func(config *cri.ContainerConfig) { change(config.Linux.SecurityContext) }
}

func fromImage(name string) edit {
	return func(config *cri.ContainerConfig) { config.Image.Image = name }
}

func (n *node) pushAndPull(name string, config v1.Config, files ...registry.File) string {
	name = n.registry.Push(name, registry.Image(n.t, config, base(n.t), registry.Layer(n.t, files)))
	n.pull(name)
	return name
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	n := newNode(t).start()
	type podConfig = cri.PodSandboxConfig
	for cause, change := range map[string]func(*podConfig){
		"exactly one range":       func(p *podConfig) { p.Linux.SecurityContext.NamespaceOptions.UsernsOptions = &cri.UserNamespace{} },
		`"vm.swappiness" would`:   func(p *podConfig) { p.Linux.Sysctls = map[string]string{"vm.swappiness": "1"} },
		`"net/../vm/swappiness"`:  func(p *podConfig) { p.Linux.Sysctls = map[string]string{"net/../vm/swappiness": "1"} },
		`"net.core.somaxconn" wo`: func(p *podConfig) { onHost(p); p.Linux.Sysctls = map[string]string{"net.core.somaxconn": "9"} },
		`"net.no_such" to "1"`:    func(p *podConfig) { p.Linux.Sysctls = map[string]string{"net.no_such": "1"} },
		"control character":       func(p *podConfig) { p.DnsConfig = &cri.DNSConfig{Searches: []string{"a\nnameserver 1.1.1.1"}} },
		"CNI cannot be given":     func(p *podConfig) { p.Metadata.Name = "a;IP=10.88.0.9" },
		"cannot be published":     func(p *podConfig) { onHost(p); p.PortMappings = []*cri.PortMapping{{HostPort: 1, ContainerPort: 2}} },
		"no name":                 func(p *podConfig) { p.Metadata = nil },
	} {
		config := n.podConfig()
		change(config)
		_, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: config})
		require.ErrorContains(t, err, cause)
		require.Equal(t, codes.InvalidArgument, status.Code(err), err)
	}
	_, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(), RuntimeHandler: "absent"})
	require.ErrorContains(t, err, "--runtime-handlers")
	require.Empty(t, n.listPods())
	require.Empty(t, n.Leftovers())

	type config = cri.ContainerConfig
	type context = cri.LinuxContainerSecurityContext
	p := n.runPod(onHost)
	fifo := registry.Text("etc/passwd", "")
	fifo.Typeflag = '6'
	refused := map[string]edit{
		"CDI":              func(c *config) { c.CDIDevices = []*cri.CDIDevice{{Name: "vendor.example/gpu=0"}} },
		"leaves the pod's": func(c *config) { c.LogPath = "../../escape.log" },
		"UTF-8":            func(c *config) { c.Envs = []*cri.KeyValue{{Key: "A", Value: []byte{0xff}}} },
		"one range of users": func(c *config) {
			c.Mounts = []*cri.Mount{{HostPath: "/tmp", ContainerPath: "/a", UidMappings: []*cri.IDMapping{{}}}}
		},
		"mount option": func(c *config) {
			c.Mounts = []*cri.Mount{{HostPath: "/tmp", ContainerPath: "/a", MountOptions: []string{"suid"}}}
		},
		"neither a device":   func(c *config) { c.Devices = []*cri.Device{{HostPath: "/etc/passwd"}} },
		"no such image":      fromImage("absent"),
		"not a regular file": fromImage(n.pushAndPull("fifo", v1.Config{}, fifo)),
		"no command":         func(c *config) { c.Command, c.Image.Image = nil, n.pushAndPull("mute", v1.Config{}) },
		"privileged pod":     security(func(s *context) { s.Privileged = true }),
		`no user "absent"`:   security(func(s *context) { s.RunAsUsername = "absent" }),
		"unknown capability": security(func(s *context) { s.Capabilities = &cri.Capability{DropCapabilities: []string{"NET_RAWW"}} }),
		"pod's network and":  security(func(s *context) { s.NamespaceOptions.Ipc = cri.NamespaceMode_NODE }),
		"AppArmor": security(func(s *context) {
			s.Apparmor = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: "absent"}
		}),
		"no defaultAction": security(func(s *context) {
			s.Seccomp = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: write(t, n.Dir+"/empty.json", "\ufeff{}\r\n")}
		}),
	}
	if !cgroup.Top().Unified {
		refused["cgroup v2"] = func(c *config) { c.Linux.Resources.Unified = map[string]string{"memory.high": "1000000"} }
	}
	for cause, change := range refused {
		_, err := n.CreateContainer(n.Ctx, p.request("true", change))
		require.ErrorContains(t, err, cause)
	}
	require.Empty(t, n.allTasks())
	require.Empty(t, glob(n.Dir+"/*/*/containers/*"))
}

func TestAContainerThatCannotStartSaysWhy(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).create("", func(c *cri.ContainerConfig) { c.Command = []string{"no-such-program"} })
	_, err := n.StartContainer(n.Ctx, &cri.StartContainerRequest{ContainerId: c.id})
	require.ErrorContains(t, err, "no-such-program")
	require.Equal(t, "StartError", c.status().GetReason())
	require.Contains(t, c.status().GetMessage(), "no-such-program")
}

func TestSharedPIDNamespaces(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod()
	shared := security(func(s *cri.LinuxContainerSecurityContext) {
		s.NamespaceOptions.Pid, s.Capabilities = cri.NamespaceMode_POD, &cri.Capability{AddCapabilities: []string{"sys_ptrace"}}
	})
	alone := p.run("exec sleep 7777")
	require.Len(t, n.allTasks(), 1, "a pod has no process of its own until one is needed")
	first := p.run("exec sleep 8888", shared)
	n.restart()
	const untilAnOrphanIsReaped = "orphan=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.02; done; "
	seen := p.output(untilAnOrphanIsReaped+"kill -TERM 1; kill -QUIT 1; sleep 0.3; ps -o args; ls /proc/1/root; grep -e CapBnd -e Seccomp: /proc/1/status", shared)
	require.Contains(t, seen, "sleep 8888")
	require.NotContains(t, seen, "sleep 7777")
	require.NotContains(t, seen, "\nusr\n", "the init must not lead to the host's files")
	require.Contains(t, seen, "CapBnd:\t0000000000000000")
	require.Contains(t, seen, "Seccomp:\t2")
	require.Contains(t, p.output("ps", security(func(s *cri.LinuxContainerSecurityContext) {
		s.NamespaceOptions = &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: alone.id}
	})), "sleep 7777")

	for _, task := range n.allTasks() {
		if strings.HasSuffix(task.GetSpec().GetName(), "/POD") {
			require.NoError(t, unix.Kill(int(task.GetPid()), unix.SIGKILL))
		}
	}
	first.awaitExit()
	testbed.Eventually(t, "the pod is not ready", func() bool { return p.status().GetState() == cri.PodSandboxState_SANDBOX_NOTREADY })
}

func TestDevicesVolumesAndSignals(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod()
	device := n.Dir + "/device"
	require.NoError(t, unix.Mknod(device, unix.S_IFCHR|0o666, int(unix.Mkdev(60, 11)))) // a number that is kept free of drivers
	const probe = "mknod /dev/mine c 60 11; (: >/dev/mine) 2>&1 || :"
	require.Contains(t, p.output(probe), "not permitted")
	require.Equal(t, "3c:b\n", p.output("stat -c %t:%T /dev/given", func(c *cri.ContainerConfig) {
		c.Devices = []*cri.Device{{HostPath: device, ContainerPath: "/dev/given", Permissions: "r"}}
	}))

	p.output("echo shared >/dev/shm/note")
	require.Equal(t, "shared\n", p.output("cat /dev/shm/note"))
	require.Equal(t, "", n.runPod().output("ls /dev/shm"))

	image := n.pushAndPull("service", v1.Config{Volumes: map[string]struct{}{"/var/www": {}}, StopSignal: "SIGUSR1"})
	c := p.run("trap 'exit 9' USR1; trap 'exit 8' USR2; cp /var/www/index.html /var/www/copy && ! touch /file && echo ready; sleep 9999 & wait", fromImage(image),
		security(func(s *cri.LinuxContainerSecurityContext) { s.ReadonlyRootfs = true }))
	own := p.run("trap 'exit 8' USR2; echo ready; sleep 9999 & wait", fromImage(image), func(c *cri.ContainerConfig) { c.StopSignal = cri.Signal_SIGNAL_SIGUSR2 })
	c.awaitLog("ready")
	own.awaitLog("ready")
	n.restart()
	require.Equal(t, cri.Signal_SIGNAL_SIGUSR1, c.status().GetStopSignal())
	for code, c := range map[int32]container{9: c, 8: own} {
		_, err := n.StopContainer(n.Ctx, &cri.StopContainerRequest{ContainerId: c.id, Timeout: 1 << 62})
		require.NoError(t, err)
		require.Equal(t, code, c.status().GetExitCode())
	}
}

func TestARecursiveReadOnlyMountLeavesTheHostsAlone(t *testing.T) {
	n := newNode(t).start()
	tree := t.TempDir()
	require.NoError(t, os.Mkdir(tree+"/inner", 0o755))
	require.NoError(t, unix.Mount("tmpfs", tree+"/inner", "tmpfs", 0, ""))
	write(t, tree+"/inner/file", "kept")
	p := n.runPod(onHost)
	require.Equal(t, "kept", p.output("cat /tree/inner/file; ! rm /tree/inner/file 2>/dev/null", func(c *cri.ContainerConfig) {
		c.Mounts = []*cri.Mount{{HostPath: tree, ContainerPath: "/tree", Readonly: true, RecursiveReadOnly: true}}
	}))
	n.removePod(p.id)
	require.Equal(t, "kept", read(t, tree+"/inner/file"))
	write(t, tree+"/inner/file", "still writable")
	require.NoError(t, unix.Unmount(tree+"/inner", 0))
}

const readLimits = `cd /sys/fs/cgroup; if [ -e memory.max ]; then cat memory.max cpu.max; else
	cat memory/memory.limit_in_bytes; echo $(cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us); fi`

func TestResourcesInTheKubeletsCgroup(t *testing.T) {
	n := newNode(t).start()
	parent := strings.TrimSuffix(n.CgroupRoot, ".slice") + "_pod"
	if n.Driver == "systemd" {
		parent += ".slice"
		_, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{
			Metadata: &cri.PodSandboxMetadata{Name: "a"}, Linux: &cri.LinuxPodSandboxConfig{CgroupParent: "/kubepods/pod1"}}})
		require.ErrorContains(t, err, "cgroupDriver")
	}
	p := n.runPod(func(p *cri.PodSandboxConfig) { p.Linux.CgroupParent = "/" + parent })
	update := func(c container, resources *cri.LinuxContainerResources) {
		_, err := n.UpdateContainerResources(n.Ctx, &cri.UpdateContainerResourcesRequest{ContainerId: c.id, Linux: resources})
		require.NoError(t, err)
	}
	c := p.create("head -c 3000000 /dev/urandom >/file; echo ready; exec sleep 9999", limitMemory)
	update(c, &cri.LinuxContainerResources{CpuQuota: 50_000, CpuPeriod: 100_000, CpuShares: 512})
	c.begin().awaitLog("ready")
	require.Equal(t, "33554432\n50000 100000\n", c.sh(readLimits))
	update(c, &cri.LinuxContainerResources{MemoryLimitInBytes: 128 << 20})
	require.Equal(t, "134217728\n50000 100000\n", c.sh(readLimits))
	n.restart()
	require.EqualValues(t, 128<<20, c.status().GetResources().GetLinux().GetMemoryLimitInBytes())
	require.Contains(t, read(t, fmt.Sprintf("/proc/%d/cgroup", c.pid())), "/"+parent+"/")

	var stats *cri.LinuxPodSandboxStats
	testbed.Eventually(t, "there is a rate, and a size", func() bool {
		answer, err := n.PodSandboxStats(n.Ctx, &cri.PodSandboxStatsRequest{PodSandboxId: p.id})
		require.NoError(t, err)
		stats = answer.GetStats().GetLinux()
		return stats.GetCpu().GetUsageNanoCores() != nil && stats.GetContainers()[0].GetWritableLayer() != nil
	})
	own := stats.GetContainers()[0]
	require.InDelta(t, 3_000_000, own.GetWritableLayer().GetUsedBytes().GetValue(), 100_000)
	require.EqualValues(t, 128<<20, own.GetMemory().GetWorkingSetBytes().GetValue()+own.GetMemory().GetAvailableBytes().GetValue())
	require.Positive(t, own.GetCpu().GetUsageCoreNanoSeconds().GetValue())
	require.GreaterOrEqual(t, stats.GetCpu().GetUsageCoreNanoSeconds().GetValue(), own.GetCpu().GetUsageCoreNanoSeconds().GetValue()/2)
	require.Positive(t, stats.GetNetwork().GetDefaultInterface().GetTxBytes().GetValue())

	// The kubelet removes a finished pod's cgroups, and still asks about its containers.
	_, err := n.StopPodSandbox(n.Ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.id})
	require.NoError(t, err)
	testbed.Eventually(t, "the container's cgroup is gone", func() bool { return cgroup.Childless(cgroup.Top().Child(parent).Memory) })
	require.NoError(t, cgroup.Remove(cgroup.Everywhere(cgroup.Top().Child(parent).Name)...))
	n.restart()
	require.EqualValues(t, 137, c.status().GetExitCode())
	require.Equal(t, "Error", c.status().GetReason())
}

func TestAChildsOOMSparesTheContainer(t *testing.T) {
	n := newNode(t).start()
	require.Contains(t, n.runPod(onHost).output("dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 0.5; echo survived", limitMemory), "survived")
}

func collect[T any](t *testing.T, stream grpc.ServerStreamingClient[T], err error, count func(*T) int) (items, batches int) {
	for err == nil {
		var batch *T
		if batch, err = stream.Recv(); err == nil {
			items, batches = items+count(batch), batches+1
		}
	}
	require.True(t, errors.Is(err, io.EOF), err)
	return items, batches
}

func TestEventsAndStreamedLists(t *testing.T) {
	n := newNode(t).start()
	events, err := n.GetContainerEvents(n.Ctx, &cri.GetEventsRequest{})
	require.NoError(t, err)
	_, err = events.Header()
	require.NoError(t, err)
	p := n.runPod(onHost)
	c := p.run("exit 3")
	c.awaitExit()
	n.removePod(p.id)
	var seen []string
	for range 8 {
		event, err := events.Recv()
		require.NoError(t, err)
		require.Equal(t, p.id, event.GetPodSandboxStatus().GetId())
		what := map[string]string{p.id: "pod", c.id: "container"}[event.GetContainerId()] + " " + strings.Split(event.GetContainerEventType().String(), "_")[1]
		if seen = append(seen, what); what == "container STOPPED" {
			require.EqualValues(t, 3, event.GetContainersStatuses()[0].GetExitCode())
		}
	}
	require.Equal(t, "pod CREATED, pod STARTED, container CREATED, container STARTED, container STOPPED, pod STOPPED, container DELETED, pod DELETED",
		strings.Join(seen, ", "))

	// Together these are past the client's 4 MiB for one message.
	large := map[string]string{"large": strings.Repeat("x", 900<<10)}
	for range 6 {
		n.runPod(onHost, func(p *cri.PodSandboxConfig) { p.Annotations = large }).run("exec sleep 9999", func(c *cri.ContainerConfig) { c.Annotations = large })
	}
	n.restart()
	pods, err := n.StreamPodSandboxes(n.Ctx, &cri.StreamPodSandboxesRequest{})
	items, batches := collect(t, pods, err, func(r *cri.StreamPodSandboxesResponse) int { return len(r.GetPodSandboxes()) })
	require.Equal(t, []int{6, 3}, []int{items, batches})
	containers, err := n.StreamContainers(n.Ctx, &cri.StreamContainersRequest{})
	items, _ = collect(t, containers, err, func(r *cri.StreamContainersResponse) int { return len(r.GetContainers()) })
	require.Equal(t, 6, items)
	stats, err := n.StreamContainerStats(n.Ctx, &cri.StreamContainerStatsRequest{})
	items, _ = collect(t, stats, err, func(r *cri.StreamContainerStatsResponse) int { return len(r.GetContainerStats()) })
	require.Equal(t, 6, items)
	podStats, err := n.StreamPodSandboxStats(n.Ctx, &cri.StreamPodSandboxStatsRequest{})
	items, _ = collect(t, podStats, err, func(r *cri.StreamPodSandboxStatsResponse) int { return len(r.GetPodSandboxStats()) })
	require.Equal(t, 6, items)
	metrics, err := n.StreamPodSandboxMetrics(n.Ctx, &cri.StreamPodSandboxMetricsRequest{})
	items, _ = collect(t, metrics, err, func(r *cri.StreamPodSandboxMetricsResponse) int { return len(r.GetPodSandboxMetrics()) })
	require.Equal(t, 6, items)
	images, err := n.images.StreamImages(n.Ctx, &cri.StreamImagesRequest{})
	items, _ = collect(t, images, err, func(r *cri.StreamImagesResponse) int { return len(r.GetImages()) })
	require.Equal(t, 1, items)
}

func TestContainersShowInTheTaskAPI(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("echo ready; exec sleep 9999")
	require.Regexp(t, c.id+` +cri +TASK_RUNNING`, succeeds(t, n.taskctl("ps")))
	testbed.Eventually(t, "the container's log", func() bool { return succeeds(t, n.taskctl("logs", "--framework", "cri", c.id)) == "ready\n" })
	_, err := n.TeardownFramework(n.Ctx, &pb.TeardownFrameworkRequest{FrameworkId: "cri"})
	require.Error(t, err)
	succeeds(t, n.taskctl("kill", "--framework", "cri", "--grace", "0", c.id))
	require.EqualValues(t, 137, c.awaitExit().GetExitCode())
}

func TestNetworkFilesAsPeopleSaveThem(t *testing.T) {
	n := newNode(t).start()
	path := n.Dir + "/cni/10-test.conflist"
	clean := read(t, path)
	network := func() *cri.RuntimeCondition {
		answer, err := n.Status(n.Ctx, &cri.StatusRequest{})
		require.NoError(t, err)
		return answer.GetStatus().GetConditions()[1]
	}
	for text, cause := range map[string]string{"{": path, strings.Replace(clean, `"portmap"`, `"absent"`, 1): "--cni-bin-dir", `{"name": "empty"}`: "plugins"} {
		write(t, path, text)
		require.False(t, network().GetStatus())
		require.Contains(t, network().GetMessage(), cause)
	}
	write(t, path, "\ufeff\r\n"+strings.ReplaceAll(clean, "\n", "\r\n"))
	require.True(t, network().GetStatus())
	require.NotEmpty(t, n.runPod().status().GetNetwork().GetIp())

	require.NoError(t, os.Remove(path))
	write(t, n.Dir+"/cni/old.conf", fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "test", "type": "bridge", "bridge": %q,
		"ipam": {"type": "host-local", "dataDir": %q, "subnet": "10.88.0.0/16"}}`, podbed.Bridge, n.Dir+"/leases"))
	require.NotEmpty(t, n.runPod().status().GetNetwork().GetIp())
}
