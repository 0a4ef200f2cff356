package images_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/runtime/images"
)

// blob is a layer that is not compressed, so that a test chooses its size.
type blob struct {
	v1.Layer
	data []byte
}

func newBlob(seed byte, size int) blob {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return blob{static.NewLayer(data, types.OCIUncompressedLayer), data}
}

func (b blob) isAskedBy(r *http.Request) bool {
	digest, _ := b.Digest()
	return strings.HasSuffix(r.URL.Path, digest.String())
}

func (b blob) serve(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(b.data))
}

// on lets a function answer the requests for this blob. It is told which one it is, from 1.
func (b blob) on(answer func(w http.ResponseWriter, r *http.Request, count int64)) registry.Hook {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if b.isAskedBy(r) {
			answer(w, r, requests.Add(1))
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

func (b bed) pushApp(layers ...v1.Layer) {
	b.content.Push("app", registry.Image(b.t, v1.Config{}, layers...))
}

// cutWriter calls then once it has sent so many bytes of a body, and hangs up.
type cutWriter struct {
	http.ResponseWriter
	left int
	then func()
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; w.left == 0 {
		w.ResponseWriter.(http.Flusher).Flush()
		w.then()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func cutAfter(w http.ResponseWriter, bytes int) http.ResponseWriter {
	return &cutWriter{w, bytes, func() {}}
}

func TestADownloadResumesAfterAnyBreak(t *testing.T) {
	layer := newBlob(1, 300_000)
	for name, fault := range map[string]func(w http.ResponseWriter, r *http.Request){
		"another cut": func(w http.ResponseWriter, r *http.Request) { layer.serve(cutAfter(w, 1), r) },
		"no reply":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"silence":     func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"an error":    func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"a rate limit": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"a short body that ends well": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			_, _ = w.Write(layer.data[:1000])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t).reopen(func(config *images.Config) { config.StallTimeout = 3 * time.Second })
			b.pushApp(layer)
			origin := b.plainHost(layer.on(func(w http.ResponseWriter, r *http.Request, count int64) {
				switch count {
				case 1:
					layer.serve(cutAfter(w, 100_000), r)
				case 2:
					fault(w, r)
				default:
					layer.serve(w, r)
				}
			}))
			require.NoError(t, b.pull(origin, images.Credentials{}))
			require.Equal(t, 2, strings.Count(origin.requests(), "Range: bytes=10000"))
		})
	}
}

func TestADownloadGoesOnThroughManyBreaksWithOrWithoutRanges(t *testing.T) {
	layer := newBlob(1, 300_000)
	b := newBed(t)
	b.pushApp(layer)
	require.NoError(t, b.pull(b.plainHost(layer.on(func(w http.ResponseWriter, r *http.Request, count int64) {
		if count > 10 {
			r.Header.Del("Range")
		}
		layer.serve(cutAfter(w, 1000*int(count*count)), r)
	})), images.Credentials{}))
}

func TestARegistryThatRefusesRangesServesWholeLayers(t *testing.T) {
	layer := newBlob(1, 9<<20)
	b := newBed(t)
	b.pushApp(layer)
	require.NoError(t, b.pull(b.plainHost(layer.on(func(w http.ResponseWriter, r *http.Request, _ int64) {
		if r.Header.Get("Range") != "" {
			w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
		} else {
			layer.serve(w, r)
		}
	})), images.Credentials{}))
}

func TestATokenThatExpiresIsRenewed(t *testing.T) {
	layer := newBlob(1, 300_000)
	b := newBed(t)
	b.pushApp(layer)
	var valid atomic.Int64
	var hasFailed atomic.Bool
	service := b.plainHost(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if valid.Load() == 1 && !hasFailed.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			issue(fmt.Sprint("token", valid.Load()))(w, r, next)
		}
	})
	expiring := layer.on(func(w http.ResponseWriter, r *http.Request, _ int64) {
		valid.Add(1)
		layer.serve(cutAfter(w, 200_000), r)
	})
	require.NoError(t, b.pull(b.plainHost(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != fmt.Sprint("Bearer token", valid.Load()) {
			challenge(w, bearerOf(service))
		} else {
			expiring(w, r, next)
		}
	}), images.Credentials{}))
	require.True(t, hasFailed.Load())
}

