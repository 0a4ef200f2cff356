package images

import (
	"cmp"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// formatVersion numbers an image's file, and the folders of layers that it names.
const formatVersion = 1

// Image is an image's file. One that the store has given out never changes.
type Image struct {
	Version int `json:"version"`
	// ID is the digest of the image's configuration.
	ID digest.Digest `json:"id"`
	// Names has the time when each tag or repository digest was given. If a
	// crash leaves a name with two images, it is the later one's.
	Names   map[string]time.Time `json:"names"`
	Created time.Time            `json:"created,omitzero"`
	Config  ocispec.ImageConfig  `json:"config"`
	// Layers begins with the lowest.
	Layers []Layer `json:"layers"`
	// Kubelets is true if it was pulled or used through CRI, and so is the kubelet's to remove.
	Kubelets bool `json:"kubelets,omitempty"`
	// Readers are the frameworks whose credentials have opened a private image, the latest last.
	// An image without any is open to all.
	Readers []string `json:"readers,omitempty"`
}

// isOpenTo takes an empty framework for the node itself.
func (i Image) isOpenTo(framework string) bool {
	return framework == "" || len(i.Readers) == 0 || slices.Contains(i.Readers, framework)
}

// readersWith gives a stored image's Readers once reader has pulled it too. Only the latest are kept.
// One that is dropped shows its credentials to the registry again.
func (i Image) readersWith(reader string) []string {
	const mostReaders = 256
	switch {
	case reader == "":
		return nil
	case i.isOpenTo(reader):
		return i.Readers
	}
	return append(slices.Clone(i.Readers[max(len(i.Readers)+1-mostReaders, 0):]), reader)
}

// Layer is a folder of unpacked files.
type Layer struct {
	Name LayerName `json:"name"`
	runtime.DiskUsage
}

// LayerName stands for a layer's content and that of all beneath it. It is short
// so that one page of mount options holds the names of many layers.
type LayerName string

func layerName(chain digest.Digest) LayerName {
	const nameLength = 26 // 130 bits
	hash := digest.SHA256.Hash()
	hash.Write([]byte(chain))
	return LayerName(strings.ToLower(base32.StdEncoding.EncodeToString(hash.Sum(nil))[:nameLength]))
}

// Tags are sorted.
func (i Image) Tags() []string { return i.names(false) }

// Digests are sorted, each as REPOSITORY@DIGEST.
func (i Image) Digests() []string { return i.names(true) }

func (i Image) names(digests bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.Names)), func(name string) bool { return strings.Contains(name, "@") != digests })
}

// NamesLike picks a tag and a digest, those of ref or its repository if there
// are any. Either may be empty.
func (i Image) NamesLike(ref string) (tag, digest string) {
	tags := i.Tags()
	digests := i.Digests()
	if name, err := parseName(ref); err == nil {
		match := func(names []string, separator string) string {
			if slices.Contains(names, name.String()) {
				return name.String()
			} else if i := slices.IndexFunc(names, func(other string) bool { return strings.HasPrefix(other, name.Name()+separator) }); i >= 0 {
				return names[i]
			}
			return ""
		}
		tag = match(tags, ":")
		digest = match(digests, "@")
	}
	return cmp.Or(tag, cmp.Or(tags...)), cmp.Or(digest, cmp.Or(digests...))
}

// Bytes is the room that the layers take, shared or not.
func (i Image) Bytes() (total uint64) {
	for _, layer := range i.Layers {
		total += layer.Bytes
	}
	return max(total, 1) // the kubelet takes an image of no size for a broken one
}

func (i Image) without(name string) Image {
	i.Names = maps.Clone(i.Names)
	delete(i.Names, name)
	return i
}

func decode(text []byte) (Image, error) {
	var image Image
	if err := json.Unmarshal(text, &image); err != nil {
		return image, err
	}
	if image.Version != formatVersion {
		return image, fmt.Errorf("format %d is not known to this release", image.Version)
	}
	return image, image.ID.Validate()
}

// parseName completes a name as Docker does: "nginx" is docker.io/library/nginx:latest.
func parseName(text string) (reference.Named, error) {
	name, err := reference.ParseDockerRef(strings.TrimSpace(text))
	if shown := redact.ImageName(text); err != nil && shown != text {
		return nil, runtime.Refuse("%.200q is not an image's name, which has no credentials or query in it; give credentials to `taskctl login`", shown)
	} else if err != nil {
		return nil, runtime.Refuse("%.200q is not an image's name (%.200s); write [REGISTRY/]NAME[:TAG][@DIGEST], with NAME in lower case", text, err.Error())
	}
	return name, nil
}
