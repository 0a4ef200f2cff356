package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// imports bounds those under way, each of which has a list of its archive's files.
var imports = semaphore.NewWeighted(4)

// Import adds the images of an OCI or `docker save` archive, which may be
// compressed. If it holds one image, ref may give that one more name.
func (s *Store) Import(ctx context.Context, file io.Reader, ref string, progress Progress) ([]Image, error) {
	if _, err := parseName(ref); ref != "" && err != nil {
		return nil, err
	}
	if err := imports.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer imports.Release(1)
	work, err := s.workDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	source, err := readArchive(ctx, file, work, func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return s.checkRoom(0)
	})
	if errors.Is(err, ErrNoRoom) {
		return nil, err
	} else if err != nil {
		return nil, errUnreadable(err)
	}
	entries, err := source.index(ctx)
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("it has no image for %s", platforms.DefaultString())
	}
	if err != nil {
		return nil, errUnreadable(err)
	}
	for _, entry := range entries {
		if ref != "" && entry.Digest != entries[0].Digest {
			return nil, runtime.Refuse("the archive has several images, so one name will not do; leave it out")
		}
	}

	var imported []Image
	for _, entry := range entries {
		var names []string
		for _, text := range []string{ref, archiveName(entry)} {
			if name, err := parseName(text); err == nil {
				names = append(names, name.String())
			}
		}
		image, err := ingest{s, source, progress}.run(ctx, entry, names, func() string { return "" })
		if err != nil {
			return imported, fmt.Errorf("cannot import %.100s: %w", entry.Digest, redact.Error(err))
		}
		if last := len(imported) - 1; last >= 0 && imported[last].ID == image.ID { // listed once for each tag
			imported = imported[:last]
		}
		imported = append(imported, image)
	}
	return imported, nil
}

// archiveName is empty for a bare tag, such as "latest", which names no repository.
func archiveName(entry ocispec.Descriptor) string {
	if name := entry.Annotations[images.AnnotationImageName]; name != "" {
		return name
	} else if name := entry.Annotations[ocispec.AnnotationRefName]; strings.ContainsAny(name, "/:") {
		return name
	}
	return ""
}

func errUnreadable(err error) error {
	return runtime.Refuse("cannot read the archive (%w); make one with `docker save` or in the OCI layout", redact.Error(err))
}
