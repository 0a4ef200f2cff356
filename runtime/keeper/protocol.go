// Package keeper is the process that outlives the daemon: it starts each unit's
// process once and records how it ends. What differs by OS is behind Host.
package keeper

import (
	"encoding/json"
	"errors"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// ProtocolVersion numbers the protocol: JSON objects, one a line, on a private
// socket. Fields and operations may be added. "hello" and "upgrade" never
// change, so that any daemon can bring any keeper to its own version.
const ProtocolVersion = 1

type operation string

const (
	opHello   operation = "hello"
	opUpgrade operation = "upgrade"
	opReserve operation = "reserve"
	opStart   operation = "start"
	opAbort   operation = "abort"
	opAdopt   operation = "adopt"

	// The record.Store, for a keeper that holds records in its memory.
	opIDs    operation = "ids"
	opMake   operation = "make"
	opGet    operation = "get"
	opPut    operation = "put"
	opRemove operation = "remove"
)

type request struct {
	Seq     uint64          `json:"seq"`
	Op      operation       `json:"op"`
	Unit    runtime.ID      `json:"unit,omitempty"`
	Plan    json.RawMessage `json:"plan,omitempty"`
	PID     int             `json:"pid,omitempty"`
	Reason  string          `json:"reason,omitempty"`
	Program string          `json:"program,omitempty"`
	Key     record.Key      `json:"key,omitempty"`
	Value   []byte          `json:"value,omitempty"`
}

// reply answers the request with its Seq or, with Ended, tells of an outcome.
type reply struct {
	Seq     uint64       `json:"seq,omitempty"`
	Ended   runtime.ID   `json:"ended,omitempty"`
	Error   string       `json:"error,omitempty"`
	Class   errorClass   `json:"class,omitempty"`
	Version int          `json:"version,omitempty"`
	PID     int          `json:"pid,omitempty"`
	IDs     []runtime.ID `json:"ids,omitempty"`
	Value   []byte       `json:"value,omitempty"`
}

type errorClass string

var errorClasses = map[errorClass]error{
	"not-found": runtime.ErrNotFound,
	"no-value":  record.ErrNoValue,
}

func (r *reply) setError(err error) {
	if err == nil {
		return
	}
	r.Error = err.Error()
	for class, target := range errorClasses {
		if errors.Is(err, target) {
			r.Class = class
		}
	}
}

func (r *reply) err() error {
	if r.Error == "" {
		return nil
	}
	if known, ok := errorClasses[r.Class]; ok {
		return known
	}
	return errors.New("keeper: " + r.Error)
}
