package policy

import (
	"cmp"
	"fmt"

	pb "tasklet/api/tasklet/v1"
)

// OwnsVolumesOf reports whether owner is the caller.
func (g Grant) OwnsVolumesOf(owner string) bool { return owner == g.volumeOwner }

// VolumeOwner resolves the owner that a caller has given for a volume. None means the caller.
func (g Grant) VolumeOwner(given string) (string, error) {
	owner := cmp.Or(given, g.volumeOwner)
	if !g.Unlimited && !g.OwnsVolumesOf(owner) {
		return "", g.Deny(fmt.Sprintf("use the volumes of %.80q", owner))
	}
	return owner, nil
}

// setVolumeOwners is for an unlimited caller too, so that a change to its entry does not take its volumes from it.
func (g Grant) setVolumeOwners(group *pb.TaskGroup) (err error) {
	for _, spec := range group.GetTasks() {
		for _, mount := range spec.GetVolumes() {
			if mount.Owner, err = g.VolumeOwner(mount.GetOwner()); err != nil {
				return err
			}
		}
	}
	return nil
}
