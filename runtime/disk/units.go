package disk

import (
	"context"

	"tasklet/runtime"
)

// OpenFiles is a runtime.Runtime that can see what its units have open.
type OpenFiles interface {
	// Unlinked measures the files on the data folder's file system that a running
	// unit can still write to although they have no name, and so are in no folder's Usage.
	Unlinked(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error)
}

// Quotas is a runtime.Runtime that can have the file system bound what a unit
// writes. Where the data folder's cannot, these calls do nothing.
type Quotas interface {
	// OpenQuota comes before Start. It makes the launch's sandbox, and has that and
	// what its container writes counted together.
	OpenQuota(id runtime.ID, launch runtime.Launch) error
	// SetQuota replaces the limit, or with zero lifts it. Writes are refused a little past
	// the limit, so that a unit that was refused is known by being over it.
	SetQuota(sandbox string, limitBytes int64) error
	// OverQuota gives what the unit uses if that is over its limit, and else zero.
	OverQuota(sandbox string) (usedBytes int64, err error)
	// SweepQuotas lifts the limits that have outlived their files, as after a reboot.
	SweepQuotas() error
}
