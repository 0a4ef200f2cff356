//go:build windows

package containers

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
	"tasklet/runtime/images"
)

// stack is what a container is made of. It is written before the writable layer is made, and again once that is there.
// Of version 1 only Layers is read, and such a container has no shim.
type stack struct {
	Version int `json:"version"`
	// Layers begins with the topmost.
	Layers []images.LayerName `json:"layers"`
	Ready  bool               `json:"ready,omitempty"`
	Shim   shimapi.Container  `json:"shim"`
	// Process is the main one, which an exec takes after. It lacks the launch's variables, which may be secret.
	Process *specs.Process `json:"ociProcess"`
	// Volumes are the image's.
	Volumes []runtime.Mount `json:"volumes,omitempty"`
	// Resources are those that the shim was last given.
	Resources *specs.WindowsResources `json:"resources,omitempty"`
}

const (
	stackVersion = 2
	stackFile    = "stack.json"
)

func readStack(dir string) (s stack, err error) {
	if err = readJSON(filepath.Join(dir, stackFile), &s); err == nil && s.Version > stackVersion {
		err = fmt.Errorf("format %d is not known to this release", s.Version)
	}
	return s, err
}

func (s stack) write(dir string) error { return writeJSON(filepath.Join(dir, stackFile), s) }

func readJSON[T stack | network](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func writeJSON[T stack | network](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, text, 0o600)
}
