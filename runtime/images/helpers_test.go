package images_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/runtime/disk"
	"tasklet/runtime/images"
)

// noFiles is a platform that reads each layer and keeps nothing of it.
type noFiles struct{ disk.OS }

func (noFiles) Unpack(_ context.Context, _ images.Destination, tar io.Reader) error {
	_, err := io.Copy(io.Discard, tar)
	return err
}
func (noFiles) Space(string) (disk.Space, error)                   { return disk.Space{}, nil }
func (noFiles) FlushNames(string) error                            { return nil }
func (noFiles) RemoveAll(dir string) error                         { return os.RemoveAll(dir) }
func (noFiles) InUse() (map[images.LayerName]bool, error)          { return nil, nil }
func (noFiles) Measure(context.Context, string, *disk.Tally) error { return nil }

// bed is a store, and a registry that has the image "app".
type bed struct {
	*images.Store
	t        *testing.T
	config   images.Config
	hostsDir string
	content  *registry.Registry
}

func newBed(t *testing.T) bed {
	b := bed{t: t, hostsDir: t.TempDir(), content: registry.New(t)}
	b.config = images.Config{
		Dir: t.TempDir(), Layers: noFiles{}, Disk: disk.Disk{OS: noFiles{}},
		RegistryConfigDir: b.hostsDir, DockerConfigDir: t.TempDir(), StallTimeout: time.Minute,
	}
	b.Store = images.Open(b.config)
	b.content.Push("app", registry.Image(t, v1.Config{}, registry.Layer(t, []registry.File{registry.Text("file", "text")})))
	b.content.AllowPlainHTTP(b.hostsDir)
	return b
}

// reopen is the bed after a restart, with changes to its settings.
func (b bed) reopen(edits ...func(*images.Config)) bed {
	for _, edit := range edits {
		edit(&b.config)
	}
	b.Store = images.Open(b.config)
	return b
}

// host stands in front of the bed's registry, and records what it is sent.
type host struct {
	*httptest.Server
	name string

	mu       sync.Mutex
	received strings.Builder
}

func (b bed) newHost(hook registry.Hook) *host {
	h := &host{}
	content := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.content.Host})
	h.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := httputil.DumpRequest(r, true)
		_, password, _ := r.BasicAuth()
		h.mu.Lock()
		fmt.Fprintln(&h.received, string(request), password)
		h.mu.Unlock()
		hook(w, r, content)
	}))
	h.Config.ErrorLog = log.New(io.Discard, "", 0)
	h.name = h.Listener.Addr().String()
	b.t.Cleanup(h.Close)
	return h
}

// plainHost and tlsHost each have a hosts.toml that lets them be pulled from.
func (b bed) plainHost(hook registry.Hook) *host {
	h := b.newHost(hook)
	h.Start()
	b.configure(h, "")
	return h
}

func (b bed) tlsHost(hook registry.Hook) *host {
	h := b.newHost(hook)
	h.StartTLS()
	b.configure(h, "")
	return h
}

func (b bed) hostsFile(h *host) string {
	return filepath.Join(b.hostsDir, strings.Replace(h.name, ":", "_", 1)+"_", "hosts.toml")
}

// configure writes a host's hosts.toml, with more at its end.
func (b bed) configure(h *host, more string) {
	path := b.hostsFile(h)
	require.NoError(b.t, os.MkdirAll(filepath.Dir(path), 0o700))
	text := fmt.Sprintf("server = %q\n", h.URL)
	if certificate := h.Certificate(); certificate != nil {
		text += "ca = \"ca.pem\"\n"
		encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
		require.NoError(b.t, os.WriteFile(filepath.Join(filepath.Dir(path), "ca.pem"), encoded, 0o600))
	}
	require.NoError(b.t, os.WriteFile(path, []byte(text+more), 0o600))
}

func (h *host) requests() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.received.String()
}

func (b bed) pull(from *host, credentials images.Credentials) error {
	_, err := b.Pull(b.t.Context(), from.name+"/app", credentials, nil)
	return err
}

func open(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) }

func challenge(w http.ResponseWriter, text string) {
	w.Header().Set("WWW-Authenticate", text)
	w.WriteHeader(http.StatusUnauthorized)
}

// behind answers a request that has no Authorization with a challenge.
func behind(text string, hook registry.Hook) registry.Hook {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") == "" {
			challenge(w, text)
		} else {
			hook(w, r, next)
		}
	}
}

const basic = `Basic realm="test"`

func bearerOf(service *host) string { return fmt.Sprintf(`Bearer realm="%s/token"`, service.URL) }

func redirectTo(target *host, query string) registry.Hook {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, target.URL+r.URL.Path+query, http.StatusTemporaryRedirect)
	}
}

func issue(token string) registry.Hook {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprintf(w, `{"access_token": %q}`, token)
	}
}
