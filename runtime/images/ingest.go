package images

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/wait"
)

const (
	// MaxLayers is one more than Docker allows.
	MaxLayers = 128
	// maxDocumentBytes bounds an index, a manifest or a configuration.
	maxDocumentBytes = 8 << 20
	maxIndexDepth    = 4
	parallelLayers   = 3
)

// Stage is how far a layer has come.
type Stage int

// The stages, in order.
const (
	Waiting Stage = iota
	Downloading
	Unpacking
	Done
)

// Step is news of one layer.
type Step struct {
	Layer        digest.Digest
	Stage        Stage
	Bytes, Total int64
}

// Progress is called from several goroutines at once, and must not block.
type Progress func(Step)

// ingest makes one image of a source's.
type ingest struct {
	*Store
	source   remotes.Fetcher
	progress Progress
}

func (in ingest) run(ctx context.Context, root ocispec.Descriptor, names []string) (Image, error) {
	manifest, err := in.manifest(ctx, root, maxIndexDepth)
	if err != nil {
		return Image{}, err
	}
	config, err := readDocument[ocispec.Image](ctx, in.source, manifest.Config)
	if err != nil {
		return Image{}, err
	}
	if err := check(manifest, config); err != nil {
		return Image{}, err
	}
	image := Image{Version: formatVersion, ID: manifest.Config.Digest, Config: config.Config}
	if config.Created != nil {
		image.Created = *config.Created
	}
	for _, chain := range identity.ChainIDs(slices.Clone(config.RootFS.DiffIDs)) {
		image.Layers = append(image.Layers, Layer{Name: layerName(chain)})
	}
	in.mu.Lock()
	release := in.lease(image.Layers)
	in.mu.Unlock()
	if err = in.makeLayers(ctx, image.Layers, manifest.Layers, config.RootFS.DiffIDs); err == nil {
		image, err = in.add(image, names)
	}
	if release(); err != nil {
		in.suspectGarbage()
		in.Collect()
	}
	return image, err
}

func check(manifest ocispec.Manifest, config ocispec.Image) error {
	switch layers := len(manifest.Layers); {
	case config.OS != "" && config.OS != goruntime.GOOS:
		return runtime.Refuse("it is an image for %.40q, not %s", config.OS, goruntime.GOOS)
	case layers > MaxLayers:
		return runtime.Refuse("it has %d layers, over the limit of %d; build it with fewer", layers, MaxLayers)
	case layers != len(config.RootFS.DiffIDs):
		return runtime.Refuse("it is not a container image: its manifest has %d layers and its configuration %d", layers, len(config.RootFS.DiffIDs))
	}
	for _, content := range config.RootFS.DiffIDs {
		if err := content.Validate(); err != nil {
			return fmt.Errorf("its configuration names the layer %.100q: %w", content, err)
		}
	}
	return nil
}

// manifestOrIndex is told apart by its fields, which every media type shares.
type manifestOrIndex struct {
	ocispec.Manifest
	Manifests []ocispec.Descriptor `json:"manifests"`
}

// manifest follows indexes to the manifest that best fits this host.
func (in ingest) manifest(ctx context.Context, desc ocispec.Descriptor, depth int) (ocispec.Manifest, error) {
	document, err := readDocument[manifestOrIndex](ctx, in.source, desc)
	switch {
	case err != nil:
		return document.Manifest, err
	case document.Config.Digest != "":
		return document.Manifest, nil
	case len(document.Manifests) == 0 || depth == 0:
		return document.Manifest, runtime.Refuse("%.100q is not an OCI or Docker schema 2 image; push it again with a current tool", desc.MediaType)
	}
	host := platforms.Default()
	var best *ocispec.Descriptor
	var offered []string
	for _, entry := range document.Manifests {
		switch {
		case entry.Platform != nil && !host.Match(*entry.Platform):
			offered = append(offered, platforms.Format(*entry.Platform))
		case best == nil, entry.Platform != nil && (best.Platform == nil || host.Less(*entry.Platform, *best.Platform)):
			best = &entry
		}
	}
	if best == nil {
		return document.Manifest, fmt.Errorf("%w for %s; it is built only for %.40q", ErrNotFound, platforms.DefaultString(), offered[:min(len(offered), 20)])
	}
	return in.manifest(ctx, *best, depth-1)
}

func readDocument[T manifestOrIndex | ocispec.Image](ctx context.Context, source remotes.Fetcher, desc ocispec.Descriptor) (document T, err error) {
	if desc.Size > maxDocumentBytes {
		return document, runtime.Refuse("%s is %d bytes, over the limit of %d", desc.Digest, desc.Size, maxDocumentBytes)
	}
	var text []byte
	if err := fetch(ctx, source, desc, writerFunc(func(part []byte) error { text = append(text, part...); return nil })); err != nil {
		return document, err
	}
	if err := json.Unmarshal(text, &document); err != nil {
		return document, fmt.Errorf("cannot read %s: %w", desc.Digest, err)
	}
	return document, nil
}

