//go:build windows

package containers

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"tasklet/runtime/images"
)

// Layers implements images.Layers.
type Layers struct {
	Service Service
	// ContainersDir is that of the Manager.
	ContainersDir string
}

// Unpack implements images.Layers.
func (l Layers) Unpack(ctx context.Context, into images.Destination, tar io.Reader) error {
	if err := l.Service.Check(); err != nil {
		return err
	} else if err := into.AwaitParents(); err != nil {
		return err
	}
	if err := l.Service.ImportLayer(ctx, into.Dir, into.Parents, tar); err != nil {
		return err
	}
	return l.Service.FlushVolume(filepath.VolumeName(into.Dir))
}

// FlushNames implements images.Layers.
func (Layers) FlushNames(dir string) error { return flush(dir) }

func flush(path string) error {
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(windows.StringToUTF16Ptr(path), windows.GENERIC_WRITE, share, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err == nil {
		err = errors.Join(windows.FlushFileBuffers(handle), windows.Close(handle))
	}
	if err != nil {
		return &fs.PathError{Op: "flush", Path: path, Err: err}
	}
	return nil
}

// RemoveAll implements images.Layers. A layer's files have owners and rights that only HCS gets past.
func (l Layers) RemoveAll(dir string) error {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() && l.Service.Check() == nil {
			_ = l.Service.DestroyLayer(filepath.Join(dir, entry.Name())) // it may be a plain folder
		}
	}
	return os.RemoveAll(dir)
}

// InUse implements images.Layers. HCS does not tell, so each container has a file that does.
func (l Layers) InUse() (map[images.LayerName]bool, error) {
	used := map[images.LayerName]bool{}
	entries, err := os.ReadDir(l.ContainersDir)
	if errors.Is(err, fs.ErrNotExist) {
		return used, nil
	}
	for _, entry := range entries {
		stack, _ := readStack(filepath.Join(l.ContainersDir, entry.Name()))
		for _, name := range stack.Layers {
			used[name] = true
		}
	}
	return used, err
}
