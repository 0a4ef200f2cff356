//go:build windows

package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"tasklet/platform_windows/kernel/files"
	"tasklet/runtime"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/volumes"
)

// setUpSandbox makes and fills a launch's sandbox, if it has one. The owner is always the daemon,
// so it calls share for the sandbox and for each volume, to let the task in.
func setUpSandbox(ctx context.Context, launch runtime.Launch, share func(dir string) error) error {
	if launch.Sandbox == "" {
		return nil
	}
	launch.Enter(runtime.StageSandbox)
	err := makeSandbox(launch.Sandbox, share)
	if err == nil && launch.Group != nil {
		err = shareVolumes(launch, share)
	}
	if err != nil {
		return fmt.Errorf("cannot make the sandbox: %w", err)
	}
	if launch.Fill != nil {
		launch.Enter(runtime.StageFetch)
		if err := launch.Fill(ctx, fetcher.Self); err != nil {
			return err
		}
	}
	if err := volumes.Link(ctx, launch); err != nil {
		return err
	}
	for _, volume := range launch.Volumes {
		if err := share(volume.Source); err != nil {
			return err
		}
	}
	return nil
}

func makeSandbox(dir string, share func(dir string) error) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	if err := share(dir); err != nil {
		return err
	}
	for _, stream := range []string{runtime.Stdout, runtime.Stderr} {
		file, err := files.OpenOutput(filepath.Join(dir, stream))
		if err != nil {
			return err
		}
		_ = file.Close()
	}
	return nil
}

// shareVolumes gives a container only the folders to map them on: a link in a
// mapped folder would lead nowhere.
func shareVolumes(launch runtime.Launch, share func(dir string) error) error {
	for _, volume := range launch.Group.Volumes {
		source := launch.Group.Source(volume)
		place := filepath.Join(launch.Sandbox, volume.Name)
		err := os.MkdirAll(source, 0o777)
		if err == nil {
			err = share(source)
		}
		if err == nil && launch.Container != nil {
			err = os.Mkdir(place, 0o777)
		} else if err == nil {
			err = os.Symlink(source, place)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
