//go:build linux

package consoleapi

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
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

// OpenRelay makes the Relay in a console's folder.
//
// It takes datagrams. An OCI runtime speaks only to a stream socket, but a keeper that was killed
// just after it had accepted such a connection would take the terminal with it.
func OpenRelay(dir string) (relay int, err error) {
	folder, err := os.Open(dir) // The folder's own path can be too long for a socket's.
	if err != nil {
		return -1, err
	}
	defer folder.Close()
	if relay, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	_ = os.Remove(Relay.Path(dir)) // An earlier keeper may have died before its claim.
	if err := unix.Bind(relay, &unix.SockaddrUnix{Name: Relay.Path(fmt.Sprintf("/proc/self/fd/%d", folder.Fd()))}); err != nil {
		_ = unix.Close(relay)
		return -1, os.NewSyscallError("bind", err)
	}
	return relay, nil
}

// RelayTerminal sends a copy of a master to the Relay in a folder, whose path must be short.
func RelayTerminal(dir string, master int) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	return os.NewSyscallError("sendmsg", unix.Sendmsg(socket, []byte{0}, unix.UnixRights(master), &unix.SockaddrUnix{Name: Relay.Path(dir)}, 0))
}

// PeekTerminal returns a copy of the master that waits in a relay, and leaves it there.
func PeekTerminal(relay int) (master int, err error) {
	const fdBytes = 4
	control := make([]byte, unix.CmsgSpace(fdBytes))
	_, controlBytes, _, _, err := unix.Recvmsg(relay, make([]byte, 1), control, unix.MSG_PEEK|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, os.NewSyscallError("recvmsg", err)
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlBytes])
	if len(messages) > 0 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			return fds[0], nil
		}
	}
	return -1, errors.New("too many files are open")
}
