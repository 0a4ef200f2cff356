package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Limits on an archive to import. `docker save` makes up to three files for a layer.
const (
	maxArchiveFiles     = 20_000
	maxArchiveNameBytes = 255
	maxArchiveNames     = 4096
)

var errTooManyNames = fmt.Errorf("it has more images and tags than the limit of %d", maxArchiveNames)

// archive is an OCI or `docker save` archive, with its files in a folder under their digests.
// containerd's importer is not used, since it keeps and decodes whatever it is given.
type archive struct {
	dir   string
	files map[string]ocispec.Descriptor
	// links has each target. `docker save` links a layer to an earlier copy of it.
	links map[string]string
}

// savedImage is an entry of the manifest.json of `docker save`.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// readArchive calls check before each read, and fails with its error.
func readArchive(ctx context.Context, file io.Reader, dir string, check func() error) (*archive, error) {
	plain, err := decompressUpload(ctx, checkedReader{file, check}, dir)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	a := &archive{dir: dir, files: map[string]ocispec.Descriptor{}, links: map[string]string{}}
	entries := tar.NewReader(checkedReader{plain, check})
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return a, nil
		} else if err != nil {
			return nil, err
		}
		if err := a.addEntry(header, entries); err != nil {
			return nil, err
		}
	}
}

// checkedReader can end a stream of which a few bytes decompress for hours, and fill the disk.
type checkedReader struct {
	from  io.Reader
	check func() error
}

func (r checkedReader) Read(p []byte) (int, error) {
	if err := r.check(); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}

