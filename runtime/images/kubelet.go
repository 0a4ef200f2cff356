package images

import "github.com/opencontainers/go-digest"

// LeaveToKubelet spares an image from Expire for good. The kubelet collects images by
// rules of its own, and counts on those that it has kept, as at a boot with no registry in reach.
func (s *Store) LeaveToKubelet(id digest.Digest) error {
	if image, err := s.Find(id.String()); err != nil || image.Kubelets {
		return nil // An image that is gone needs no sparing.
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	image, found := s.images[id]
	s.mu.Unlock()
	if !found {
		return nil
	}
	image.Kubelets = true
	return s.save(image)
}

// Imported reports whether the image came from an archive, and so could not be pulled again.
func (i Image) Imported() bool { return len(i.Digests()) == 0 }
