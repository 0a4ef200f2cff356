// Package intake bounds the memory that a server's calls take, each alone and
// all together. A call is paid for twice: for its bytes before they are read,
// and for its footprint before it is decoded.
package intake

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// docs/reference/limits.md lists these.
const (
	// SmallBytes is the most that is read without asking. With smallFootprint, it
	// keeps ordinary calls, such as kills and acknowledgements, from ever waiting.
	SmallBytes     = 16 << 10
	smallFootprint = 64 << 10

	// MaxBytes and MaxFootprint are what one caller may hold at once. All callers
	// together may hold more, so that no single one can shut the others out.
	MaxBytes       = 16 << 20
	MaxFootprint   = 64 << 20
	totalBytes     = 32 << 20
	totalFootprint = 96 << 20

	// maxWaiting counts one caller's calls that wait for room. Each has some of
	// its bytes in the transport's buffers.
	maxWaiting = 32
	patience   = 10 * time.Second
)

// hugeBytes is enough memory to be worth a garbage collection of its own.
const hugeBytes = 8 << 20

// ErrBusy refuses a call that may be sent again.
var ErrBusy = errors.New("too many large calls are under way; send this one again later")

// Budget is one server's. Its callers are named by their credentials, so there are few.
type Budget struct {
	bytes, footprint pool
}

// NewBudget returns one of which nothing is in use.
func NewBudget() *Budget {
	return &Budget{
		bytes:     pool{small: SmallBytes, perCaller: MaxBytes, total: semaphore.NewWeighted(totalBytes)},
		footprint: pool{small: smallFootprint, perCaller: MaxFootprint, total: semaphore.NewWeighted(totalFootprint)},
	}
}

// Read waits for room to read a call of at most MaxBytes. Calling release twice does no harm.
func (b *Budget) Read(ctx context.Context, caller string, bytes int64) (release func(), err error) {
	return b.bytes.take(ctx, caller, bytes)
}

// Decode is Read for a footprint of at most MaxFootprint.
func (b *Budget) Decode(ctx context.Context, caller string, footprint int64) (release func(), err error) {
	return b.footprint.take(ctx, caller, footprint)
}

type pool struct {
	small, perCaller int64
	total            *semaphore.Weighted

	mu     sync.Mutex
	shares map[string]*share
}

// share is one caller's part of a pool.
type share struct {
	room    *semaphore.Weighted
	waiting atomic.Int32
}

func (p *pool) shareOf(caller string) *share {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shares == nil {
		p.shares = map[string]*share{}
	}
	if p.shares[caller] == nil {
		p.shares[caller] = &share{room: semaphore.NewWeighted(p.perCaller)}
	}
	return p.shares[caller]
}

func (p *pool) take(ctx context.Context, caller string, amount int64) (release func(), err error) {
	if amount <= p.small {
		return func() {}, nil
	}
	own := p.shareOf(caller)
	if err := own.acquire(ctx, own.room, amount); err != nil {
		return nil, err
	}
	if err := own.acquire(ctx, p.total, amount); err != nil {
		own.room.Release(amount)
		return nil, err
	}
	return sync.OnceFunc(func() {
		p.total.Release(amount)
		own.room.Release(amount)
	}), nil
}

func (s *share) acquire(ctx context.Context, from *semaphore.Weighted, amount int64) error {
	if from.TryAcquire(amount) {
		return nil
	}
	defer s.waiting.Add(-1)
	if s.waiting.Add(1) > maxWaiting {
		return ErrBusy
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if from.Acquire(ctx, amount) != nil {
		return ErrBusy
	}
	// The room that was waited for is now full of garbage. Left to its own pace, the
	// collector would let a run of huge calls take three times the budget.
	if amount >= hugeBytes {
		runtime.GC()
	}
	return nil
}
