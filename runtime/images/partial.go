package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/opencontainers/go-digest"

	"tasklet/runtime/disk"
)

// PartialLifetime is how long the store keeps what an unfinished pull has got.
const PartialLifetime = 24 * time.Hour

// ErrNoRoom means that a pull or an import was stopped before it filled the disk.
var ErrNoRoom = errors.New("the image does not fit on the node's disk")

// partialDir has the files of unfinished pulls. Each is named LAYER or LAYER.SUFFIX, and while there
// is any, that layer is kept although no image lists it.
func (s *Store) partialDir() string { return filepath.Join(s.config.Dir, "partial") }

func layerOfPartial(entry fs.DirEntry) LayerName {
	name, _, _ := strings.Cut(entry.Name(), ".")
	return LayerName(name)
}

// beginPartial sees that the layer will outlast a failure of its pull, and returns the path for its blob.
func (s *Store) beginPartial(job layerJob, origin string) (string, error) {
	if err := s.makeDirs(); err != nil {
		return "", err
	}
	marker := filepath.Join(s.partialDir(), string(job.name))
	suffix := digest.FromString(fmt.Sprint(origin, " ", job.blob.Digest, " ", job.blob.Size)).Encoded()[:32]
	return marker + "." + suffix, os.WriteFile(marker, nil, 0o600)
}

// partialLayers fails rather than let a collection take what it could not ask about.
func (s *Store) partialLayers() (map[LayerName]bool, error) {
	entries, err := os.ReadDir(s.partialDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	layers := map[LayerName]bool{}
	for _, entry := range entries {
		layers[layerOfPartial(entry)] = true
	}
	return layers, nil
}

func (s *Store) removePartial(unwanted func(fs.DirEntry) bool) (removed int) {
	entries, _ := os.ReadDir(s.partialDir())
	for _, entry := range entries {
		if unwanted(entry) && os.Remove(filepath.Join(s.partialDir(), entry.Name())) == nil {
			removed++
		}
	}
	return removed
}

// dropPartial is for layers that an image now lists, or that there is no room for.
func (s *Store) dropPartial(layers []Layer) {
	s.removePartial(func(entry fs.DirEntry) bool {
		return slices.ContainsFunc(layers, func(layer Layer) bool { return layer.Name == layerOfPartial(entry) })
	})
}

// ExpirePartial removes what unfinished pulls got before cutoff, unless a pull is using it.
func (s *Store) ExpirePartial(cutoff time.Time) {
	s.mu.Lock()
	listed := s.listedLayers()
	s.mu.Unlock()
	removed := s.removePartial(func(entry fs.DirEntry) bool {
		info, err := entry.Info()
		s.mu.Lock()
		defer s.mu.Unlock()
		_, isListed := listed[layerOfPartial(entry)] // A crash came between the image's file and dropPartial.
		return err == nil && s.leases[layerOfPartial(entry)] == 0 && (isListed || info.ModTime().Before(cutoff))
	})
	if removed > 0 {
		s.requestCollect()
	}
	s.Collect()
}

// checkRoom fails if so many more bytes would bring the disk near its floor, at which the node
// begins to end tasks.
func (s *Store) checkRoom(bytes int64) error {
	space, err := s.config.Disk.Space(s.config.Dir)
	if err != nil {
		return err
	}
	keptBytes := 2 * space.Margins(disk.Bytes).Floor
	keptInodes := 2 * space.Margins(disk.Inodes).Floor
	switch {
	case space.Total.Bytes > 0 && int64(space.Free.Bytes)-keptBytes < bytes:
		return fmt.Errorf("%w, of which %s stay free for running tasks; remove images or other files", ErrNoRoom, units.BytesSize(float64(keptBytes)))
	case int64(space.Free.Inodes) < keptInodes:
		return fmt.Errorf("%w, of which %d inodes stay free for running tasks; remove images or other files", ErrNoRoom, keptInodes)
	}
	return nil
}
