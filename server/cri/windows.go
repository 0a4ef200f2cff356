package cri

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/versioned"
)

var errNotWindows = invalid("the pod or container has settings for Windows, which this host is not")

func notOnWindows(feature string) error { return invalid("%s: not supported on Windows", feature) }

func (s *Service) onWindows() bool { return s.rt.Info().OS == "windows" }

func isHostProcess(config *pb.PodSandboxConfig) bool {
	return config.GetWindows().GetSecurityContext().GetHostProcess()
}

// namespacesOf takes the host's network from either section of a pod.
func namespacesOf(config *pb.PodSandboxConfig) *pb.NamespaceOption {
	if isHostProcess(config) || config.GetWindows().GetSecurityContext().GetNamespaceOptions().GetNetwork() == pb.NamespaceMode_NODE {
		return &pb.NamespaceOption{Network: pb.NamespaceMode_NODE}
	}
	return config.GetLinux().GetSecurityContext().GetNamespaceOptions()
}

// logDirectory completes the /var/log/pods that the kubelet sends on Windows too, with no drive.
func logDirectory(config *pb.PodSandboxConfig) string {
	dir := config.GetLogDirectory()
	if dir != "" && !filepath.IsAbs(dir) && os.IsPathSeparator(dir[0]) {
		return filepath.Clean(cmp.Or(os.Getenv("SystemDrive"), "C:") + dir)
	}
	return dir
}

func checkWindowsPod(config *pb.PodSandboxConfig, onWindows bool) error {
	switch security := config.GetWindows().GetSecurityContext(); {
	case !onWindows && (security.GetHostProcess() || security.GetCredentialSpec() != ""):
		return errNotWindows
	case onWindows && !usersOf(namespacesOf(config)).IsZero():
		return notOnWindows("user namespaces")
	case onWindows && len(config.GetLinux().GetSysctls()) > 0:
		return notOnWindows("sysctls")
	}
	return nil
}

// checkWindows also refuses the section of the OS that this is not.
func checkWindows(config *pb.ContainerConfig, pod *pb.PodSandboxConfig, onWindows bool) error {
	windows := config.GetWindows()
	switch {
	case !onWindows && proto.Size(windows.GetResources())+proto.Size(windows.GetSecurityContext()) > 0:
		return errNotWindows
	case !onWindows:
		return nil
	case proto.Size(config.GetLinux().GetResources()) > 0:
		return notOnWindows("resources for Linux")
	case config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetPid() == pb.NamespaceMode_TARGET:
		return notOnWindows("shared PID namespaces")
	case len(cdiDevices(config)) > 0:
		return notOnWindows("CDI devices")
	case slices.ContainsFunc(config.GetMounts(), func(m *pb.Mount) bool { return !idsOf(m).IsZero() }):
		return notOnWindows("ID-mapped mounts")
	case slices.ContainsFunc(config.GetDevices(), func(d *pb.Device) bool { return d.GetContainerPath()+d.GetPermissions() != "" }):
		return notOnWindows("a device's container path and permissions")
	case windows.GetSecurityContext().GetHostProcess() != isHostProcess(pod):
		return invalid("HostProcess must be set on a pod and on all of its containers, or on none")
	}
	return checkWindowsResources(windows.GetResources())
}

func checkWindowsResources(r *pb.WindowsContainerResources) error {
	const whole = 10_000
	if min(r.GetCpuShares(), r.GetCpuMaximum(), r.GetCpuCount(), r.GetMemoryLimitInBytes(), r.GetRootfsSizeInBytes()) < 0 ||
		max(r.GetCpuShares(), r.GetCpuMaximum()) > whole || r.GetCpuCount() > math.MaxInt32 {
		return invalid("resources cannot be negative, and cpu_shares and cpu_maximum go up to %d", whole)
	}
	return nil
}

