package servertest

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/images"
)

// plainFiles is a disk.OS that is always half empty, however full the test's disk is.
type plainFiles struct{}

func (plainFiles) Space(string) (disk.Space, error) {
	return disk.Space{Total: runtime.DiskUsage{Bytes: 64 << 30}, Free: runtime.DiskUsage{Bytes: 32 << 30}}, nil
}

func (plainFiles) Allocate(file *os.File, size int64) error { return file.Truncate(size) }
func (plainFiles) Links(*os.File) (uint64, error)           { return 1, nil }
func (plainFiles) RemoveOnce(dir string) error              { return os.RemoveAll(dir) }

func (plainFiles) OpenRegular(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error) {
	return root.OpenFile(name, flags, mode)
}

func (plainFiles) Measure(_ context.Context, dir string, sum *disk.Tally) error {
	return filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			sum.Bytes += uint64(info.Size())
			sum.Inodes++
		}
		return err
	})
}

// emptyLayers reads each layer of an image, and keeps nothing of it.
type emptyLayers struct{}

func (emptyLayers) Unpack(_ context.Context, _ images.Destination, tar io.Reader) error {
	_, err := io.Copy(io.Discard, tar)
	return err
}

func (emptyLayers) FlushNames(string) error                   { return nil }
func (emptyLayers) RemoveAll(dir string) error                { return os.RemoveAll(dir) }
func (emptyLayers) InUse() (map[images.LayerName]bool, error) { return nil, nil }

// AddImage puts an image of that name in the store of the running daemon.
func (n *Node) AddImage(ref string) {
	n.t.Helper()
	tag, err := name.NewTag(ref)
	require.NoError(n.t, err)
	image := registry.Image(n.t, v1.Config{}, registry.Layer(n.t, []registry.File{registry.Text("name", ref)}))
	var archive bytes.Buffer
	require.NoError(n.t, tarball.Write(tag, image, &archive))
	_, err = n.daemon.Load().images.Import(n.Ctx, &archive, ref, func(images.Step) {})
	require.NoError(n.t, err)
}
