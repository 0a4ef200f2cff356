// Package images stores container images, with no database:
//
//	index/ID.json   an image's names, configuration and list of layers
//	layers/NAME/    a layer's files
//	tmp/            work under way, removed at each start
//
// A layer is on disk before it gets its name, and an image's file is written
// last and removed first. So after any crash an image is whole or absent.
package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/log"
	"github.com/moby/sys/atomicwriter"
	"github.com/opencontainers/go-digest"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/disk"
	"tasklet/runtime/wait"
)

// ErrNotFound means that neither the store nor, in a pull, the registry has an image.
var ErrNotFound = errors.New("no such image")

// Layers is how an OS keeps layers.
type Layers interface {
	// Unpack writes a tar stream to the empty folder dir and nowhere else.
	Unpack(ctx context.Context, dir string, parents Parents, tar io.Reader) error
	// Flush returns when all that is beneath dir is on disk, and FlushNames
	// when the list of its entries is.
	Flush(dir string) error
	FlushNames(dir string) error
	// RemoveAll removes a folder, which may have layers directly in it.
	RemoveAll(dir string) error
	// InUse asks the OS which layers containers run on.
	InUse() (map[LayerName]bool, error)
}

// Parents are the layers beneath one, which may still be in the making.
type Parents struct {
	// Dirs has the nearest first. They are there once Await has succeeded.
	Dirs  []string
	Await func() error
}

// Config describes a store.
type Config struct {
	Dir    string
	Layers Layers
	Disk   disk.Disk
	// RegistryConfigDir has a folder with a hosts.toml for each registry that needs one.
	RegistryConfigDir string
	// StallTimeout is how long a registry may send less than a byte a second.
	StallTimeout time.Duration
}

// Store is the images of one node.
type Store struct {
	config Config

	// writing orders the changes to the index and the removals of layers. It is
	// taken before mu.
	writing sync.Mutex

	mu     sync.Mutex
	images map[digest.Digest]Image
	byName map[string]digest.Digest
	// leases counts the pulls and mounts under way that need a layer.
	leases map[LayerName]int
	// building has the layers being made or discarded.
	building wait.Turns[LayerName]
	// spared is true if a layer of no image was still needed at the last collection.
	spared bool
}

// Open lists the store. An image that is not whole is left out, and can be pulled again.
func Open(config Config) *Store {
	log.L.Logger.SetOutput(io.Discard) // containerd's packages log what they also return, or what is no fault
	s := &Store{config: config, images: map[digest.Digest]Image{}, leases: map[LayerName]int{}}
	entries, err := os.ReadDir(s.indexDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot list the images", "error", err)
	}
	for _, entry := range entries {
		if path := filepath.Join(s.indexDir(), entry.Name()); strings.HasPrefix(entry.Name(), ".tmp-") { // a crash in save left it
			_ = os.Remove(path)
		} else if filepath.Ext(path) == ".json" && !strings.HasPrefix(entry.Name(), ".") {
			if err := s.load(path); err != nil {
				slog.Warn("an image is damaged; pull it again", "file", path, "error", err)
			}
		}
	}
	s.reindex()
	s.spared = err == nil || errors.Is(err, fs.ErrNotExist)
	debris, _ := os.ReadDir(s.tmpDir())
	go func() {
		for _, entry := range debris {
			_ = config.Layers.RemoveAll(filepath.Join(s.tmpDir(), entry.Name()))
		}
		s.Collect()
	}()
	return s
}

func (s *Store) load(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	image, err := decode(text)
	if err != nil {
		return err
	}
	for _, layer := range image.Layers {
		if _, err := os.Stat(s.layerDir(layer.Name)); err != nil {
			return errors.Join(err, os.Remove(path))
		}
	}
	s.images[image.ID] = image
	return nil
}

// reindex gives each name to the image that got it last. It needs s.mu.
func (s *Store) reindex() {
	s.byName = map[string]digest.Digest{}
	for _, id := range slices.Sorted(maps.Keys(s.images)) {
		for name, given := range s.images[id].Names {
			rival, taken := s.byName[name]
			if taken && s.images[rival].Names[name].After(given) {
				s.images[id] = s.images[id].without(name)
				continue
			}
			if s.byName[name] = id; taken {
				s.images[rival] = s.images[rival].without(name)
			}
		}
	}
}

