//go:build windows

// Package pipe makes the named pipes of the daemon, the keeper and supervisors.
//
// go-winio's listener holds a name with an instance that it never serves. Wine
// gives that one to a client, who waits for ever; here each instance is served.
//
// taskletd, the keeper and the helpers may all use it.
package pipe

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/object"
)

// Private names a pipe of an instance. Only an administrator can make one with that prefix.
func Private(instance object.Instance, name string) string {
	return `\\.\pipe\ProtectedPrefix\Administrators\` + string(instance) + "-" + name
}

type address string

func (address) Network() string  { return "pipe" }
func (a address) String() string { return string(a) }

type listener struct {
	path address
	// closed is an event.
	closed windows.Handle

	// mu is held through an Accept. There is always a next instance, so the name stays ours.
	mu   sync.Mutex
	next windows.Handle
}

// Listen makes a pipe for administrators and SYSTEM on this host. It fails if the name is taken.
func Listen(path string) (net.Listener, error) {
	first, err := newInstance(path, windows.FILE_FLAG_FIRST_PIPE_INSTANCE)
	if err != nil {
		return nil, fmt.Errorf("cannot make %s: %w; if it is in use, choose another --socket", path, err)
	}
	closed, err := windows.CreateEvent(nil, 1, 0, nil)
	return &listener{path: address(path), closed: closed, next: first}, err
}

func newInstance(path string, flags uint32) (windows.Handle, error) {
	const bufferBytes = 64 << 10
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, err
	}
	return windows.CreateNamedPipe(name, windows.PIPE_ACCESS_DUPLEX|windows.FILE_FLAG_OVERLAPPED|flags, windows.PIPE_REJECT_REMOTE_CLIENTS,
		windows.PIPE_UNLIMITED_INSTANCES, bufferBytes, bufferBytes, 0, object.Guard())
}

func (l *listener) Addr() net.Addr { return l.path }

func (l *listener) Close() error {
	err := windows.SetEvent(l.closed)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next != 0 {
		err = errors.Join(err, windows.Close(l.next))
		l.next = 0
	}
	return err
}

func (l *listener) Accept() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next == 0 {
		return nil, net.ErrClosed
	} else if err := l.awaitClient(); err != nil {
		return nil, err
	}
	next, err := newInstance(string(l.path), 0)
	if err != nil {
		return nil, err
	}
	connected := l.next
	l.next = next
	file, err := winio.NewOpenFile(connected)
	if err != nil {
		return nil, errors.Join(err, windows.Close(connected))
	}
	return conn{file.(deadlineFile), l.path}, nil
}

func (l *listener) awaitClient() error {
	arrived, err := windows.CreateEvent(nil, 1, 0, nil)
	if err != nil {
		return err
	}
	defer windows.Close(arrived)
	pending := &windows.Overlapped{HEvent: arrived}
	var pin runtime.Pinner // the kernel writes to it later
	defer pin.Unpin()
	pin.Pin(pending)
	if err = windows.ConnectNamedPipe(l.next, pending); errors.Is(err, windows.ERROR_IO_PENDING) {
		if event, _ := windows.WaitForMultipleObjects([]windows.Handle{arrived, l.closed}, false, windows.INFINITE); event != windows.WAIT_OBJECT_0 {
			_ = windows.CancelIoEx(l.next, pending)
		}
		err = windows.GetOverlappedResult(l.next, pending, new(uint32), true)
	}
	switch {
	case errors.Is(err, windows.ERROR_OPERATION_ABORTED):
		return net.ErrClosed
	case errors.Is(err, windows.ERROR_PIPE_CONNECTED), errors.Is(err, windows.ERROR_NO_DATA): // it came first, and perhaps has left
		return nil
	}
	return err
}

type deadlineFile interface {
	io.ReadWriteCloser
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

type conn struct {
	deadlineFile
	path address
}

func (c conn) LocalAddr() net.Addr  { return c.path }
func (c conn) RemoteAddr() net.Addr { return c.path }

func (c conn) SetDeadline(deadline time.Time) error {
	return errors.Join(c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline))
}
