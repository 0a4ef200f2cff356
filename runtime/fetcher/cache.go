package fetcher

import (
	"container/list"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"tasklet/runtime"
)

// maxCachedFiles bounds the index, however small the files.
const maxCachedFiles = 10_000

// errUncacheable means that the cache has no room or does not work. The file
// can still be fetched without it.
var errUncacheable = errors.New("the file cannot be cached")

type key string

// keyOf includes the user, so that no task gets from the cache a file that only another may read.
func keyOf(user runtime.Account, r request) key {
	return key(fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", user.Name(), r.Value, r.sum))))
}

// opener begins a download.
type opener func(context.Context) (*source, error)

// cache is an index of the files in a folder, and of those on their way there.
type cache struct {
	dir      string
	capacity int64

	mu      sync.Mutex
	entries map[key]*entry
	// idle has the entries that nobody uses, the least recently used first.
	idle list.List
	// Bytes of all entries, and of the idle ones.
	bytes, idleBytes int64
}

type entry struct {
	key key
	// path is this entry's alone, so files come and go without the lock.
	path string
	// done is closed when the file is whole, or err is set.
	done   chan struct{}
	err    error
	cancel context.CancelFunc

	// The cache's lock guards these.
	complete bool
	size     int64
	// maxBytes is the largest disk limit of the tasks that have asked for it.
	maxBytes    int64
	users       int
	idleElement *list.Element
}

func openCache(dir string, capacity int64) *cache {
	c := &cache{dir: dir, capacity: capacity, entries: map[key]*entry{}}
	c.list()
	return c
}

// get opens a cached file, which stays until release is called. It joins or
// begins the download if need be; that goes on while anyone waits for it, and
// until it is past the most that any of them may have.
func (c *cache) get(ctx context.Context, k key, most int64, open opener) (file *os.File, release func(), err error) {
	e := c.addUser(k, most, open)
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case <-e.done:
		err = e.err
	}
	if err != nil {
		c.removeUser(e)
		return nil, nil, err
	}
	if file, err = os.Open(e.path); err != nil {
		c.discard(e)
		return nil, nil, uncacheable(err)
	}
	_ = os.Chtimes(e.path, time.Time{}, time.Now()) // Only the order of eviction after a restart depends on it.
	return file, func() {
		file.Close()
		c.removeUser(e)
	}, nil
}

// addUser finds the entry of a key, or makes it and begins its download. The download has a context
// of its own, since the task that began it may be killed while others still wait.
func (c *cache) addUser(k key, most int64, open opener) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[k]
	if e == nil {
		ctx, cancel := context.WithCancel(context.Background())
		e = &entry{key: k, path: c.newPath(k), done: make(chan struct{}), cancel: cancel}
		c.entries[k] = e
		go c.fill(ctx, e, open)
	}
	c.markInUse(e)
	e.users++
	e.maxBytes = max(e.maxBytes, most)
	return e
}

// removeUser lets go of an entry. When its last user leaves, a complete entry may be evicted, and a
// download is cancelled.
func (c *cache) removeUser(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
	if e.users > 0 || !c.has(e) {
		return
	}
	if e.complete {
		c.markIdle(e)
		return
	}
	e.cancel()
	c.forget(e)
}

// fill downloads an entry. All its users may have left meanwhile, and a new entry may have its key.
// It is then no longer in the index, and its file is removed.
func (c *cache) fill(ctx context.Context, e *entry, open opener) {
	defer close(e.done)
	defer e.cancel()
	e.err = c.download(ctx, e, open)
	c.mu.Lock()
	keep := e.err == nil && c.has(e)
	e.complete = keep
	c.mu.Unlock()
	if !keep {
		c.discard(e)
	}
}

// reserve grows an entry to size, and evicts others to make room. It evicts
// nothing unless that makes enough.
func (c *cache) reserve(e *entry, size int64) error {
	c.mu.Lock()
	growth := max(0, size-e.size)
	if !c.has(e) || size > e.maxBytes || growth > c.capacity-(c.bytes-c.idleBytes) {
		c.mu.Unlock()
		return errUncacheable
	}
	e.size += growth
	c.bytes += growth
	c.mu.Unlock()
	c.trim()
	return nil
}

// trim evicts idle entries until the cache is within its bounds.
func (c *cache) trim() {
	var evicted []*entry
	c.mu.Lock()
	for c.idle.Len() > 0 && (c.bytes > c.capacity || len(c.entries) > maxCachedFiles) {
		oldest := c.idle.Front().Value.(*entry)
		c.forget(oldest)
		evicted = append(evicted, oldest)
	}
	c.mu.Unlock()
	for _, e := range evicted {
		removeCached(e.path)
	}
}

func (c *cache) discard(e *entry) {
	c.mu.Lock()
	c.forget(e)
	c.mu.Unlock()
	removeCached(e.path)
}

// The caller of each method below holds the cache's lock.

// has reports whether this very entry, and not a later one of its key, is in the index.
func (c *cache) has(e *entry) bool { return c.entries[e.key] == e }

func (c *cache) forget(e *entry) {
	if c.has(e) {
		c.markInUse(e)
		c.bytes -= e.size
		delete(c.entries, e.key)
	}
}

func (c *cache) markIdle(e *entry) {
	e.idleElement = c.idle.PushBack(e)
	c.idleBytes += e.size
}

func (c *cache) markInUse(e *entry) {
	if e.idleElement != nil {
		c.idle.Remove(e.idleElement)
		e.idleElement = nil
		c.idleBytes -= e.size
	}
}
