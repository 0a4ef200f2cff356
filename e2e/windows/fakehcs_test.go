//go:build windows

package windows

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Microsoft/hcsshim"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"tasklet/runtime"
	"tasklet/runtime/wait"
)

// fakeHCS stands in for the Host Compute Service and the Host Network Service. As with the real
// ones, its state is outside the caller: it is in files, which the stand-in for the shim shares.
//
//   - A compute system ends with the shim that made it.
//   - A layer's ID is its directory's name at its import, and a layer that has another name is useless.
//   - A layer cannot be destroyed while it is mounted, nor unmounted while a system runs on it.
//   - A namespace cannot be removed while it has an endpoint.
type fakeHCS struct{ root string }

const (
	mountedTag = "mounted"
	layerIDTag = "id"
)

// fakeHCS is that of the instance. Its files are beside the instance's, since they have secrets.
func (in instance) fakeHCS() fakeHCS { return fakeHCS{in.dir + ".hcs"} }

func (f fakeHCS) path(names ...string) string { return filepath.Join(f.root, filepath.Join(names...)) }

func (f fakeHCS) names(dir string) (names []string) {
	entries, _ := os.ReadDir(f.path(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o700)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// fakeSystem is a compute system.
type fakeSystem struct {
	ID, Owner, Scratch string
	// Holder is the PID of the process without which it ends.
	Holder int
}

func (f fakeHCS) addSystem(s fakeSystem) error {
	text, _ := json.Marshal(s)
	return writeFile(f.path("systems", s.ID), text)
}

func (f fakeHCS) systems() (all []fakeSystem) {
	for _, name := range f.names("systems") {
		var s fakeSystem
		if json.Unmarshal([]byte(contents(f.path("systems", name))), &s) == nil && alive(s.Holder) {
			all = append(all, s)
		}
	}
	return all
}

func (fakeHCS) Check() error             { return nil }
func (fakeHCS) FlushVolume(string) error { return nil }

func (f fakeHCS) List() (list []hcsshim.ContainerProperties, _ error) {
	for _, s := range f.systems() {
		list = append(list, hcsshim.ContainerProperties{ID: s.ID, Owner: s.Owner})
	}
	return list, nil
}

func (f fakeHCS) Shutdown(id string) error { return writeFile(f.path("shutdowns", id), nil) }

// Terminate waits for whoever is listing the systems, since Windows removes no file that is being read.
func (f fakeHCS) Terminate(ctx context.Context, id string) (err error) {
	wait.Poll(ctx, func() bool {
		err = os.RemoveAll(f.path("systems", id))
		return !errors.Is(err, windows.ERROR_SHARING_VIOLATION)
	})
	return err
}

// ImportLayer takes what is under Files, as Windows layers have it.
func (fakeHCS) ImportLayer(_ context.Context, dir string, parents []string, layer io.Reader) error {
	if slices.ContainsFunc(parents, func(parent string) bool { return !exists(parent) }) {
		return fs.ErrNotExist
	}
	for entries := tar.NewReader(layer); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return writeFile(filepath.Join(dir, layerIDTag), []byte(filepath.Base(dir)))
		} else if err != nil || !strings.HasPrefix(header.Name, "Files/") {
			return cmp.Or(err, errors.New("not a Windows layer"))
		}
		content, err := io.ReadAll(entries)
		if err != nil {
			return err
		}
		if err := writeFile(filepath.Join(dir, header.Name), content); err != nil {
			return err
		}
	}
}

func (fakeHCS) MakeScratch(dir string, parents []string, _ int64) error {
	for _, parent := range parents {
		if contents(filepath.Join(parent, layerIDTag)) != filepath.Base(parent) {
			return errors.New("a layer has been renamed since its import")
		}
	}
	return os.Mkdir(dir, 0o700)
}

func (f fakeHCS) UnmountScratch(dir string) error {
	if slices.ContainsFunc(f.systems(), func(s fakeSystem) bool { return s.Scratch == dir }) {
		return windows.ERROR_SHARING_VIOLATION
	}
	return os.Remove(filepath.Join(dir, mountedTag))
}

func (fakeHCS) DestroyLayer(dir string) error {
	if exists(filepath.Join(dir, mountedTag)) {
		return windows.ERROR_SHARING_VIOLATION
	}
	return os.RemoveAll(dir)
}

func (f fakeHCS) NewNamespace() (string, error) {
	id := uuid.NewString()
	return id, os.MkdirAll(f.path("namespaces", id), 0o700)
}

func (f fakeHCS) RemoveNamespace(id string) error {
	if err := os.Remove(f.path("namespaces", id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f fakeHCS) Interfaces(namespace string) (interfaces []runtime.Interface, _ error) {
	for _, endpoint := range f.names(filepath.Join("namespaces", namespace)) {
		interfaces = append(interfaces, runtime.Interface{Name: endpoint, Received: runtime.Traffic{Bytes: 7}})
	}
	return interfaces, nil
}

// Tests poll the list of systems while those end.
func TestTheFakeEndsASystemThatIsBeingListed(t *testing.T) {
	hcs := fakeHCS{root: t.TempDir()}
	require.NoError(t, hcs.addSystem(fakeSystem{ID: "one", Holder: os.Getpid()}))
	reader, err := os.Open(hcs.path("systems", "one"))
	require.NoError(t, err)
	time.AfterFunc(50*time.Millisecond, func() { _ = reader.Close() })
	require.NoError(t, hcs.Terminate(t.Context(), "one"))
	require.Empty(t, hcs.systems())
}
