package cri

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/cri-streaming/pkg/streaming"
)

// streamListener accepts streamConns.
type streamListener struct{ *net.TCPListener }

func (l streamListener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	conn := &streamConn{Conn: tcp, closeWrite: tcp.CloseWrite}
	conn.present, conn.gone = context.WithCancel(context.Background())
	return conn, nil
}

// streamConn is a streaming client's connection. It knows when its client has
// gone, and its Close loses none of what has been written.
type streamConn struct {
	net.Conn
	closeWrite func() error
	// present ends when the client has hung up.
	present context.Context
	gone    context.CancelFunc

	closed atomic.Bool
	// reading is held during a read, so that none takes bytes meant for another.
	reading sync.Mutex
}

func (c *streamConn) Read(buffer []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	count, err := c.Conn.Read(buffer)
	switch {
	case err != nil && c.closed.Load():
		err = net.ErrClosed
	case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
		c.gone()
	}
	return count, err
}

// Close ends our half of the connection, and leaves the socket open until the client has ended its own.
//
// Megabytes can still be in the socket's buffer. If it were closed, the client's next ping would
// be answered with a reset, and the kernel would drop them along with the exit code.
func (c *streamConn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.gone()
	_ = c.closeWrite()
	_ = c.SetReadDeadline(time.Now()) // This ends a read that is under way.
	go func() {
		c.reading.Lock()
		defer c.reading.Unlock()
		_ = c.SetReadDeadline(time.Now().Add(streaming.DefaultConfig.StreamIdleTimeout))
		_, _ = io.Copy(io.Discard, c.Conn)
		_ = c.Conn.Close()
	}()
	return nil
}

// connKey is the key of the streamConn in a request's context.
type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// untilHangUp returns a context that ends when the request's client has gone. The
// request's own does not, since the HTTP server has given up the connection.
func untilHangUp(request context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(request)
	if conn, found := request.Value(connKey{}).(*streamConn); found {
		context.AfterFunc(conn.present, cancel)
	}
	return ctx, cancel
}