func TestAFailedPullKeepsWholeLayers(t *testing.T) {
	first, second := newBlob(1, 1000), newBlob(2, 1000)
	b := newBed(t)
	b.pushApp(first, second)
	firstDone := make(chan struct{})
	origin := b.plainHost(second.on(func(w http.ResponseWriter, r *http.Request, count int64) {
		if <-firstDone; count == 1 {
			w.WriteHeader(http.StatusForbidden)
		} else {
			second.serve(w, r)
		}
	}))
	_, err := b.Pull(t.Context(), origin.name+"/app", images.Credentials{}, func(step images.Step) {
		if step.Stage == images.Done {
			close(firstDone)
		}
	})
	require.ErrorContains(t, err, "403 Forbidden")
	require.Empty(t, b.List())
	b = b.reopen()
	b.Collect()
	require.NoError(t, b.pull(origin, images.Credentials{}))
	digest, _ := first.Digest()
	require.Equal(t, 1, strings.Count(origin.requests(), digest.String()))
	require.Empty(t, b.files("partial/*"))
}

// leaveHalfway has a caller leave when 100,000 bytes of a layer have come.
func leaveHalfway(t *testing.T) (bed, *host) {
	layer := newBlob(1, 300_000)
	b := newBed(t)
	b.pushApp(layer)
	origin := b.plainHost(layer.on(func(w http.ResponseWriter, r *http.Request, count int64) {
		if count == 1 {
			w = &cutWriter{w, 100_000, func() { <-r.Context().Done() }}
		}
		layer.serve(w, r)
	}))
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	_, err := b.Pull(ctx, origin.name+"/app", images.Credentials{}, func(step images.Step) {
		if step.Bytes == 100_000 {
			leave()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	return b, origin
}

func TestAPullGoesOnWhereACallerLeftIt(t *testing.T) {
	t.Run("after a restart", func(t *testing.T) {
		b, origin := leaveHalfway(t)
		require.NoError(t, b.reopen().pull(origin, images.Credentials{}))
		require.Contains(t, origin.requests(), "Range: bytes=100000-")
	})
	t.Run("or begins again if a power loss has torn it", func(t *testing.T) {
		b, origin := leaveHalfway(t)
		file, err := os.OpenFile(b.files("partial/*.*")[0], os.O_WRONLY, 0)
		require.NoError(t, err)
		_, err = file.Write(make([]byte, 4096))
		require.NoError(t, err)
		require.NoError(t, file.Close())
		require.NoError(t, b.reopen().pull(origin, images.Credentials{}))
	})
	t.Run("until it expires", func(t *testing.T) {
		b, _ := leaveHalfway(t)
		b.ExpirePartial(time.Now().Add(-time.Hour))
		require.NotEmpty(t, b.files("partial/*"))
		b.ExpirePartial(time.Now().Add(time.Hour))
		require.Empty(t, b.files("partial/*"))
	})
}

func TestALargeLayerComesInParallelRanges(t *testing.T) {
	layer := newBlob(1, 13<<20)
	b := newBed(t)
	b.pushApp(layer)
	var together sync.WaitGroup
	together.Add(3)
	origin := b.plainHost(layer.on(func(w http.ResponseWriter, r *http.Request, count int64) {
		if count > 1 && count <= 4 {
			together.Done()
			together.Wait()
		}
		if count == 3 { // A helper's piece is taken over.
			w = cutAfter(w, 1000)
		}
		layer.serve(w, r)
	}))
	require.NoError(t, b.pull(origin, images.Credentials{}))
	require.Equal(t, 5, strings.Count(origin.requests(), "Range: "))
}

func TestAPullReusesItsConnection(t *testing.T) {
	b := newBed(t)
	var mu sync.Mutex
	clients := map[string]bool{}
	require.NoError(t, b.pull(b.tlsHost(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		clients[r.RemoteAddr] = true
		mu.Unlock()
		next.ServeHTTP(w, r)
	}), images.Credentials{}))
	require.Len(t, clients, 1)
}

func silent(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

func TestASilentMirrorCostsOneTimeout(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.pushApp(newBlob(1, 10), newBlob(2, 10), newBlob(3, 10))
	busy := b.plainHost(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	mirror := b.plainHost(silent)
	origin := b.plainHost(open)
	b.configure(origin, fmt.Sprintf("[host.%q]\n[host.%q]\n", busy.URL, mirror.URL))
	require.NoError(t, b.pull(origin, images.Credentials{}))
	_, err := b.Pull(t.Context(), origin.name+"/other", images.Credentials{}, nil)
	require.ErrorIs(t, err, images.ErrNotFound)
	require.Equal(t, 1, strings.Count(mirror.requests(), "HTTP/1.1"))
}

func TestASlowMirrorServesIfNothingElseDoes(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	var asked atomic.Bool
	mirror := b.plainHost(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if asked.Swap(true) {
			next.ServeHTTP(w, r)
		} else {
			silent(w, r, next)
		}
	})
	origin := b.plainHost(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	b.configure(origin, fmt.Sprintf("[host.%q]\n", mirror.URL))
	require.NoError(t, b.pull(origin, images.Credentials{}))
}

func TestASlowRegistryHoldsUpNoOther(t *testing.T) {
	b := newBed(t)
	var layers []v1.Layer
	for i := range 6 {
		layers = append(layers, newBlob(byte(i), 100_000))
	}
	b.pushApp(layers...)
	large := registry.Image(t, v1.Config{Labels: map[string]string{"a": strings.Repeat("a", 200_000)}})
	b.content.Push("large", large)

	// Three registries each stop in the middle of six layers and of a large document.
	var hung, pulls sync.WaitGroup
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	for range 3 {
		hung.Add(len(layers) + 1)
		slow := b.plainHost(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.Contains(r.URL.Path, "/blobs/") {
				w = &cutWriter{w, 50_000, func() {
					hung.Done()
					<-r.Context().Done()
				}}
			}
			next.ServeHTTP(w, r)
		})
		pulls.Go(func() { _, _ = b.Pull(ctx, slow.name+"/large", images.Credentials{}, nil) })
		pulls.Go(func() {
			if _, err := b.Pull(t.Context(), slow.name+"/app", images.Credentials{}, nil); err != nil {
				t.Error("the slow pull is to end with the layers of the quick one: ", err)
			}
		})
	}
	hung.Wait()
	quick := b.plainHost(open)
	require.NoError(t, b.pull(quick, images.Credentials{}))
	_, err := b.Pull(t.Context(), quick.name+"/large", images.Credentials{}, nil)
	require.NoError(t, err)
	leave()
	pulls.Wait()
}

func TestATrickleIsNoProgress(t *testing.T) {
	t.Parallel()
	layer := newBlob(1, 300_000)
	b := newBed(t).reopen(func(config *images.Config) { config.StallTimeout = time.Second })
	b.pushApp(layer)
	require.ErrorContains(t, b.pull(b.plainHost(layer.on(func(w http.ResponseWriter, r *http.Request, _ int64) {
		w.Header().Set("Content-Length", strconv.Itoa(len(layer.data)))
		for i := 0; r.Context().Err() == nil; i++ {
			_, _ = w.Write(layer.data[i : i+1])
			w.(http.Flusher).Flush()
			time.Sleep(10 * time.Millisecond)
		}
	})), images.Credentials{}), "stalled")
}

func TestLayersInBzip2AndXz(t *testing.T) {
	archive, err := registry.Tar([]registry.File{registry.Text("file", "text")})
	require.NoError(t, err)
	content, _, err := v1.SHA256(bytes.NewReader(archive))
	require.NoError(t, err)
	for _, program := range []string{"bzip2", "xz"} {
		t.Run(program, func(t *testing.T) {
			if _, err := exec.LookPath(program); err != nil {
				t.Skip("needs the program")
			}
			compress := exec.Command(program)
			compress.Stdin = bytes.NewReader(archive)
			packed, err := compress.Output()
			require.NoError(t, err)
			b := newBed(t)
			b.pushApp(registry.RawLayer(packed, types.DockerLayer, content))
			require.NoError(t, b.pull(b.plainHost(open), images.Credentials{}))
		})
	}
}

func TestACommandMayBeOneString(t *testing.T) {
	imported, err := newBed(t).importFiles(
		registry.Text("c.json", `{"config": {"Entrypoint": "/bin/app", "Cmd": null}}`), registry.Text("manifest.json", `[{"Config": "c.json"}]`))
	require.NoError(t, err)
	require.Equal(t, []string{"/bin/app"}, imported[0].Config.Entrypoint)
	require.Empty(t, imported[0].Config.Cmd)
}

func (b bed) files(pattern string) []string {
	found, err := filepath.Glob(filepath.Join(b.config.Dir, pattern))
	require.NoError(b.t, err)
	return found
}
