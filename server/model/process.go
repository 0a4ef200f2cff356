package model

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/capability"
	"github.com/moby/sys/signal"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// AllCapabilities stands for every capability in a list to add or to drop.
const AllCapabilities = "ALL"

// CapabilityName spells a capability in capitals and without "CAP_". It is false for an unknown one.
func CapabilityName(text string) (string, bool) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "CAP_")
	known := func(c capability.Cap) bool { return strings.EqualFold(c.String(), name) }
	return name, name == AllCapabilities || slices.ContainsFunc(capability.ListKnown(), known)
}

func hasCapability(list []string, name string) bool {
	return slices.ContainsFunc(list, func(text string) bool {
		given, _ := CapabilityName(text)
		return given == name
	})
}

// checkProcessSettings validates the settings that a task can have with an image or without.
func checkProcessSettings(spec *pb.TaskSpec) error {
	dir := spec.GetWorkingDir()
	switch {
	case pb.OomPolicy_name[int32(spec.GetOomPolicy())] == "":
		return invalid("the OOM policy is not known to this release")
	case dir != "" && spec.GetContainer() != nil:
		return invalid("with an image, the working directory is the container's working_dir; set that instead")
	case hasNUL(dir) || dir != "" && !filepath.IsAbs(dir) && !filepath.IsLocal(dir):
		return invalid("the working directory %.200q must be an absolute path, or a path in the sandbox", dir)
	}
	return cmp.Or(checkStopSignal(spec.GetStopSignal()), checkRlimits(spec.GetRlimits()), checkCapabilities(spec))
}

func checkStopSignal(name string) error {
	const lastSignal = 64
	if code, err := signal.ParseSignal(name); name != "" && (err != nil || code < 1 || code > lastSignal) {
		return invalid("unknown stop signal %.40q; give a name such as QUIT or SIGINT, or its number", name)
	}
	return nil
}

func checkRlimits(limits []*pb.Rlimit) error {
	given := map[string]bool{}
	for _, limit := range limits {
		switch name := limit.GetName(); {
		case !slices.Contains(runtime.RlimitNames, name):
			return invalid("unknown ulimit %.40q; the names are %s", name, strings.Join(runtime.RlimitNames, ", "))
		case given[name]:
			return invalid("the ulimit %s is given twice", name)
		case limit.GetSoft() > limit.GetHard():
			return invalid("the soft ulimit %s is above the hard one, %d", name, limit.GetHard())
		}
		given[limit.GetName()] = true
	}
	return nil
}

func checkCapabilities(spec *pb.TaskSpec) error {
	all := slices.Concat(spec.GetAddCapabilities(), spec.GetDropCapabilities())
	if len(all) > MaxSettingEntries {
		return invalid("%d capabilities are over the limit of %d; name each once", len(all), MaxSettingEntries)
	}
	for _, text := range all {
		if _, known := CapabilityName(text); !known {
			return invalid("unknown capability %.40q; see capabilities(7)", text)
		}
	}
	for _, text := range spec.GetAddCapabilities() {
		if name, _ := CapabilityName(text); hasCapability(spec.GetDropCapabilities(), name) {
			return invalid("the capability %s is both added and dropped; leave out one", name)
		}
	}
	switch privileged := spec.GetContainer().GetPrivileged(); {
	case privileged && spec.GetUnprivileged():
		return invalid("the task is both privileged and unprivileged; leave out one")
	case privileged && len(spec.GetDropCapabilities()) > 0:
		return invalid("a privileged container has every capability; either do not make it privileged, or drop no capabilities")
	}
	return nil
}

