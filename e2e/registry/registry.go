// Package registry builds images for tests, and serves them on loopback.
package registry

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
)

// File is an entry of a layer.
type File struct {
	tar.Header
	Body string
}

// Text is a plain file.
func Text(path, body string) File {
	return File{Header: tar.Header{Name: path, Mode: 0o644, Typeflag: tar.TypeReg}, Body: body}
}

// Noise is a file that does not compress.
func Noise(path string, size int) File {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return Text(path, string(body))
}

// Program is an executable file.
func Program(path, body string) File { return Text(path, body).WithMode(0o755) }

// Dir is a folder.
func Dir(path string) File {
	return File{Header: tar.Header{Name: path + "/", Mode: 0o755, Typeflag: tar.TypeDir}}
}

// Link is a symbolic link.
func Link(path, target string) File {
	return File{Header: tar.Header{Name: path, Mode: 0o777, Typeflag: tar.TypeSymlink, Linkname: target}}
}

// WithMode returns the file with other permissions.
func (f File) WithMode(mode int64) File {
	f.Mode = mode
	return f
}

// Tar is an archive of the files, in their order.
func Tar(files []File) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, file := range files {
		file.Size = int64(len(file.Body))
		if err := writer.WriteHeader(&file.Header); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(writer, file.Body); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}

// Layer is compressed with gzip, unless an option says otherwise.
func Layer(tb testing.TB, files []File, options ...tarball.LayerOption) v1.Layer {
	tb.Helper()
	archive, err := Tar(files)
	require.NoError(tb, err)
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil },
		append(options, tarball.WithCompressedCaching)...)
	require.NoError(tb, err)
	return layer
}

// Image is for this platform.
func Image(tb testing.TB, config v1.Config, layers ...v1.Layer) v1.Image {
	tb.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: runtime.GOOS, Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	require.NoError(tb, err)
	image, err = mutate.AppendLayers(image, layers...)
	require.NoError(tb, err)
	return image
}

// Hook stands between a client and the registry, which it may call as next.
type Hook func(w http.ResponseWriter, r *http.Request, next http.Handler)

// RequireLogin asks for basic authentication.
func RequireLogin(user, password string) Hook {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if givenUser, givenPassword, _ := r.BasicAuth(); givenUser == user && givenPassword == password {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// Registry lasts as long as its test.
type Registry struct {
	// Host is as it is written in an image's name.
	Host string
	tb   testing.TB

	mu   sync.Mutex
	hook Hook
}

// New starts an empty registry.
func New(tb testing.TB) *Registry {
	r := &Registry{tb: tb}
	next := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		hook := r.hook
		r.mu.Unlock()
		if hook == nil {
			next.ServeHTTP(w, req)
		} else {
			hook(w, req, next)
		}
	}))
	tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.Host = strings.TrimPrefix(server.URL, "http://")
	return r
}

// Intercept replaces the hook. nil removes it.
func (r *Registry) Intercept(hook Hook) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hook = hook
}

// Push takes an image or an index, and returns its full name.
func (r *Registry) Push(repositoryAndTag string, content remote.Taggable) string {
	r.tb.Helper()
	ref, err := name.ParseReference(r.Host+"/"+repositoryAndTag, name.Insecure)
	require.NoError(r.tb, err)
	require.NoError(r.tb, remote.Push(ref, content))
	return ref.Name()
}

// HostsFile sends all that is asked of a registry here, and nothing elsewhere.
func (r *Registry) HostsFile() string {
	return "server = \"http://" + r.Host + "\"\n\n[host.\"http://" + r.Host + "\"]\n  capabilities = [\"pull\", \"resolve\"]\n"
}

// MirrorAll returns a folder for --registry-config-dir by which this registry stands for every other.
func (r *Registry) MirrorAll() string {
	r.tb.Helper()
	dir := r.tb.TempDir()
	r.writeHostsFile(filepath.Join(dir, "_default"))
	return dir
}

// AllowPlainHTTP lets a node whose --registry-config-dir is dir pull from this registry.
func (r *Registry) AllowPlainHTTP(dir string) {
	r.tb.Helper()
	// This form of a host's folder has no colon, which Windows refuses.
	r.writeHostsFile(filepath.Join(dir, strings.Replace(r.Host, ":", "_", 1)+"_"))
}

func (r *Registry) writeHostsFile(dir string) {
	r.tb.Helper()
	require.NoError(r.tb, os.MkdirAll(dir, 0o755))
	require.NoError(r.tb, os.WriteFile(filepath.Join(dir, "hosts.toml"), []byte(r.HostsFile()), 0o644))
}
