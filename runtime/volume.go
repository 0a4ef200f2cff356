package runtime

import "context"

// NamedVolume gives a unit a folder that outlives it.
type NamedVolume struct {
	// Name is for messages.
	Name string
	// Source is the folder on the host. The first unit to have the volume makes
	// it. Only the daemon can pass through its parent.
	Source string
	// Target is a relative path in the sandbox, or an absolute path in a container.
	Target   string
	ReadOnly bool

	// Claim makes the parent of Source if that is missing, and keeps other launches
	// from the volume until release is called. Only a Launch for Start has it.
	Claim func(ctx context.Context) (others VolumeUsers, release func(), err error)
}

// VolumeUsers describes the other live units that have a volume.
type VolumeUsers struct {
	// Writer is true if any that is running may write to it.
	Writer bool
	// DynamicUser is the one that they share, if any has one.
	DynamicUser UserID
}
