//go:build linux

package keeper

import (
	"errors"
	"io/fs"
	"log/slog"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
)

// openPins leaves h.pins nil where there can be none. Without cgroups they would
// be of no use, since the records do not outlive both processes either.
func (h *host) openPins() {
	if h.memory != nil {
		return
	}
	var err error
	if h.pins, err = h.boot.Pins().Open(); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		slog.Warn("exit statuses will not outlive both daemon and keeper", "error", err)
	}
}

// pinned returns a handle of the unit's process if that is pinned, and otherwise fs.ErrNotExist.
func (h *host) pinned(id runtime.ID) (proc.Handle, error) {
	if h.pins == nil {
		return noFD, fs.ErrNotExist
	}
	return h.pins.Get(id)
}

// pin is for an adopted process that its launcher did not pin, as those of version 1 did not.
func (h *host) pin(id runtime.ID, process proc.Handle) {
	pin, err := h.pinned(id)
	if err == nil {
		pin.Close()
	}
	if h.pins == nil || !errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err := thread.RunDisposable(func() error { return h.pins.Pin(id, process) }); err != nil {
		slog.Warn("a unit's exit status will not outlive both daemon and keeper", "unit", id, "error", err)
	}
}

func (h *host) unpin(id runtime.ID) {
	if h.pins != nil {
		h.pins.Unpin(id)
	}
}

// sweepPins removes those of units that cannot be adopted. An earlier keeper died
// between their outcome and their pin's removal, or their records are lost.
//
// It must follow adoption. A record that was damaged between a sweep and the adoption
// would leave a pin that is neither swept nor watched.
func (h *host) sweepPins() {
	if h.pins == nil {
		return
	}
	ids, err := h.pins.IDs()
	if err != nil {
		slog.Warn("cannot look for pins that are left over", "error", err)
	}
	for _, id := range ids {
		_, processErr := h.table.Process(id)
		if _, err := h.table.Outcome(id); err == nil || processErr != nil {
			h.pins.Unpin(id)
		}
	}
}

// closePins is for a keeper that leaves because it has nothing to keep.
func (h *host) closePins() {
	if h.pins == nil {
		return
	}
	// A unit that could not be adopted still has its pin.
	if ids, err := h.pins.IDs(); err == nil && len(ids) == 0 {
		_ = h.pins.Remove()
	}
}
