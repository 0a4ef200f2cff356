package fetcher_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/fetcher"
)

const diskLimit = 1 << 20

// fetchWithin measures as a file system with blocks of 4 KiB would. peak is the most that it saw.
func fetchWithin(t *testing.T, f *fetcher.Fetcher, user runtime.Account, uris ...fetcher.URI) (peak int64, err error) {
	sandbox := newSandbox(t)
	measure := func() (used int64, _ error) {
		err := fs.WalkDir(os.DirFS(sandbox), ".", func(name string, _ fs.DirEntry, err error) error {
			if info, err := fs.Stat(os.DirFS(sandbox), name); err == nil {
				used += max(1, (info.Size()+4095)/4096) * 4096
			}
			return err
		})
		peak = max(peak, used)
		return used, err
	}
	err = f.Fetch(t.Context(), sandbox, user, uris, fetcher.DiskLimit{Bytes: diskLimit, Measure: measure})
	_, measureErr := measure()
	require.NoError(t, measureErr)
	return peak, err
}

func TestDiskLimit(t *testing.T) {
	cacheDir := t.TempDir()
	f := fetcher.New(fetcher.Options{CacheDir: cacheDir})
	large, half := strings.Repeat("x", 4*diskLimit), strings.Repeat("x", diskLimit*6/10)
	unannounced := serveText(t, large).URL + "/a"
	var folders []member
	for i := range 1000 {
		folders = append(folders, folder(fmt.Sprint(i)))
	}
	requireOver := func(name string, uris ...fetcher.URI) {
		peak, err := fetchWithin(t, f, fetcher.Self, uris...)
		over, isOver := errors.AsType[*fetcher.DiskLimitError](err)
		require.True(t, isOver, "%s: %v", name, err)
		assert.EqualValues(t, diskLimit, over.LimitBytes, name)
		assert.Greater(t, over.UsedBytes, over.LimitBytes, name)
		assert.Less(t, peak, int64(diskLimit*5/4), name)
	}
	requireOver("announced", fetcher.URI{Value: localFile(t, "a", large)})
	requireOver("unannounced", fetcher.URI{Value: unannounced})
	requireOver("together", fetcher.URI{Value: localFile(t, "a", half)}, fetcher.URI{Value: localFile(t, "b", half)})
	requireOver("tar", archive(t, "a.tgz", gzipped(t, tarOf(t, file("a", large)))))
	requireOver("zip", archive(t, "a.zip", zipOf(t, file("a", large))))
	requireOver("gz", archive(t, "a.gz", gzipped(t, large)))
	requireOver("folders", archive(t, "a.tgz", gzipped(t, tarOf(t, folders...))))

	cached := fetcher.URI{Value: unannounced, Cache: true}
	requireOver("into the cache", cached)
	require.Empty(t, files(t, cacheDir))
	mustFetch(t, f, cached)
	requireOver("out of the cache", cached)

	// What fits is fetched, however much was written and replaced on the way.
	rewritten := slices.Repeat([]member{file("a", half)}, 5)
	_, err := fetchWithin(t, f, fetcher.Self, archive(t, "a.tgz", gzipped(t, tarOf(t, append(rewritten, folders[:80]...)...))))
	require.NoError(t, err)
}

// quotaUser fails as a file system does whose quota is used up.
type quotaUser struct{ runtime.Account }

func (quotaUser) Own(*os.Root, string) error { return &fs.PathError{Op: "chown", Err: syscall.EDQUOT} }

func TestAQuotaCountsAsTheDiskLimit(t *testing.T) {
	_, err := fetchWithin(t, plain(), quotaUser{fetcher.Self}, fetcher.URI{Value: localFile(t, "a", "text")})
	var over *fetcher.DiskLimitError
	require.ErrorAs(t, err, &over)
	require.Greater(t, over.UsedBytes, over.LimitBytes)
}

func TestAZipDirectoryIsBounded(t *testing.T) {
	// zipWith has one file, and then so many entries of devices, which are left out.
	zipWith := func(devices int) string {
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		_, err := w.Create("file")
		for ; err == nil && devices > 0; devices-- {
			header := &zip.FileHeader{Name: "d"}
			header.SetMode(fs.ModeDevice)
			_, err = w.CreateRaw(header)
		}
		require.NoError(t, errors.Join(err, w.Close()))
		return out.String()
	}
	require.Contains(t, mustFetch(t, plain(), archive(t, "a.zip", zipWith(70_000))), "file")

	// The directory of a second is its one entry, repeated without being counted.
	one := zipWith(0)
	start, end := strings.Index(one, "PK\x01\x02"), strings.Index(one, "PK\x05\x06")
	_, err := fetch(t, plain(), archive(t, "a.zip", one[:start]+strings.Repeat(one[start:end], 400_000)+one[end:]))
	require.ErrorContains(t, err, "its directory takes over 128 MiB of memory")
}

func TestTheLargestDictionaryOfXZIsAccepted(t *testing.T) {
	if _, err := exec.LookPath("xz"); err != nil {
		t.Skip("needs the xz program")
	}
	compress := exec.Command("xz", "--lzma2=preset=0,dict=64MiB")
	compress.Stdin = strings.NewReader(tarOf(t, file("a", "text")))
	packed, err := compress.Output()
	require.NoError(t, err)
	require.Equal(t, "text", mustFetch(t, plain(), archive(t, "a.txz", string(packed)))["a"])
}

func TestAReplysHeaderIsBounded(t *testing.T) {
	web := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Padding", strings.Repeat("a", 1<<17)) })
	_, err := fetch(t, plain(), fetcher.URI{Value: web.URL + "/a"})
	require.ErrorContains(t, err, "headers exceeded 65536 bytes")
}
