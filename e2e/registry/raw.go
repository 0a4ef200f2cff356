package registry

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
)

// zeroBlockBytes is the size of a block of ZstdZeros, the largest that zstd has.
const zeroBlockBytes = 128 << 10

// ZstdZeros is a zstd frame of zeros, which is an empty tar archive. It takes
// four bytes for each block, and asks for a window of 1<<windowLog bytes.
func ZstdZeros(windowLog byte, blocks int) []byte {
	frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, (windowLog - 10) << 3}
	frame = append(frame, bytes.Repeat([]byte{2, 0, 0x10, 0}, blocks-1)...)
	return append(frame, 3, 0, 0x10, 0)
}

// ZstdLayer is made of frames of ZstdZeros that have so many blocks in all.
func ZstdLayer(tb testing.TB, frames []byte, blocks int) v1.Layer {
	tb.Helper()
	content := sha256.New()
	block := make([]byte, zeroBlockBytes)
	for range blocks {
		_, err := content.Write(block)
		require.NoError(tb, err)
	}
	return RawLayer(frames, types.OCILayerZStd, v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(content.Sum(nil))})
}

// RawLayer is pushed as it is, and never decompressed by the test. content is its digest once decompressed.
func RawLayer(packed []byte, kind types.MediaType, content v1.Hash) v1.Layer {
	return rawLayer{static.NewLayer(packed, kind), content}
}

type rawLayer struct {
	v1.Layer
	content v1.Hash
}

func (l rawLayer) DiffID() (v1.Hash, error) { return l.content, nil }

// Flood writes prefix and then about so many bytes, or until the client hangs up.
func Flood(w io.Writer, prefix string, size int) {
	_, err := io.WriteString(w, prefix)
	block := bytes.Repeat([]byte("a"), 64<<10)
	for sent := 0; sent < size && err == nil; sent += len(block) {
		_, err = w.Write(block)
	}
}
