package images

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"tasklet/runtime/crashpoint"
)

// Remove removes an image with all its names. Containers that run on it go on.
func (s *Store) Remove(ref string) (Image, error) { return s.remove(ref, false) }

// Untag is Remove, except that of an image with several tags it removes only
// the one that ref is.
func (s *Store) Untag(ref string) (Image, error) { return s.remove(ref, true) }

func (s *Store) remove(ref string, onlyTag bool) (Image, error) {
	defer s.Collect()
	s.writing.Lock()
	defer s.writing.Unlock()
	image, err := s.Find(ref)
	if err != nil {
		return image, err
	}
	if name, err := parseName(ref); err == nil && onlyTag && len(image.Tags()) > 1 && slices.Contains(image.Tags(), name.String()) {
		return image, s.save(image.without(name.String()))
	}
	defer crashpoint.Around(crashpoint.RemoveFiles, "image")()
	if err := os.Remove(s.file(image.ID)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return image, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.images, image.ID)
	s.reindex()
	s.collectPending = true
	return image, nil
}

// Collect removes the layers that nothing needs any more. It costs nothing
// unless an image has been removed, or a pull has failed.
func (s *Store) Collect() {
	s.mu.Lock()
	due := s.collectPending
	s.mu.Unlock()
	if !due {
		return
	}
	trash, err := s.discardUnneeded()
	if err == nil && trash != "" {
		// A layer must lose its name on disk before any of its files.
		if err = s.config.Layers.FlushNames(s.LayersDir()); err == nil {
			err = s.config.Layers.RemoveAll(trash)
		}
	}
	if err != nil {
		slog.Warn("cannot remove unused layers", "error", err)
		s.requestCollect()
	}
}

func (s *Store) requestCollect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.collectPending = true
}

// discardUnneeded moves the layers that nothing needs to a scratch folder, which it returns.
//
// A layer must not be mounted between the question to the OS and the move. A mount begins by
// leasing the layers of a listed image, and no image is added while this holds s.writing. So a
// layer that was found neither listed nor leased cannot be mounted later.
func (s *Store) discardUnneeded() (trash string, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	s.collectPending = false
	listed := s.listedLayers()
	s.mu.Unlock()
	entries, err := os.ReadDir(s.LayersDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var unneeded []LayerName
	s.mu.Lock()
	for _, entry := range entries {
		name := LayerName(entry.Name())
		if _, ok := listed[name]; !ok && s.leases[name] == 0 {
			unneeded = append(unneeded, name)
		} else if !ok {
			s.collectPending = true
		}
	}
	s.mu.Unlock()
	if len(unneeded) == 0 {
		return "", nil
	}
	// This is asked after the leases, since a pull leaves its files there before it ends its lease.
	partial, err := s.partialLayers()
	unneeded = slices.DeleteFunc(unneeded, func(name LayerName) bool { return partial[name] })
	if err != nil || len(unneeded) == 0 {
		return "", err
	}
	inUse, err := s.config.Layers.InUse()
	if err != nil {
		return "", err
	}
	// No image's file may come back after a power loss, and find its layers gone.
	if err := s.config.Layers.FlushNames(s.indexDir()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if trash, err = s.workDir(); err != nil {
		return "", err
	}
	for _, name := range unneeded {
		if inUse[name] {
			s.requestCollect()
		} else if err := s.discard(name, trash); err != nil {
			return trash, err
		}
	}
	return trash, nil
}

// discard moves one layer away, unless a pull has leased it since it was found unneeded. It takes
// the layer's lock under s.mu, so a pull that leases it later waits for the move, and then makes it
// anew.
func (s *Store) discard(name LayerName, trash string) error {
	s.mu.Lock()
	var release func()
	free := s.leases[name] == 0
	if free {
		release, free = s.naming.TryLock(name)
	}
	s.collectPending = s.collectPending || !free
	s.mu.Unlock()
	if !free {
		return nil
	}
	defer release()
	defer crashpoint.Around(crashpoint.Rename, "unused layer")()
	return os.Rename(s.layerDir(name), filepath.Join(trash, string(name)))
}
