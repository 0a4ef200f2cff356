//go:build linux

package fetcher_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/fetcher"
)

func TestNoLinks(t *testing.T) {
	secret := localFile(t, "secret", "hidden")
	given := localFile(t, "given", "text")
	dir := filepath.Dir(given)
	require.NoError(t, os.Symlink(secret, dir+"/file"))
	require.NoError(t, os.Symlink(filepath.Dir(secret), dir+"/folder"))
	require.NoError(t, syscall.Mkfifo(dir+"/fifo", 0o644))

	require.Equal(t, map[string]string{"given": "text"}, mustFetch(t, plain(), fetcher.URI{Value: given, NoLinks: true}))
	require.Equal(t, map[string]string{"file": "hidden"}, mustFetch(t, plain(), fetcher.URI{Value: dir + "/file"}))
	for name, want := range map[string]string{"/file": "symbolic link", "/folder/secret": "symbolic link", "/fifo/x": "not a directory"} {
		_, err := fetch(t, plain(), fetcher.URI{Value: dir + name, NoLinks: true})
		require.ErrorContains(t, err, want)
	}

	swapping := hookedUser{open: func(path string) error { return os.Rename(dir+"/file", path) }}
	require.ErrorContains(t, await(t, begin(t, plain(), swapping, fetcher.URI{Value: given, NoLinks: true}).result), "was replaced")
}
