//go:build linux

package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

type operation string

const (
	opFiles      operation = "files"
	opReopenLog  operation = "reopen-log"
	opCloseStdin operation = "close-stdin"
)

// message is a request or a reply.
type message struct {
	Op   operation  `json:"op,omitempty"`
	Unit runtime.ID `json:"unit,omitempty"`
	// Streams names the descriptors that come with it, in order.
	Streams    []Stream `json:"streams,omitempty"`
	Error      string   `json:"error,omitempty"`
	NotRunning bool     `json:"notRunning,omitempty"`
}

func send(conn *net.UnixConn, m message, files Files) error {
	var fds []int
	for stream, fd := range files {
		m.Streams, fds = append(m.Streams, stream), append(fds, fd)
	}
	text, err := json.Marshal(m)
	if err == nil {
		_, _, err = conn.WriteMsgUnix(text, unix.UnixRights(fds...), nil)
	}
	return err
}

func receive(conn *net.UnixConn) (m message, files Files, err error) {
	text, fds, err := readWithFiles(conn)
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

func readWithFiles(conn *net.UnixConn) (text []byte, fds []int, err error) {
	const mostFiles, fdBytes = 4, 4
	text, control := make([]byte, 8<<10), make([]byte, unix.CmsgSpace(mostFiles*fdBytes))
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

// Client reaches the consoles of whichever keeper has a socket.
type Client struct{ KeeperSocket string }

// Files returns copies of a console's descriptors. From now on the keeper also
// writes the output to copies of taps, which may be nil.
func (c Client) Files(ctx context.Context, id runtime.ID, taps Files) (Files, error) {
	return c.call(ctx, message{Op: opFiles, Unit: id}, taps)
}

// ReopenLog has the keeper open a console's log anew.
func (c Client) ReopenLog(ctx context.Context, id runtime.ID) error {
	_, err := c.call(ctx, message{Op: opReopenLog, Unit: id}, nil)
	return err
}

// CloseStdin ends a container's input, once all copies are closed too.
func (c Client) CloseStdin(ctx context.Context, id runtime.ID) error {
	_, err := c.call(ctx, message{Op: opCloseStdin, Unit: id}, nil)
	return err
}

func (c Client) call(ctx context.Context, req message, files Files) (Files, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	address := Address(c.KeeperSocket)
	conn, err := net.DialUnix(address.Net, nil, address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the keeper: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := send(conn, req, files); err != nil {
		return nil, err
	}
	reply, files, err := receive(conn)
	if reply.NotRunning {
		err = runtime.ErrNotRunning
	} else if reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return files, err
}
