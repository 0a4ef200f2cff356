package mtls

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxHandshakes bounds the connections that have yet to show a certificate.
	maxHandshakes = 256
)

type listener struct {
	net.Listener
	config     *tls.Config
	handshakes chan struct{}
}

// Listen returns a TCP listener whose connections carry nothing, either way,
// until the client has shown a certificate that the identity trusts.
func (i *Identity) Listen(address string) (net.Listener, error) {
	inner, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &listener{inner, &tls.Config{GetConfigForClient: i.serverConfig}, make(chan struct{}, maxHandshakes)}, nil
}

// Accept returns a connection whose handshake goes on in the background, so that a silent client
// holds up no other. Past maxHandshakes it hangs up at once.
func (l *listener) Accept() (net.Conn, error) {
	for {
		plain, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		select {
		case l.handshakes <- struct{}{}:
			conn := tls.Server(plain, l.config)
			go l.handshake(conn)
			return conn, nil
		default:
			_ = plain.Close()
		}
	}
}

// handshake gives a client a bounded time to show its certificate. A read or a write of the
// connection waits for the result.
func (l *listener) handshake(conn *tls.Conn) {
	defer func() { <-l.handshakes }()
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil && !errors.Is(err, io.EOF) {
		slog.Warn("refused a TCP client", "address", conn.RemoteAddr(), "error", err)
	}
}
