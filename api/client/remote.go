package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"tasklet/api/mtls"
)

// ErrNoCertificate is the error of an endpoint on TCP without Options.TLSDir.
var ErrNoCertificate = errors.New("needs a client certificate; give the TLS directory that `taskctl certs` made for a client")

type dialer func(ctx context.Context, target string) (net.Conn, error)

// newDialer takes a local endpoint, or tcp://HOST:PORT.
func newDialer(endpoint string, options Options) (dialer, error) {
	if options.Dial != nil {
		return func(ctx context.Context, _ string) (net.Conn, error) { return options.Dial(ctx) }, nil
	}
	scheme, address, _ := strings.Cut(endpoint, "://")
	if !strings.EqualFold(scheme, "tcp") {
		path, err := Address(endpoint)
		if err != nil {
			return nil, fmt.Errorf("%w, or tcp://HOST:PORT", err)
		}
		return func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, path) }, nil
	}
	address = strings.TrimSuffix(address, "/")
	if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" {
		return nil, fmt.Errorf("the endpoint %q needs a host and a port, as in tcp://node1:5051", endpoint)
	}
	if options.TLSDir == "" {
		return nil, fmt.Errorf("the endpoint %s %w", endpoint, ErrNoCertificate)
	}
	identity, err := mtls.Load(options.TLSDir)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, _ string) (net.Conn, error) {
		return (&tls.Dialer{Config: identity.ClientConfig()}).DialContext(ctx, "tcp", address)
	}, nil
}
