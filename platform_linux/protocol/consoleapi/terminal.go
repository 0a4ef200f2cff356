//go:build linux

package consoleapi

import (
	"fmt"
	"net"
	"time"
)

// ReceiveTerminal takes the master that an OCI runtime has sent to its --console-socket.
func ReceiveTerminal(listener *net.UnixListener, deadline time.Time) (master int, err error) {
	_ = listener.SetDeadline(deadline)
	conn, err := listener.AcceptUnix()
	if err != nil {
		return -1, fmt.Errorf("the OCI runtime sent no terminal: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	_, fds, err := ReadWithFiles(conn)
	if len(fds) != 1 {
		return -1, fmt.Errorf("the OCI runtime sent %d terminals: %w", len(fds), err)
	}
	return fds[0], nil
}
