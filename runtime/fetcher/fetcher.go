// Package fetcher puts the files that a task asks for in its sandbox, and unpacks archives. It runs
// in taskletd, before the task starts. It writes only in that sandbox and in its cache's folder. It
// reads HTTP servers, and local files with the rights of the task's user. Check does no I/O, and
// tasklet-mesos and taskctl call it too.
package fetcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"syscall"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// What Options has where it is left zero.
const (
	DefaultCacheBytes   int64 = 2 << 30
	DefaultMaxBytes     int64 = 32 << 30
	DefaultMaxEntries         = 1_000_000
	DefaultStallTimeout       = time.Minute
)

// Options configures a Fetcher.
type Options struct {
	// CacheDir is for this Fetcher alone. Without one, nothing is cached.
	CacheDir   string
	CacheBytes int64
	// MaxBytes bounds what one Fetch writes, downloaded and unpacked together.
	MaxBytes int64
	// MaxEntries bounds the files, folders and links of one Fetch.
	MaxEntries int
	// StallTimeout is how long a source may give less than a byte a second.
	StallTimeout time.Duration
}

// Self is the account of this process.
var Self runtime.Account = self{}

type self struct{}

func (self) Name() string               { return "" }
func (self) Own(*os.Root, string) error { return nil }

// Open does not wait for a FIFO's writer.
func (self) Open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Fetcher fetches for any number of tasks at once.
type Fetcher struct {
	options Options
	client  *http.Client
	cache   *cache
}

// New makes a Fetcher, and lists its cache.
func New(options Options) *Fetcher {
	options.CacheBytes = cmp.Or(options.CacheBytes, DefaultCacheBytes)
	options.MaxBytes = cmp.Or(options.MaxBytes, DefaultMaxBytes)
	options.MaxEntries = cmp.Or(options.MaxEntries, DefaultMaxEntries)
	options.StallTimeout = cmp.Or(options.StallTimeout, DefaultStallTimeout)
	return &Fetcher{options: options, client: newClient(), cache: openCache(options.CacheDir, options.CacheBytes)}
}

// Fetch puts the files in the sandbox in order, and stops at the first failure.
// Nothing else may write there meanwhile. It can be repeated over whatever an
// interrupted call left. Its error wraps ctx's if that ended it, or is a
// DiskLimitError, and has no credentials in it.
func (f *Fetcher) Fetch(ctx context.Context, sandbox string, user runtime.Account, uris []URI, limit DiskLimit) error {
	if len(uris) == 0 {
		return nil
	}
	requests, err := parseAll(uris)
	if err != nil {
		return err
	}
	out, err := openSandbox(sandbox, user, f.options, limit)
	if err != nil {
		return fmt.Errorf("open the sandbox: %w", err)
	}
	defer out.root.Close()
	for _, r := range requests {
		err := f.fetch(ctx, out, r)
		if err == nil {
			err = out.protect(r)
		}
		if err != nil {
			err = cmp.Or(ctx.Err(), out.disk.explain(err))
			return fmt.Errorf("fetch %q: %w", r, redact.Error(err))
		}
	}
	return out.disk.check(0)
}

// fetch brings one file, through the cache if that is asked for and has room, and otherwise
// directly.
func (f *Fetcher) fetch(ctx context.Context, out *sandboxWriter, r request) error {
	if r.Cache && f.options.CacheDir != "" {
		if err := f.fetchCached(ctx, out, r); !errors.Is(err, errUncacheable) {
			return err
		}
	}
	if err := f.download(ctx, out, r); err != nil || r.format == notArchive {
		return err
	}
	archive, err := out.root.Open(r.name)
	if err != nil {
		return err
	}
	defer archive.Close()
	return out.extract(ctx, r, archive)
}

func (f *Fetcher) download(ctx context.Context, out *sandboxWriter, r request) error {
	from, err := f.open(ctx, out.user, r)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := out.disk.limit.admit(from.size); err != nil {
		return err
	}
	return out.writeFile(ctx, r.name, r.mode(from.mode), time.Time{}, from)
}

func (f *Fetcher) fetchCached(ctx context.Context, out *sandboxWriter, r request) error {
	mode := plainMode
	if r.remote == nil {
		// The user may have lost the right to read it since it was cached.
		from, err := f.open(ctx, out.user, r)
		if err != nil {
			return err
		}
		mode = from.mode
		from.Close()
	}
	file, release, err := f.cache.get(ctx, keyOf(out.user, r), out.disk.limit.maxBytes(), func(ctx context.Context) (*source, error) {
		return f.open(ctx, out.user, r)
	})
	if err != nil {
		return err
	}
	defer release()
	// The task must fare the same whether or not another has brought the file here.
	info, err := file.Stat()
	if err != nil {
		return uncacheable(err)
	}
	if err := out.disk.limit.admit(info.Size()); err != nil {
		return err
	}
	if r.format != notArchive {
		return out.extract(ctx, r, file)
	}
	return out.writeFile(ctx, r.name, r.mode(mode), time.Time{}, file)
}

func (r request) mode(ofSource fs.FileMode) fs.FileMode {
	if r.Executable {
		return executableMode
	}
	return ofSource | 0o600
}
