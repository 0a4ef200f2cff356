//go:build linux

package systemd

import (
	"context"
	"sync"

	"tasklet/runtime/wait"
)

// parentSlices keeps a framework's slice from being removed while a task's slice is being made in it.
//
// A removal never waits for a start, and no framework waits for another. With one lock for
// all, a slow start and a removal behind it would hold up every other start and removal.
type parentSlices struct {
	// turns is held for the whole of a removal, and for a moment before a start.
	turns wait.KeyedMutex[string]

	mu     sync.Mutex
	starts map[string]int
}

// use waits for any removal of a parent, and prevents another until done is called.
func (p *parentSlices) use(ctx context.Context, parent string) (done func(), err error) {
	endTurn, err := p.turns.Lock(ctx, parent)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	p.count(parent, 1)
	return func() { p.count(parent, -1) }, nil
}

// unlessUsed calls remove if no start is under way in a parent.
// Otherwise the removal falls to the task that is being started, which is removed in its turn even if its start fails.
func (p *parentSlices) unlessUsed(ctx context.Context, parent string, remove func() error) error {
	endTurn, err := p.turns.Lock(ctx, parent)
	if err != nil {
		return err
	}
	defer endTurn()
	if p.count(parent, 0) > 0 {
		return nil
	}
	return remove()
}

func (p *parentSlices) count(parent string, change int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.starts == nil {
		p.starts = map[string]int{}
	}
	starts := p.starts[parent] + change
	if starts == 0 {
		delete(p.starts, parent)
	} else {
		p.starts[parent] = starts
	}
	return starts
}
