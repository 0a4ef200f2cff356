package mtls

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
)

// ServerCredentials are for a gRPC server on a listener from Listen. That does
// the handshakes, and these pass on their results for ClientName.
func ServerCredentials() credentials.TransportCredentials {
	return serverCredentials{insecure.NewCredentials()}
}

type serverCredentials struct {
	credentials.TransportCredentials
}

func (c serverCredentials) Clone() credentials.TransportCredentials { return c }

func (serverCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return nil, nil, errors.New("the connection has no TLS")
	}
	// This waits for the handshake that the listener began.
	if err := secure.Handshake(); err != nil {
		return nil, nil, err
	}
	return secure, credentials.TLSInfo{State: secure.ConnectionState()}, nil
}

// ClientName is the common name in the certificate of a call's client. It is
// empty if there is none, as on a local socket.
func ClientName(ctx context.Context) string {
	client, ok := peer.FromContext(ctx)
	if !ok {
		return ""
	}
	info, ok := client.AuthInfo.(credentials.TLSInfo)
	if !ok || len(info.State.VerifiedChains) == 0 {
		return ""
	}
	return info.State.VerifiedChains[0][0].Subject.CommonName
}
