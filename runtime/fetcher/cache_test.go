package fetcher_test

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/fetcher"
)

func cached(web *server, name string) fetcher.URI {
	return fetcher.URI{Value: web.URL + "/" + name, Cache: true}
}

// downloads fetches each name in turn, and returns those that the server was asked for.
func downloads(t *testing.T, f *fetcher.Fetcher, web *server, names string) (asked string) {
	t.Helper()
	for name := range strings.SplitSeq(names, "") {
		before := web.requests.Load()
		require.NotEmpty(t, mustFetch(t, f, cached(web, name))[name])
		if web.requests.Load() > before {
			asked += name
		}
	}
	return asked
}

func TestCacheKey(t *testing.T) {
	web, f := serveText(t, "text"), fetcher.New(fetcher.Options{CacheDir: t.TempDir()})
	for i, c := range []struct{ user, name, sum string }{{"ann", "a", ""}, {"bob", "a", ""}, {"ann", "a?v=2", ""}, {"ann", "a", sum("text")}} {
		for _, output := range []string{"one", "two"} {
			uri := cached(web, c.name)
			uri.SHA256, uri.OutputFile = c.sum, output
			run := begin(t, f, hookedUser{name: c.user}, uri)
			require.NoError(t, await(t, run.result))
			require.Equal(t, map[string]string{output: "text"}, files(t, run.sandbox))
			require.EqualValues(t, i+1, web.requests.Load())
			require.NoError(t, os.WriteFile(filepath.Join(run.sandbox, output), []byte("the task's change"), 0o644))
		}
	}
}

func TestSharedDownload(t *testing.T) {
	setUp := func(t *testing.T) (web slowServer, f *fetcher.Fetcher, dir string, second running) {
		web, dir = serveSlowly(t), t.TempDir()
		f = fetcher.New(fetcher.Options{CacheDir: dir})
		first := begin(t, f, fetcher.Self, cached(web.server, "a"))
		await(t, web.begun)
		second = begin(t, f, fetcher.Self, cached(web.server, "a"))
		require.Eventually(t, func() bool { return f.CacheUsers() == 2 }, patience, time.Millisecond)
		first.cancel()
		require.ErrorIs(t, await(t, first.result), context.Canceled)
		return web, f, dir, second
	}
	t.Run("outlives the fetch that began it", func(t *testing.T) {
		web, _, _, second := setUp(t)
		close(web.finish)
		require.NoError(t, await(t, second.result))
		require.Equal(t, map[string]string{"a": "firstlast"}, files(t, second.sandbox))
		require.EqualValues(t, 1, web.requests.Load())
	})
	t.Run("ends with its last waiter", func(t *testing.T) {
		web, f, dir, second := setUp(t)
		second.cancel()
		require.ErrorIs(t, await(t, second.result), context.Canceled)
		await(t, web.hungUp)
		require.Eventually(t, func() bool {
			left, err := os.ReadDir(dir)
			return err == nil && len(left) == 0
		}, patience, time.Millisecond)
		close(web.finish)
		require.Equal(t, "firstlast", mustFetch(t, f, cached(web.server, "a"))["a"])
	})
}

func TestEvictsTheLeastRecentlyUsed(t *testing.T) {
	web, dir := serveText(t, "ten bytes."), t.TempDir()
	f := fetcher.New(fetcher.Options{CacheDir: dir, CacheBytes: 25})
	require.Equal(t, "abcb", downloads(t, f, web, "abacab"))
	require.Len(t, files(t, dir), 2)
}

func TestEntryInUseIsNotEvicted(t *testing.T) {
	web := serveText(t, "ten bytes.")
	f := fetcher.New(fetcher.Options{CacheDir: t.TempDir(), CacheBytes: 15})
	reading, resume := make(chan struct{}), make(chan struct{})
	holder := begin(t, f, hookedUser{own: func(string) {
		close(reading)
		<-resume
	}}, cached(web, "a"))
	await(t, reading)
	require.Equal(t, "bb", downloads(t, f, web, "bba"))
	close(resume)
	require.NoError(t, await(t, holder.result))
	require.Equal(t, "ba", downloads(t, f, web, "bba"))
}

