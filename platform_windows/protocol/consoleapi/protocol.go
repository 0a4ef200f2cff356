//go:build windows

// Package consoleapi is the protocol by which taskletd reaches the console in a unit's
// supervisor, and its client. Both processes link it, and it touches only their pipe.
package consoleapi

import (
	"encoding/json"
	"net"
	"sync"
	"time"

	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/pipe"
	"tasklet/runtime"
)

// Address is the pipe of a unit's supervisor.
type Address string

// AddressOf names it.
func AddressOf(instance object.Instance, id runtime.ID) Address {
	return Address(pipe.Private(instance, "console-"+string(id)))
}

// protocolVersion numbers the protocol: JSON objects, one a line. A connection has
// one request, and then events both ways. A supervisor lives as long as its
// unit, through upgrades, so fields and operations may only be added.
const protocolVersion = 1

// Operation says what a Request asks for.
type Operation string

// The operations. The methods of Address describe them.
const (
	OpAttach     Operation = "attach"
	OpCloseInput Operation = "close-input"
	OpDropped    Operation = "dropped"
	OpExec       Operation = "visit"
)

// Request opens a connection.
type Request struct {
	Version int       `json:"version"`
	Op      Operation `json:"op"`
	// Streams are those whose output an attach wants.
	Streams []string `json:"streams,omitempty"`
	// Exec is the shim's name for the process of an OpExec.
	Exec string `json:"exec,omitempty"`
}

// Event is each message after the Request, in either direction.
type Event struct {
	// Data is input, or output of Stream.
	Data   []byte                `json:"data,omitempty"`
	Stream string                `json:"stream,omitempty"`
	Size   *runtime.TerminalSize `json:"size,omitempty"`
	// InputEnded comes back when all input before it has been passed on.
	InputEnded bool `json:"inputEnded,omitempty"`
	UnitEnded  bool `json:"unitEnded,omitempty"`

	Dropped uint64   `json:"dropped,omitempty"`
	Env     []string `json:"env,omitempty"`
}

// Conn is either end of a connection.
type Conn struct {
	conn    net.Conn
	decoder *json.Decoder
	sending sync.Mutex
	// timeout, if set, bounds each send.
	timeout time.Duration
}

// NewConn takes over conn. With a timeout of 0, a Send may wait for ever.
func NewConn(conn net.Conn, timeout time.Duration) *Conn {
	return &Conn{conn: conn, decoder: json.NewDecoder(conn), timeout: timeout}
}

// Send closes the connection if it fails.
func (c *Conn) Send(e Event) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.timeout > 0 {
		_ = c.conn.SetWriteDeadline(time.Now().Add(c.timeout))
	}
	err := json.NewEncoder(c.conn).Encode(e)
	if err != nil {
		_ = c.conn.Close()
	}
	return err
}

// Receive waits for the next event.
func (c *Conn) Receive() (e Event, err error) {
	err = c.decoder.Decode(&e)
	return e, err
}

// ReceiveRequest reads the first message of a connection.
func (c *Conn) ReceiveRequest() (req Request, err error) {
	err = c.decoder.Decode(&req)
	return req, err
}

// Close ends the connection.
func (c *Conn) Close() { _ = c.conn.Close() }
