package view

import (
	"time"

	pb "tasklet/api/tasklet/v1"
)

// Volume is a named volume.
type Volume struct {
	Name      string       `json:"name"`
	Owner     string       `json:"owner,omitempty"`
	Path      string       `json:"path"`
	CreatedAt time.Time    `json:"createdAt,omitzero"`
	UsedBy    []VolumeUser `json:"usedBy"`
	// SizeBytes is nil if the volume was not measured.
	SizeBytes *uint64 `json:"sizeBytes,omitempty"`
}

// VolumeUser is a live task that has a volume.
type VolumeUser struct {
	ID        string `json:"id"`
	Framework string `json:"framework"`
}

// OfVolume converts all but the size.
func OfVolume(v *pb.NamedVolume) Volume {
	view := Volume{Name: v.GetName(), Owner: v.GetOwner(), Path: v.GetPath(), CreatedAt: Time(v.GetCreateTime()), UsedBy: []VolumeUser{}}
	for _, user := range v.GetUsedBy() {
		view.UsedBy = append(view.UsedBy, VolumeUser{ID: user.GetTaskId(), Framework: user.GetFrameworkId()})
	}
	return view
}

// TaskIDs names the tasks that have the volume.
func (v Volume) TaskIDs() (ids []string) {
	for _, user := range v.UsedBy {
		ids = append(ids, user.ID)
	}
	return ids
}
