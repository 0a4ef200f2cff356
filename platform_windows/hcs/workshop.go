//go:build windows

package hcs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim"
	"github.com/moby/sys/atomicwriter"

	"tasklet/platform_windows/files"
	"tasklet/runtime"
	"tasklet/runtime/images"
)

// Workshop makes and removes containers. Each is a compute system named by the
// owner and its unit, and a folder with its writable layer.
type Workshop struct {
	Service Service
	Owner   string
	Dir     string
	Images  *images.Store
}

// stack is what a container is made of. It is written before anything is
// mounted, and again with the volume.
type stack struct {
	Version int `json:"version"`
	// Layers begins with the topmost.
	Layers []images.LayerName `json:"layers"`
	Volume string             `json:"volume,omitempty"`
	// Process is the main one, which an exec takes after. It lacks the launch's
	// variables, which may be secret.
	Process *hcsshim.ProcessConfig `json:"process"`
	Caps    caps                   `json:"caps,omitzero"`
}

const (
	stackVersion = 1
	stackFile    = "stack.json"
)

func readStack(dir string) (s stack, err error) {
	text, err := os.ReadFile(filepath.Join(dir, stackFile))
	if err = cmp.Or(err, json.Unmarshal(text, &s)); err == nil && s.Version != stackVersion {
		err = fmt.Errorf("format %d is not known to this release", s.Version)
	}
	return s, err
}

func (s stack) write(dir string) error {
	text, err := json.Marshal(s)
	return cmp.Or(err, os.MkdirAll(dir, 0o700), atomicwriter.WriteFile(filepath.Join(dir, stackFile), text, 0o600))
}

func (w Workshop) dir(id runtime.ID) string { return filepath.Join(w.Dir, string(id)) }

// scratch has the unit's name, for HCS tells layers apart by their folders' last names.
func (w Workshop) scratch(id runtime.ID) string { return filepath.Join(w.dir(id), string(id)) }

// System names a unit's compute system.
func (w Workshop) System(id runtime.ID) string { return w.Owner + "-" + string(id) }

func (w Workshop) parents(s stack) (dirs []string) {
	for _, name := range s.Layers {
		dirs = append(dirs, filepath.Join(w.Images.LayersDir(), string(name)))
	}
	return dirs
}

// List names each unit that has a folder or a compute system, with true if that runs.
func (w Workshop) List() map[runtime.ID]bool {
	found := map[runtime.ID]bool{}
	if w.Service.Check() != nil {
		return found
	}
	entries, _ := os.ReadDir(w.Dir)
	for _, entry := range entries {
		if id := runtime.ID(entry.Name()); id.Valid() {
			found[id] = false
		}
	}
	systems, err := w.Service.List(w.Owner)
	if err != nil {
		slog.Warn("cannot list the containers of HCS", "error", err) // which must not keep other tasks from being found
	}
	for _, system := range systems {
		if id := runtime.ID(strings.TrimPrefix(system.ID, w.Owner+"-")); id.Valid() {
			found[id] = !system.Stopped
		}
	}
	return found
}

// Prepare mounts a container's files, unless that is done.
func (w Workshop) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	_, err := w.prepare(ctx, id, launch)
	return err
}

func (w Workshop) prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (stack, error) {
	if err := cmp.Or(w.Service.Check(), checkLaunch(launch)); err != nil {
		return stack{}, err
	}
	if s, err := readStack(w.dir(id)); err == nil && s.Volume != "" {
		return s, nil
	}
	launch.Enter(runtime.StageImage)
	image, release, err := w.Images.Obtain(ctx, launch.Container.Image, launch.Container.Pull)
	if err != nil {
		return stack{}, err
	}
	defer release()
	s := stack{Version: stackVersion, Caps: capsOf(launch.Limits)}
	for _, layer := range slices.Backward(image.Layers) {
		s.Layers = append(s.Layers, layer.Name)
	}
	if s.Process, err = processConfig(launch, image.Config); err != nil {
		return s, err
	}
	if err := cmp.Or(w.removeScratch(id), s.write(w.dir(id))); err != nil {
		return s, err
	}
	if s.Volume, err = w.Service.MountScratch(w.scratch(id), w.parents(s)); err != nil {
		return s, fmt.Errorf("cannot mount the image: %w", err)
	}
	return s, s.write(w.dir(id))
}

// Boot starts a container's compute system afresh, and returns the process to run in it.
func (w Workshop) Boot(ctx context.Context, id runtime.ID, launch runtime.Launch) (*hcsshim.ProcessConfig, error) {
	s, err := w.prepare(ctx, id, launch)
	if err != nil {
		return nil, err
	}
	config, err := systemConfig(launch)
	if err != nil {
		return nil, err
	}
	config.Name, config.Owner, config.VolumePath, config.LayerFolderPath = w.System(id), w.Owner, s.Volume, w.scratch(id)
	for _, dir := range w.parents(s) {
		layerID, err := w.Service.LayerID(filepath.Base(dir))
		if err != nil {
			return nil, err
		}
		config.Layers = append(config.Layers, hcsshim.Layer{ID: layerID, Path: dir})
	}
	// One that an interrupted start left has run nothing of the task's.
	if err := w.Terminate(ctx, id); err != nil {
		return nil, err
	}
	system, err := w.Service.Create(w.System(id), config)
	if err != nil {
		return nil, fmt.Errorf("cannot make the container: %w; its image must be built for this version of Windows", err)
	}
	defer system.Close()
	if err := system.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the container: %w", err)
	}
	return s.Process, nil
}

// Remove removes whatever there is of a container.
func (w Workshop) Remove(ctx context.Context, id runtime.ID) error {
	if w.Service.Check() != nil {
		return nil
	}
	if err := w.Terminate(ctx, id); err != nil {
		return err
	}
	if err := w.removeScratch(id); err != nil {
		return err
	}
	defer w.Images.Collect()
	return os.RemoveAll(w.dir(id))
}

func (w Workshop) removeScratch(id runtime.ID) error {
	if _, err := os.Stat(w.scratch(id)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// Unmounting fails for what was never mounted, so it matters only if the rest fails.
	unmountErr := w.Service.UnmountScratch(w.scratch(id))
	if err := w.Service.DestroyLayer(w.scratch(id)); err != nil {
		return errors.Join(unmountErr, err)
	}
	return nil
}

// Footprint is the size of the writable layer's disk file.
func (w Workshop) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return files.Disk.Usage(ctx, w.scratch(id))
}
