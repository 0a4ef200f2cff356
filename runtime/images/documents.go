package images

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"

	"tasklet/runtime"
)

// A document is an index, a manifest or a configuration. Its tokens are counted
// as well as its bytes, because the two bytes of "{}" decode into over a hundred.
const (
	maxDocumentBytes  = 8 << 20
	maxDocumentTokens = 200_000
	// A manifest of a hundred layers, each with annotations, is within these.
	usualDocumentBytes  = 128 << 10
	usualDocumentTokens = 4000
)

// largeDocuments lets one pull or import at a time decode documents over the usual size.
var largeDocuments = semaphore.NewWeighted(1)

// documentSource has all of a document at hand by the time that it returns, so that no slow registry
// is waited for under largeDocuments.
type documentSource interface {
	openDocument(ctx context.Context, desc ocispec.Descriptor, isManifest bool) (io.ReadCloser, error)
}

// documents reads the indexes, manifests and configurations of one image or archive.
type documents struct {
	source documentSource
	// acquired is true once this holds largeDocuments. It keeps that until release, since what was
	// decoded stays in memory for so long.
	acquired bool
}

func (d *documents) acquire(ctx context.Context) error {
	if d.acquired {
		return nil
	}
	err := largeDocuments.Acquire(ctx, 1)
	d.acquired = err == nil
	return err
}

func (d *documents) release() {
	if d.acquired {
		largeDocuments.Release(1)
	}
	d.acquired = false
}

// manifestOrIndex is told apart by its fields, which every media type shares.
type manifestOrIndex struct {
	ocispec.Manifest
	Manifests []ocispec.Descriptor `json:"manifests"`
}

// imageConfig is what is needed of an image's configuration, read as leniently as Docker reads it.
type imageConfig struct {
	ocispec.Platform
	Created *time.Time     `json:"created"`
	RootFS  ocispec.RootFS `json:"rootfs"`
	Config  struct {
		ocispec.ImageConfig
		Entrypoint, Cmd words
	} `json:"config"`
}

// words is a list of strings, or one string that stands for a list of one.
type words []string

func (w *words) UnmarshalJSON(text []byte) error {
	if text[0] != '"' {
		return json.Unmarshal(text, (*[]string)(w))
	}
	*w = words{""}
	return json.Unmarshal(text, &(*w)[0])
}

type document interface {
	manifestOrIndex | imageConfig | ocispec.ImageLayout | []savedImage
}

func readDocument[T document](ctx context.Context, from *documents, desc ocispec.Descriptor) (decoded T, err error) {
	_, isManifest := any(&decoded).(*manifestOrIndex)
	text, err := from.text(ctx, desc, isManifest)
	if err != nil {
		return decoded, err
	}
	if err := json.Unmarshal(text, &decoded); err != nil {
		return decoded, fmt.Errorf("cannot read %s: %w", desc.Digest, err)
	}
	return decoded, nil
}

// text returns a document once there is room to decode it.
func (d *documents) text(ctx context.Context, desc ocispec.Descriptor, isManifest bool) ([]byte, error) {
	if err := desc.Digest.Validate(); err != nil {
		return nil, fmt.Errorf("the digest %.100q: %w", desc.Digest, err)
	}
	if desc.Size > maxDocumentBytes {
		return nil, runtime.Refuse("%s is %d bytes, over the limit of %d", desc.Digest, desc.Size, maxDocumentBytes)
	}
	document, err := d.source.openDocument(ctx, desc, isManifest)
	if err != nil {
		return nil, err
	}
	defer document.Close()
	if desc.Size > usualDocumentBytes {
		if err := d.acquire(ctx); err != nil {
			return nil, err
		}
	}
	var text bytes.Buffer
	if _, err := text.ReadFrom(io.LimitReader(document, desc.Size+1)); err != nil {
		return nil, err
	}
	if int64(text.Len()) != desc.Size || desc.Digest.Algorithm().FromBytes(text.Bytes()) != desc.Digest {
		return nil, errDamaged(desc.Digest)
	}
	switch tokens, err := countTokens(text.Bytes(), maxDocumentTokens+1); {
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", desc.Digest, err)
	case tokens > maxDocumentTokens:
		return nil, runtime.Refuse("%s has more JSON tokens than the limit of %d", desc.Digest, maxDocumentTokens)
	case tokens > usualDocumentTokens:
		return text.Bytes(), d.acquire(ctx)
	}
	return text.Bytes(), nil
}

func errDamaged(blob digest.Digest) error {
	return fmt.Errorf("the content of %s does not match its digest; the source is damaged", blob)
}

// countTokens stops at most.
func countTokens(text []byte, most int) (int, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for count := range most {
		if _, err := decoder.Token(); errors.Is(err, io.EOF) {
			return count, nil
		} else if err != nil {
			return count, err
		}
	}
	return most, nil
}