type writerFunc func([]byte) error

func (w writerFunc) Write(part []byte) (int, error) { return len(part), w(part) }

// fetch copies a blob, and fails unless it has the size and digest promised.
func fetch(ctx context.Context, source remotes.Fetcher, desc ocispec.Descriptor, out io.Writer) error {
	defer crashpoint.Around(crashpoint.Download)()
	if err := desc.Digest.Validate(); err != nil {
		return fmt.Errorf("the digest %.100q: %w", desc.Digest, err)
	}
	desc.URLs = nil // an image must not send the node to other hosts
	blob, err := source.Fetch(ctx, desc)
	if err != nil {
		return err
	}
	defer blob.Close()
	verifier := desc.Digest.Verifier()
	n, err := io.CopyBuffer(io.MultiWriter(verifier, out), io.LimitReader(blob, desc.Size+1), make([]byte, min(max(desc.Size, 0)+1, 256<<10)))
	if err == nil && (n != desc.Size || !verifier.Verified()) {
		err = fmt.Errorf("the content of %s does not match its digest; the source is damaged", desc.Digest)
	}
	return err
}

// makeLayers downloads and unpacks several layers at once. It fills in their sizes.
func (in ingest) makeLayers(ctx context.Context, layers []Layer, blobs []ocispec.Descriptor, contents []digest.Digest) error {
	in.mu.Lock()
	sizes := in.listedLayers()
	in.mu.Unlock()
	for _, blob := range blobs {
		in.progress(Step{Layer: blob.Digest, Stage: Waiting, Total: blob.Size})
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	beneath := make(chan struct{})
	close(beneath)
	var parents []string
	for i := range layers {
		job := layerJob{name: layers[i].Name, blob: blobs[i], content: contents[i], parents: parents, beneath: beneath}
		done := make(chan struct{})
		beneath, parents = done, append([]string{in.layerDir(job.name)}, parents...)
		group.Go(func() error {
			if err := in.makeLayer(ctx, job); err != nil {
				return err
			}
			if err := wait.Closed(ctx, job.beneath); err != nil {
				return err
			}
			close(done)
			in.progress(Step{Layer: job.blob.Digest, Stage: Done, Bytes: job.blob.Size, Total: job.blob.Size})
			var err error
			if layers[i].DiskUsage = sizes[job.name]; layers[i].Inodes == 0 {
				layers[i].DiskUsage, err = in.config.Disk.Usage(ctx, in.layerDir(job.name))
			}
			return err
		})
	}
	return group.Wait()
}

type layerJob struct {
	name    LayerName
	blob    ocispec.Descriptor
	content digest.Digest
	parents []string
	// beneath is closed when the parents are there.
	beneath <-chan struct{}
}

func (in ingest) makeLayer(ctx context.Context, job layerJob) error {
	release, err := in.building.Take(ctx, job.name)
	if err != nil {
		return err
	}
	defer release()
	if _, err := os.Stat(in.layerDir(job.name)); err == nil {
		return nil
	}

	work, err := in.workDir()
	if err != nil {
		return err
	}
	defer func() { _ = in.config.Layers.RemoveAll(work) }()
	blob, err := os.Create(filepath.Join(work, "blob"))
	if err != nil {
		return err
	}
	defer blob.Close()
	step := Step{Layer: job.blob.Digest, Stage: Downloading, Total: job.blob.Size}
	if err := fetch(ctx, in.source, job.blob, writerFunc(func(part []byte) error {
		step.Bytes += int64(len(part))
		in.progress(step)
		_, err := blob.Write(part)
		return err
	})); err != nil {
		return err
	}
	step.Stage = Unpacking
	in.progress(step)
	files := filepath.Join(work, "files")
	if err := in.unpack(ctx, job, io.NewSectionReader(blob, 0, job.blob.Size), files); err != nil {
		return fmt.Errorf("cannot unpack the layer %s: %w", job.blob.Digest, err)
	}
	_, _ = blob.Close(), os.Remove(blob.Name()) // or it would be written to disk too
	if err := in.config.Layers.Flush(files); err != nil {
		return err
	}
	defer crashpoint.Around(crashpoint.Rename, "layer")()
	if err := os.Rename(files, in.layerDir(job.name)); err != nil {
		return err
	}
	return in.config.Layers.FlushNames(in.LayersDir())
}

func (in ingest) unpack(ctx context.Context, job layerJob, blob io.Reader, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	plain, err := compression.DecompressStream(blob)
	if err != nil {
		return err
	}
	defer plain.Close()
	verifier := job.content.Verifier()
	tar := bufio.NewReaderSize(io.TeeReader(plain, verifier), 256<<10)
	if err := in.config.Layers.Unpack(ctx, dir, Parents{Dirs: job.parents, Await: func() error { return wait.Closed(ctx, job.beneath) }}, tar); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, tar); err != nil {
		return err
	}
	if !verifier.Verified() {
		return fmt.Errorf("its content is not the %s that the image's configuration names", job.content)
	}
	return nil
}
