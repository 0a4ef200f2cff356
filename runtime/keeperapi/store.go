package keeperapi

import (
	"context"
	"errors"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

const storeTimeout = 10 * time.Second

// RemoteStore is the record.Store in a keeper's memory.
type RemoteStore struct {
	// Connect returns a client that was connected a moment ago.
	Connect func(context.Context) (*Client, error)
	// Mirror gets a copy of all that passes, to seed the next keeper with.
	Mirror *record.Memory
}

func (s RemoteStore) call(req Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	for {
		client, err := s.Connect(ctx)
		if err != nil {
			return Reply{}, err
		}
		if r, err := client.call(ctx, req); !errors.Is(err, ErrDisconnected) {
			return r, err
		}
	}
}

// IDs implements record.Store.
func (s RemoteStore) IDs() ([]runtime.ID, error) {
	r, err := s.call(Request{Op: OpIDs})
	return r.IDs, err
}

// Make implements record.Store.
func (s RemoteStore) Make(id runtime.ID) error {
	_ = s.Mirror.Make(id)
	_, err := s.call(Request{Op: OpMake, Unit: id})
	return err
}

// Get implements record.Store.
func (s RemoteStore) Get(id runtime.ID, key record.Key) ([]byte, error) {
	r, err := s.call(Request{Op: OpGet, Unit: id, Key: key})
	if err != nil {
		return nil, err
	}
	_ = s.Mirror.Make(id)
	_ = s.Mirror.Put(id, key, r.Value)
	return r.Value, nil
}

// Put implements record.Store.
func (s RemoteStore) Put(id runtime.ID, key record.Key, value []byte) error {
	_ = s.Mirror.Put(id, key, value) // first: the keeper may die right after its answer
	_, err := s.call(Request{Op: OpPut, Unit: id, Key: key, Value: value})
	return err
}

// Remove implements record.Store.
func (s RemoteStore) Remove(id runtime.ID) error {
	_, err := s.call(Request{Op: OpRemove, Unit: id})
	_ = s.Mirror.Remove(id)
	return err
}
