package taskfile

import (
	"errors"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
)

// readVolumes reads a task's named volumes and host paths. It comes after the key "image".
func readVolumes(v value, spec *pb.TaskSpec) error {
	return v.items(maxBytes, func(item value) error {
		if !item.isText() {
			return readVolumeKeys(item, spec)
		}
		text, err := item.text()
		if err != nil {
			return err
		}
		if err := parse.AddVolume(spec, text, v.file.dir); err != nil {
			return err
		}
		return v.file.afterField()
	})
}

func readVolumeKeys(v value, spec *pb.TaskSpec) error {
	var given volumeDocument
	err := v.fields(
		field{"name", into(&given.Name, trimmed)},
		field{"owner", into(&given.Owner, trimmed)},
		field{"path", into(&given.Path, parse.Verbatim)},
		field{"host_path", into(&given.HostPath, func(text string) (string, error) { return parse.NodePath(text, v.file.dir) })},
		field{"create", into(&given.Create, parse.Bool)},
		field{"sandbox_path", into(&given.SandboxPath, parse.SandboxPath)},
		field{"container_path", into(&given.ContainerPath, parse.Verbatim)},
		field{"read_only", into(&given.ReadOnly, parse.Bool)})
	target := given.Path + given.ContainerPath
	switch {
	case err != nil:
		return err
	case (given.Name == "") == (given.HostPath+given.SandboxPath == "") || given.Name == "" && given.Owner != "":
		return errors.New(`give one of "name", for a named volume, "host_path" and "sandbox_path"`)
	case (given.Path == "") == (given.ContainerPath == ""):
		return errors.New(`give one of "path" and "container_path", which mean the same`)
	case given.Name != "":
		spec.Volumes = append(spec.Volumes, &pb.VolumeMount{Name: given.Name, Owner: given.Owner, Path: target, ReadOnly: given.ReadOnly})
	case spec.GetContainer() == nil:
		return parse.ErrHostPathNeedsImage
	default:
		spec.Container.Volumes = append(spec.Container.Volumes, &pb.Volume{
			HostPath:      given.HostPath,
			Create:        given.Create,
			SandboxPath:   given.SandboxPath,
			ContainerPath: target,
			ReadOnly:      given.ReadOnly,
		})
	}
	return v.file.afterField()
}

type volumeDocument struct {
	Name          string `json:"name,omitempty"`
	Owner         string `json:"owner,omitempty"`
	Path          string `json:"path,omitempty"`
	HostPath      string `json:"host_path,omitempty"`
	Create        bool   `json:"create,omitempty"`
	SandboxPath   string `json:"sandbox_path,omitempty"`
	ContainerPath string `json:"container_path,omitempty"`
	ReadOnly      bool   `json:"read_only,omitempty"`
}

func writeVolumes(spec *pb.TaskSpec) (docs []volumeDocument) {
	for _, mount := range spec.GetVolumes() {
		docs = append(docs, volumeDocument{Name: mount.GetName(), Owner: mount.GetOwner(), Path: mount.GetPath(), ReadOnly: mount.GetReadOnly()})
	}
	for _, volume := range spec.GetContainer().GetVolumes() {
		docs = append(docs, volumeDocument{
			HostPath:      volume.GetHostPath(),
			Create:        volume.GetCreate(),
			SandboxPath:   volume.GetSandboxPath(),
			ContainerPath: volume.GetContainerPath(),
			ReadOnly:      volume.GetReadOnly(),
		})
	}
	return docs
}