// checkContainerFiles validates a container's devices and its folders in memory.
func checkContainerFiles(spec *pb.TaskSpec) error {
	const allModeBits, mostBytes = 0o7777, 1 << 60
	c := spec.GetContainer()
	if count := len(c.GetTmpfs()) + len(c.GetDevices()); count > MaxSettingEntries {
		return invalid("%d tmpfs mounts and devices are over the limit of %d", count, MaxSettingEntries)
	}
	for _, device := range c.GetDevices() {
		if !path.IsAbs(device.GetHostPath()) || !path.IsAbs(deviceTarget(device)) || hasNUL(device.GetHostPath()+device.GetContainerPath()) {
			return invalid("the device %.200q needs absolute paths", device.GetHostPath())
		} else if strings.Trim(device.GetAccess(), "rwm") != "" {
			return invalid("the access to the device %.200q is %.20q; use some of the letters r, w and m", device.GetHostPath(), device.GetAccess())
		}
	}
	taken := map[string]bool{}
	for _, volume := range c.GetVolumes() {
		taken[slashed(volume.GetContainerPath())] = true
	}
	for _, volume := range spec.GetVolumes() {
		taken[slashed(volume.GetPath())] = true
	}
	for _, tmpfs := range tmpfsOf(c) {
		switch {
		case !path.IsAbs(tmpfs.Target) || tmpfs.Target == "/" || hasNUL(tmpfs.Target):
			return invalid("a tmpfs needs an absolute path other than /, and not %.200q", tmpfs.Target)
		case tmpfs.Mode > allModeBits || tmpfs.SizeBytes > mostBytes:
			return invalid("the mode or the size of the tmpfs at %.200q is out of range", tmpfs.Target)
		case taken[tmpfs.Target]:
			return invalid("%.200q is given to two mounts, and a shm size is a mount at /dev/shm; leave out one", tmpfs.Target)
		}
		taken[tmpfs.Target] = true
	}
	return nil
}

func deviceTarget(device *pb.Device) string {
	return cmp.Or(device.GetContainerPath(), device.GetHostPath())
}

func tmpfsOf(c *pb.Container) (all []runtime.Tmpfs) {
	const openToAll = 0o1777
	if size := c.GetShmBytes(); size > 0 {
		all = append(all, runtime.Tmpfs{Target: "/dev/shm", SizeBytes: size, Mode: openToAll})
	}
	for _, given := range c.GetTmpfs() {
		tmpfs := runtime.Tmpfs{
			Target:     path.Clean(given.GetPath()),
			SizeBytes:  given.GetSizeBytes(),
			Mode:       openToAll,
			UID:        given.GetUid(),
			GID:        given.GetGid(),
			Executable: given.GetExecutable(),
		}
		if given.Mode != nil {
			tmpfs.Mode = given.GetMode()
		}
		all = append(all, tmpfs)
	}
	return all
}

// applyProcessSettings translates a task's settings into its launch.
func applyProcessSettings(launch *runtime.Launch, spec *pb.TaskSpec) {
	settings := &launch.Settings
	settings.SurviveOOM = spec.GetOomPolicy() == pb.OomPolicy_OOM_POLICY_CONTINUE
	for _, limit := range spec.GetRlimits() {
		settings.Rlimits = append(settings.Rlimits, runtime.Rlimit{Name: limit.GetName(), Soft: limit.GetSoft(), Hard: limit.GetHard()})
	}
	c := launch.Container
	if c == nil {
		settings.WorkDir = spec.GetWorkingDir()
		settings.StopSignal = spec.GetStopSignal()
		settings.AddCapabilities = spec.GetAddCapabilities()
		settings.DropCapabilities = spec.GetDropCapabilities()
		return
	}
	given := spec.GetContainer()
	c.StopSignal = spec.GetStopSignal()
	c.Init = given.GetInit()
	c.Tmpfs = tmpfsOf(given)
	c.Security.AddCapabilities = spec.GetAddCapabilities()
	c.Security.DropCapabilities = slices.Clone(spec.GetDropCapabilities())
	c.Security.Privileged = given.GetPrivileged()
	c.Security.ReadOnlyRoot = given.GetReadOnlyRoot()
	if given.GetAmbientCapabilities() {
		c.Security.AmbientCapabilities = spec.GetAddCapabilities()
	}
	for _, device := range given.GetDevices() {
		c.Devices = append(c.Devices, runtime.Device{Source: device.GetHostPath(), Target: deviceTarget(device), Access: cmp.Or(device.GetAccess(), "rwm")})
	}
}
