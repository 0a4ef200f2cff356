package fetcher_test

import (
	"embed"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime/fetcher"
)

// samples are in formats that Go cannot write. Each has dir/file.
//
//go:embed testdata
var samples embed.FS

func sample(t *testing.T, name string) string {
	content, err := samples.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(content)
}

func TestArchiveTypes(t *testing.T) {
	tarred := tarOf(t, folder("./"), file("./dir/file", "hello"))
	bz2, xz := sample(t, "dir.tar.bz2"), sample(t, "dir.tar.xz")
	f := fetcher.New(fetcher.Options{CacheDir: t.TempDir()})
	for name, content := range map[string]string{
		"a.tar": tarred, "a.tgz": gzipped(t, tarred), "a.tar.gz": gzipped(t, tarred), "padded.TGZ": gzipped(t, tarred) + string(make([]byte, 512)),
		"a.tbz2": bz2, "a.tar.bz2": bz2, "a.txz": xz, "a.tar.xz": xz,
		"a.zip": zipOf(t, folder("dir/"), file("dir/file", "hello")), "windows.zip": zipOf(t, file(`dir\`, ""), file(`dir\file`, "hello")),
	} {
		t.Run(name, func(t *testing.T) {
			value := localFile(t, name, content)
			assert.Equal(t, map[string]string{name: content, "dir/file": "hello"}, mustFetch(t, f, fetcher.URI{Value: value, Extract: true}))
			assert.Equal(t, map[string]string{"dir/file": "hello"}, mustFetch(t, f, fetcher.URI{Value: value, Extract: true, Cache: true}))
			assert.Equal(t, map[string]string{name: content}, mustFetch(t, f, fetcher.URI{Value: value, Cache: true}))
			assert.Equal(t, map[string]string{name: content}, mustFetch(t, f, fetcher.URI{Value: value, Extract: true, Executable: true}))
		})
	}
}

func TestTypeIsThatOfTheOutputFile(t *testing.T) {
	content := gzipped(t, "hello")
	web := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		fmt.Fprint(w, content)
	})
	require.Equal(t, map[string]string{"in/text.gz": content, "text": "hello"},
		mustFetch(t, plain(), fetcher.URI{Value: web.URL + "/a.zip", OutputFile: "in/text.gz", Extract: true}))
}

func TestBadArchivesAreRefused(t *testing.T) {
	outside := t.TempDir()
	whole := gzipped(t, tarOf(t, file("a", strings.Repeat("x", 2000))))
	for _, c := range []struct{ name, content, want string }{
		{"up.tar", tarOf(t, file("../"+filepath.Base(outside)+"/a", "")), "not a path inside"},
		{"absolute.tar", tarOf(t, file(filepath.ToSlash(outside)+"/a", "")), "not a path inside"},
		{"up.zip", zipOf(t, file(`a\..\..\b`, "")), "not a path inside"},
		{"link-up.tar", tarOf(t, hardLink("a", "../b")), "not a path inside"},
		{"output.tar", tarOf(t, file("./stdout", "x")), "task's output"},
		{"output.zip", zipOf(t, folder("stderr/")), "task's output"},
		{"link-output.tar", tarOf(t, hardLink("a", "stdout")), "task's output"},
		{"folder-then-file.tar", tarOf(t, folder("a"), file("a", "")), "is a directory"},
		{"file-then-folder.tar", tarOf(t, file("a", ""), file("a/b", "")), "is a file"},
		{"cut.tgz", whole[:len(whole)-4], "unexpected EOF"},
		{"damaged.tgz", whole[:len(whole)-8] + "12345678", "checksum"},
		{"page.zip", "<html>", "not a valid zip"},
		{"page.tar", strings.Repeat("<html>", 100), "invalid tar header"},
		{"greedy.tar.xz", sample(t, "greedy.tar.xz"), "dictionary"},
	} {
		_, err := fetch(t, plain(), archive(t, c.name, c.content))
		assert.ErrorContains(t, err, c.want, c.name)
	}
	require.Empty(t, files(t, outside))
}

func TestWrongChecksumUnpacksNothing(t *testing.T) {
	uri := archive(t, "a.tar", tarOf(t, file("a", "")))
	uri.SHA256 = sum("other")
	sandbox, err := fetch(t, plain(), uri)
	require.ErrorContains(t, err, "SHA-256")
	require.Empty(t, files(t, sandbox))
}

func TestAllThatIsMadeIsGivenToTheUser(t *testing.T) {
	var owned []string
	run := begin(t, plain(), hookedUser{own: func(name string) { owned = append(owned, name) }},
		archive(t, "a.tar", tarOf(t, folder("."), file("b/c/d", ""))))
	require.NoError(t, await(t, run.result))
	require.Equal(t, []string{"a.tar", "b", "b/c", "b/c/d"}, owned)
	info, err := os.Stat(filepath.Join(run.sandbox, "b/c/d"))
	require.NoError(t, err)
	require.Equal(t, archived, info.ModTime().UTC())
}