// decompressUpload puts a zstd stream in dir first, so that a slow client holds no window.
func decompressUpload(ctx context.Context, upload io.Reader, dir string) (io.ReadCloser, error) {
	buffered := bufio.NewReader(upload)
	beginning, err := buffered.Peek(magicBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if !isZstd(beginning) {
		return compression.DecompressStream(buffered)
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	var plain io.ReadCloser
	if _, err = io.Copy(file, buffered); err == nil {
		plain, err = openZstd(ctx, file)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return spooled{plain, file}, nil
}

// spooled is a stream that is read from a temporary file.
type spooled struct {
	io.ReadCloser
	file *os.File
}

func (s spooled) Close() error {
	return errors.Join(s.ReadCloser.Close(), s.file.Close(), os.Remove(s.file.Name()))
}

func (a *archive) addEntry(header *tar.Header, content io.Reader) (err error) {
	switch {
	case len(a.files)+len(a.links) >= maxArchiveFiles:
		return fmt.Errorf("it has more files than the limit of %d", maxArchiveFiles)
	case max(len(header.Name), len(header.Linkname)) > maxArchiveNameBytes:
		return fmt.Errorf("the name or the target of %.60q is over the limit of %d bytes", header.Name, maxArchiveNameBytes)
	}
	name := strings.Clone(path.Clean(header.Name)) // Or it would keep all of its PAX header.
	switch header.Typeflag {
	case tar.TypeSymlink:
		a.links[name] = path.Join(path.Dir(name), header.Linkname)
	case tar.TypeReg:
		a.files[name], err = a.addBlob(content)
	}
	return err
}

func (a *archive) addBlob(content io.Reader) (ocispec.Descriptor, error) {
	file, err := os.CreateTemp(a.dir, "")
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	digester := digest.Canonical.Digester()
	size, err := io.Copy(io.MultiWriter(file, digester.Hash()), content)
	closeErr := file.Close()
	if err := cmp.Or(err, closeErr); err != nil {
		return ocispec.Descriptor{}, err
	}
	blob := ocispec.Descriptor{Digest: digester.Digest(), Size: size}
	return blob, os.Rename(file.Name(), a.path(blob))
}

func (a *archive) path(blob ocispec.Descriptor) string {
	return filepath.Join(a.dir, blob.Digest.Encoded())
}

// origin implements source.
func (a *archive) origin() string { return a.dir }

// openDocument implements documentSource.
func (a *archive) openDocument(_ context.Context, desc ocispec.Descriptor, _ bool) (io.ReadCloser, error) {
	return a.open(desc)
}

// withBlob implements source.
func (a *archive) withBlob(ctx context.Context, job layerJob, use func(context.Context, *spool) error) error {
	file, err := a.open(job.blob)
	if err != nil {
		return err
	}
	defer file.Close()
	job.report(Unpacking, job.blob.Size)
	return use(ctx, wholeSpool(file, job.blob.Size))
}

// open takes a digest that has been validated.
func (a *archive) open(blob ocispec.Descriptor) (*os.File, error) {
	file, err := os.Open(a.path(blob))
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("the archive lacks %s", blob.Digest)
	}
	return file, err
}

func (a *archive) find(name string) (ocispec.Descriptor, error) {
	clean := path.Clean(name)
	blob, found := a.files[cmp.Or(a.links[clean], clean)]
	if !found {
		return blob, fmt.Errorf("it has no file %.200q", name)
	}
	return blob, nil
}

func readFile[T document](ctx context.Context, a *archive, documents *documents, name string) (decoded T, err error) {
	blob, err := a.find(name)
	if err != nil {
		return decoded, err
	}
	return readDocument[T](ctx, documents, blob)
}

// index lists the archive's images for this platform, each once for each of its names.
func (a *archive) index(ctx context.Context) ([]ocispec.Descriptor, error) {
	documents := &documents{source: a}
	defer documents.release()
	if _, isOCI := a.files[ocispec.ImageLayoutFile]; !isOCI {
		return a.savedIndex(ctx, documents)
	}
	layout, err := readFile[ocispec.ImageLayout](ctx, a, documents, ocispec.ImageLayoutFile)
	if err != nil {
		return nil, err
	}
	if layout.Version != ocispec.ImageLayoutVersion {
		return nil, fmt.Errorf("its layout has the unknown version %.40q", layout.Version)
	}
	index, err := readFile[manifestOrIndex](ctx, a, documents, ocispec.ImageIndexFile)
	if len(index.Manifests) > maxArchiveNames {
		return nil, errTooManyNames
	}
	return slices.DeleteFunc(index.Manifests, func(entry ocispec.Descriptor) bool { return isForeign(entry.Platform) }), err
}

// isForeign is true of an image for another platform, which must not take a name from the one for ours.
func isForeign(platform *ocispec.Platform) bool {
	if platform == nil || platform.Architecture == "" {
		return false
	}
	// An image for Windows that names no build is taken to be for this one.
	named := *platform
	named.OSVersion = cmp.Or(named.OSVersion, platforms.DefaultSpec().OSVersion)
	return !platforms.Default().Match(named)
}

func (a *archive) savedIndex(ctx context.Context, documents *documents) (index []ocispec.Descriptor, err error) {
	saved, err := readFile[[]savedImage](ctx, a, documents, "manifest.json")
	if err != nil {
		return nil, err
	}
	for _, image := range saved {
		config, err := readFile[imageConfig](ctx, a, documents, image.Config)
		if err != nil {
			return nil, err
		}
		if isForeign(&config.Platform) {
			continue
		}
		entry, err := a.addManifest(image)
		if err != nil {
			return nil, err
		}
		if len(image.RepoTags) == 0 {
			index = append(index, entry)
		}
		for _, tag := range image.RepoTags {
			if _, err := parseName(tag); err != nil {
				return nil, err
			}
			entry.Annotations = map[string]string{images.AnnotationImageName: tag}
			index = append(index, entry)
		}
		if len(index) > maxArchiveNames {
			return nil, errTooManyNames
		}
	}
	return index, nil
}

// addManifest makes the manifest that `docker save` leaves out.
func (a *archive) addManifest(image savedImage) (entry ocispec.Descriptor, err error) {
	var manifest ocispec.Manifest
	if manifest.Config, err = a.find(image.Config); err != nil {
		return entry, err
	}
	if len(image.Layers) > MaxLayers {
		return entry, errTooManyLayers(len(image.Layers))
	}
	for _, name := range image.Layers {
		layer, err := a.find(name)
		if err != nil {
			return entry, err
		}
		manifest.Layers = append(manifest.Layers, layer)
	}
	text, err := json.Marshal(manifest)
	if err != nil {
		return entry, err
	}
	return a.addBlob(bytes.NewReader(text))
}
