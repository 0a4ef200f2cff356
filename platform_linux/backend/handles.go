//go:build linux

package backend

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// handles holds a pidfd of each running main process. If the keeper dies, its
// successor gets them, and with them the status of whatever exited meanwhile.
type handles struct {
	mu     sync.Mutex
	byUnit map[runtime.ID]proc.Handle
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

func (h *handles) kill(id runtime.ID) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle, ok := h.byUnit[id]; ok {
		return handle.Signal(unix.SIGKILL)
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
}

// with keeps all handles open during use.
func (h *handles) with(use func(map[runtime.ID]proc.Handle)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	use(h.byUnit)
}
