package model

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/server/resources"
)

func gpuCount(request resources.List) int { return int(request.Get(resources.GPUs).Scalar / 1000) }

// AssignGPUs gives each task of a launch as many of the node's devices as it asks for. taken lists
// those of other tasks. On a node that names no devices, GPUs are only counted.
func AssignGPUs(members []Accepted, devices []string, taken func() []string) error {
	if len(devices) == 0 || !slices.ContainsFunc(members, func(a Accepted) bool { return gpuCount(a.Request) > 0 }) {
		return nil
	}
	held := taken()
	free := slices.DeleteFunc(slices.Clone(devices), func(device string) bool { return slices.Contains(held, device) })
	for i, member := range members {
		count := gpuCount(member.Request)
		switch {
		case count == 0:
		case member.Spec.GetContainer() == nil:
			return invalid("the task %q needs an image for its gpus, since only a container can be kept to its own devices", member.Spec.GetId())
		case count > len(free):
			return status.Errorf(codes.ResourceExhausted,
				"no room on the node: the task asks for gpus %d, but %d of its devices are free; wait for tasks to end", count, len(free))
		default:
			members[i].GPUs = free[:count:count]
			free = free[count:]
		}
	}
	return nil
}

// OwnGPUs names the task's devices. A queued task has none yet.
func (t *Task) OwnGPUs() []string {
	switch {
	case t.Queued():
		return nil
	case t.GivenGPUs != nil:
		return t.GivenGPUs
	case t.Notes.GPUs != nil:
		return t.Notes.GPUs
	default:
		return t.GPUs
	}
}

// NeededGPUs is Needs for the devices.
func (t *Task) NeededGPUs() []string {
	if !t.OnTrial() {
		return t.OwnGPUs()
	}
	return slices.Concat(t.OwnGPUs(), t.Attempt.Fallback.Accepted.GPUs)
}

// CheckGPUsKept refuses an update that would need devices to be added to a running task, or taken from it.
func (t *Task) CheckGPUsKept(next Allocation, devices []string) error {
	if len(devices)+len(t.OwnGPUs()) > 0 && gpuCount(next.Request) != gpuCount(t.Allocation().Request) {
		return invalid("a running task's gpus cannot be changed; launch it again")
	}
	return nil
}
