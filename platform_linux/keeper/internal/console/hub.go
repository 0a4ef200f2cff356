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
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// finishTimeout is how long an exit waits for its last output, if the disk hangs.
const finishTimeout = shortageTimeout + 5*time.Second

// Hub is a keeper's consoles.
type Hub struct {
	watcher *writeWatcher
	store   Store
	// inherited has the descriptors that wait for Adopt, until Run. stored names the units that the store had.
	inherited map[runtime.ID]consoleapi.Files
	stored    []runtime.ID

	mu       sync.Mutex
	consoles map[runtime.ID]*console
}

// NewHub returns a hub with no consoles yet. It takes over the descriptors that the keeper has inherited.
func NewHub(store Store, inherited map[runtime.ID]consoleapi.Files) (*Hub, error) {
	watcher, err := newWriteWatcher()
	if err != nil {
		return nil, err
	}
	h := &Hub{watcher: watcher, store: store, inherited: map[runtime.ID]consoleapi.Files{}, consoles: map[runtime.ID]*console{}}
	maps.Copy(h.inherited, inherited)
	store.Held(func(id runtime.ID, files consoleapi.Files) {
		h.stored = append(h.stored, id)
		for stream, fd := range h.inherited[id] {
			if duplicate, ok := files[stream]; ok { // at once, or a full node would run out of descriptors
				_ = unix.Close(duplicate)
			}
			files[stream] = fd
		}
		h.inherited[id] = files
	})
	return h, nil
}

// Run follows the adoption of all units. It lets go of the descriptors of those that have gone.
func (h *Hub) Run() {
	h.mu.Lock()
	unused := h.inherited
	h.inherited = nil
	h.mu.Unlock()
	for _, files := range unused {
		files.Close()
	}
	h.forgetUnknown(h.stored)
	h.stored = nil
	go h.store.Maintain(func(held []runtime.ID) {
		h.forgetUnknown(held)
		for _, c := range h.all() {
			c.withFiles(func(files consoleapi.Files) { h.store.Keep(c.id, files) })
		}
	})
}

// forgetUnknown takes those units out of the store that have no console.
func (h *Hub) forgetUnknown(stored []runtime.ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range stored {
		if h.consoles[id] == nil {
			h.store.Keep(id, nil)
		}
	}
}

func (h *Hub) all() []*console {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.consoles))
}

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
	c := h.newConsole(id, config.Dir, config.Console)
	h.put(id, c)
	defer func() {
		if err != nil {
			h.Finish(id, nil)
		}
	}()
	fifos, err := consoleapi.MakeFIFOs(*config)
	c.add(fifos)
	c.watchFIFOs()
	if err == nil && config.Log != "" { // The kubelet expects the file, and a bad path should fail the launch.
		err = c.reopenLog()
	}
	if err != nil {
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

// Adopt takes on the console of an earlier keeper. It does nothing for a console that the hub has.
func (h *Hub) Adopt(id runtime.ID, config record.Console) {
	if h.get(id) != nil {
		return
	}
	files := consoleapi.Files{}
	h.mu.Lock()
	maps.Copy(files, h.inherited[id])
	delete(h.inherited, id)
	h.mu.Unlock()

	if config.Terminal { // One that version 1 made has no FIFO.
		_ = unix.Mkfifo(consoleapi.Stdout.Path(config.Dir), 0o600)
	}
	if fd, ok := files[consoleapi.Stdin]; ok && inputHasEnded(config.Dir) { // The keeper died before all copies were closed.
		_ = unix.Close(fd)
		delete(files, consoleapi.Stdin)
	}
	for _, stream := range consoleapi.KeeperFIFOs(config.Console) {
		if _, ok := files[stream]; ok {
			continue
		}
		if fd, err := stream.Open(config.Dir); err == nil {
			files[stream] = fd
		} else if stream != consoleapi.Stdin || !errors.Is(err, fs.ErrNotExist) {
			slog.Error("a unit's output will block", "unit", id, "error", err)
		}
	}
	c := h.newConsole(id, config.Dir, config.Console)
	h.put(id, c)
	c.add(files)
	go func() {
		c.watchFIFOs()
		c.wake()
	}()
}

// inputHasEnded tells a FIFO that closeStdin has removed from one that has gone with its whole folder.
func inputHasEnded(dir string) bool {
	_, stdinErr := os.Lstat(consoleapi.Stdin.Path(dir))
	_, dirErr := os.Lstat(dir)
	return errors.Is(stdinErr, fs.ErrNotExist) && dirErr == nil
}

// Finish logs what a unit has written, and closes its console if it has one. exit may be nil.
//
// On a full disk it waits for room, unless the unit was killed with much output waiting. That
// is how a unit that floods the disk ends,
// and the rest of its flood must not take the room that is then made.
func (h *Hub) Finish(id runtime.ID, exit *runtime.Exit) {
	c := h.get(id)
	if c == nil {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		killed := exit != nil && exit.Signal == uint32(unix.SIGKILL)
		c.finish(!killed || !c.hasBacklog())
	}()
	select {
	case <-done:
	case <-time.After(finishTimeout):
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.consoles[id] == c {
		delete(h.consoles, id)
	}
}

// Pause returns all descriptors, and keeps them open until resume. Copying need
// not stop for an upgrade, since it can be cut short at any point.
func (h *Hub) Pause() (all map[runtime.ID]consoleapi.Files, resume func()) {
	all = map[runtime.ID]consoleapi.Files{}
	paused := h.all()
	for _, c := range paused {
		c.mu.Lock()
		all[c.id] = c.files
	}
	return all, func() {
		for _, c := range paused {
			c.mu.Unlock()
		}
	}
}

// Serve answers one request of the daemon's.
func (h *Hub) Serve(conn *net.UnixConn) {
	defer conn.Close()
	req, pipes, err := consoleapi.Receive(conn)
	c := h.get(req.Unit)
	if err != nil || c == nil {
		pipes.Close()
		_ = consoleapi.Send(conn, consoleapi.Message{NotRunning: true}, nil)
		return
	}
	switch req.Op {
	case consoleapi.OpFiles:
		c.addTap(pipes)
		c.withFiles(func(files consoleapi.Files) { _ = consoleapi.Send(conn, consoleapi.Message{}, files) })
		return
	case consoleapi.OpReopenLog:
		err = c.reopenLog()
	case consoleapi.OpCloseStdin:
		c.closeStdin()
	default:
		err = fmt.Errorf("unknown operation %q", req.Op)
	}
	var reply consoleapi.Message
	if err != nil {
		reply = consoleapi.Message{Error: err.Error(), NotRunning: errors.Is(err, runtime.ErrNotRunning)}
	}
	_ = consoleapi.Send(conn, reply, nil)
}
