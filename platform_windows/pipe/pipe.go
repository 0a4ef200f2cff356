//go:build windows

// Package pipe makes the named pipes of the daemon and the keeper.
package pipe

import (
	"fmt"
	"net"
	"time"

	"github.com/Microsoft/go-winio"

	"tasklet/platform_windows/object"
)

// Listen makes a pipe for administrators and SYSTEM on this host. It fails if the name is taken.
func Listen(path string) (net.Listener, error) {
	const bufferBytes = 64 << 10
	listener, err := winio.ListenPipe(path, &winio.PipeConfig{SecurityDescriptor: object.Descriptor, InputBufferSize: bufferBytes, OutputBufferSize: bufferBytes})
	if err != nil {
		return nil, fmt.Errorf("%w; if it is in use, choose another --socket", err)
	}
	// The library holds the name with an instance that it never serves. Windows gives
	// that one to no client, but Wine to the first, who would wait for ever.
	if conn, err := winio.DialPipe(path, new(time.Millisecond)); err == nil {
		_ = conn.Close()
	}
	return listener, nil
}
