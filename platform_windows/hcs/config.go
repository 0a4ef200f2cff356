//go:build windows

package hcs

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/windows"

	"tasklet/platform_windows/job"
	"tasklet/platform_windows/process"
	"tasklet/runtime"
	"tasklet/runtime/images"
)

// SandboxPath is where a container finds its sandbox.
const SandboxPath = `C:\mesos\sandbox`

// Missing refuses a feature by name.
func Missing(feature string) error { return runtime.Refuse("%s: not supported on Windows", feature) }

// CheckPod accepts a pod that needs nothing made.
func CheckPod(pod runtime.Pod) error {
	switch {
	case !pod.HostNetwork:
		return runtime.Refuse("pod networks (CNI) are not supported on Windows; use the host's network")
	case len(pod.Sysctls) > 0:
		return Missing("sysctls")
	case slices.ContainsFunc(pod.Ports, func(port runtime.PortMapping) bool { return port.HostPort != port.ContainerPort }):
		return Missing("port mappings")
	case pod.DNS != nil && len(pod.DNS.Servers)+len(pod.DNS.Searches)+len(pod.DNS.Options) > 0:
		return Missing("DNS settings")
	}
	return nil
}

func checkLaunch(launch runtime.Launch) error {
	c := launch.Container
	if c.Pod == "" && launch.Group == nil {
		if err := CheckPod(c.OwnPod); err != nil {
			return err
		}
	}
	// What is left after the defaults, which mean nothing here, is Linux's.
	security := c.Security
	security.UsualMasks = false
	for _, profile := range []*runtime.Profile{&security.Seccomp, &security.AppArmor} {
		if profile.Kind == runtime.DefaultIfAny {
			*profile = runtime.Profile{}
		}
	}
	switch {
	case c.Handler != "":
		return Missing("runtime handlers")
	case !reflect.ValueOf(security).IsZero():
		return Missing("a Linux security context")
	case c.HostPIDs || c.PIDsOf != "":
		return Missing("shared PID namespaces")
	case len(c.Devices) > 0:
		return Missing("devices")
	case c.StopSignal != "":
		return Missing("stop signals")
	case launch.Limits.Processes > 0:
		return Missing("a process limit in a container")
	case slices.ContainsFunc(c.Mounts, func(m runtime.Mount) bool {
		return m.Image != "" || m.RecursiveReadOnly || m.Propagation != runtime.Private || len(m.Options) > 0
	}):
		return Missing("image volumes, mount options and mount propagation")
	}
	return nil
}

// caps are limits in HCS's terms.
type caps struct {
	MemoryMiB int64  `json:"memoryMiB,omitempty"`
	CPUShare  int64  `json:"cpuShare,omitempty"`
	CPUWeight uint64 `json:"cpuWeight,omitempty"`
}

func capsOf(limits runtime.Limits) caps {
	const mib = 1 << 20
	c := caps{MemoryMiB: (limits.MemoryLimitBytes + mib - 1) / mib}
	if limits.MilliCPULimit > 0 {
		c.CPUShare = job.Share(limits.MilliCPULimit, goruntime.NumCPU())
	} else if limits.MilliCPURequest > 0 {
		c.CPUWeight = uint64(min(max(limits.MilliCPURequest/10, 1), 10_000)) // 100 is the default
	}
	return c
}

// systemConfig leaves TerminateOnLastHandleClosed off, so that a container needs none of our processes.
func systemConfig(launch runtime.Launch) (*hcsshim.ContainerConfig, error) {
	c := capsOf(launch.Limits)
	config := &hcsshim.ContainerConfig{
		SystemType: "Container", IgnoreFlushesDuringBoot: true,
		MemoryMaximumInMB: c.MemoryMiB, ProcessorMaximum: c.CPUShare, ProcessorWeight: c.CPUWeight,
	}
	for _, m := range mountsOf(launch) {
		if m.Create {
			_ = os.MkdirAll(m.Source, 0o755) // or it is refused below
		}
		if info, err := os.Stat(m.Source); err != nil || !info.IsDir() {
			return nil, runtime.Refuse("cannot mount %.200q: a Windows container takes only folders, and they must exist", m.Source)
		}
		config.MappedDirectories = append(config.MappedDirectories, hcsshim.MappedDir{HostPath: m.Source, ContainerPath: onSystemDrive(m.Target), ReadOnly: m.ReadOnly})
	}
	return config, nil
}

func mountsOf(launch runtime.Launch) []runtime.Mount {
	return append(launch.SandboxMounts(SandboxPath), launch.Container.Mounts...)
}

// withEnv adds NAME=VALUE entries to a process's variables.
func withEnv(config hcsshim.ProcessConfig, entries []string) hcsshim.ProcessConfig {
	env := process.Environment{}
	for name, value := range config.Environment {
		env.With(name + "=" + value)
	}
	config.Environment = map[string]string{}
	for _, entry := range env.With(entries...) {
		name, value, _ := strings.Cut(entry, "=")
		config.Environment[name] = value
	}
	return config
}

// onSystemDrive completes the paths that Kubernetes manifests write with slashes and no drive.
func onSystemDrive(path string) string {
	if filepath.VolumeName(path) == "" {
		return filepath.Join(`C:\`, path)
	}
	return filepath.Clean(path)
}

func processConfig(launch runtime.Launch, image ocispec.ImageConfig) (*hcsshim.ProcessConfig, error) {
	dir := cmp.Or(launch.Container.WorkDir, image.WorkingDir)
	if dir == "" && launch.Sandbox != "" {
		dir = SandboxPath
	}
	config := new(withEnv(hcsshim.ProcessConfig{User: cmp.Or(launch.User, image.User), WorkingDirectory: onSystemDrive(dir)}, image.Env))
	argv := images.Argv(launch, image)
	//nolint:staticcheck // Docker still sets it for a command in shell form
	escaped := image.ArgsEscaped && len(launch.Argv) == 0 && (len(image.Entrypoint) > 0 || len(launch.Container.Args) == 0)
	switch {
	case launch.Shell != "":
		config.CommandLine = process.ShellLine(launch.Shell)
	case len(argv) == 0:
		return nil, runtime.Refuse("there is no command: the image has none, so give one")
	case escaped: // the first word is a command line already
		config.CommandLine = argv[0]
		for _, arg := range argv[1:] {
			config.CommandLine += " " + windows.EscapeArg(arg)
		}
	default:
		config.CommandLine = windows.ComposeCommandLine(argv)
	}
	return config, nil
}
