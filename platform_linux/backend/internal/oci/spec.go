//go:build linux

// Package oci writes a container's OCI runtime spec, and calls the runtime.
//
// It runs in taskletd. It reads what the host offers, and changes nothing there.
package oci

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/images"
)

// specVersion is the oldest that has what we use, which every runtime accepts.
const specVersion = "1.0.2"

// SandboxPath is where a container finds its sandbox, as under Mesos.
const SandboxPath = "/mnt/mesos/sandbox"

// Input is all that a spec is made of. What it names on the host has been found.
type Input struct {
	Host Host
	// Program is the OCI runtime.
	Program string
	Launch  runtime.Launch
	Image   ocispec.ImageConfig
	Root    string
	User    specs.User
	// Env comes before the image's and the launch's.
	Env []string
	// Join has the namespaces that exist already.
	Join []specs.LinuxNamespace
	// Mounts have sources on the host, made read-only already where that is to be recursive.
	Mounts []runtime.Mount
	// ImageVolumes are beneath none of Mounts, and have the outer ones first.
	ImageVolumes []runtime.Mount
	Devices      []Device
	// Seccomp is the text of a named profile, and AppArmor a loaded profile's name.
	Seccomp, AppArmor string
	Labels            Labels
}

// Labels are those that SELinux gives a container's processes and its files, or empty.
type Labels struct{ Process, File string }

// Device is a device of the host, with its place in the container.
type Device struct {
	specs.LinuxDevice
	Access string
}

// Spec is a pure function. It leaves out the cgroup and its limits, which may
// change until the start.
func Spec(in Input) (*specs.Spec, error) {
	c := in.Launch.Container
	spec := &specs.Spec{
		Version:     specVersion,
		Annotations: annotations(in),
		Root:        &specs.Root{Path: in.Root, Readonly: c.Security.ReadOnlyRoot},
		Process: &specs.Process{
			Terminal: in.Launch.Console != nil && in.Launch.Console.Terminal,
			User:     in.User,
			Env:      runtime.LastOfEach(slices.Concat(in.Env, wellFormed(in.Image.Env), in.Launch.Env)),
			Cwd:      path.Join("/", cmp.Or(c.WorkDir, in.Image.WorkingDir)),
		},
		Linux: &specs.Linux{Namespaces: namespaces(in), Resources: &specs.LinuxResources{}},
	}
	if c.WorkDir == "" && in.Image.WorkingDir == "" && in.Launch.Sandbox != "" {
		spec.Process.Cwd = SandboxPath
	}
	if spec.Process.Args = command(in.Launch, in.Image); len(spec.Process.Args) == 0 {
		return nil, runtime.Refuse("there is no command: the image has none, so give one")
	}
	if users := c.Namespaces.Users; !users.IsZero() { // The namespace exists, but runc asks for its mappings all the same.
		spec.Linux.UIDMappings = []specs.LinuxIDMapping{{HostID: users.UIDs.Outside, Size: users.UIDs.Count}}
		spec.Linux.GIDMappings = []specs.LinuxIDMapping{{HostID: users.GIDs.Outside, Size: users.GIDs.Count}}
	}
	if c.Init {
		spec.Process.Args = append([]string{launchapi.ContainerInitPath}, spec.Process.Args...)
	}
	setDevices(spec, in)
	if err := setMounts(spec, in); err != nil {
		return nil, err
	}
	return spec, setSecurity(spec, in)
}

// wellFormed leaves out the entries of an image's environment that are not NAME=VALUE. runc refuses
// those, and containerd drops them.
func wellFormed(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return strings.Index(entry, "=") < 1 || strings.Contains(entry, "\x00")
	})
}

func annotations(in Input) map[string]string {
	// Under systemd on cgroup v2, crun would put the processes in a child of the container's scope.
	// The kubelet's cAdvisor reads only the scope, and would count no process and no file descriptor.
	all := map[string]string{"run.oci.systemd.subgroup": ""}
	maps.Copy(all, in.Launch.Container.Annotations)

	// gVisor is not told that a container belongs to a sandbox, since it would then
	// look for the pod's pause container. Each container is a sandbox of its own to it.
	if path.Base(in.Program) == "runsc" {
		delete(all, "io.kubernetes.cri.container-type")
	}
	return all
}

// Command is the arguments of a launch that has a command of its own.
func Command(launch runtime.Launch) []string {
	if launch.Shell != "" {
		return []string{"/bin/sh", "-c", launch.Shell}
	}
	return launch.Argv
}

func command(launch runtime.Launch, image ocispec.ImageConfig) []string {
	if launch.Shell != "" {
		return Command(launch)
	}
	return images.Argv(launch, image)
}

