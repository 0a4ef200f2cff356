//go:build windows

package section

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/object"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Store is a record.Store. It holds on to every record that it has touched, and
// so keeps it in being.
type Store struct {
	instance object.Instance
	// mu is read-locked while a view is in use.
	mu   sync.RWMutex
	held map[runtime.ID]view
}

type view struct {
	handle windows.Handle
	base   unsafe.Pointer
}

// NewStore holds nothing yet.
func NewStore(instance object.Instance) *Store {
	return &Store{instance: instance, held: map[runtime.ID]view{}}
}

func (v view) commit(offset, length int) ([]byte, error) {
	start := unsafe.Add(v.base, offset)
	if _, err := windows.VirtualAlloc(uintptr(start), uintptr(length), windows.MEM_COMMIT, windows.PAGE_READWRITE); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), length), nil
}

func (v view) slots() slots { return slots{(*directory)(v.base), v.commit} }

func (v view) close() {
	_ = windows.UnmapViewOfFile(uintptr(v.base))
	_ = windows.Close(v.handle)
}

// hold needs s.mu.
func (s *Store) hold(id runtime.ID, create bool) (view, error) {
	if v, ok := s.held[id]; ok {
		return v, nil
	}
	const reserveOnly = 0x4000000 // SEC_RESERVE
	name := s.instance.Name(object.Record, id)
	handle, err := object.OpenSection(name)
	if create && errors.Is(err, runtime.ErrNotFound) {
		if handle, err = object.CreateSection(name, reserveOnly, Bytes); errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
			// Another process has made it, and only opening it tells whether that is one of ours.
			defer windows.Close(handle)
			handle, err = object.OpenSection(name)
		}
	}
	if handle == 0 {
		return view{}, err
	}
	address, err := windows.MapViewOfFile(handle, windows.FILE_MAP_READ|windows.FILE_MAP_WRITE, 0, 0, Bytes)
	v := view{handle: handle, base: unsafe.Add(nil, address)}
	if err == nil {
		_, err = v.commit(0, pageBytes)
	}
	if err == nil && !create && v.slots().version.Load() == 0 {
		err = runtime.ErrNotFound
	}
	if err != nil {
		v.close()
		return view{}, err
	}
	s.held[id] = v
	return v, nil
}

func (s *Store) with(id runtime.ID, use func(slots) error) error {
	s.mu.RLock()
	if v, ok := s.held[id]; ok {
		defer s.mu.RUnlock()
		return use(v.slots())
	}
	s.mu.RUnlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.hold(id, false)
	if err != nil {
		return err
	}
	return use(v.slots())
}

// IDs implements record.Store. It also lets go of records that another process has removed.
func (s *Store) IDs() ([]runtime.ID, error) {
	names, err := s.instance.List(object.Record)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range names {
		if _, holdErr := s.hold(id, false); !errors.Is(holdErr, runtime.ErrNotFound) {
			err = errors.Join(err, holdErr)
		}
	}
	s.dropRemoved()
	return slices.Collect(maps.Keys(s.held)), err
}

// Hold keeps a record in being, if it exists. It also lets go of records that another process has removed.
func (s *Store) Hold(id runtime.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = s.hold(id, false)
	s.dropRemoved()
}

// dropRemoved needs s.mu.
func (s *Store) dropRemoved() {
	for id, v := range s.held {
		if v.slots().version.Load() == 0 {
			v.close()
			delete(s.held, id)
		}
	}
}

// Make implements record.Store.
func (s *Store) Make(id runtime.ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.hold(id, true)
	if err == nil {
		v.slots().make()
	}
	return err
}

// Get implements record.Store.
func (s *Store) Get(id runtime.ID, key record.Key) (value []byte, err error) {
	err = s.with(id, func(s slots) (err error) {
		value, err = s.get(key)
		return err
	})
	return value, err
}

// Put implements record.Store.
func (s *Store) Put(id runtime.ID, key record.Key, value []byte) error {
	return s.with(id, func(s slots) error { return s.put(key, value) })
}

// Remove implements record.Store. The name lingers until all have let go, so the record is marked.
func (s *Store) Remove(id runtime.ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.hold(id, false)
	if errors.Is(err, runtime.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	v.slots().version.Store(0)
	v.close()
	delete(s.held, id)
	return nil
}

// Close lets go of all records.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.held {
		v.close()
	}
	clear(s.held)
}
