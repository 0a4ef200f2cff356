// Package volumes keeps named volumes: folders that outlive tasks and reboots.
// It runs in taskletd, and touches only its own folder and the links to it.
//
// A volume is <dir>/<id>/, with its description in volume.json and its files in
// data/. It gets its name by a rename and loses it by another, so after a crash it
// is whole or absent. Nothing but Remove takes a volume away.
package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"time"

	"github.com/moby/sys/atomicwriter"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/disk"
	"tasklet/runtime/wait"
)

const (
	// MaxVolumes is for a node.
	MaxVolumes = 10_000

	descriptionFile = "volume.json"
	dataDir         = "data"
	// trashPrefix begins the name of a volume that is being made or removed.
	trashPrefix = "trash-"
	version     = 1
)

// Key names a volume. Each owner has names of its own.
type Key struct {
	Name  string `json:"name"`
	Owner string `json:"owner,omitempty"`
}

// ID names the volume's folder, so that no user's text is in a path.
func (k Key) ID() runtime.ID { return runtime.HashID("volume", k.Owner+"\x00"+k.Name) }

// Source is the folder of the volume's files, in the store at dir.
func (k Key) Source(dir string) string { return filepath.Join(dir, string(k.ID()), dataDir) }

// Volume is a stored description.
type Volume struct {
	Version int `json:"version"`
	Key
	CreatedAt time.Time `json:"createdAt"`
}

// Store has a node's volumes.
type Store struct {
	Dir  string
	Disk disk.Disk
	// RemoveLater is given each folder of no use that could not be removed at once.
	RemoveLater func(dir string)

	locks wait.KeyedMutex[Key]
}

func (s *Store) folder(id runtime.ID) string { return filepath.Join(s.Dir, string(id)) }

// IDs lists the volumes without reading their descriptions.
func (s *Store) IDs() ([]runtime.ID, error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []runtime.ID
	for _, entry := range entries {
		if id := runtime.ID(entry.Name()); id.Valid() {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Usage measures a volume's files. A volume that is missing has none.
func (s *Store) Usage(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	used, err := s.Disk.Usage(ctx, filepath.Join(s.folder(id), dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return used, nil
	}
	return used, err
}

// List is sorted by owner and name. With an error it has the volumes that could be read.
func (s *Store) List() ([]Volume, error) {
	ids, err := s.IDs()
	var all []Volume
	for _, id := range ids {
		volume, readErr := s.read(id)
		if readErr == nil {
			all = append(all, volume)
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	slices.SortFunc(all, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Name, b.Name)) })
	return all, err
}

// Get gives fs.ErrNotExist if there is no such volume. One whose description is
// damaged is still found, since its folder is named by its key.
func (s *Store) Get(key Key) (Volume, error) {
	if volume, err := s.read(key.ID()); err == nil {
		return volume, nil
	}
	_, err := os.Lstat(s.folder(key.ID()))
	return Volume{Key: key}, err
}

func (s *Store) read(id runtime.ID) (volume Volume, err error) {
	path := filepath.Join(s.folder(id), descriptionFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return volume, err
	}
	if json.Unmarshal(text, &volume) != nil || volume.Version != version || volume.ID() != id {
		return volume, fmt.Errorf("%s is damaged, or is of a later release", path)
	}
	return volume, nil
}

// Claim makes a volume if there is none, and keeps other claims and Remove from it until release.
func (s *Store) Claim(ctx context.Context, key Key) (release func(), err error) {
	if release, err = s.locks.Lock(ctx, key); err != nil {
		return nil, err
	}
	if _, err = s.Get(key); errors.Is(err, fs.ErrNotExist) {
		err = s.create(key)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (s *Store) create(key Key) error {
	defer crashpoint.Around(crashpoint.WriteFile, descriptionFile)()
	if ids, _ := s.IDs(); len(ids) >= MaxVolumes {
		return fmt.Errorf("the node has its limit of %d volumes; remove some with `taskctl volume rm`", MaxVolumes)
	}
	text, err := json.Marshal(Volume{Version: version, Key: key, CreatedAt: time.Now()})
	if err != nil {
		return err
	}
	draft := s.newTrash()
	defer func() {
		if os.RemoveAll(draft) != nil {
			s.RemoveLater(draft)
		}
	}()
	if err := os.MkdirAll(draft, 0o700); err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(filepath.Join(draft, descriptionFile), text, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, s.folder(key.ID())); err != nil {
		return err
	}
	// A database that syncs its files knows nothing of the folders above them.
	return syncDirs(s.folder(key.ID()), s.Dir, filepath.Dir(s.Dir))
}

func (s *Store) newTrash() string { return filepath.Join(s.Dir, trashPrefix+string(runtime.NewID())) }

// Remove takes a volume away unless mayRemove, which is called while no launch can
// claim the volume, gives an error. It gives fs.ErrNotExist if there is no such volume.
func (s *Store) Remove(ctx context.Context, key Key, mayRemove func() error) error {
	trash := s.newTrash()
	if err := s.discard(ctx, key, trash, mayRemove); err != nil {
		return err
	}
	// Or a power cut could bring the name back, with only some of the files.
	err := syncDirs(s.Dir)
	if err == nil {
		err = s.Disk.RemoveTree(trash)
	}
	if err != nil {
		s.RemoveLater(trash)
	}
	return err
}

func (s *Store) discard(ctx context.Context, key Key, trash string, mayRemove func() error) error {
	release, err := s.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	if err := mayRemove(); err != nil {
		return err
	}
	return os.Rename(s.folder(key.ID()), trash)
}

// Leftovers lists the folders that a crash in Claim or Remove has left. It must
// be called before either of those, whose work under way it would list too.
func (s *Store) Leftovers() []string {
	names, _ := fs.Glob(os.DirFS(s.Dir), trashPrefix+"*")
	var paths []string
	for _, name := range names {
		paths = append(paths, filepath.Join(s.Dir, name))
	}
	return paths
}

// syncDirs makes the names in folders last. Windows has no such call.
func syncDirs(dirs ...string) error {
	if goruntime.GOOS == "windows" {
		return nil
	}
	for _, dir := range dirs {
		file, err := os.Open(dir)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
