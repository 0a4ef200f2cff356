//go:build linux

package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/bootstrap"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// handles keeps what would be lost if the keeper died.
//
// The kernel tells an exit status only to the parent, or from Linux 6.15 to whoever
// opened a pidfd before the process was reaped. So the daemon holds a pidfd of each
// running main process, and a new keeper inherits them all.
//
// It also holds copies of the descriptors of consoles that have input or a terminal. The
// descriptor store has those too, but if it died with the keeper, each terminal would hang
// up and each input would end. Other consoles need no more than the FIFOs' names.
type handles struct {
	// fetching is read-locked while copies are on their way from the keeper. Otherwise a
	// copy of the input could arrive just after closeStdin, and the unit would never see its end.
	fetching sync.RWMutex

	mu       sync.Mutex
	byUnit   map[runtime.ID]proc.Handle
	consoles map[runtime.ID]consoleapi.Files
	// launchers stand in for main processes that the record does not name yet.
	launchers map[runtime.ID]proc.Handle
}

func isInteractive(config *record.Console) bool {
	return config != nil && (config.Stdin || config.Terminal)
}

// holdFIFOs comes before a launch: the keeper may die, and the unit end, before we could ask for copies.
func (h *handles) holdFIFOs(id runtime.ID, config *record.Console) {
	if !isInteractive(config) || config.Terminal {
		return
	}
	files, err := consoleapi.MakeFIFOs(*config)
	if err != nil { // the keeper tries too, and says why
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.consoles[id].Close()
	h.consoles[id] = files
}

// holdConsole fetches the copies for a unit whose handle is held, unless it has them.
func (h *handles) holdConsole(ctx context.Context, keeper consoleapi.Client, id runtime.ID) {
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
	if fd, ok := h.consoles[id][consoleapi.Stdin]; ok {
		_ = unix.Close(fd)
		delete(h.consoles[id], consoleapi.Stdin)
	}
}

// holdLauncher is for a launcher that is to become a unit's main process.
func (h *handles) holdLauncher(id runtime.ID, pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dropLauncher(id)
	if err == nil {
		h.launchers[id] = proc.Handle(fd)
	}
}

// dropLauncher needs h.mu.
func (h *handles) dropLauncher(id runtime.ID) {
	if handle, ok := h.launchers[id]; ok {
		handle.Close()
		delete(h.launchers, id)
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
		h.dropLauncher(rec.ID)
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
	h.dropLauncher(id)
	h.consoles[id].Close()
	delete(h.consoles, id)
}

func (h *handles) close() {
	h.mu.Lock()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(h.byUnit)), maps.Keys(h.consoles))
	ids = slices.AppendSeq(ids, maps.Keys(h.launchers))
	h.mu.Unlock()
	for _, id := range ids {
		h.drop(id)
	}
}

// passToKeeper lists all descriptors in boot, by the numbers that inherit gives
// them, and keeps them open during start.
func (h *handles) passToKeeper(boot *bootstrap.Boot, inherit func(fd int) int, start func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	boot.Handles = map[runtime.ID]proc.Handle{}
	boot.Consoles = map[runtime.ID]consoleapi.Files{}
	for id, handle := range h.launchers {
		boot.Handles[id] = proc.Handle(inherit(int(handle)))
	}
	for id, handle := range h.byUnit {
		boot.Handles[id] = proc.Handle(inherit(int(handle)))
	}
	for id, files := range h.consoles {
		boot.Consoles[id] = consoleapi.Files{}
		for stream, fd := range files {
			boot.Consoles[id][stream] = inherit(fd)
		}
	}
	start()
}
