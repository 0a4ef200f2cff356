package cri

import (
	"cmp"
	goruntime "runtime"

	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

func notOnWindows(feature string) error { return invalid("%s: not supported on Windows", feature) }

// namespacesOf takes the host's network from either section of a pod.
func namespacesOf(config *pb.PodSandboxConfig) *pb.NamespaceOption {
	if config.GetWindows().GetSecurityContext().GetNamespaceOptions().GetNetwork() == pb.NamespaceMode_NODE {
		return &pb.NamespaceOption{Network: pb.NamespaceMode_NODE}
	}
	return config.GetLinux().GetSecurityContext().GetNamespaceOptions()
}

func checkWindowsIdentity(hostProcess bool, credentialSpec string) error {
	if hostProcess {
		return notOnWindows("HostProcess containers")
	} else if credentialSpec != "" {
		return notOnWindows("gMSA credential specs")
	}
	return nil
}

func checkWindowsPod(config *pb.WindowsPodSandboxConfig) error {
	return checkWindowsIdentity(config.GetSecurityContext().GetHostProcess(), config.GetSecurityContext().GetCredentialSpec())
}

// checkWindows also refuses the section of the OS that this is not.
func checkWindows(config *pb.ContainerConfig, onWindows bool) error {
	windows := config.GetWindows()
	switch resources := windows.GetResources(); {
	case !onWindows && proto.Size(resources)+proto.Size(windows.GetSecurityContext()) > 0:
		return invalid("the container has settings for Windows, which this host is not")
	case onWindows && proto.Size(config.GetLinux().GetResources()) > 0:
		return notOnWindows("resources for Linux")
	case resources.GetRootfsSizeInBytes() > 0 || len(resources.GetAffinityCpus()) > 0:
		return notOnWindows("rootfs_size_in_bytes and affinity_cpus")
	}
	return checkWindowsIdentity(windows.GetSecurityContext().GetHostProcess(), windows.GetSecurityContext().GetCredentialSpec())
}

// translateWindows keeps Windows's order among the CPU settings: count, then shares, then maximum.
func translateWindows(launch *runtime.Launch, config *pb.WindowsContainerConfig) {
	resources := config.GetResources()
	launch.User = cmp.Or(config.GetSecurityContext().GetRunAsUsername(), launch.User)
	launch.Limits = runtime.Limits{MemoryLimitBytes: max(resources.GetMemoryLimitInBytes(), 0)}
	switch {
	case resources.GetCpuCount() > 0:
		launch.Limits.MilliCPULimit = resources.GetCpuCount() * 1000
	case resources.GetCpuShares() > 0:
		launch.Limits.MilliCPURequest = resources.GetCpuShares() * 10
	case resources.GetCpuMaximum() > 0: // in ten-thousandths of the machine
		launch.Limits.MilliCPULimit = (resources.GetCpuMaximum()*int64(goruntime.NumCPU()) + 9) / 10
	}
}
