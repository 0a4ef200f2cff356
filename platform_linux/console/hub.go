//go:build linux

package console

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"sync"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/record"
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

// Around calls launch with a unit's console ready, if it has one. With relayed
// an OCI runtime makes the terminal.
func (h *Hub) Around(id runtime.ID, config *record.Console, relayed bool, launch func() error) (err error) {
	if config == nil {
		return launch()
	}
	c := newConsole(config.Dir, config.Console)
	h.put(id, c)
	defer func() {
		if err != nil {
			h.Finish(id)
		}
	}()
	fifos, err := MakeFIFOs(*config)
	for stream, fd := range fifos {
		c.add(stream, fd)
	}
	if err := errors.Join(err, c.reopenLog()); err != nil {
		return fmt.Errorf("cannot make its streams: %w", err)
	}
	switch {
	case !config.Terminal:
		return launch()
	case relayed:
		return c.withRelayedTerminal(launch)
	default:
		return c.withOwnTerminal(launch)
	}
}

// Adopt takes on the console of an earlier keeper, and the files inherited for it.
// It does nothing for a console that the hub has.
func (h *Hub) Adopt(id runtime.ID, dir string, config runtime.Console, inherited Files) {
	if h.get(id) != nil {
		return
	}
	c := newConsole(dir, config)
	h.put(id, c)
	go func() { _ = c.reopenLog() }() // while there are descriptors; or else the first output does
	for stream, fd := range inherited {
		c.add(stream, fd)
	}
	for _, stream := range FIFOs(config) {
		if _, ok := inherited[stream]; ok {
			continue
		}
		if fd, err := stream.open(dir); err == nil {
			c.add(stream, fd)
		} else if stream != Stdin || !errors.Is(err, fs.ErrNotExist) {
			slog.Error("a unit's output will block", "unit", id, "error", err)
		}
	}
}

// Finish logs what a unit has written, and closes its console if it has one.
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
