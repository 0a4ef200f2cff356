//go:build linux

package overlay

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// parallelFlushes lets the file system serve many files with one commit, and the disk with one
// flush of its cache.
const parallelFlushes = 16

// FlushTree returns when all that is in dir is on disk. Nothing else may be writing there.
func FlushTree(dir string) error { return flushTree(context.Background(), dir, true) }

// flushTree returns when the folders in dir, and with withFiles its files, are on disk. It names each
// one, since syncfs would also wait for all that the node's tasks have written.
func flushTree(ctx context.Context, dir string, withFiles bool) error {
	group, ctx := errgroup.WithContext(ctx)
	paths := make(chan string, 64)
	for range parallelFlushes {
		group.Go(func() error {
			for path := range paths {
				if err := flush(path); err != nil {
					return err
				}
			}
			return nil
		})
	}
	send := func(path string) error {
		select {
		case paths <- path:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var walk func(folder string) error
	walk = func(folder string) error {
		if err := send(folder); err != nil {
			return err
		}
		return eachEntry(ctx, folder, func(entry fs.DirEntry) error {
			if entry.IsDir() {
				return walk(filepath.Join(folder, entry.Name()))
			} else if withFiles && entry.Type().IsRegular() {
				return send(filepath.Join(folder, entry.Name()))
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(paths)
		return walk(dir)
	})
	return group.Wait()
}

func flush(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Fsync(fd), unix.Close(fd))
	}
	if err != nil {
		return &fs.PathError{Op: "flush", Path: path, Err: err}
	}
	return nil
}
