package fetcher_test

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime/fetcher"
)

func symlink(name, target string) member { return member{tar.TypeSymlink, name, target, 0o777} }

func TestModes(t *testing.T) {
	script := localFile(t, "script", "")
	require.NoError(t, os.Chmod(script, 0o700|fs.ModeSetuid))
	members := []member{
		{tar.TypeDir, "locked/", "", 0o3555}, {tar.TypeReg, "locked/suid", "", 0o6777}, {tar.TypeReg, "private", "", 0o400},
		{tar.TypeChar, "device", "", 0o666}, {tar.TypeFifo, "fifo", "", 0o666}, symlink("link", "/nowhere"),
	}
	for _, uri := range []fetcher.URI{archive(t, "a.tar", tarOf(t, members...)), archive(t, "a.zip", zipOf(t, members...))} {
		sandbox, err := fetch(t, plain(), uri, fetcher.URI{Value: script}, fetcher.URI{Value: localFile(t, "tool", ""), Executable: true})
		require.NoError(t, err)
		for name, want := range map[string]fs.FileMode{
			"locked": fs.ModeDir | 0o755, "locked/suid": 0o755, "private": 0o400, "link": fs.ModeSymlink | 0o777, "script": 0o700, "tool": 0o755,
		} {
			info, err := os.Lstat(filepath.Join(sandbox, name))
			require.NoError(t, err)
			assert.Equal(t, want, info.Mode(), name)
		}
		assert.NoFileExists(t, filepath.Join(sandbox, "device"))
		assert.NoFileExists(t, filepath.Join(sandbox, "fifo"))
	}
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	precious := localFile(t, "precious", "safe")
	outside := filepath.Dir(precious)
	for _, members := range [][]member{
		{symlink("a", outside), file("a/precious", "x")},
		{symlink("a", outside), folder("a/")},
		{symlink("a", outside), hardLink("b", "a/precious")},
		{symlink("a", "."), file("a/stdout", "x")},
	} {
		_, err := fetch(t, plain(), archive(t, "a.tar", tarOf(t, members...)))
		assert.ErrorContains(t, err, "is a file or a link", "%v", members)
	}
	got := mustFetch(t, plain(), archive(t, "a.tar", tarOf(t,
		symlink("a", precious), hardLink("b", "a"), file("a", "1"), file("b", "2"), symlink("c", "stdout"), file("c", "3"))))
	require.Subset(t, got, map[string]string{"a": "1", "b": "2", "c": "3"})
	require.Equal(t, map[string]string{"precious": "safe"}, files(t, outside))
}

func TestOutputIsKnownByAnyName(t *testing.T) {
	sandbox := newSandbox(t)
	require.NoError(t, os.Link(filepath.Join(sandbox, "stdout"), filepath.Join(sandbox, "alias")))
	err := plain().Fetch(t.Context(), sandbox, fetcher.Self, []fetcher.URI{{Value: localFile(t, "alias", "x")}}, fetcher.DiskLimit{})
	require.ErrorContains(t, err, "task's output")
}

func TestRepeatOverAnyRemains(t *testing.T) {
	members := []member{
		{tar.TypeDir, "d/", "", 0o555}, {tar.TypeReg, "d/a", "content", 0o444}, hardLink("d/a", "d/a"), hardLink("b", "d/a"), symlink("c", "d"),
	}
	uri := archive(t, "a.tar", tarOf(t, members...))
	want := mustFetch(t, plain(), uri)
	require.Equal(t, "content", want["b"])
	for done := range len(members) + 1 {
		sandbox, err := fetch(t, plain(), archive(t, "a.tar", tarOf(t, members[:done]...)))
		require.NoError(t, err)
		require.NoError(t, plain().Fetch(t.Context(), sandbox, fetcher.Self, []fetcher.URI{uri}, fetcher.DiskLimit{}))
		require.Equal(t, want, files(t, sandbox))
	}
}

func TestOnlyRegularFilesAreFetched(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	for _, path := range []string{fifo, filepath.Dir(fifo)} {
		_, err := fetch(t, plain(), fetcher.URI{Value: path})
		require.ErrorContains(t, err, "not a regular file")
	}
}
