package fetcher_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/fetcher"
)

const patience = time.Minute

// newSandbox has the task's output files, which must be intact when the test ends.
func newSandbox(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"stdout", "stderr"} {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte("output"), 0o600))
		t.Cleanup(func() { require.Equal(t, "output", read(t, path)) })
	}
	return dir
}

// files gives the content of each regular file but the task's output.
func files(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && name != "stdout" && name != "stderr" {
			found[name] = read(t, filepath.Join(dir, name))
		}
		return err
	}))
	return found
}

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func localFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// fetch fills a new sandbox.
func fetch(t *testing.T, f *fetcher.Fetcher, uris ...fetcher.URI) (string, error) {
	sandbox := newSandbox(t)
	return sandbox, f.Fetch(t.Context(), sandbox, fetcher.Self, uris, fetcher.DiskLimit{})
}

func mustFetch(t *testing.T, f *fetcher.Fetcher, uris ...fetcher.URI) map[string]string {
	t.Helper()
	sandbox, err := fetch(t, f, uris...)
	require.NoError(t, err)
	return files(t, sandbox)
}

// running is a Fetch in the background.
type running struct {
	sandbox string
	cancel  context.CancelFunc
	result  chan error
}

func begin(t *testing.T, f *fetcher.Fetcher, user runtime.Account, uris ...fetcher.URI) running {
	ctx, cancel := context.WithCancel(t.Context())
	r := running{newSandbox(t), cancel, make(chan error, 1)}
	go func() { r.result <- f.Fetch(ctx, r.sandbox, user, uris, fetcher.DiskLimit{}) }()
	return r
}

func await[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("gave up waiting")
	}
	return value
}

type server struct {
	*httptest.Server
	requests atomic.Int32
}

func serve(t *testing.T, handler http.HandlerFunc) *server {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func serveText(t *testing.T, content string) *server {
	return serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) })
}

// slowServer sends "first", and "last" once finish is closed.
type slowServer struct {
	*server
	begun, hungUp, finish chan struct{}
}

func serveSlowly(t *testing.T) slowServer {
	s := slowServer{begun: make(chan struct{}, 9), hungUp: make(chan struct{}, 9), finish: make(chan struct{})}
	s.server = serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "first")
		w.(http.Flusher).Flush()
		s.begun <- struct{}{}
		select {
		case <-s.finish:
			fmt.Fprint(w, "last")
		case <-r.Context().Done():
			s.hungUp <- struct{}{}
		}
	})
	return s
}

// hookedUser is Self with a name and with hooks.
type hookedUser struct {
	name string
	open func(path string) error
	own  func(name string)
}

func (u hookedUser) Name() string { return u.name }

func (u hookedUser) Open(path string) (*os.File, error) {
	if u.open != nil {
		if err := u.open(path); err != nil {
			return nil, err
		}
	}
	return fetcher.Self.Open(path)
}

func (u hookedUser) Own(_ *os.Root, name string) error {
	if u.own != nil {
		u.own(name)
	}
	return nil
}

// member is an entry of an archive. Its text is a file's content or a link's target.
type member struct {
	kind       byte
	name, text string
	mode       int64
}

func file(name, content string) member    { return member{tar.TypeReg, name, content, 0o644} }
func folder(name string) member           { return member{tar.TypeDir, name, "", 0o755} }
func hardLink(name, target string) member { return member{tar.TypeLink, name, target, 0o644} }

var archived = time.Date(2020, 1, 2, 3, 4, 6, 0, time.UTC)

func (m member) header() *tar.Header {
	h := &tar.Header{Typeflag: m.kind, Name: m.name, Mode: m.mode, ModTime: archived, Linkname: m.text}
	if m.kind == tar.TypeReg {
		h.Size, h.Linkname = int64(len(m.text)), ""
	}
	return h
}

func tarOf(t *testing.T, members ...member) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		header := m.header()
		require.NoError(t, w.WriteHeader(header))
		_, err := w.Write([]byte(m.text[:header.Size]))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.String()
}

func zipOf(t *testing.T, members ...member) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, m := range members {
		header := &zip.FileHeader{Name: m.name, Method: zip.Deflate, Modified: archived}
		header.SetMode(m.header().FileInfo().Mode())
		content, err := w.CreateHeader(header)
		require.NoError(t, err)
		fmt.Fprint(content, m.text)
	}
	require.NoError(t, w.Close())
	return out.String()
}

func gzipped(t *testing.T, content string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	fmt.Fprint(w, content)
	require.NoError(t, w.Close())
	return out.String()
}

func archive(t *testing.T, name, content string) fetcher.URI {
	return fetcher.URI{Value: localFile(t, name, content), Extract: true}
}

func plain() *fetcher.Fetcher { return fetcher.New(fetcher.Options{}) }
