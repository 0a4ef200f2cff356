package runtime

import (
	"context"
	"os"
)

// FileAccess is a runtime whose units have users or file systems of their own.
type FileAccess interface {
	// UseFiles calls use with a folder of a unit. The goroutine that runs use has the
	// rights of the unit's user, and what it makes is that user's. The ID is empty for a unit that has ended.
	UseFiles(ctx context.Context, id ID, place FilePlace, use func(*os.Root) error) error
}

// FilePlace says which of a unit's files are wanted.
type FilePlace struct {
	// Sandbox is the unit's, whose owner is its user. If it is empty, the
	// folder is the root of a running container.
	Sandbox string
	// Volume, if set, is a folder of the host to use in place of the sandbox.
	Volume string
	// Unprivileged is as in Launch. Without it, a container's files can be used whatever their modes.
	Unprivileged bool
}
