//go:build linux

package console

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// diskPatience is how long an exit or an upgrade waits for a log that is being written.
const diskPatience = 500 * time.Millisecond

// Hub is a keeper's consoles.
type Hub struct {
	mu       sync.Mutex
	consoles map[runtime.ID]*console
}

// NewHub returns an empty hub.
func NewHub() *Hub { return &Hub{consoles: map[runtime.ID]*console{}} }

func (h *Hub) get(id runtime.ID) *console {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.consoles[id]
}

func (h *Hub) put(id runtime.ID, c *console) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.consoles[id] = c
}

// Make readies the console of a container that is about to start. Call started
// if the OCI runtime succeeds, and cleanUp in any case.
func (h *Hub) Make(id runtime.ID, bundle string, config runtime.Console) (started func() error, cleanUp func(), err error) {
	c := newConsole(bundle, config)
	h.put(id, c)
	if err := c.reopenLog(); err != nil {
		return nil, nil, err
	}
	for _, stream := range FIFOs(config) {
		// Open to all, for /dev/stdout opens it again as the container's user.
		path := stream.Path(bundle)
		if err := errors.Join(unix.Mkfifo(path, 0o600), os.Chmod(path, 0o666), c.openFIFO(stream)); err != nil {
			return nil, nil, err
		}
	}
	if !config.Terminal {
		return func() error { return nil }, func() {}, nil
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: Terminal.Path(bundle)})
	if err != nil {
		return nil, nil, fmt.Errorf("%w; is --run-dir too long for a socket?", err)
	}
	return func() error { return c.receiveTerminal(listener) }, func() { _ = listener.Close() }, nil
}

// receiveTerminal finds the runtime's message waiting.
func (c *console) receiveTerminal(listener *net.UnixListener) error {
	deadline := time.Now().Add(5 * time.Second)
	_ = listener.SetDeadline(deadline)
	conn, err := listener.AcceptUnix()
	if err != nil {
		return fmt.Errorf("the OCI runtime sent no terminal: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	_, fds, err := readWithFiles(conn)
	if len(fds) != 1 {
		return fmt.Errorf("the OCI runtime sent %d terminals: %w", len(fds), err)
	}
	c.add(Terminal, fds[0])
	return nil
}

// Adopt takes on the console of an earlier keeper, and the files inherited for it.
// It does nothing for a console that the hub has.
func (h *Hub) Adopt(id runtime.ID, bundle string, config runtime.Console, inherited Files) {
	if h.get(id) != nil {
		return
	}
	c := newConsole(bundle, config)
	h.put(id, c)
	for stream, fd := range inherited {
		c.add(stream, fd)
	}
	for _, stream := range FIFOs(config) {
		if _, ok := inherited[stream]; ok {
			continue
		}
		if err := c.openFIFO(stream); err != nil && (stream != Stdin || !errors.Is(err, fs.ErrNotExist)) {
			slog.Error("a container's output will block", "unit", id, "error", err)
		}
	}
}

// Finish logs what a container has written, and closes its console if it has one.
func (h *Hub) Finish(id runtime.ID) {
	h.mu.Lock()
	c := h.consoles[id]
	delete(h.consoles, id)
	h.mu.Unlock()
	if c == nil {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.finish()
	}()
	select {
	case <-done:
	case <-time.After(diskPatience):
	}
}

// Pause stops all copying between two batches, and returns the descriptors.
func (h *Hub) Pause() (all map[runtime.ID]Files, resume func()) {
	h.mu.Lock()
	consoles := maps.Clone(h.consoles)
	h.mu.Unlock()
	all = map[runtime.ID]Files{}
	var paused []*console
	for id, c := range consoles {
		select {
		case c.turn <- struct{}{}:
			paused = append(paused, c)
		case <-time.After(diskPatience):
		}
		c.withFiles(func(files Files) { all[id] = files })
	}
	return all, func() {
		for _, c := range paused {
			<-c.turn
		}
	}
}

// Serve answers one request of the daemon's.
func (h *Hub) Serve(conn *net.UnixConn) {
	defer conn.Close()
	req, pipes, err := receive(conn)
	c := h.get(req.Unit)
	if err != nil || c == nil {
		pipes.Close()
		_ = send(conn, message{NotRunning: true}, nil)
		return
	}
	switch req.Op {
	case opFiles:
		c.tap(pipes)
		c.withFiles(func(files Files) { _ = send(conn, message{}, files) })
		return
	case opReopenLog:
		err = c.reopenLog()
	case opCloseStdin:
		c.closeStdin()
	default:
		err = fmt.Errorf("unknown operation %q", req.Op)
	}
	var reply message
	if err != nil {
		reply = message{Error: err.Error(), NotRunning: errors.Is(err, runtime.ErrNotRunning)}
	}
	_ = send(conn, reply, nil)
}
