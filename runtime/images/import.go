package images

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"tasklet/runtime"
)

// Import adds the images of an OCI or `docker save` archive, which may be
// compressed. If it holds one image, ref may give that one more name.
func (s *Store) Import(ctx context.Context, file io.Reader, ref string, progress Progress) ([]Image, error) {
	if _, err := parseName(ref); ref != "" && err != nil {
		return nil, err
	}
	work, err := s.workDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	source, entries, err := openArchive(ctx, file, work)
	if err != nil {
		return nil, runtime.Refuse("cannot read the archive (%w); make one with `docker save` or in the OCI layout", err)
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
		image, err := ingest{s, source, progress}.run(ctx, entry, names)
		if err != nil {
			return imported, fmt.Errorf("cannot import %s: %w", entry.Digest, err)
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

func openArchive(ctx context.Context, file io.Reader, work string) (remotes.Fetcher, []ocispec.Descriptor, error) {
	blobs, err := local.NewStore(work)
	if err != nil {
		return nil, nil, err
	}
	tar, err := compression.DecompressStream(file)
	if err != nil {
		return nil, nil, err
	}
	defer tar.Close()
	root, err := archive.ImportIndex(ctx, blobs, tar)
	if err != nil {
		return nil, nil, err
	}
	source := remotes.FetcherFunc(func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		return content.BlobReadSeeker(ctx, blobs, desc)
	})
	index, err := readDocument[manifestOrIndex](ctx, source, root)
	// Those of one name for several platforms must not take it from one another.
	entries := slices.DeleteFunc(index.Manifests, func(entry ocispec.Descriptor) bool {
		return entry.Platform != nil && entry.Platform.Architecture != "" && !platforms.Default().Match(*entry.Platform)
	})
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("it has no image for %s", platforms.DefaultString())
	}
	return source, entries, err
}
