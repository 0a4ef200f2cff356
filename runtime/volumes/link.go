package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"tasklet/runtime"
)

// Link gives a launch its volumes where nothing can be mounted in a sandbox, and
// the daemon's user owns every file. A task without an image gets a link to
// each. A container gets the folders to mount them on.
func Link(ctx context.Context, launch runtime.Launch) error {
	for _, volume := range launch.Volumes {
		if err := link(ctx, launch, volume); err != nil {
			return fmt.Errorf("the volume %q: %w", volume.Name, err)
		}
	}
	return nil
}

func link(ctx context.Context, launch runtime.Launch, volume runtime.NamedVolume) error {
	if volume.ReadOnly && launch.Container == nil {
		return errors.New("without an image, a read-only volume needs Linux and a daemon that is root")
	}
	_, release, err := volume.Claim(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := os.MkdirAll(volume.Source, 0o755); err != nil || !filepath.IsLocal(volume.Target) {
		return err
	}
	sandbox, err := os.OpenRoot(launch.Sandbox)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	if launch.Container != nil {
		return sandbox.MkdirAll(volume.Target, 0o755)
	}
	if err := sandbox.MkdirAll(filepath.Dir(volume.Target), 0o755); err != nil {
		return err
	}
	if earlier, _ := sandbox.Readlink(volume.Target); earlier == volume.Source {
		return nil
	}
	// Through the root, Windows would make a link to a file, since the folder is outside it.
	err = os.Symlink(volume.Source, filepath.Join(launch.Sandbox, volume.Target))
	if errors.Is(err, fs.ErrExist) {
		return ErrTargetTaken
	}
	return err
}

// ErrTargetTaken is for a volume that would hide files of the sandbox.
var ErrTargetTaken = errors.New("a URI has put files at its path in the sandbox; give either another path")
