//go:build linux

package overlay_test

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/runtime/images"
)

var archived = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

// addFunc writes an entry. A file's content is its name.
type addFunc func(header tar.Header)

// unpack runs entries while the layer is being read, so that none of it is in memory.
func unpack(t *testing.T, entries func(add addFunc)) (dir string, err error) {
	dir = t.TempDir()
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		archive := tar.NewWriter(writer)
		entries(func(header tar.Header) {
			header.Uid, header.Gid, header.Mode, header.ModTime = os.Getuid(), os.Getgid(), 0o750, archived
			if header.Typeflag == tar.TypeReg {
				header.Size = int64(len(header.Name))
			}
			if archive.WriteHeader(&header) == nil {
				_, _ = io.WriteString(archive, header.Name[:header.Size])
			}
		})
		writer.CloseWithError(archive.Close())
	}()
	err = overlay.Layers{}.Unpack(t.Context(), images.Destination{Dir: dir, Scratch: t.TempDir(), AwaitParents: succeed, CheckRoom: succeed}, reader)
	reader.Close()
	<-written
	return dir, err
}

func heap() int64 {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestALayersMemoryDoesNotGrowWithIt(t *testing.T) {
	deep := strings.Repeat(strings.Repeat("d", 250)+"/", 14)
	for name, entries := range map[string]func(add addFunc){
		"large headers": func(add addFunc) {
			records := map[string]string{"comment": strings.Repeat("a", 1_000_000)}
			for i := range 30 {
				add(tar.Header{Typeflag: tar.TypeDir, Name: fmt.Sprint("é", i), PAXRecords: records})
			}
		},
		"long paths behind a link": func(add addFunc) {
			add(tar.Header{Typeflag: tar.TypeDir, Name: deep})
			add(tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: deep})
			for i := range 4000 {
				add(tar.Header{Typeflag: tar.TypeReg, Name: fmt.Sprint("link/", i)})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var growth int64
			_, err := unpack(t, func(add addFunc) {
				before := heap()
				entries(add)
				growth = heap() - before
			})
			require.NoError(t, err)
			require.Less(t, growth, int64(8<<20))
		})
	}
}

func TestFoldersKeepTheirTimesWhateverTheOrderOfTheirFiles(t *testing.T) {
	var files []string
	for i := range 30 {
		files = append(files, fmt.Sprintf("top/%d/%d%s", i%2, i, strings.Repeat("f", 240)))
	}
	folders := []string{"top", "top/0", "top/1"}
	dir, err := unpack(t, func(add addFunc) {
		for _, name := range folders {
			add(tar.Header{Typeflag: tar.TypeDir, Name: name})
		}
		for _, name := range files {
			add(tar.Header{Typeflag: tar.TypeReg, Name: name})
		}
		add(tar.Header{Typeflag: tar.TypeLink, Name: "top/implied/hard", Linkname: files[0]})
	})
	require.NoError(t, err)
	for _, name := range files {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, name, string(content))
	}
	require.FileExists(t, filepath.Join(dir, "top/implied/hard"))
	for _, name := range folders {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, archived, info.ModTime().UTC(), name)
		require.EqualValues(t, 0o750, info.Mode().Perm(), name)
	}
}

func TestAnOverlongNameIsRefused(t *testing.T) {
	_, err := unpack(t, func(add addFunc) { add(tar.Header{Typeflag: tar.TypeDir, Name: strings.Repeat("a/", 5000)}) })
	require.ErrorContains(t, err, "over the limit of 4096 bytes")
}
