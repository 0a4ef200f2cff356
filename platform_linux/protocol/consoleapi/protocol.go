//go:build linux

package consoleapi

import (
	"encoding/json"
	"errors"
	"net"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// Address is the consoles' socket, beside the keeper's own. It is apart because
// descriptors travel with its messages. A connection carries one request.
func Address(keeperSocket string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixpacket", Name: strings.TrimSuffix(keeperSocket, ".sock") + ".io"}
}

// StoreAddress is the socket of the descriptor store's helper. That sends a new keeper a Message
// for each unit that it has, and then an empty one. From then on each Message of the keeper's
// replaces what it has of a unit. A helper outlives upgrades, so this can never change.
func StoreAddress(keeperSocket string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixpacket", Name: strings.TrimSuffix(keeperSocket, ".sock") + ".fds"}
}

// Operation says what a request asks for.
type Operation string

// The operations. The methods of Client describe them.
const (
	OpFiles      Operation = "files"
	OpReopenLog  Operation = "reopen-log"
	OpCloseStdin Operation = "close-stdin"
)

// Message is a request or a reply.
type Message struct {
	Op   Operation  `json:"op,omitempty"`
	Unit runtime.ID `json:"unit,omitempty"`
	// Streams names the descriptors that come with it, in order.
	Streams    []Stream `json:"streams,omitempty"`
	Error      string   `json:"error,omitempty"`
	NotRunning bool     `json:"notRunning,omitempty"`
}

// Send passes a message together with copies of files.
func Send(conn *net.UnixConn, m Message, files Files) error {
	var fds []int
	for stream, fd := range files {
		m.Streams = append(m.Streams, stream)
		fds = append(fds, fd)
	}
	text, err := json.Marshal(m)
	if err == nil {
		_, _, err = conn.WriteMsgUnix(text, unix.UnixRights(fds...), nil)
	}
	return err
}

// Receive returns the next message. The caller must close the files.
func Receive(conn *net.UnixConn) (m Message, files Files, err error) {
	text, fds, err := ReadWithFiles(conn)
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err == nil && len(fds) != len(m.Streams) {
		err = errors.New("descriptors were lost on the way; too many files are open")
	}
	files = Files{}
	for i, fd := range fds {
		if err != nil {
			_ = unix.Close(fd)
		} else {
			files[m.Streams[i]] = fd
		}
	}
	return m, files, err
}

// ReadWithFiles reads one packet and the descriptors that came with it.
func ReadWithFiles(conn *net.UnixConn) (text []byte, fds []int, err error) {
	const mostFiles, fdBytes = 4, 4
	text = make([]byte, 8<<10)
	control := make([]byte, unix.CmsgSpace(mostFiles*fdBytes))
	n, controlBytes, _, _, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return nil, nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlBytes])
	if len(messages) > 0 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	return text[:n], fds, err
}
