// Package keeperapi is the protocol between taskletd and the keeper, and its client.
//
// Both processes link it, and it touches only the connection that it is given. A new
// daemon must be able to talk to the keeper of an earlier release, so no JSON key or
// operation here may change.
package keeperapi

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

// Operation says what a Request asks for.
type Operation string

// The operations. The methods of Client and RemoteStore describe them.
const (
	OpHello   Operation = "hello"
	OpUpgrade Operation = "upgrade"
	OpReserve Operation = "reserve"
	OpStart   Operation = "start"
	OpAbort   Operation = "abort"
	OpAdopt   Operation = "adopt"

	// The record.Store, for a keeper that holds records in its memory.
	OpIDs    Operation = "ids"
	OpMake   Operation = "make"
	OpGet    Operation = "get"
	OpPut    Operation = "put"
	OpRemove Operation = "remove"
)

// Request is a call of the daemon's. Each operation uses only the fields that it needs.
type Request struct {
	Seq     uint64          `json:"seq"`
	Op      Operation       `json:"op"`
	Unit    runtime.ID      `json:"unit,omitempty"`
	Plan    json.RawMessage `json:"plan,omitempty"`
	PID     int             `json:"pid,omitempty"`
	Reason  string          `json:"reason,omitempty"`
	Program string          `json:"program,omitempty"`
	Key     record.Key      `json:"key,omitempty"`
	Value   []byte          `json:"value,omitempty"`
}

// Reply answers the request with its Seq or, with Ended, tells of an outcome.
type Reply struct {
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

// SetError stores err, which may be nil, so that the client can tell its class.
func (r *Reply) SetError(err error) {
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

func (r *Reply) err() error {
	if r.Error == "" {
		return nil
	}
	if known, ok := errorClasses[r.Class]; ok {
		return known
	}
	return errors.New("keeper: " + r.Error)
}