func TestTooLargeToCache(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	small, dir := serveText(t, "small"), t.TempDir()
	f := fetcher.New(fetcher.Options{CacheDir: dir, CacheBytes: 50_000})
	require.Equal(t, "a", downloads(t, f, small, "a"))
	announced := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100000")
		fmt.Fprint(w, large)
	})
	require.Equal(t, large, mustFetch(t, f, cached(announced, "b"))["b"])
	require.Equal(t, large, mustFetch(t, f, cached(serveText(t, large), "c"))["c"])
	require.Empty(t, downloads(t, f, small, "a"))
	require.Len(t, files(t, dir), 1)
}

func TestCacheIsRebuiltFromItsFolder(t *testing.T) {
	web, dir := serveText(t, "ten bytes."), t.TempDir()
	require.Equal(t, "a", downloads(t, fetcher.New(fetcher.Options{CacheDir: dir}), web, "a"))
	for name := range files(t, dir) {
		require.NoError(t, os.Chtimes(filepath.Join(dir, name), archived, archived))
	}
	require.Equal(t, "b", downloads(t, fetcher.New(fetcher.Options{CacheDir: dir}), web, "b"))
	partial, foreign := filepath.Join(dir, "v1-00-A.partial"), filepath.Join(dir, "notes")
	require.NoError(t, os.WriteFile(partial, nil, 0o600))
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))
	smaller := fetcher.New(fetcher.Options{CacheDir: dir, CacheBytes: 15})
	require.NoFileExists(t, partial, "a fetch may never come")
	require.Equal(t, "a", downloads(t, smaller, web, "ba"))
	require.FileExists(t, foreign)
}

func TestStoredCacheStillOpens(t *testing.T) {
	dir, local := t.TempDir(), localFile(t, "a", "new")
	name := "v1-" + sum(fmt.Sprintf(`"" %q ""`, local)) + "-ABC234"
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("stored"), 0o600))
	require.Equal(t, "stored", mustFetch(t, fetcher.New(fetcher.Options{CacheDir: dir}), fetcher.URI{Value: local, Cache: true})["a"])
}

func TestBrokenCacheFailsNoFetch(t *testing.T) {
	web, dir := serveText(t, "text"), t.TempDir()
	require.Equal(t, "aa", downloads(t, fetcher.New(fetcher.Options{CacheDir: localFile(t, "a-file", "")}), web, "aa"))
	f := fetcher.New(fetcher.Options{CacheDir: dir})
	require.Equal(t, "a", downloads(t, f, web, "a"))
	require.NoError(t, os.RemoveAll(dir))
	require.Equal(t, "aa", downloads(t, f, web, "aaa"))
}

func TestCachedLocalFileMustStillBeReadable(t *testing.T) {
	f := fetcher.New(fetcher.Options{CacheDir: t.TempDir()})
	uri := fetcher.URI{Value: localFile(t, "a", "text"), Cache: true}
	mustFetch(t, f, uri)
	run := begin(t, f, hookedUser{open: func(string) error { return fs.ErrPermission }}, uri)
	require.ErrorIs(t, await(t, run.result), fs.ErrPermission)
	require.Empty(t, files(t, run.sandbox))
}

func TestManyFetchesOverASmallCache(t *testing.T) {
	web := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, strings.Repeat(r.URL.Path[1:], 5000)) })
	dir := t.TempDir()
	f := fetcher.New(fetcher.Options{CacheDir: dir, CacheBytes: 12_000})
	var runs []running
	for i := range 60 {
		runs = append(runs, begin(t, f, fetcher.Self, cached(web, fmt.Sprint(i%5))))
	}
	for i, run := range runs {
		require.NoError(t, await(t, run.result))
		require.Equal(t, strings.Repeat(fmt.Sprint(i%5), 5000), files(t, run.sandbox)[fmt.Sprint(i%5)])
	}
	require.Zero(t, f.CacheUsers())
	require.LessOrEqual(t, len(files(t, dir)), 2)
}
