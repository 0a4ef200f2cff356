package translate

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
)

// sandboxInContainer is where a relative container_path begins.
const sandboxInContainer = "/mnt/mesos/sandbox"

// volumeRules has what Mesos's Docker containerizer does differently from its own.
type volumeRules struct {
	// With docker, a host path that is missing is made.
	docker bool
	// With hasDriver, a relative host_path is the name of a volume, and not a path in the sandbox.
	hasDriver bool
}

// addVolume converts any volume but a path in the sandbox of a group's executor.
func addVolume(spec *pb.TaskSpec, volume *mesos.Volume, rules volumeRules) error {
	if err := checkVolumeSource(volume); err != nil {
		return fmt.Errorf("the volume at %.200q: %w", volume.GetContainerPath(), err)
	}
	source := volume.GetSource()
	target := volume.GetContainerPath()
	readOnly := volume.GetMode() == mesos.Volume_RO
	hostPath := cmp.Or(volume.GetHostPath(), source.GetHostPath().GetPath())
	name := source.GetDockerVolume().GetName()
	if rules.hasDriver && !isAbsolute(hostPath) {
		name = cmp.Or(hostPath, name)
	}
	mount := &pb.Volume{ContainerPath: target, ReadOnly: readOnly}
	switch {
	case name != "":
		spec.Volumes = append(spec.Volumes, &pb.VolumeMount{Name: name, Path: target, ReadOnly: readOnly})
		return nil
	case hostPath == "" && source.GetSandboxPath() == nil:
		return fmt.Errorf("the volume at %.200q has neither a host_path nor a source", target)
	case spec.GetContainer() == nil:
		return unsupported(fmt.Sprintf("the volume at %.200q, for a task with no image,", target),
			"it can have a DOCKER_VOLUME in its sandbox, or in a group a PARENT sandbox path")
	case isAbsolute(hostPath):
		mount.HostPath = hostPath
		mount.Create = rules.docker
	case !isAbsolute(target) && rules.docker:
		return fmt.Errorf("both paths of the volume at %.200q are relative; use the sandbox as it is", target)
	default:
		mount.SandboxPath = cmp.Or(hostPath, source.GetSandboxPath().GetPath())
	}
	if !isAbsolute(target) {
		mount.ContainerPath = path.Join(sandboxInContainer, target)
	}
	spec.Container.Volumes = append(spec.Container.Volumes, mount)
	return nil
}

// isAbsolute also knows a path on a drive, since the node may run Windows.
func isAbsolute(name string) bool { return path.IsAbs(name) || strings.Index(name, `:\`) == 1 }

func checkVolumeSource(volume *mesos.Volume) error {
	const others = "use a host path, a sandbox path or a DOCKER_VOLUME"
	switch source := volume.GetSource(); {
	case volume.GetImage() != nil:
		return unsupported("an image as a volume", others)
	case source.GetSecret() != nil:
		return unsupported("a secret as a volume", "put the secret in a variable")
	case source.GetCsiVolume() != nil:
		return unsupported("a csi_volume", others)
	case source.GetHostPath().GetMountPropagation().GetMode() != mesos.MountPropagation_UNKNOWN:
		return unsupported("mount_propagation", "leave it out, and no later mount is shared either way")
	case source.GetSandboxPath().GetType() == mesos.Volume_Source_SandboxPath_PARENT:
		return unsupported("a PARENT sandbox path outside a group", "launch the task in a group")
	case len(source.GetDockerVolume().GetDriverOptions().GetParameter()) > 0:
		return unsupported("driver_options", "leave them out")
	default:
		return checkVolumeDriver("driver", source.GetDockerVolume().GetDriver())
	}
}

// checkVolumeDriver takes Docker's own driver to mean the node's named volumes.
func checkVolumeDriver(field, driver string) error {
	if driver != "" && driver != "local" {
		return unsupported(fmt.Sprintf("the %s %.80q", field, driver), `use "local", for a named volume on the node`)
	}
	return nil
}

// addVolumeParameter reads Docker's --volume, in which whatever is not an absolute path is a name.
func addVolumeParameter(spec *pb.TaskSpec, text string) error {
	source, rest, _ := strings.Cut(text, ":")
	target, mode, _ := strings.Cut(rest, ":")
	volume := &mesos.Volume{HostPath: &source, ContainerPath: &target}
	switch {
	case !path.IsAbs(target) || mode != "" && mode != "ro" && mode != "rw":
		return fmt.Errorf("write SOURCE:/PATH, and :ro after it for read-only, not %.200q", text)
	case mode == "ro":
		volume.Mode = mesos.Volume_RO.Enum()
	}
	return addVolume(spec, volume, volumeRules{docker: true, hasDriver: true})
}