func namespaces(in Input) []specs.LinuxNamespace {
	c := in.Launch.Container
	all := append([]specs.LinuxNamespace{{Type: specs.MountNamespace}}, in.Join...)
	if !c.HostPIDs && c.PIDsOf == "" {
		all = append(all, specs.LinuxNamespace{Type: specs.PIDNamespace})
	}
	if in.Host.Unified && !c.Security.Privileged {
		all = append(all, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	return all
}

// setDevices denies all that is not given. The runtime adds null, zero and the like.
func setDevices(spec *specs.Spec, in Input) {
	privileged := in.Launch.Container.Security.Privileged
	rules := []specs.LinuxDeviceCgroup{{Allow: privileged, Access: "rwm"}}
	given := map[string]bool{}
	for _, device := range slices.Backward(in.Devices) {
		if given[device.Path] {
			continue
		}
		given[device.Path] = true
		spec.Linux.Devices = append(spec.Linux.Devices, device.LinuxDevice)
		if !privileged {
			rules = append(rules, specs.LinuxDeviceCgroup{Allow: true, Type: device.Type, Major: &device.Major, Minor: &device.Minor, Access: device.Access})
		}
	}
	spec.Linux.Resources.Devices = rules
}

func setMounts(spec *specs.Spec, in Input) error {
	kernel := "ro"
	if in.Launch.Container.Security.Privileged {
		kernel = "rw"
	}
	mount := func(target, kind, options string) specs.Mount {
		return specs.Mount{Destination: target, Type: kind, Source: kind, Options: strings.Split(options, ",")}
	}
	spec.Mounts = []specs.Mount{
		mount("/proc", "proc", "nosuid,noexec,nodev"),
		mount("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
		mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		mount("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
		mount("/sys", "sysfs", "nosuid,noexec,nodev,"+kernel),
		mount("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,relatime,"+kernel),
	}
	for _, m := range in.Mounts {
		bind, err := bindMount(m)
		if err != nil {
			return err
		}
		spec.Mounts = append(slices.DeleteFunc(spec.Mounts, func(earlier specs.Mount) bool {
			// Whoever mounts the host's /dev wants its terminals too.
			return earlier.Destination == bind.Destination || bind.Destination == "/dev" && earlier.Type != "bind" && path.Dir(earlier.Destination) == "/dev"
		}), bind)
		if m.Propagation == runtime.BothWays || m.Propagation == runtime.FromHost && spec.Linux.RootfsPropagation == "" {
			spec.Linux.RootfsPropagation = propagations[m.Propagation]
		}
	}
	for _, tmpfs := range in.Launch.Container.Tmpfs {
		spec.Mounts = slices.DeleteFunc(spec.Mounts, func(earlier specs.Mount) bool { return earlier.Destination == tmpfs.Target })
		spec.Mounts = append(spec.Mounts, mount(tmpfs.Target, "tmpfs", tmpfsOptions(tmpfs)))
	}
	// A mount must not hide one beneath it.
	slices.SortStableFunc(spec.Mounts, func(a, b specs.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	// These come first whatever their depth, since a link may lead a short path into one of them.
	for i, volume := range in.ImageVolumes {
		bind, err := bindMount(volume)
		if err != nil {
			return err
		}
		spec.Mounts = slices.Insert(spec.Mounts, i, bind)
	}
	return nil
}

func tmpfsOptions(tmpfs runtime.Tmpfs) string {
	options := fmt.Sprintf("nosuid,nodev,mode=%o,uid=%d,gid=%d", tmpfs.Mode, tmpfs.UID, tmpfs.GID)
	if tmpfs.SizeBytes > 0 {
		options += fmt.Sprintf(",size=%d", tmpfs.SizeBytes)
	}
	if !tmpfs.Executable {
		options += ",noexec"
	}
	return options
}

var propagations = map[runtime.Propagation]string{runtime.Private: "rprivate", runtime.FromHost: "rslave", runtime.BothWays: "rshared"}

func bindMount(m runtime.Mount) (specs.Mount, error) {
	bind := specs.Mount{Destination: path.Join("/", m.Target), Type: "bind", Source: m.Source, Options: []string{"rbind", propagations[m.Propagation]}}
	switch {
	case bind.Destination == "/":
		return bind, runtime.Refuse("a mount needs a path in the container, other than /")
	case m.ReadOnly:
		bind.Options = append(bind.Options, "ro")
	default:
		bind.Options = append(bind.Options, "rw")
	}
	for _, option := range m.Options {
		if !slices.Contains([]string{"noexec", "nodev", "nosuid"}, option) {
			return bind, runtime.Refuse("unknown mount option %.40q; use noexec, nodev or nosuid", option)
		}
	}
	bind.Options = append(bind.Options, m.Options...)
	return bind, nil
}
