//go:build linux

package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/console"
	"tasklet/platform_linux/proc"
	"tasklet/platform_linux/reaper"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// handles holds a pidfd of each running main process. If the keeper dies, its
// successor gets them, and with them the status of whatever exited meanwhile.
// Likewise it holds copies of consoles' descriptors, which keep terminals from
// hanging up, input from ending, and last words from being lost.
type handles struct {
	// fetching keeps a copy of an input from arriving after that is closed.
	fetching sync.RWMutex

	mu       sync.Mutex
	byUnit   map[runtime.ID]proc.Handle
	consoles map[runtime.ID]console.Files
}

// holdFIFOs comes before a launch: the keeper may die, and the unit end, before we could ask for copies.
func (h *handles) holdFIFOs(id runtime.ID, config *record.Console) {
	if config == nil || config.Terminal {
		return
	}
	files, err := console.MakeFIFOs(*config)
	if err != nil { // the keeper tries too, and says why
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.consoles[id].Close()
	h.consoles[id] = files
}

// holdConsole fetches the copies for a unit whose handle is held, unless it has them.
func (h *handles) holdConsole(ctx context.Context, keeper console.Client, id runtime.ID) {
	h.mu.Lock()
	_, held := h.consoles[id]
	h.mu.Unlock()
	if held {
		return
	}
	h.fetching.RLock()
	defer h.fetching.RUnlock()
	files, err := keeper.Files(ctx, id, nil)
	h.mu.Lock()
	defer h.mu.Unlock()
	_, held = h.consoles[id]
	if _, wanted := h.byUnit[id]; err != nil || held || !wanted { // the next listing tries again
		files.Close()
	} else {
		h.consoles[id] = files
	}
}

// closeStdin closes our copy. The keeper must have closed its own.
func (h *handles) closeStdin(id runtime.ID) {
	h.fetching.Lock()
	defer h.fetching.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if fd, ok := h.consoles[id][console.Stdin]; ok {
		_ = unix.Close(fd)
		delete(h.consoles[id], console.Stdin)
	}
}

// alive asks the OS whether the main process runs, and holds on to it.
func (h *handles) alive(rec record.Record) bool {
	if rec.Process == nil {
		return false
	}
	if alive, held := h.poll(rec.ID); held {
		return alive
	}
	handle, _, err := proc.Open(rec.Process.PID, rec.Process.Birth)
	if err != nil {
		return !errors.Is(err, proc.ErrGone)
	}
	alive := !handle.Exited()
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, held := h.byUnit[rec.ID]; held {
		handle.Close()
	} else {
		h.byUnit[rec.ID] = handle
	}
	return alive
}

func (h *handles) poll(id runtime.ID) (alive, held bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	handle, held := h.byUnit[id]
	return held && !handle.Exited(), held
}

func (h *handles) signal(id runtime.ID, signal unix.Signal) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle, ok := h.byUnit[id]; ok {
		return handle.Signal(signal)
	}
	return nil
}

func (h *handles) drop(id runtime.ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle, ok := h.byUnit[id]; ok {
		handle.Close()
		delete(h.byUnit, id)
	}
	h.consoles[id].Close()
	delete(h.consoles, id)
}

func (h *handles) close() {
	h.mu.Lock()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(h.byUnit)), maps.Keys(h.consoles))
	h.mu.Unlock()
	for _, id := range ids {
		h.drop(id)
	}
}

// bequeath lists all descriptors in boot, by the numbers that inherit gives
// them, and keeps them open during start.
func (h *handles) bequeath(boot *reaper.Boot, inherit func(fd int) int, start func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	boot.Handles, boot.Consoles = map[runtime.ID]proc.Handle{}, map[runtime.ID]console.Files{}
	for id, handle := range h.byUnit {
		boot.Handles[id] = proc.Handle(inherit(int(handle)))
	}
	for id, files := range h.consoles {
		boot.Consoles[id] = console.Files{}
		for stream, fd := range files {
			boot.Consoles[id][stream] = inherit(fd)
		}
	}
	start()
}
