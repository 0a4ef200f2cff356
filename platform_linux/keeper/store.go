//go:build linux

package keeper

import (
	"errors"
	"log/slog"
	"sync"

	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// memoryStore has the records where there are no cgroups to hold them. The next keeper gets
// the daemon's copy, which lags behind. So each process is also written to a file, or a
// launch that the daemon had not yet heard of would run again.
type memoryStore struct {
	*record.Memory
	launches launchapi.LaunchDir
	// files keeps a write from meeting the removal of its unit. An exit can be
	// recorded at that very moment, and would fail the removal or leave a directory behind.
	files *sync.Mutex
}

// newMemoryStore brings the records up to date from the files.
func newMemoryStore(records record.Snapshot, launches launchapi.LaunchDir) (memoryStore, error) {
	s := memoryStore{Memory: record.NewMemory(records), launches: launches, files: new(sync.Mutex)}
	ids, err := launches.IDs()
	for _, id := range ids {
		if records[id] == nil {
			_ = launches.Remove(id)
		} else if p, err := (record.Table{Store: launches}).Process(id); err == nil {
			_ = record.Table{Store: s.Memory}.SetProcess(id, *p)
		}
	}
	return s, err
}

// Put implements record.Store. Only a claim fails for want of its file.
func (s memoryStore) Put(id runtime.ID, key record.Key, value []byte) error {
	s.files.Lock()
	defer s.files.Unlock()
	_, err := s.Get(id, key)
	if !key.OfLaunch() || errors.Is(err, runtime.ErrNotFound) {
		return s.Memory.Put(id, key, value)
	}
	isClaim := errors.Is(err, record.ErrNoValue)
	if err = s.launches.Make(id); err == nil {
		err = s.launches.Put(id, key, value)
	}
	if err != nil && isClaim {
		return err
	} else if err != nil {
		slog.Warn("cannot write a process to the run directory", "unit", id, "error", err)
	}
	return s.Memory.Put(id, key, value)
}

// Remove implements record.Store.
func (s memoryStore) Remove(id runtime.ID) error {
	s.files.Lock()
	defer s.files.Unlock()
	return errors.Join(s.Memory.Remove(id), s.launches.Remove(id))
}
