package parse

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

// ErrHostPathNeedsImage is for a volume of a task that sees the host's files anyway.
var ErrHostPathNeedsImage = errors.New("a path of the host can be mounted only with an image; for a named volume, write NAME:FOLDER")

// AddVolume reads NAME:PATH[:ro] or HOST_PATH:CONTAINER_PATH[:ro] into a spec. As in
// Docker, what could be a name is one. A name alone is also its folder in the sandbox.
func AddVolume(spec *pb.TaskSpec, text, dir string) error {
	parts := splitAtColons(strings.TrimSpace(text))
	if len(parts) == 1 && model.IsVolumeName(parts[0]) {
		parts = append(parts, parts[0])
	}
	if len(parts) == 2 {
		parts = append(parts, "rw")
	}
	if len(parts) != 3 || parts[0] == "" || isMode(parts[1]) || !isMode(parts[2]) {
		return fmt.Errorf("write NAME:PATH or HOST_PATH:CONTAINER_PATH, and :ro after it for read-only, not %.200q", text)
	}
	source := parts[0]
	target := parts[1]
	readOnly := strings.EqualFold(parts[2], "ro")
	if model.IsVolumeName(source) {
		spec.Volumes = append(spec.Volumes, &pb.VolumeMount{Name: source, Path: target, ReadOnly: readOnly})
		return nil
	}
	if spec.GetContainer() == nil {
		return ErrHostPathNeedsImage
	}
	source, err := NodePath(source, dir)
	spec.Container.Volumes = append(spec.Container.Volumes, &pb.Volume{HostPath: source, ContainerPath: target, ReadOnly: readOnly})
	return err
}

func isMode(text string) bool { return strings.EqualFold(text, "ro") || strings.EqualFold(text, "rw") }

// splitAtColons gives at most four parts. The colon of a drive on Windows divides nothing.
func splitAtColons(rest string) (parts []string) {
	for more := true; more && len(parts) <= 3; {
		drive := filepath.VolumeName(rest)
		var part string
		part, rest, more = strings.Cut(rest[len(drive):], ":")
		parts = append(parts, strings.TrimSpace(drive+part))
	}
	return parts
}
