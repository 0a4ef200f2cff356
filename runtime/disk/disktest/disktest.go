// Package disktest is the suite that every disk.OS passes.
package disktest

import (
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/disk"
)

// Mebibyte is in bytes.
const Mebibyte = 1 << 20

// Write makes a file that no file system can compress.
func Write(t *testing.T, path string, size int) string {
	content := make([]byte, size)
	rand.Read(content)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, content, 0o644))
	return path
}

// RequireUsage allows a quarter of a mebibyte for folders.
func RequireUsage(t *testing.T, d disk.Disk, dir string, mebibytes float64) {
	t.Helper()
	usage, err := d.Usage(t.Context(), dir)
	require.NoError(t, err)
	require.InDelta(t, mebibytes, float64(usage.Bytes)/Mebibyte, 0.25)
}

// Run runs the suite.
func Run(t *testing.T, d disk.Disk) {
	t.Run("UsageCountsHardLinksOnce", func(t *testing.T) { testUsageCountsHardLinksOnce(t, d) })
	t.Run("UsageErrors", func(t *testing.T) { testUsageErrors(t, d) })
	t.Run("RemoveTree", func(t *testing.T) { testRemoveTree(t, d) })
	t.Run("Space", func(t *testing.T) { testSpace(t, d) })
	t.Run("Links", func(t *testing.T) { testLinks(t, d) })
	t.Run("Reserve", func(t *testing.T) { testReserve(t, d) })
}

func testUsageCountsHardLinksOnce(t *testing.T, d disk.Disk) {
	dir := t.TempDir()
	Write(t, dir+"/a/b/two", 2*Mebibyte)
	require.NoError(t, os.Link(Write(t, dir+"/one", Mebibyte), dir+"/a/again"))
	RequireUsage(t, d, dir, 3)
}

func testUsageErrors(t *testing.T, d disk.Disk) {
	dir := t.TempDir()
	_, err := d.Usage(t.Context(), dir+"/missing")
	require.ErrorIs(t, err, fs.ErrNotExist)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = d.Usage(ctx, dir)
	require.ErrorIs(t, err, context.Canceled)
}

func testRemoveTree(t *testing.T, d disk.Disk) {
	dir := t.TempDir()
	for i := range 2500 {
		Write(t, dir+"/tree/wide/"+strconv.Itoa(i), 0)
	}
	require.NoError(t, os.Chmod(Write(t, dir+"/tree/a/read-only", 1), 0o444))
	beside := Write(t, dir+"/beside", 1)
	for range 2 {
		require.NoError(t, d.RemoveTree(dir+"/tree/"))
		require.NoDirExists(t, dir+"/tree")
	}
	require.NoError(t, d.RemoveTree(dir+"/tree/a"))
	t.Chdir(dir)
	require.ErrorIs(t, d.RemoveTree(""), fs.ErrInvalid)
	require.FileExists(t, beside)
}

func testSpace(t *testing.T, d disk.Disk) {
	space, err := d.Space(t.TempDir())
	require.NoError(t, err)
	require.Positive(t, space.Free.Bytes)
	require.LessOrEqual(t, space.Free.Bytes, space.Total.Bytes)
	_, err = d.Space(filepath.Join(t.TempDir(), "missing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func testLinks(t *testing.T, d disk.Disk) {
	path := Write(t, t.TempDir()+"/one", 1)
	require.NoError(t, os.Link(path, path+"-again"))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	links, err := d.Links(file)
	require.NoError(t, err)
	require.EqualValues(t, 2, links)
}

func testReserve(t *testing.T, d disk.Disk) {
	reserve := disk.Reserve{Disk: d, Dir: filepath.Join(t.TempDir(), "reserve")}
	for _, resource := range disk.Resources {
		for _, amount := range []int64{0, 5, 5, 2, 7, 0} {
			require.NoError(t, reserve.Resize(resource, amount))
			require.Equal(t, amount, reserve.Held(resource))
		}
	}
}
