//go:build linux

package sessionapi

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"tasklet/runtime"
)

// The kinds of message that only the daemon and the helper know of.
const (
	// Begin has the Plan in its Data. It is the first message on the socket that the helper inherits.
	Begin runtime.SessionMessageKind = 128
	// Ping is answered with another. It does not count as a join.
	Ping runtime.SessionMessageKind = 129
	// UnitEnded has the command killed. The session stays only for a client that is owed its result.
	UnitEnded runtime.SessionMessageKind = 130
	// Watch has the helper close the connection when its command has exited, or else at its own end.
	Watch runtime.SessionMessageKind = 131
	// Idle answers the SessionLeave of a Reusable plan, if the helper waits for another Begin.
	Idle runtime.SessionMessageKind = 132
)

// maxDataBytes is above the largest plan, and the largest request of the API.
const maxDataBytes = 32 << 20

// header comes before each message's data, in little-endian order.
type header struct {
	Kind          runtime.SessionMessageKind
	Offset        uint64
	Width, Height uint16
	ExitCode      int32
	DataBytes     uint32
}

// Conn implements runtime.SessionConn.
type Conn struct {
	net.Conn
	sending sync.Mutex
}

// ConnOf takes over the file of a connected socket.
func ConnOf(socket *os.File) (*Conn, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn}, nil
}

// Send implements runtime.SessionConn.
func (c *Conn) Send(m runtime.SessionMessage) error {
	head, err := binary.Append(nil, binary.LittleEndian, header{
		Kind: m.Kind, Offset: m.Offset, Width: m.Size.Width, Height: m.Size.Height,
		ExitCode: int32(m.ExitCode), DataBytes: uint32(len(m.Data)),
	})
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err = (&net.Buffers{head, m.Data}).WriteTo(c.Conn)
	return err
}

// Receive implements runtime.SessionConn. It never returns part of a message
// whose sender died in the middle of it.
func (c *Conn) Receive() (runtime.SessionMessage, error) {
	var head header
	if err := binary.Read(c, binary.LittleEndian, &head); err != nil {
		return runtime.SessionMessage{}, err
	}
	if head.DataBytes > maxDataBytes {
		return runtime.SessionMessage{}, fmt.Errorf("a message of %d bytes is too long", head.DataBytes)
	}
	data := make([]byte, head.DataBytes)
	if _, err := io.ReadFull(c, data); err != nil {
		return runtime.SessionMessage{}, err
	}
	size := runtime.TerminalSize{Width: head.Width, Height: head.Height}
	return runtime.SessionMessage{Kind: head.Kind, Offset: head.Offset, Data: data, Size: size, ExitCode: int(head.ExitCode)}, nil
}
