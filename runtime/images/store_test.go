package images

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVersion1Opens(t *testing.T) {
	const layer = "i5cp6ndhqmyaz2hhocv7r7scim"
	require.EqualValues(t, layer, layerName("sha256:"+"0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"))
	dir := t.TempDir()
	older, newer := strings.Repeat("a", 64), strings.Repeat("b", 64)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "layers", layer), 0o700))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "index"), 0o700))
	// A crash has left the tag with both.
	for id, given := range map[string]string{older: "2026-01-01T00:00:00Z", newer: "2026-01-02T00:00:00Z"} {
		text := `{"version":1,"id":"sha256:` + id + `","names":{"docker.io/library/app:1":"` + given + `","docker.io/library/app@sha256:` + id + `":"` + given +
			`"},"created":"2025-12-31T00:00:00Z","config":{"User":"7","Cmd":["run"]},"layers":[{"name":"` + layer + `","bytes":4096,"inodes":3}]}`
		require.NoError(t, os.WriteFile(filepath.Join(dir, "index", id+".json"), []byte(text), 0o600))
	}

	store := Open(Config{Dir: dir})
	image, err := store.Find("app:1")
	require.NoError(t, err)
	require.Equal(t, newer, image.ID.Encoded())
	require.Equal(t, []string{"docker.io/library/app@sha256:" + newer}, image.Digests())
	require.Equal(t, []string{"run"}, image.Config.Cmd)
	require.Equal(t, 2025, image.Created.Year())
	require.EqualValues(t, 4096, store.Usage().Bytes)
	image, err = store.Find(older[:12])
	require.NoError(t, err)
	require.Empty(t, image.Tags())
	_, err = store.Find("aaa")
	require.ErrorIs(t, err, ErrNotFound)
}
