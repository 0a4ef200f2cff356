package images

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
)

// touch keeps the time of an image's last use as that of its file.
func (s *Store) touch(id digest.Digest) {
	now := time.Now()
	_ = os.Chtimes(s.file(id), now, now)
}

// Expire removes the images that were last used before cutoff, other than those
// that wanted names. It begins with the oldest, and stops when there is enough room.
// One that was imported stays: it could not be pulled again. So does one of the kubelet's.
func (s *Store) Expire(cutoff time.Time, wanted []string, enough func() bool) (removed int, err error) {
	all := s.List()
	if len(all) == 0 {
		return 0, nil
	}
	mounted, err := s.config.Layers.InUse()
	if err != nil {
		return 0, err
	}
	kept := map[digest.Digest]bool{}
	for _, ref := range wanted {
		if image, err := s.Find(ref); err == nil {
			kept[image.ID] = true
		}
	}
	var expired []digest.Digest
	lastUse := map[digest.Digest]time.Time{}
	for _, image := range all {
		idle := func(layer Layer) bool { return !mounted[layer.Name] }
		if kept[image.ID] || len(image.Layers) > 0 && !slices.ContainsFunc(image.Layers, idle) {
			s.touch(image.ID)
		} else if info, statErr := os.Stat(s.file(image.ID)); statErr == nil && info.ModTime().Before(cutoff) && !image.Imported() && !image.Kubelets {
			expired = append(expired, image.ID)
			lastUse[image.ID] = info.ModTime()
		}
	}
	slices.SortFunc(expired, func(a, b digest.Digest) int { return lastUse[a].Compare(lastUse[b]) })
	for _, id := range expired {
		if enough() {
			break
		}
		if _, removeErr := s.Remove(id.String()); removeErr == nil {
			removed++
		} else if !errors.Is(removeErr, ErrNotFound) {
			err = errors.Join(err, removeErr)
		}
	}
	return removed, err
}
