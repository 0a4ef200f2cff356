package httpcall

import (
	"fmt"
	"net"
)

const (
	maxHeadBytes = 8 << 10
	maxHeadLines = 100
)

var errLongHead = fmt.Errorf("the request's head has over %d lines", maxHeadLines)

// LimitHeads bounds the lines in each request's head. net/http bounds only its
// bytes, and takes twenty times as much memory for short lines, before anyone is
// authenticated. The listener must be the outermost, so that it sees plain text.
func LimitHeads(inner net.Listener) net.Listener { return headListener{inner} }

type headListener struct{ net.Listener }

func (l headListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &headConn{Conn: conn}, nil
}

type headConn struct {
	net.Conn
	// head is cleared between requests, when nothing is being read.
	head head
}

// head is how much has been read of a request's head.
type head struct {
	lines       int
	lineHasText bool
	ended       bool
}

func (c *headConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	for i := 0; i < n && !c.head.ended; i++ {
		c.head.add(buffer[i])
	}
	if c.head.lines > maxHeadLines {
		// net/http hangs up on an error of this type.
		return 0, &net.OpError{Op: "read", Err: errLongHead}
	}
	return n, err
}

func (h *head) add(b byte) {
	switch {
	case b == '\n' && h.lineHasText:
		h.lines++
		h.lineHasText = false
	case b == '\n':
		// Empty lines may also come before a request.
		h.ended = h.lines > 0
	case b != '\r':
		h.lineHasText = true
	}
}

// CloseWrite is how net/http lets a refusal arrive before it hangs up on an unread body.
func (c *headConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}
