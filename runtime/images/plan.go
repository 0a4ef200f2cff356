package images

import (
	"context"
	"encoding/json"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"tasklet/runtime"
)

const (
	// MaxLayers is as many as overlayfs can stack.
	MaxLayers         = 500
	maxIndexDepth     = 4
	maxMediaTypeBytes = 255
	// maxBlobBytes is more than any disk has, and keeps sums of sizes from overflowing.
	maxBlobBytes = 1 << 50
	// maxSettingsBytes bounds the part of a configuration that the store keeps in memory for each image.
	maxSettingsBytes = 256 << 10
)

// imagePlan is what is needed of an image's documents, and is small whatever their size.
type imagePlan struct {
	image Image
	// blobs and contents have each layer as it is downloaded, and as it is decompressed.
	blobs    []ocispec.Descriptor
	contents []digest.Digest
}

// readPlan keeps only a small part of each document while it waits for the next.
func readPlan(ctx context.Context, source documentSource, root ocispec.Descriptor) (plan imagePlan, err error) {
	documents := &documents{source: source}
	defer documents.release()
	manifest, err := findManifest(ctx, documents, root, maxIndexDepth)
	if err != nil {
		return plan, err
	}
	if len(manifest.Layers) > MaxLayers {
		return plan, errTooManyLayers(len(manifest.Layers))
	}
	blobs, err := essentials(append(manifest.Layers, manifest.Config)...)
	if err != nil {
		return plan, err
	}
	documents.release()
	plan.blobs = blobs[:len(blobs)-1]
	configBlob := blobs[len(blobs)-1]
	config, err := readDocument[imageConfig](ctx, documents, configBlob)
	if err != nil {
		return plan, err
	}
	if err := check(config, len(plan.blobs)); err != nil {
		return plan, err
	}
	plan.image = Image{Version: formatVersion, ID: configBlob.Digest}
	if config.Created != nil {
		plan.image.Created = *config.Created
	}
	plan.contents = config.RootFS.DiffIDs
	for _, chain := range identity.ChainIDs(slices.Clone(plan.contents)) {
		plan.image.Layers = append(plan.image.Layers, Layer{Name: layerName(chain)})
	}
	plan.image.Config, err = settingsOf(config)
	return plan, err
}

// essentials leaves out all that can be large. It leaves out a layer's URLs too: an image must not
// send the node to other hosts.
func essentials(given ...ocispec.Descriptor) (kept []ocispec.Descriptor, err error) {
	for _, desc := range given {
		if desc.Digest.Validate() != nil || len(desc.MediaType) > maxMediaTypeBytes || desc.Size < 0 || desc.Size > maxBlobBytes {
			return nil, fmt.Errorf("its manifest has a malformed entry, %.100q of the type %.100q and %d bytes", desc.Digest, desc.MediaType, desc.Size)
		}
		kept = append(kept, ocispec.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size})
	}
	return kept, nil
}

func check(config imageConfig, layers int) error {
	switch {
	case config.OS != "" && !strings.EqualFold(config.OS, goruntime.GOOS):
		return runtime.Refuse("it is an image for %.40q, not %s", config.OS, goruntime.GOOS)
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

func errTooManyLayers(layers int) error {
	return runtime.Refuse("it has %d layers, over the limit of %d; build it with fewer", layers, MaxLayers)
}

// settingsOf leaves out labels that do not fit. Build tools put whole bills of
// materials there, and no container depends on them.
func settingsOf(config imageConfig) (ocispec.ImageConfig, error) {
	settings := config.Config.ImageConfig
	settings.Entrypoint = config.Config.Entrypoint
	settings.Cmd = config.Config.Cmd
	fits := func() bool {
		text, err := json.Marshal(settings)
		return err == nil && len(text) <= maxSettingsBytes
	}
	if !fits() {
		settings.Labels = nil
	}
	if !fits() {
		return settings, runtime.Refuse("its environment, command and other settings are over the limit of %d KiB; put large data in a file", maxSettingsBytes>>10)
	}
	return settings, nil
}

// findManifest follows indexes to the manifest that best fits this host.
func findManifest(ctx context.Context, documents *documents, desc ocispec.Descriptor, depth int) (ocispec.Manifest, error) {
	document, err := readDocument[manifestOrIndex](ctx, documents, desc)
	switch {
	case err != nil:
		return document.Manifest, err
	case document.Config.Digest != "":
		return document.Manifest, nil
	case len(document.Manifests) > 0 && depth == 0:
		return document.Manifest, runtime.Refuse("its indexes are nested deeper than the limit of %d", maxIndexDepth)
	case len(document.Manifests) == 0:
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
	next, err := essentials(*best)
	if err != nil {
		return document.Manifest, err
	}
	documents.release()
	return findManifest(ctx, documents, next[0], depth-1)
}
