//go:build windows

package containers

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/runtime"
	"tasklet/runtime/images"
)

// SandboxPath is where a container finds its sandbox.
const SandboxPath = `C:\mesos\sandbox`

// hostProcessPath is where a HostProcess container finds its image's files.
const hostProcessPath = `C:\hpc`

// The annotations that the shim acts on.
const (
	annotationType        = "io.kubernetes.cri.container-type"
	annotationSandbox     = "io.kubernetes.cri.sandbox-id"
	annotationHostProcess = "microsoft.com/hostprocess-container"
)

// isSandbox is true of a pod's init. Its shim runs all of the pod's containers. It keeps the pod's
// network open between two of them, and in a Hyper-V pod it owns the virtual machine.
func isSandbox(c *runtime.Container) bool { return c.Image == "" }

// newSpec makes the OCI spec that containerd would. e2e/windows/specs_test.go lists the differences.
func newSpec(id runtime.ID, launch runtime.Launch, s stack, namespace string) (*specs.Spec, error) {
	c := launch.Container
	main := *s.Process
	main.Env = process.Environment{}.With(main.Env...).With(launch.Env...).Entries()
	main.Terminal = launch.Console != nil && launch.Console.Terminal
	spec := &specs.Spec{
		Version: specs.Version, Process: &main, Hostname: cmp.Or(c.Windows.Hostname, c.OwnPod.Hostname), Annotations: annotationsOf(id, c),
		Windows: &specs.Windows{Resources: resourcesOf(launch.Limits), Network: &specs.WindowsNetwork{NetworkNamespace: namespace}},
	}
	if c.Windows.CredentialSpec != "" {
		spec.Windows.CredentialSpec = c.Windows.CredentialSpec
	}
	for _, device := range c.Devices {
		kind, name, found := strings.Cut(strings.Replace(device.Source, "class/", "class://", 1), "://")
		if !found {
			return nil, runtime.Refuse("write the device %.200q as class/GUID or TYPE://ID", device.Source)
		}
		spec.Windows.Devices = append(spec.Windows.Devices, specs.WindowsDevice{IDType: kind, ID: name})
	}
	var err error
	spec.Mounts, err = mountsOf(launch, s.Volumes)
	return spec, err
}

func annotationsOf(id runtime.ID, c *runtime.Container) map[string]string {
	if c.Pod == "" {
		return nil
	}
	annotations := map[string]string{annotationHostProcess: strconv.FormatBool(c.Windows.HostProcess)}
	maps.Copy(annotations, c.Annotations)
	annotations[annotationType] = "container"
	annotations[annotationSandbox] = string(c.PIDsOf)
	if isSandbox(c) {
		annotations[annotationType] = "sandbox"
		annotations[annotationSandbox] = string(id)
	}
	return annotations
}

// resourcesOf gives a cap or else a weight, since a container cannot have both.
func resourcesOf(limits runtime.Limits) *specs.WindowsResources {
	if limits.Windows != nil {
		return limits.Windows
	}
	resources := &specs.WindowsResources{}
	if limits.MemoryLimitBytes > 0 {
		resources.Memory = &specs.WindowsMemoryResources{Limit: new(uint64(limits.MemoryLimitBytes))}
	}
	if limits.MilliCPULimit > 0 {
		resources.CPU = &specs.WindowsCPUResources{Maximum: new(uint16(job.Share(limits.MilliCPULimit, job.CPUs())))}
	} else if limits.MilliCPURequest > 0 {
		resources.CPU = &specs.WindowsCPUResources{Shares: new(uint16(min(max(limits.MilliCPURequest/10, 1), 10_000)))} // 100 is the default.
	}
	return resources
}

// processOf leaves out the launch's variables.
func processOf(launch runtime.Launch, image ocispec.ImageConfig) (*specs.Process, error) {
	c := launch.Container
	defaultDir := `C:\`
	if launch.Sandbox != "" {
		defaultDir = SandboxPath
	} else if c.Windows.HostProcess && !isSandbox(c) {
		defaultDir = hostProcessPath
	}
	main := &specs.Process{User: specs.User{Username: cmp.Or(launch.User, image.User)}, Cwd: cmp.Or(c.WorkDir, image.WorkingDir, defaultDir), Env: image.Env}
	argv := images.Argv(launch, image)
	//nolint:staticcheck // Docker still sets it for a command in shell form.
	escaped := image.ArgsEscaped && len(launch.Argv) == 0 && (len(image.Entrypoint) > 0 || len(c.Args) == 0)
	switch {
	case launch.Shell != "":
		main.CommandLine = process.ShellLine(launch.Shell)
	case len(argv) == 0:
		return nil, runtime.Refuse("there is no command: the image has none, so give one")
	case escaped: // The first word is a command line already.
		main.CommandLine = argv[0]
		for _, arg := range argv[1:] {
			main.CommandLine += " " + windows.EscapeArg(arg)
		}
	default:
		main.Args = argv
	}
	return main, nil
}
