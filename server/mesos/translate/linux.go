package translate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
)

// applyProcessSettings converts linux_info, rlimit_info and tty_info, for either type of container.
func applyProcessSettings(spec *pb.TaskSpec, info *mesos.ContainerInfo, inGroup bool) error {
	if info.GetTtyInfo().GetWindowSize() != nil {
		return unsupported("the window_size of tty_info", "leave it out; whoever attaches sets the size")
	}
	spec.Terminal = info.GetTtyInfo() != nil
	for _, given := range info.GetRlimitInfo().GetRlimits() {
		limit, err := rlimit(given)
		if err != nil {
			return err
		}
		spec.Rlimits = append(spec.Rlimits, limit)
	}
	linux := info.GetLinuxInfo()
	if err := checkIsolation(linux, spec.GetContainer() != nil, inGroup); err != nil {
		return err
	}
	if size := linux.GetShmSize(); size > 0 {
		spec.Container.ShmBytes = uint64(size) << 20
	}
	return applyCapabilities(spec, linux)
}

func rlimit(given *mesos.RLimitInfo_RLimit) (*pb.Rlimit, error) {
	name := strings.ToLower(strings.TrimPrefix(given.GetType().String(), "RLMT_"))
	switch {
	case given.GetType() == mesos.RLimitInfo_RLimit_UNKNOWN:
		return nil, errors.New("each limit of rlimit_info needs a known type")
	case given.Soft == nil && given.Hard == nil:
		return &pb.Rlimit{Name: name, Soft: runtime.Unlimited, Hard: runtime.Unlimited}, nil
	case given.Soft == nil || given.Hard == nil:
		return nil, fmt.Errorf("the limit %v needs both soft and hard, or for no limit neither", given.GetType())
	}
	return &pb.Rlimit{Name: name, Soft: given.GetSoft(), Hard: given.GetHard()}, nil
}

// checkIsolation accepts what asks for no more than a task has anyway. One with an image has its own
// PID namespace and Docker's seccomp profile, and its own or its group's IPC. One without has the host's.
func checkIsolation(linux *mesos.LinuxInfo, hasImage, inGroup bool) error {
	ownIPC := hasImage && !inGroup
	switch mode := linux.GetIpcMode(); {
	case linux.GetSharePidNamespace() && hasImage:
		return unsupported("share_pid_namespace for a task with an image", "leave it out")
	case mode == mesos.LinuxInfo_PRIVATE && !ownIPC:
		return unsupported("the ipc_mode PRIVATE, in a group or without an image,", "leave it out")
	case mode == mesos.LinuxInfo_SHARE_PARENT && ownIPC:
		return unsupported("the ipc_mode SHARE_PARENT, for a task with an image that is in no group,", "leave it out")
	case linux.GetShmSize() > 0 && !hasImage:
		return unsupported("a shm_size for a task with no image", "leave it out")
	case linux.GetSeccomp().GetProfileName() != "":
		return unsupported("a seccomp profile_name", "leave it out")
	case linux.GetSeccomp().GetUnconfined() && hasImage:
		return unsupported("seccomp that is unconfined", "leave it out, or make the container privileged")
	}
	return nil
}

// applyCapabilities follows Mesos: the effective ones are held whatever the user, and are also the bounding set unless that is given.
func applyCapabilities(spec *pb.TaskSpec, linux *mesos.LinuxInfo) error {
	effective := cmp.Or(linux.GetEffectiveCapabilities(), linux.GetCapabilityInfo())
	bounding := cmp.Or(linux.GetBoundingCapabilities(), effective)
	allowed := capabilityNames(bounding.GetCapabilities())
	held := capabilityNames(effective.GetCapabilities())
	switch {
	case bounding == nil:
		return nil
	case linux.GetEffectiveCapabilities() != nil && linux.GetCapabilityInfo() != nil:
		return errors.New("linux_info can have only one of capability_info and effective_capabilities")
	case slices.ContainsFunc(held, func(name string) bool { return !slices.Contains(allowed, name) }):
		return errors.New("the effective capabilities must be among the bounding_capabilities")
	case spec.GetContainer() != nil && effective == nil:
		held = allowed // Root in the container holds them, and another user does not.
	case spec.GetContainer() != nil:
		spec.Container.AmbientCapabilities = true
	}
	spec.AddCapabilities = held
	if slices.Equal(held, allowed) {
		spec.DropCapabilities = []string{model.AllCapabilities}
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(mesos.CapabilityInfo_Capability_value)) {
		if name != mesos.CapabilityInfo_UNKNOWN.String() && !slices.Contains(allowed, name) {
			spec.DropCapabilities = append(spec.DropCapabilities, name)
		}
	}
	return nil
}

// capabilityNames is sorted, and has each once.
func capabilityNames(given []mesos.CapabilityInfo_Capability) (names []string) {
	for _, capability := range slices.Compact(slices.Sorted(slices.Values(given))) {
		names = append(names, capability.String())
	}
	return names
}
