package runtime

import (
	"context"
	"net/netip"
)

// Connections is a runtime that can tell which unit a caller on this host is.
type Connections interface {
	// HasConnection reports whether a process of a running unit has the end at from of a TCP connection.
	HasConnection(ctx context.Context, id ID, from, to netip.AddrPort) (bool, error)
}
