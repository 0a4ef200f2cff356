//go:build linux

package sessions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/wait"
)

// MaxPerFolder bounds the helpers, whether or not a client has joined them.
const MaxPerFolder = 512

// Folder has a socket for each session that can be resumed. The sockets are
// all that the daemon knows of them.
//
// A helper removes its own. It is not removed with its unit, since a client
// may still come for the last output of an exec that has ended its task.
type Folder struct {
	Dir string
	// Program is the keeper's.
	Program string
	// Place moves a new helper out of the daemon's cgroup, or a stop of the daemon's service would kill it.
	Place func(ctx context.Context, pid int) error

	creating wait.KeyedMutex[string]
	// binding keeps a socket that is bound and does not listen yet from being taken for a dead helper's.
	binding sync.Mutex
}

// socketName has no text of the client's, and is short.
func socketName(unit runtime.ID, session string) string {
	return unitPrefix(unit) + sessionSuffix(session)
}

func sessionSuffix(session string) string { return string(runtime.HashID("session", session))[:24] }

func unitPrefix(unit runtime.ID) string {
	return string(runtime.HashID("unit", string(unit)))[:24] + "-"
}

// Create starts a helper for the session, unless it has one. input may be nil.
//
// It returns a channel that is closed when the session's command has exited, or the session is over.
func (f *Folder) Create(ctx context.Context, unit runtime.ID, session string, plan sessionapi.Plan, input *os.File) (over <-chan struct{}, err error) {
	name := socketName(unit, session)
	done, err := f.creating.Lock(ctx, name)
	if err != nil {
		return nil, err
	}
	defer done()
	conn, err := f.ping(ctx, name)
	if errors.Is(err, runtime.ErrNoSession) {
		if err := f.start(ctx, name, plan, input); err != nil {
			f.removeIfDead(name)
			return nil, err
		}
		if conn, err = f.ping(ctx, name); err != nil {
			f.tell(name, runtime.SessionLeave) // A client that still wants it will ask again.
		}
	}
	if err != nil {
		return nil, err
	}
	return f.watch(name, conn), nil
}

// ping waits until a helper has its plan. One whose daemon died before it sent that never answers, but exits.
func (f *Folder) ping(ctx context.Context, name string) (*sessionapi.Conn, error) {
	conn, err := f.dial(name)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = conn.Send(runtime.SessionMessage{Kind: sessionapi.Ping}); err == nil {
		_, err = conn.Receive()
	}
	if err == nil {
		return conn, nil
	}
	_ = conn.Close()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	f.removeIfDead(name)
	return nil, runtime.ErrNoSession
}

func (f *Folder) start(ctx context.Context, name string, plan sessionapi.Plan, input *os.File) error {
	defer crashpoint.Around(crashpoint.Spawn, "session")()
	if len(f.names("")) >= MaxPerFolder {
		return runtime.ErrTooManySessions
	}
	listener, err := f.listen(name)
	if err != nil {
		return fmt.Errorf("cannot make its socket: %w", err)
	}
	h, err := startHelper(f.Program, listener, input)
	_ = listener.Close()
	if err != nil {
		return err
	}
	defer h.Close()
	if err := f.Place(ctx, h.pid); err != nil {
		return fmt.Errorf("cannot give its helper a cgroup: %w", err)
	}
	plan.Socket = filepath.Join(f.Dir, name)
	return h.begin(plan)
}

func (f *Folder) listen(name string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(f.Dir), 0o711); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(f.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	f.binding.Lock()
	defer f.binding.Unlock()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: sessionapi.SocketPath(dir, name)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// Join connects to a session's helper, whichever unit that is in.
func (f *Folder) Join(session string) (runtime.SessionConn, error) {
	suffix := sessionSuffix(session)
	names, err := f.list()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !strings.HasSuffix(name, suffix) {
			continue
		}
		if conn, err := f.dial(name); err == nil {
			return conn, nil
		} else if !errors.Is(err, runtime.ErrNoSession) {
			return nil, err
		}
	}
	return nil, runtime.ErrNoSession
}

// dial removes the socket of a helper that was killed.
func (f *Folder) dial(name string) (*sessionapi.Conn, error) {
	dir, err := os.Open(f.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, runtime.ErrNoSession
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	f.binding.Lock()
	defer f.binding.Unlock()
	conn, err := net.Dial("unix", sessionapi.SocketPath(dir, name))
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		_ = os.Remove(filepath.Join(f.Dir, name))
		return nil, runtime.ErrNoSession
	case errors.Is(err, fs.ErrNotExist):
		return nil, runtime.ErrNoSession
	case err != nil:
		return nil, err
	}
	return &sessionapi.Conn{Conn: conn}, nil
}

func (f *Folder) removeIfDead(name string) {
	if conn, err := f.dial(name); err == nil {
		_ = conn.Close()
	}
}

// watch takes over a connection that has not joined.
func (f *Folder) watch(name string, conn *sessionapi.Conn) (over <-chan struct{}) {
	closed := make(chan struct{})
	go func() {
		_ = conn.Send(runtime.SessionMessage{Kind: sessionapi.Watch})
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
		close(closed)
		// A helper that was killed may close its listener a moment after this connection.
		time.Sleep(100 * time.Millisecond)
		f.removeIfDead(name)
	}()
	return closed
}

// Adopt finds the sessions that an earlier daemon made in a unit. It returns a
// channel for each, as Create does.
func (f *Folder) Adopt(unit runtime.ID) (over []<-chan struct{}) {
	for _, name := range f.names(unitPrefix(unit)) {
		if conn, err := f.dial(name); err == nil {
			over = append(over, f.watch(name, conn))
		}
	}
	return over
}

// Sweep removes the sockets of helpers that were killed while no daemon watched.
func (f *Folder) Sweep() {
	for _, name := range f.names("") {
		f.removeIfDead(name)
	}
}

// UnitEnded tells the sessions of a unit that it has ended.
func (f *Folder) UnitEnded(unit runtime.ID) {
	for _, name := range f.names(unitPrefix(unit)) {
		f.tell(name, sessionapi.UnitEnded)
	}
}

// tell does not wait for the helper.
func (f *Folder) tell(name string, kind runtime.SessionMessageKind) {
	if conn, err := f.dial(name); err == nil {
		_ = conn.Send(runtime.SessionMessage{Kind: kind})
		_ = conn.Close()
	}
}

// EndAll ends every session, and waits for that.
func (f *Folder) EndAll() {
	for _, name := range f.names("") {
		conn, err := f.dial(name)
		if err != nil {
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(killTimeout))
		_ = conn.Send(runtime.SessionMessage{Kind: runtime.SessionLeave})
		_, _ = conn.Receive()
		_ = conn.Close()
	}
}

// names is for clean-up, which has nothing to do about a folder that cannot be read.
func (f *Folder) names(prefix string) []string {
	names, _ := f.list()
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

func (f *Folder) list() ([]string, error) {
	dir, err := os.Open(f.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}
