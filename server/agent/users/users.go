// Package users hands out dynamic users: user IDs that belong to one task or
// task group. It runs in taskletd. It reads who owns the sandboxes, and writes nothing.
package users

import (
	"maps"
	"math/rand/v2"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
)

// Pool knows which dynamic users are taken. A user is taken while a record
// names it or a file belongs to it. Nothing is ever given back: now and then
// the pool is worked out afresh from the records and the files.
type Pool struct {
	host      runtime.DynamicUsers
	sandboxes string
	onRecord  func() []runtime.UserID

	// refreshMu is held for the whole of a refresh, so that only one runs.
	refreshMu sync.Mutex

	// mu guards the rest. No other lock is taken while it is held.
	mu sync.Mutex
	// taken is nil until the first refresh has ended.
	taken map[runtime.UserID]bool
	// refreshAt is the size of taken at which the next refresh is due.
	refreshAt int
	// recent has the users that were allocated during a refresh. At other times it is nil.
	recent map[runtime.UserID]bool
}

// NewPool returns a pool of the host's dynamic users. The host is nil on a node
// that cannot have any, and Allocate must not be called there.
//
// onRecord lists the users of all the tasks that the caller knows. It must take
// the lock that the caller holds from Allocate until it has added the task, so
// that it misses no user that was allocated before it was called.
func NewPool(host runtime.DynamicUsers, sandboxes string, onRecord func() []runtime.UserID) *Pool {
	return &Pool{host: host, sandboxes: sandboxes, onRecord: onRecord}
}

// Refresh makes the pool fit to allocate from, and most often has nothing to do.
// Its work is in proportion to the sandboxes that are kept, and so is the
// number of launches between two refreshes.
func (p *Pool) Refresh() error {
	const leastLaunches = 4096
	if p.host == nil || !p.isStale() {
		return nil
	}
	p.refreshMu.Lock()
	defer p.refreshMu.Unlock()
	if !p.isStale() {
		return nil
	}

	// Launches go on meanwhile, so a user is looked for in the order in which it
	// moves: from an allocation to a record, and from a record to a sandbox. A task
	// has its sandbox before it loses its record. In any other order a user could
	// move from a place that is yet to be read to one that has been.
	p.mu.Lock()
	p.recent = map[runtime.UserID]bool{}
	p.mu.Unlock()
	onRecord := p.onRecord()
	taken, err := p.host.Owners(p.sandboxes)

	p.mu.Lock()
	defer p.mu.Unlock()
	recent := p.recent
	p.recent = nil
	if err != nil {
		return err
	}
	maps.Copy(taken, recent)
	ids := p.host.Range()
	for _, id := range onRecord {
		if ids.Has(int(id)) {
			taken[id] = true
		}
	}
	p.taken = taken
	p.refreshAt = min(2*len(taken)+leastLaunches, ids.Size())
	return nil
}

func (p *Pool) isStale() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.taken) >= p.refreshAt
}

// Allocate takes a free user, after a Refresh has succeeded. It picks at random,
// so that a user whose files we cannot know of, or another instance's, is all
// but sure not to be picked.
func (p *Pool) Allocate() (runtime.UserID, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ids := p.host.Range()
	if len(p.taken) >= ids.Size() {
		return 0, status.Errorf(codes.ResourceExhausted,
			"all %d dynamic users (%v) still have a task or a sandbox; give the daemon a wider dynamic-users, or the task a user", ids.Size(), ids)
	}
	offset := rand.IntN(ids.Size())
	for p.taken[ids.First+runtime.UserID(offset)] {
		offset = (offset + 1) % ids.Size()
	}
	id := ids.First + runtime.UserID(offset)
	p.taken[id] = true
	if p.recent != nil {
		p.recent[id] = true
	}
	return id, nil
}
