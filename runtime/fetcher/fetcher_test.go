package fetcher_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/fetcher"
)

func TestCheckRefuses(t *testing.T) {
	const host = "http://me:secret@127.0.0.1"
	for want, uris := range map[string][]fetcher.URI{
		"absolute path": {{}, {Value: "a/b"}, {Value: "me:secret@127.0.0.1/a"}, {Value: "file://host/a"}, {Value: "file:///a%00"}},
		"not supported": {{Value: "ftp://me:secret@127.0.0.1/a"}},
		"malformed":     {{Value: "http:///a"}, {Value: "http://me:secret/@127.0.0.1/a"}, {Value: "file:///100%"}},
		"names no file": {{Value: host}, {Value: host + "/a/?secret"}, {Value: host + "/a", OutputFile: "b/"}, {Value: host + "/a", OutputFile: "b/.."}},
		"inside the":    {{Value: host + "/.."}, {Value: host + "/a", OutputFile: "/b"}, {Value: host + "/a", OutputFile: "b/../../c"}},
		"levels":        {{Value: host + "/a", OutputFile: strings.Repeat("a/", 255) + "a"}},
		"hexadecimal":   {{Value: host + "/a", SHA256: "abcd"}, {Value: host + "/a", SHA256: " "}},
		"task's output": {
			{Value: host + "/stdout"}, {Value: host + "/a", OutputFile: "./stderr"}, {Value: host + "/a", OutputFile: "stdout/a"},
			{Value: host + "/a", OutputFile: "logs/stdout.gz", Extract: true},
		},
	} {
		for _, uri := range uris {
			if err := fetcher.Check([]fetcher.URI{uri}); assert.ErrorContains(t, err, want, "%+v", uri) {
				assert.NotContains(t, err.Error(), "secret")
			}
		}
	}
	require.NoError(t, fetcher.Check([]fetcher.URI{{Value: host + "/stdout", OutputFile: "logs/stdout"}}))
}

func TestSourcesAndNames(t *testing.T) {
	local := localFile(t, "my file", "local")
	asURL := strings.ReplaceAll("/"+strings.TrimPrefix(filepath.ToSlash(local), "/"), " ", "%20")
	web := serveText(t, "remote")
	require.Equal(t, map[string]string{"my file": "local", "a/b/c": "local", "d": "local", "signed.txt": "remote", "e": "remote"},
		mustFetch(t, plain(),
			fetcher.URI{Value: local, Extract: true},
			fetcher.URI{Value: "file://" + asURL, OutputFile: "a/b/c"},
			fetcher.URI{Value: "FILE://localhost" + asURL, OutputFile: "d"},
			fetcher.URI{Value: web.URL + "/x/signed.txt?key=a/b#part"},
			fetcher.URI{Value: " " + web.URL + "\r\n", OutputFile: "e", SHA256: strings.ToUpper(sum("remote")) + "\n"}))
}

func TestFailuresLeaveNoFileAndNoSecret(t *testing.T) {
	web := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/short":
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "some")
		case "/loop":
			http.Redirect(w, r, "/loop?secret", http.StatusFound)
		case "/astray":
			w.Header().Set("Location", "http://me:secret@127.0.0.1/%zz?a=b secret")
			w.WriteHeader(http.StatusFound)
		case "/hangup":
			panic(http.ErrAbortHandler)
		case "/wrong":
			fmt.Fprint(w, "wrong")
		default:
			http.NotFound(w, r)
		}
	})
	f := fetcher.New(fetcher.Options{CacheDir: t.TempDir()})
	for path, want := range map[string]string{
		"/short": "unexpected EOF", "/loop": "redirects", "/astray": "Location", "/hangup": "EOF", "/missing": "404 Not Found",
		"/wrong": "its SHA-256 is " + sum("wrong"),
	} {
		for _, cache := range []bool{false, true} {
			value := strings.Replace(web.URL, "//", "//me:secret@", 1) + path + "?token=secret"
			sandbox, err := fetch(t, f, fetcher.URI{Value: value, Cache: cache, SHA256: sum("right")})
			require.ErrorContains(t, err, want)
			require.ErrorContains(t, err, web.URL+path)
			require.NotContains(t, err.Error(), "secret")
			require.Empty(t, files(t, sandbox))
		}
	}
}

func TestCredentialsGoOnlyWhereMeant(t *testing.T) {
	other := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "got:", r.Referer(), r.Header.Get("Authorization"))
	})
	first := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "secret" && r.URL.RawQuery == "token" {
			http.Redirect(w, r, other.URL, http.StatusFound)
		}
	})
	value := strings.Replace(first.URL, "//", "//me:secret@", 1) + "/a?token"
	require.Equal(t, map[string]string{"a": "got:"}, mustFetch(t, plain(), fetcher.URI{Value: value}))
}

