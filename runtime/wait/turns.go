package wait

import (
	"context"
	"sync"
)

// Turns is a lock for each key. The zero value is ready, and a free key takes no memory.
type Turns[K comparable] struct {
	mu    sync.Mutex
	taken map[K]chan struct{}
}

// Take waits until nobody else has the key's turn.
func (t *Turns[K]) Take(ctx context.Context, key K) (release func(), err error) {
	for {
		release, over := t.try(key)
		if release != nil {
			return release, nil
		} else if err := Closed(ctx, over); err != nil {
			return nil, err
		}
	}
}

// TryTake is false if somebody has the key's turn.
func (t *Turns[K]) TryTake(key K) (release func(), ok bool) {
	release, _ = t.try(key)
	return release, release != nil
}

// Len counts the turns that are taken.
func (t *Turns[K]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.taken)
}

func (t *Turns[K]) try(key K) (release func(), over <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier := t.taken[key]; earlier != nil {
		return nil, earlier
	} else if t.taken == nil {
		t.taken = map[K]chan struct{}{}
	}
	mine := make(chan struct{})
	t.taken[key] = mine
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.taken, key)
		close(mine)
	}, nil
}
