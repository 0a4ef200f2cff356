//go:build linux

package console

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// Store holds copies of consoles' descriptors while there is no keeper. Without them
// each terminal would hang up, each input would end, and the last output of a task
// that exits meanwhile would go with its FIFOs.
type Store interface {
	// Held calls found with what earlier keepers have left for each unit, which is then the caller's to close.
	Held(found func(runtime.ID, consoleapi.Files))
	// Keep replaces what is held for a unit. With no files it forgets the unit.
	Keep(id runtime.ID, files consoleapi.Files)
	// Maintain calls refill whenever the store may have lost or missed something,
	// with the units that it has then. It does not return while that can happen.
	Maintain(refill func(held []runtime.ID))
}

const (
	// storeTimeout is how long a store that does not answer may hold up the keeper.
	storeTimeout = 2 * time.Second
	storePause   = 100 * time.Millisecond
)

// helperStore is a Store in a tasklet-fdstore, which it starts if there is none.
type helperStore struct {
	address *net.UnixAddr

	mu sync.Mutex
	// conn is nil while there is no helper.
	conn *net.UnixConn
}

// NewHelperStore returns the store of the keeper that has a socket.
func NewHelperStore(keeperSocket string) Store {
	return &helperStore{address: consoleapi.StoreAddress(keeperSocket)}
}

func (s *helperStore) Held(found func(runtime.ID, consoleapi.Files)) {
	err := s.connect(found)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) { // It may have been exiting, for want of anything to hold.
		err = s.connect(found)
	}
	if err != nil {
		slog.Warn("no descriptor store; will try again", "error", err)
	}
}

// connect calls found with each unit that the helper has.
func (s *helperStore) connect(found func(runtime.ID, consoleapi.Files)) error {
	conn, err := net.DialUnix(s.address.Net, nil, s.address)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		conn, err = s.start()
	}
	if err != nil {
		return err
	}
	if err := receiveHeld(conn, found); err != nil {
		return errors.Join(err, conn.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = conn
	return nil
}

func receiveHeld(helper *net.UnixConn, found func(runtime.ID, consoleapi.Files)) error {
	for {
		_ = helper.SetReadDeadline(time.Now().Add(storeTimeout))
		m, files, err := consoleapi.Receive(helper)
		if err != nil {
			return err
		} else if m.Unit == "" {
			return helper.SetReadDeadline(time.Time{})
		}
		found(m.Unit, files)
	}
}

// start connects before the helper runs, so that the helper always has a first keeper to wait for.
func (s *helperStore) start() (*net.UnixConn, error) {
	_ = os.Remove(s.address.Name)
	listener, err := net.ListenUnix(s.address.Net, s.address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	if err := os.Chmod(s.address.Name, 0o600); err != nil {
		return nil, err
	}
	socket, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	conn, err := net.DialUnix(s.address.Net, nil, s.address)
	if err != nil {
		return nil, err
	}
	if _, err := launchapi.SpawnFDStore(int(socket.Fd())); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// Keep need not wait for the helper: descriptors that are on their way stay open.
func (s *helperStore) Keep(id runtime.ID, files consoleapi.Files) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil {
		return
	}
	_ = s.conn.SetWriteDeadline(time.Now().Add(storeTimeout))
	if err := consoleapi.Send(s.conn, consoleapi.Message{Unit: id}, files); err != nil {
		_ = s.conn.Close() // Maintain then begins again.
		s.conn = nil
	}
}

func (s *helperStore) Maintain(refill func(held []runtime.ID)) {
	for {
		s.mu.Lock()
		conn := s.conn
		s.mu.Unlock()
		if conn != nil {
			_, _ = io.Copy(io.Discard, conn) // The helper says nothing more, so this waits for its end.
			slog.Warn("lost the descriptor store; reconnecting")
			_ = conn.Close()
		}
		for {
			var held []runtime.ID
			err := s.connect(func(id runtime.ID, files consoleapi.Files) {
				held = append(held, id)
				files.Close()
			})
			if err == nil {
				refill(held)
				break
			}
			time.Sleep(storePause)
		}
	}
}