// LayersDir holds a folder for each layer, under its name.
func (s *Store) LayersDir() string { return filepath.Join(s.config.Dir, "layers") }

func (s *Store) layerDir(name LayerName) string { return filepath.Join(s.LayersDir(), string(name)) }
func (s *Store) indexDir() string               { return filepath.Join(s.config.Dir, "index") }
func (s *Store) tmpDir() string                 { return filepath.Join(s.config.Dir, "tmp") }

func (s *Store) file(id digest.Digest) string {
	return filepath.Join(s.indexDir(), id.Encoded()+".json")
}

// workDir is closed to all but us, like the whole store: layers hold set-user-ID programs.
func (s *Store) workDir() (string, error) {
	for _, dir := range []string{s.indexDir(), s.LayersDir(), s.tmpDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(s.tmpDir(), "")
}

// List is in the order of IDs.
func (s *Store) List() []Image {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.images), func(a, b Image) int { return cmp.Compare(a.ID, b.ID) })
}

// Usage counts each layer once.
func (s *Store) Usage() (total runtime.DiskUsage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, usage := range s.listedLayers() {
		total.Bytes += usage.Bytes
		total.Inodes += usage.Inodes
	}
	return total
}

// listedLayers needs s.mu.
func (s *Store) listedLayers() map[LayerName]runtime.DiskUsage {
	layers := map[LayerName]runtime.DiskUsage{}
	for _, image := range s.images {
		for _, layer := range image.Layers {
			layers[layer.Name] = layer.DiskUsage
		}
	}
	return layers
}

// Find takes a name, an ID, or the beginning of only one ID.
func (s *Store) Find(ref string) (Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(ref)
}

func (s *Store) find(ref string) (Image, error) {
	if image, ok := s.images[digest.Digest(ref)]; ok {
		return image, nil
	}
	if name, err := parseName(ref); err == nil && s.byName[name.String()] != "" {
		return s.images[s.byName[name.String()]], nil
	}
	// A shorter beginning could be a name, such as "db" or "cafe".
	const shortestPrefix = 8
	var matches []Image
	for id, image := range s.images {
		if prefix := strings.TrimPrefix(ref, "sha256:"); len(prefix) >= shortestPrefix && strings.HasPrefix(id.Encoded(), prefix) {
			matches = append(matches, image)
		}
	}
	if len(matches) != 1 {
		return Image{}, fmt.Errorf("%w on this node: %.200q", ErrNotFound, ref)
	}
	return matches[0], nil
}

// lease needs s.mu.
func (s *Store) lease(layers []Layer) (release func()) {
	for _, layer := range layers {
		s.leases[layer.Name]++
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, layer := range layers {
			if s.leases[layer.Name]--; s.leases[layer.Name] == 0 {
				delete(s.leases, layer.Name)
			}
		}
	}
}

// add lists an image whose layers are on disk, under more names.
func (s *Store) add(image Image, names []string) (Image, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	known, isKnown := s.images[image.ID]
	image.Names = map[string]time.Time{}
	maps.Copy(image.Names, known.Names)
	var losers []digest.Digest
	for _, name := range names {
		if owner := s.byName[name]; owner != image.ID {
			image.Names[name] = time.Now().Round(0)
			if before := s.images[owner].Names[name]; !image.Names[name].After(before) { // the clock was set back
				image.Names[name] = before.Add(time.Nanosecond)
			}
			losers = append(losers, owner)
		}
	}
	s.mu.Unlock()
	if isKnown && len(losers) == 0 {
		s.touch(image.ID)
		return known, nil
	}
	if err := s.save(image); err != nil {
		return image, err
	}
	for _, id := range losers {
		if loser, err := s.Find(string(id)); err == nil {
			if err := s.save(loser); err != nil {
				return image, err
			}
		}
	}
	return image, nil
}

// save needs s.writing.
func (s *Store) save(image Image) error {
	defer crashpoint.Around(crashpoint.WriteFile, "image")()
	text, err := json.Marshal(image)
	if err != nil {
		return err
	}
	if err := cmp.Or(atomicwriter.WriteFile(s.file(image.ID), text, 0o600), s.config.Layers.FlushNames(s.indexDir())); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images[image.ID] = image
	s.reindex()
	return nil
}
