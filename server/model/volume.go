package model

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/volumes"
)

// VolumeKey names the volume of a mount.
func VolumeKey(mount *pb.VolumeMount) volumes.Key {
	return volumes.Key{Name: mount.GetName(), Owner: mount.GetOwner()}
}

// IsVolumeName tells the name of a volume from a path.
func IsVolumeName(text string) bool { return volumeName.MatchString(text) }

// CheckVolumeKey validates the name and the owner of a volume.
func CheckVolumeKey(key volumes.Key) error {
	switch {
	case !IsVolumeName(key.Name):
		return invalid(`invalid volume name %.80q: use up to 64 letters, digits and "_", with "." and "-" only inside`, key.Name)
	case len(key.Owner) > MaxVolumeOwnerBytes || strings.ContainsFunc(key.Owner, unicode.IsControl):
		return invalid("the owner of the volume %q must be at most %d bytes, with no control character", key.Name, MaxVolumeOwnerBytes)
	}
	return nil
}

// checkNamedVolumes takes the names that are in use at the top of the sandbox, in lower case.
func checkNamedVolumes(spec *pb.TaskSpec, taken []string) error {
	if count := len(spec.GetVolumes()); count > MaxTaskVolumes {
		return invalid("the task has %d named volumes, over the limit of %d", count, MaxTaskVolumes)
	}
	var places []string
	for _, volume := range spec.GetContainer().GetVolumes() {
		places = append(places, slashed(volume.GetContainerPath()))
	}
	for _, mount := range spec.GetVolumes() {
		if err := CheckVolumeKey(VolumeKey(mount)); err != nil {
			return err
		}
		name := mount.GetName()
		place := slashed(mount.GetPath())
		top, _, _ := strings.Cut(place, "/")
		inSandbox := filepath.IsLocal(mount.GetPath())
		nested := func(other string) bool {
			return strings.HasPrefix(other, place+"/") || strings.HasPrefix(place, other+"/")
		}
		switch {
		case place == "." || place == "/" || hasNUL(place) || !inSandbox && !filepath.IsAbs(mount.GetPath()):
			return invalid("the volume %q needs a path in the sandbox, or with an image an absolute path, and not %.200q", name, mount.GetPath())
		case !inSandbox && spec.GetContainer() == nil:
			return invalid("without an image the volume %q is a directory in the sandbox, so its path must be relative, as in %s:%.200s",
				name, name, path.Base(place))
		case slices.Contains(places, place) || inSandbox && slices.ContainsFunc(places, nested):
			return invalid("the path %.200q of the volume %q is another volume's too; give each its own", mount.GetPath(), name)
		case inSandbox && slices.Contains(taken, strings.ToLower(top)):
			return invalid("the path %.200q of the volume %q is taken in the sandbox; choose another", mount.GetPath(), name)
		}
		places = append(places, place)
	}
	return nil
}

func slashed(name string) string { return filepath.ToSlash(filepath.Clean(name)) }

// WritableVolumes lists each named volume that counts against the task's disk, once.
func (a Accepted) WritableVolumes() (ids []runtime.ID) {
	for _, mount := range a.Spec.GetVolumes() {
		if id := VolumeKey(mount).ID(); !mount.GetReadOnly() && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (n Node) namedVolumes(spec *pb.TaskSpec) (all []runtime.NamedVolume) {
	for _, mount := range spec.GetVolumes() {
		all = append(all, runtime.NamedVolume{
			Name:     mount.GetName(),
			Source:   VolumeKey(mount).Source(n.VolumeDir),
			Target:   filepath.Clean(mount.GetPath()),
			ReadOnly: mount.GetReadOnly(),
		})
	}
	return all
}