// windowsInit describes a pod's sandbox container, which runs the pause image.
func (p *podSpec) windowsInit() *containerSpec {
	const sandboxShares = 2
	security := p.Config.Message.GetWindows().GetSecurityContext()
	spec := p.newContainer(&pb.ContainerConfig{
		Metadata: &pb.ContainerMetadata{Name: "POD"},
		Windows: &pb.WindowsContainerConfig{
			Resources: &pb.WindowsContainerResources{CpuShares: sandboxShares},
			SecurityContext: &pb.WindowsContainerSecurityContext{
				RunAsUsername: security.GetRunAsUsername(), CredentialSpec: security.GetCredentialSpec(), HostProcess: security.GetHostProcess(),
			},
		},
	}, true)
	spec.Init = true
	return &spec
}

func (c containerSpec) translateWindows(launch *runtime.Launch, notes containerNotes) {
	security := c.Config.Message.GetWindows().GetSecurityContext()
	resources := c.windowsResources(notes)
	launch.User = cmp.Or(security.GetRunAsUsername(), launch.User)
	launch.Limits = windowsLimits(resources)
	launch.Container.Windows = runtime.WindowsSettings{
		HostProcess: security.GetHostProcess(), Hostname: c.Hostname, CredentialSpec: security.GetCredentialSpec(), RootBytes: resources.GetRootfsSizeInBytes(),
	}
}

func (c containerSpec) windowsResources(notes containerNotes) *pb.WindowsContainerResources {
	return cmp.Or(notes.WindowsResources.Message, c.Config.Message.GetWindows().GetResources())
}

// windowsLimits keeps only one CPU setting, since the shim refuses more. Windows's
// own order among them is the count, then the shares, and then the maximum.
func windowsLimits(r *pb.WindowsContainerResources) runtime.Limits {
	cpu := specs.WindowsCPUResources{}
	switch {
	case r.GetCpuCount() > 0:
		cpu.Count = new(uint64(r.GetCpuCount()))
	case r.GetCpuShares() > 0:
		cpu.Shares = new(uint16(r.GetCpuShares()))
	case r.GetCpuMaximum() > 0:
		cpu.Maximum = new(uint16(r.GetCpuMaximum()))
	}
	for _, group := range r.GetAffinityCpus() {
		cpu.Affinity = append(cpu.Affinity, specs.WindowsCPUGroupAffinity{Mask: group.GetCpuMask(), Group: group.GetCpuGroup()})
	}
	resources := &specs.WindowsResources{}
	if r.GetCpuCount()+r.GetCpuShares()+r.GetCpuMaximum() > 0 || len(cpu.Affinity) > 0 {
		resources.CPU = &cpu
	}
	if limit := r.GetMemoryLimitInBytes(); limit > 0 {
		resources.Memory = &specs.WindowsMemoryResources{Limit: new(uint64(limit))}
	}
	return runtime.Limits{MemoryLimitBytes: r.GetMemoryLimitInBytes(), Windows: resources}
}

// withWindowsResources is withResources for Windows. A new CPU setting takes the place of the old one, whatever its kind.
func (c *containerSpec) withWindowsResources(criNotes string, change *pb.WindowsContainerResources) (string, runtime.Limits, error) {
	notes, _ := versioned.Decode[containerNotes]([]byte(criNotes)) // Damaged notes count as none.
	next := &pb.WindowsContainerResources{}
	proto.Merge(next, c.windowsResources(notes))
	if size := change.GetRootfsSizeInBytes(); size != 0 && size != next.GetRootfsSizeInBytes() {
		return "", runtime.Limits{}, invalid("rootfs_size_in_bytes cannot be changed; make a new container")
	}
	if change.GetCpuCount()+change.GetCpuShares()+change.GetCpuMaximum() > 0 {
		next.CpuCount = 0
		next.CpuShares = 0
		next.CpuMaximum = 0
	}
	if len(change.GetAffinityCpus()) > 0 {
		next.AffinityCpus = nil
	}
	proto.Merge(next, change)
	notes.WindowsResources.Message = next
	text, err := versioned.Encode(notes)
	return string(text), windowsLimits(next), err
}
