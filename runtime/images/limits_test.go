package images_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/runtime/images"
)

const manifestType = "application/vnd.oci.image.manifest.v1+json"

func serveDocument(text string) registry.Hook {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", manifestType)
		fmt.Fprint(w, text)
	}
}

func TestRepliesAreBounded(t *testing.T) {
	b := newBed(t)
	flood := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", manifestType)
		registry.Flood(w, `{"token": "`, 16<<20)
	}
	withHeader := func(name, value string) registry.Hook {
		return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			w.Header().Set(name, value)
			next.ServeHTTP(w, r)
		}
	}
	for want, hook := range map[string]registry.Hook{
		"the token service's reply is over the limit of 256KiB": behind(bearerOf(b.plainHost(flood)), open),
		"the manifest is over the limit of 8MiB":                flood,
		"more JSON tokens than the limit":                       serveDocument(`{"manifests": [` + strings.Repeat("{},", 200_000) + `{}]}`),
		"headers exceeded 65536 bytes":                          withHeader("Padding", strings.Repeat("a", 1<<17)),
		`Content-Encoding "zstd"`:                               withHeader("Content-Encoding", "zstd"),
		`Content-Encoding "gzip, gzip"`:                         withHeader("Content-Encoding", "gzip, gzip"),
	} {
		assert.ErrorContains(t, b.pull(b.plainHost(hook), images.Credentials{}), want)
	}

	origin := b.plainHost(open)
	b.configure(origin, strings.Repeat("# padding\n", 30_000))
	assert.ErrorContains(t, b.pull(origin, images.Credentials{}), "hosts.toml is over the limit")

	longToken := b.plainHost(issue(strings.Repeat("a", 100_000)))
	require.NoError(t, b.pull(b.plainHost(behind(bearerOf(longToken), open)), images.Credentials{}))
}

func TestAnImagesSettingsAreBounded(t *testing.T) {
	b := newBed(t)
	large := strings.Repeat("a", 1<<20)
	image, err := b.Pull(t.Context(), b.content.Push("labels", registry.Image(t, v1.Config{User: "me", Labels: map[string]string{"a": large}})), images.Credentials{}, nil)
	require.NoError(t, err)
	require.Equal(t, "me", image.Config.User)
	require.Zero(t, len(image.Config.Labels))
	_, err = b.Pull(t.Context(), b.content.Push("env", registry.Image(t, v1.Config{Env: []string{"A=" + large}})), images.Credentials{}, nil)
	require.ErrorContains(t, err, "over the limit of 256 KiB")
}

func TestEachZstdFrameIsBounded(t *testing.T) {
	b := newBed(t)
	skippable := []byte{0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 'h', 'i'}
	pull := func(lastWindowLog byte, blocks int) error {
		frames := slices.Concat(skippable, registry.ZstdZeros(17, 1), skippable, registry.ZstdZeros(lastWindowLog, blocks))
		_, err := b.Pull(t.Context(), b.content.Push("zeros", registry.Image(t, v1.Config{}, registry.ZstdLayer(t, frames, 1+blocks))), images.Credentials{}, nil)
		return err
	}
	require.NoError(t, pull(27, 1))
	require.ErrorContains(t, pull(28, 2), "its zstd window of 256MiB is over the limit of 128MiB")
}

func TestArchivesOfTheZstdProgramAreImported(t *testing.T) {
	if _, err := exec.LookPath("zstd"); err != nil {
		t.Skip("needs the zstd program")
	}
	b := newBed(t)
	var saved bytes.Buffer
	require.NoError(t, tarball.Write(nil, registry.Image(t, v1.Config{}, registry.Layer(t, []registry.File{registry.Text("file", "text")})), &saved))
	importWith := func(flags ...string) error {
		compress := exec.Command("zstd", flags...)
		compress.Stdin = bytes.NewReader(saved.Bytes())
		packed, err := compress.Output()
		require.NoError(t, err)
		_, err = b.Import(t.Context(), bytes.NewReader(packed), "app", func(images.Step) {})
		return err
	}
	require.NoError(t, importWith())
	require.NoError(t, importWith("--long"))
	require.NoError(t, importWith("--no-check", "--stream-size="+strconv.Itoa(saved.Len())))
	require.ErrorContains(t, importWith("--long=28"), "zstd window")
}

func (b bed) importFiles(files ...registry.File) ([]images.Image, error) {
	archive, err := registry.Layer(b.t, files, tarball.WithCompressionLevel(gzip.BestSpeed)).Compressed()
	require.NoError(b.t, err)
	return b.Import(b.t.Context(), archive, "", func(images.Step) {})
}

func TestImportsAreBounded(t *testing.T) {
	b := newBed(t)
	var links []registry.File
	for i := range 20_001 {
		links = append(links, registry.Link(strconv.Itoa(i), "target"))
	}
	for want, files := range map[string][]registry.File{
		"more files than the limit":       links,
		"over the limit of 255 bytes":     {registry.Text(strings.Repeat("a", 100_000), "")},
		"more JSON tokens than the limit": {registry.Text("manifest.json", "["+strings.Repeat("{},", 200_000)+"{}]")},
		"over the limit of 8388608":       {registry.Text("manifest.json", `[{"Config": "c"}]`), registry.Text("c", strings.Repeat(" ", 8<<20)+"{}")},
	} {
		_, err := b.importFiles(files...)
		assert.ErrorContains(t, err, want)
	}
}

// Docker before version 25 saves plain layers, and links one that it has saved already.
func TestAnOldDockerArchiveIsImported(t *testing.T) {
	var layer strings.Builder
	require.NoError(t, tar.NewWriter(&layer).Close())
	config := fmt.Sprintf(`{"rootfs": {"type": "layers", "diff_ids": [%q, %[1]q]}}`, digest.FromString(layer.String()))
	imported, err := newBed(t).importFiles(
		registry.Dir("one"), registry.Text("one/layer.tar", layer.String()), registry.Link("two/layer.tar", "../one/layer.tar"),
		registry.Text("c.json", config), registry.Text("foreign.json", `{"os": "plan9", "architecture": "mips"}`),
		registry.Text("./manifest.json", `[{"Config": "c.json", "RepoTags": ["app:1"], "Layers": ["one/layer.tar", "two/layer.tar"]},
			{"Config": "foreign.json", "RepoTags": ["app:1"]}]`))
	require.NoError(t, err)
	require.Len(t, imported, 1)
	require.Equal(t, digest.FromString(config), imported[0].ID)
	require.Equal(t, []string{"docker.io/library/app:1"}, imported[0].Tags())
	require.Len(t, imported[0].Layers, 2)
}