func TestUntrustedCertificateIsRefused(t *testing.T) {
	web := httptest.NewTLSServer(http.NotFoundHandler())
	defer web.Close()
	_, err := fetch(t, plain(), fetcher.URI{Value: web.URL + "/a"})
	require.ErrorContains(t, err, "certificate")
}

func TestStall(t *testing.T) {
	f := fetcher.New(fetcher.Options{StallTimeout: 500 * time.Millisecond, CacheDir: t.TempDir()})
	stalls := func(t *testing.T, user runtime.Account, uri fetcher.URI) {
		require.ErrorContains(t, await(t, begin(t, f, user, uri).result), "stalled")
	}
	t.Run("body", func(t *testing.T) {
		t.Parallel()
		web := serveSlowly(t)
		for _, cache := range []bool{false, true} {
			stalls(t, fetcher.Self, fetcher.URI{Value: web.URL + "/a", Cache: cache})
		}
		for range web.requests.Load() {
			await(t, web.hungUp)
		}
	})
	for _, scheme := range []string{"http", "https"} {
		t.Run("silent "+scheme, func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer listener.Close()
			stalls(t, fetcher.Self, fetcher.URI{Value: fmt.Sprintf("%s://%s/a", scheme, listener.Addr())})
			conn, err := listener.Accept()
			require.NoError(t, err)
			defer conn.Close()
			require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
			_, err = io.ReadAll(conn)
			require.NoError(t, err, "the connection is closed")
		})
	}
	t.Run("dead file system", func(t *testing.T) {
		t.Parallel()
		stalls(t, hookedUser{open: func(string) error {
			<-t.Context().Done()
			return io.EOF
		}}, fetcher.URI{Value: localFile(t, "a", "")})
	})
}

func TestCancellation(t *testing.T) {
	t.Run("download", func(t *testing.T) {
		web := serveSlowly(t)
		run := begin(t, plain(), fetcher.Self, fetcher.URI{Value: web.URL + "/a"})
		await(t, web.begun)
		run.cancel()
		require.ErrorIs(t, await(t, run.result), context.Canceled)
		await(t, web.hungUp)
		require.Empty(t, files(t, run.sandbox))
	})
	members := []member{file("first", "1"), folder("second/")}
	for name, content := range map[string]string{"a.tar": tarOf(t, members...), "a.zip": zipOf(t, members...)} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			sandbox := newSandbox(t)
			err := plain().Fetch(ctx, sandbox, hookedUser{own: func(name string) {
				if name == "first" {
					cancel()
				}
			}}, []fetcher.URI{archive(t, name, content)}, fetcher.DiskLimit{})
			require.ErrorIs(t, err, context.Canceled)
			require.NoDirExists(t, filepath.Join(sandbox, "second"))
		})
	}
}

func TestByteLimit(t *testing.T) {
	const limit = 100_000
	f := fetcher.New(fetcher.Options{MaxBytes: limit, MaxEntries: 10, CacheDir: t.TempDir()})
	endless := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for range 10_000 {
			if _, err := w.Write(make([]byte, 4096)); err != nil {
				return
			}
		}
	})
	boastful := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100001") })
	full, over := strings.Repeat("x", limit), strings.Repeat("x", limit+1)
	require.Len(t, mustFetch(t, f, fetcher.URI{Value: localFile(t, "a", full)})["a"], limit)
	for name, uris := range map[string][]fetcher.URI{
		"endless":        {{Value: endless.URL + "/a"}},
		"endless cached": {{Value: endless.URL + "/a", Cache: true}},
		"announced":      {{Value: boastful.URL + "/a"}},
		"together":       {{Value: localFile(t, "a", full)}, {Value: localFile(t, "b", "x")}},
		"tar":            {archive(t, "a.tgz", gzipped(t, tarOf(t, file("a", over))))},
		"zip":            {archive(t, "a.zip", zipOf(t, file("a", over)))},
		"gz":             {archive(t, "a.gz", gzipped(t, over))},
		"padding":        {archive(t, "a.tgz", gzipped(t, string(make([]byte, 2<<20))))},
	} {
		_, err := fetch(t, f, uris...)
		assert.ErrorContains(t, err, "--fetch-max-size", name)
	}
}

func TestEntryLimit(t *testing.T) {
	f := fetcher.New(fetcher.Options{MaxEntries: 4})
	require.Len(t, mustFetch(t, f, archive(t, "a.tar", tarOf(t, file("a/b", ""), file("a/c", "")))), 3)
	for _, uri := range []fetcher.URI{
		archive(t, "files.tar", tarOf(t, file("a", ""), file("b", ""), file("c", ""), file("d", ""))),
		archive(t, "implied.zip", zipOf(t, file("a/b/c/d", ""))),
	} {
		_, err := fetch(t, f, uri)
		assert.ErrorContains(t, err, "over the limit of 4", uri.Value)
	}
}
