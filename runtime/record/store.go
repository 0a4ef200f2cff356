package record

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"tasklet/runtime"
)

// MaxValueBytes is the most that a Store must hold under one key.
const MaxValueBytes = 64 << 10

// ErrNoValue means that a record lacks a key.
var ErrNoValue = errors.New("no such value")

// Key names one value of a record.
type Key string

// Store holds records as small values, each replaced atomically. Get and Put
// give runtime.ErrNotFound without the record. Make and Remove succeed if
// there is nothing to do.
type Store interface {
	IDs() ([]runtime.ID, error)
	Make(id runtime.ID) error
	Get(id runtime.ID, key Key) ([]byte, error)
	Put(id runtime.ID, key Key, value []byte) error
	Remove(id runtime.ID) error
}

// Snapshot is the whole content of a Memory.
type Snapshot map[runtime.ID]map[Key][]byte

// Memory is a Store for hosts where the kernel will not hold records.
type Memory struct {
	mu      sync.Mutex
	records Snapshot
}

// NewMemory returns a store that takes over initial, which may be nil.
func NewMemory(initial Snapshot) *Memory {
	if initial == nil {
		initial = Snapshot{}
	}
	return &Memory{records: initial}
}

// Snapshot copies the store.
func (m *Memory) Snapshot() Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := make(Snapshot, len(m.records))
	for id, values := range m.records {
		all[id] = maps.Clone(values)
	}
	return all
}

// IDs implements Store.
func (m *Memory) IDs() ([]runtime.ID, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.records)), nil
}

// Make implements Store.
func (m *Memory) Make(id runtime.ID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[id] == nil {
		m.records[id] = map[Key][]byte{}
	}
	return nil
}

// Get implements Store.
func (m *Memory) Get(id runtime.ID, key Key) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[id] == nil {
		return nil, runtime.ErrNotFound
	}
	value, ok := m.records[id][key]
	if !ok {
		return nil, ErrNoValue
	}
	return value, nil
}

// Put implements Store.
func (m *Memory) Put(id runtime.ID, key Key, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[id] == nil {
		return runtime.ErrNotFound
	}
	m.records[id][key] = value
	return nil
}

// Remove implements Store.
func (m *Memory) Remove(id runtime.ID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.records, id)
	return nil
}
