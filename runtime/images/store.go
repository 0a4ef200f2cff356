// Package images pulls, imports and stores container images. It runs in taskletd.
// It writes only in the store's folder, reads the registries' configuration, runs the node's
// credential helpers, and connects to registries. Unpacking and mounting are the platform's, behind Layers.
//
// The store has no database:
//
//	index/ID.json   an image's names, configuration and list of layers
//	layers/NAME/    a layer's files
//	partial/        what unfinished pulls have got, kept for a day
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
	"tasklet/runtime/redact"
	"tasklet/runtime/wait"
)

// ErrNotFound means that neither the store nor, in a pull, the registry has an image.
var ErrNotFound = errors.New("no such image")

// Layers is how an OS keeps layers.
type Layers interface {
	// Unpack writes a tar stream to its destination, and returns when all of that is on disk. It
	// may wait for the parents before its first read and after its last, but not in between.
	Unpack(ctx context.Context, into Destination, tar io.Reader) error
	// FlushNames returns when the list of a folder's entries is on disk.
	FlushNames(dir string) error
	// RemoveAll removes a folder, which may have layers directly in it.
	RemoveAll(dir string) error
	// InUse asks the OS which layers containers run on.
	InUse() (map[LayerName]bool, error)
}

// Destination is where a layer is unpacked.
type Destination struct {
	// Dir is the empty folder for its files. It is in Scratch, the rest of which is removed afterwards.
	Dir, Scratch string
	// Parents are the layers beneath, with the nearest first. They are there once AwaitParents has succeeded.
	Parents      []string
	AwaitParents func() error
	// CheckRoom fails if the disk is nearly full. Reading the stream checks that too.
	CheckRoom func() error
}

// Config describes a store.
type Config struct {
	Dir    string
	Layers Layers
	Disk   disk.Disk
	// RegistryConfigDir has a folder with a hosts.toml for each registry that needs one.
	RegistryConfigDir string
	// DockerConfigDir has a config.json with the node's own logins, which serve every pull.
	DockerConfigDir string
	// StallTimeout is how long a download from a registry may make no progress.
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
	// leases counts the pulls and mounts under way that need a layer. A lease keeps the layer from
	// being collected while neither an image nor a mount does.
	leases map[LayerName]int
	// naming locks a layer while it is looked for, named or discarded, so that no pull takes it for
	// present just as it is moved away.
	naming wait.KeyedMutex[LayerName]
	// making locks each attempt at a layer, and racers can end it.
	making wait.KeyedMutex[layerWork]
	racers map[layerWork]context.CancelFunc
	// collectPending is true if there may be a layer that no image lists: an image was removed, a
	// pull failed, or the last collection had to leave one that was in use.
	collectPending bool

	silentMirrors silentMirrors
}

// Open lists the store. An image that is not whole is left out, and can be pulled again.
func Open(config Config) *Store {
	log.L.Logger.SetOutput(io.Discard) // containerd's packages log what they also return, or what is no fault
	s := &Store{config: config, images: map[digest.Digest]Image{}, leases: map[LayerName]int{}, racers: map[layerWork]context.CancelFunc{}}
	entries, err := os.ReadDir(s.indexDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot list the images", "error", err)
	}
	for _, entry := range entries {
		path := filepath.Join(s.indexDir(), entry.Name())
		if strings.HasPrefix(entry.Name(), ".tmp-") { // a crash in save left it
			_ = os.Remove(path)
		} else if filepath.Ext(path) == ".json" && !strings.HasPrefix(entry.Name(), ".") {
			if err := s.load(path); err != nil {
				slog.Warn("an image is damaged; pull it again", "file", path, "error", err)
			}
		}
	}
	s.reindex()
	// A crash may have left layers that no image lists. But if the index could not be read, every
	// layer would look like one, so nothing is collected.
	s.collectPending = err == nil || errors.Is(err, fs.ErrNotExist)
	// The leftovers are listed before Open returns, so that the work of a new pull is not among
	// them. They can be large, and are removed in the background.
	leftovers, _ := os.ReadDir(s.tmpDir())
	go func() {
		for _, entry := range leftovers {
			_ = config.Layers.RemoveAll(filepath.Join(s.tmpDir(), entry.Name()))
		}
		s.ExpirePartial(time.Now().Add(-PartialLifetime))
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
			s.byName[name] = id
			if taken {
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

// makeDirs closes the store to all but us: layers hold set-user-ID programs.
func (s *Store) makeDirs() error {
	for _, dir := range []string{s.indexDir(), s.LayersDir(), s.partialDir(), s.tmpDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) workDir() (string, error) {
	if err := s.makeDirs(); err != nil {
		return "", err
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
		return Image{}, fmt.Errorf("%w on this node: %.200q", ErrNotFound, redact.ImageName(ref))
	}
	return matches[0], nil
}

// lease keeps layers from being collected until release is called. The caller holds s.mu, and must
// not hold it for release.
func (s *Store) lease(layers []Layer) (release func()) {
	for _, layer := range layers {
		s.leases[layer.Name]++
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, layer := range layers {
			s.leases[layer.Name]--
			if s.leases[layer.Name] == 0 {
				delete(s.leases, layer.Name)
			}
		}
	}
}

// add lists an image whose layers are on disk, under more names. An image that had one of the names
// is saved without it afterwards. A crash between the two leaves the name in both files, and
// reindex gives it to the later. reader is the framework whose credentials it took to pull the image,
// or empty if it is open to all.
func (s *Store) add(image Image, names []string, reader string) (Image, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	known, isKnown := s.images[image.ID]
	image.Names = map[string]time.Time{}
	maps.Copy(image.Names, known.Names)
	image.Kubelets = known.Kubelets
	if isKnown {
		image.Readers = known.readersWith(reader)
	} else if reader != "" {
		image.Readers = []string{reader}
	}
	var formerOwners []digest.Digest
	for _, name := range names {
		if owner := s.byName[name]; owner != image.ID {
			image.Names[name] = time.Now().Round(0)
			if before := s.images[owner].Names[name]; !image.Names[name].After(before) { // the clock was set back
				image.Names[name] = before.Add(time.Nanosecond)
			}
			formerOwners = append(formerOwners, owner)
		}
	}
	s.mu.Unlock()
	if isKnown && len(formerOwners) == 0 && slices.Equal(image.Readers, known.Readers) {
		s.touch(image.ID)
		return known, nil
	}
	if err := s.save(image); err != nil {
		return image, err
	}
	for _, id := range formerOwners {
		if former, err := s.Find(string(id)); err == nil {
			if err := s.save(former); err != nil {
				return image, err
			}
		}
	}
	return image, nil
}

// save writes an image's file, and only then shows the image in memory. The caller holds s.writing.
func (s *Store) save(image Image) error {
	defer crashpoint.Around(crashpoint.WriteFile, "image")()
	text, err := json.Marshal(image)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.indexDir(), 0o700); err != nil { // An image without layers has needed no folder yet.
		return err
	}
	if err := atomicwriter.WriteFile(s.file(image.ID), text, 0o600); err != nil {
		return err
	}
	if err := s.config.Layers.FlushNames(s.indexDir()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images[image.ID] = image
	s.reindex()
	return nil
}
