package registry

import (
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/stretchr/testify/require"
)

// DebianLayout is the OCI layout that hack/testbed/debian-images.sh has built. Without it the test is skipped.
func DebianLayout(tb testing.TB) string {
	dir := os.Getenv("TASKLET_TEST_DEBIAN_IMAGES")
	if dir == "" {
		tb.Skip("needs images that take minutes to build: make e2e-debian-images")
	}
	return dir
}

// DebianImage is one of the images in DebianLayout.
func DebianImage(tb testing.TB, tag string) v1.Image {
	tb.Helper()
	index, err := layout.ImageIndexFromPath(DebianLayout(tb))
	require.NoError(tb, err)
	found, err := partial.FindImages(index, match.Name(tag))
	require.NoError(tb, err)
	require.Len(tb, found, 1)
	return found[0]
}
