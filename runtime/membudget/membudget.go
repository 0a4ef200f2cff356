// Package membudget bounds the memory that all of this process's pulls, imports
// and fetches take together. Work that does not fit waits for its turn.
//
// The bounds are the process's, like the memory that they stand for.
package membudget

import (
	"context"
	"runtime/debug"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// Tar is what reading a tar stream may take, through gzip or bzip2 too.
	// archive/tar accepts 1 MiB of PAX records or of a sparse map, which is several once parsed.
	Tar = 8 << 20
	// Max is the largest reservation.
	Max = 128<<20 + Tar

	// Reservations over maxOrdinary have a pool of their own, or one that waits
	// would hold up all the ordinary ones behind it.
	maxOrdinary   = 32 << 20
	ordinaryBytes = 96 << 20
)

var (
	ordinary = semaphore.NewWeighted(ordinaryBytes)
	large    = semaphore.NewWeighted(Max)
)

// Reserve waits until bytes, at most Max, are free. Its caller must wait neither
// for the network nor for another reservation until it has called release.
func Reserve(ctx context.Context, bytes int64) (release func(), err error) {
	if bytes <= maxOrdinary {
		return acquire(ctx, ordinary, bytes)
	}
	giveBack, err := acquire(ctx, large, bytes)
	if err != nil {
		return nil, err
	}
	collector.hurry()
	return sync.OnceFunc(func() {
		// The memory is garbage now, and must be gone before the next in line takes as much.
		debug.FreeOSMemory()
		collector.relax()
		giveBack()
	}), nil
}

func acquire(ctx context.Context, pool *semaphore.Weighted, weight int64) (release func(), err error) {
	if err := pool.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { pool.Release(weight) }), nil
}

// gcPacer has the garbage collector run sooner while large reservations are held.
// It would otherwise let as much garbage gather as they take.
type gcPacer struct {
	mu           sync.Mutex
	holders      int
	usualPercent int
}

var collector gcPacer

func (p *gcPacer) hurry() {
	const hurriedPercent = 25
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders++; p.holders == 1 {
		p.usualPercent = debug.SetGCPercent(hurriedPercent)
	}
}

func (p *gcPacer) relax() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders--; p.holders == 0 {
		debug.SetGCPercent(p.usualPercent)
	}
}
