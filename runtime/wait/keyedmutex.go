package wait

import (
	"context"
	"sync"
)

// KeyedMutex is a lock for each key, and a wait for one can be cancelled. The zero
// value is ready, and a free key takes no memory.
type KeyedMutex[K comparable] struct {
	mu sync.Mutex
	// held has a channel for each locked key, which is closed when that is unlocked.
	held map[K]chan struct{}
}

// Lock waits until nobody else holds the key. Waiters are served in no particular order.
func (m *KeyedMutex[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	for {
		unlock, unlocked := m.try(key)
		if unlock != nil {
			return unlock, nil
		} else if err := Closed(ctx, unlocked); err != nil {
			return nil, err
		}
	}
}

// TryLock returns false if somebody holds the key.
func (m *KeyedMutex[K]) TryLock(key K) (unlock func(), ok bool) {
	unlock, _ = m.try(key)
	return unlock, unlock != nil
}

// Len counts the keys that are held.
func (m *KeyedMutex[K]) Len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.held)
}

// try locks the key, or else returns the channel of whoever holds it.
func (m *KeyedMutex[K]) try(key K) (unlock func(), unlocked <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if earlier := m.held[key]; earlier != nil {
		return nil, earlier
	} else if m.held == nil {
		m.held = map[K]chan struct{}{}
	}
	mine := make(chan struct{})
	m.held[key] = mine
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.held, key)
		close(mine)
	}, nil
}
