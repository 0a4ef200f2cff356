package fetcher

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"tasklet/runtime/crashpoint"
)

// A cached file is named v1-KEY-RANDOM, with partialSuffix until it is whole and on disk.
const partialSuffix = ".partial"

var cachedName = regexp.MustCompile(`^v1-([0-9a-f]+)-[A-Z0-9]+(\.partial)?$`)

func (c *cache) newPath(k key) string {
	return filepath.Join(c.dir, fmt.Sprintf("v1-%s-%s", k, rand.Text()))
}

// list makes the index from the folder, and removes what a crash left unfinished.
func (c *cache) list() {
	names, _ := os.ReadDir(c.dir) // If it is unusable, the first download says so.
	var files []fs.FileInfo
	for _, name := range names {
		if info, err := name.Info(); err == nil && cachedName.MatchString(name.Name()) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	done := make(chan struct{})
	close(done)
	for _, file := range files {
		match := cachedName.FindStringSubmatch(file.Name())
		e := &entry{key: key(match[1]), path: filepath.Join(c.dir, file.Name()), done: done, complete: true, size: file.Size()}
		if match[2] == partialSuffix || c.entries[e.key] != nil {
			removeCached(e.path)
			continue
		}
		c.entries[e.key] = e
		c.bytes += e.size
		c.markIdle(e)
	}
	c.trim()
}

// download writes an entry's file under a partial name, syncs it, and then renames it. So a file
// that has its final name is whole, even after a power loss.
func (c *cache) download(ctx context.Context, e *entry, open opener) error {
	defer crashpoint.Around(crashpoint.Download, "cached")()
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return uncacheable(err)
	}
	file, err := os.OpenFile(e.path+partialSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return uncacheable(err)
	}
	defer removeCached(file.Name())
	defer file.Close()
	from, err := open(ctx)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := c.reserve(e, from.size); err != nil {
		return err
	}
	if _, err := io.Copy(&cacheWriter{cache: c, entry: e, file: file}, from); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return uncacheable(err)
	}
	if err := file.Close(); err != nil {
		return uncacheable(err)
	}
	defer crashpoint.Around(crashpoint.Rename, "cached")()
	return uncacheable(os.Rename(file.Name(), e.path))
}

// cacheWriter reserves room as it goes, for a file whose size was not announced.
type cacheWriter struct {
	cache   *cache
	entry   *entry
	file    *os.File
	written int64
}

func (w *cacheWriter) Write(p []byte) (int, error) {
	w.written += int64(len(p))
	if err := w.cache.reserve(w.entry, w.written); err != nil {
		return 0, err
	}
	n, err := w.file.Write(p)
	return n, uncacheable(err)
}

// uncacheable logs a fault of the cache's folder, which no task will be told of.
func uncacheable(err error) error {
	if err == nil {
		return nil
	}
	slog.Warn("fetching without the cache", "error", err)
	return errUncacheable
}

func removeCached(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("cannot remove a cached file", "error", err)
	}
}
