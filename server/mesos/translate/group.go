package translate

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
)

// executorLabel keeps the ID of its executor on a member of a group, and on a task of a custom executor.
const executorLabel = "mesos.v1.executor_id"

// ExecutorID is, for a task that names none, its own ID.
func ExecutorID(spec *pb.TaskSpec) string {
	return cmp.Or(spec.GetLabels()[executorLabel], spec.GetId())
}

// Group converts a task group. No executor runs, so its resources are not taken.
func Group(launch *mesos.Offer_Operation_LaunchGroup, role string) (*pb.TaskGroup, error) {
	executor := launch.GetExecutor()
	if executor.GetType() != mesos.ExecutorInfo_DEFAULT || executor.GetCommand() != nil {
		return nil, unsupported("a group on a custom executor", "launch it on a DEFAULT executor, or launch its tasks one by one")
	}
	_, resourcesErr := Request(executor.GetResources(), role)
	image, imageErr := container(executor.GetContainer())
	net, netErr := networkOf(executor.GetContainer())
	if err := cmp.Or(CheckID("executor", executor.GetExecutorId().GetValue()), resourcesErr, imageErr, netErr); err != nil {
		return nil, fmt.Errorf("the executor: %w", err)
	}
	// A path in the executor's own sandbox is only there to be shared.
	if image != nil || slices.ContainsFunc(executor.GetContainer().GetVolumes(), func(v *mesos.Volume) bool { return v.GetSource().GetSandboxPath() == nil }) {
		return nil, unsupported("an image or a volume for the executor", "give it to the tasks")
	}
	// Its tasks would inherit such settings from it.
	settings := &pb.TaskSpec{}
	if applyProcessSettings(settings, executor.GetContainer(), false) != nil || proto.Size(settings) > 0 {
		return nil, unsupported("linux_info, rlimit_info or tty_info for the executor", "give it to the tasks")
	}
	group := &pb.TaskGroup{Network: net.kind, PortMappings: net.ports, Hostname: net.hostname}
	shared := sharedVolumes{}
	for _, info := range launch.GetTaskGroup().GetTasks() {
		spec, err := member(info, role, group, shared)
		if err != nil {
			return nil, fmt.Errorf("the task %.255q: %w", info.GetTaskId().GetValue(), err)
		}
		spec.Labels[executorLabel] = executor.GetExecutorId().GetValue()
		group.Tasks = append(group.Tasks, spec)
	}
	return group, checkEncoding(group)
}

// sharedVolumes has a group's volumes by their paths in the executor's sandbox.
type sharedVolumes map[string]*pb.SharedVolume

func member(info *mesos.TaskInfo, role string, group *pb.TaskGroup, shared sharedVolumes) (*pb.TaskSpec, error) {
	given := info.GetContainer()
	if isDocker(given) {
		return nil, errors.New("a group's containers must have the type MESOS, which can name a Docker image")
	} else if len(given.GetNetworkInfos()) > 0 || given.GetHostname() != "" {
		return nil, errors.New("a group's network and host name belong on its executor")
	}
	if info.GetExecutor() != nil {
		return nil, errors.New("a group's executor belongs in its operation, and not in its tasks")
	}
	spec, err := task(info, role, true)
	if err = cmp.Or(checkTaskID(info), err); err != nil {
		return nil, err
	} else if len(spec.GetResources()) == 0 {
		return nil, errNoResources
	}
	for _, volume := range given.GetVolumes() {
		if volume.GetSource().GetSandboxPath().GetType() == mesos.Volume_Source_SandboxPath_PARENT {
			err = shared.add(group, spec, volume)
		} else {
			err = addVolume(spec, volume, volumeRules{})
		}
		if err != nil {
			return nil, err
		}
	}
	return spec, nil
}

func (s sharedVolumes) add(group *pb.TaskGroup, spec *pb.TaskSpec, volume *mesos.Volume) error {
	source := path.Clean(volume.GetSource().GetSandboxPath().GetPath())
	at := path.Clean(volume.GetContainerPath())
	wanted := &pb.SharedVolume{Name: at}
	if path.IsAbs(at) {
		wanted = &pb.SharedVolume{Name: path.Base(source), ContainerPath: at}
	}
	switch {
	case volume.GetMode() == mesos.Volume_RO:
		return unsupported("a read-only shared volume", "make it RW")
	case path.IsAbs(at) && spec.GetContainer() == nil:
		return unsupported("a shared volume at an absolute path, for a task with no image,", "give a name in the sandbox")
	case s[source] == nil:
		s[source] = wanted
		group.Volumes = append(group.Volumes, wanted)
	case !proto.Equal(s[source], wanted):
		return unsupported(fmt.Sprintf("sharing %.200q at different paths", source), "give every task the same container_path")
	}
	return nil
}
