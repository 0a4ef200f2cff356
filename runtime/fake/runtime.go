package fake

import (
	"context"
	"fmt"
	"slices"

	"tasklet/runtime"
)

// Runtime is one daemon's view of a Host.
type Runtime struct {
	runtime.NoPauseStandIns
	host  *Host
	hints chan runtime.Hint
	// open ends with Close.
	open   context.Context
	cancel context.CancelFunc
}

var (
	_ runtime.Runtime    = (*Runtime)(nil)
	_ runtime.Containers = (*Runtime)(nil)
)

const maxHints = 1024

// Open returns a runtime, as for a daemon that starts.
func (h *Host) Open() *Runtime {
	r := &Runtime{host: h, hints: make(chan runtime.Hint, maxHints)}
	r.open, r.cancel = context.WithCancel(context.Background())
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hints = r.hints
	return r
}

// Close implements runtime.Runtime. Each Method fails from now on, so to close a
// runtime that is still in use is as if its daemon had been killed.
func (r *Runtime) Close() error {
	r.cancel()
	return nil
}

// Info implements runtime.Runtime.
func (r *Runtime) Info() runtime.Info {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	return runtime.Info{
		OS: r.host.OS, Driver: "fake", BootID: r.host.bootID, EnforcesLimits: true, SandboxPath: "/mnt/mesos/sandbox",
		CPUs: 4, MemoryBytes: 8 << 30, DiskBytes: 64 << 30,
	}
}

// Hints implements runtime.Runtime.
func (r *Runtime) Hints() <-chan runtime.Hint { return r.hints }

// List implements runtime.Runtime.
func (r *Runtime) List(ctx context.Context) (units []runtime.Unit, err error) {
	err = r.call(ctx, List, "", func() error {
		units = r.host.Units()
		return nil
	})
	return units, err
}

// Inspect implements runtime.Runtime.
func (r *Runtime) Inspect(ctx context.Context, id runtime.ID) (found runtime.Unit, err error) {
	err = r.callLocked(ctx, Inspect, id, func() error {
		u := r.host.units[id]
		if u == nil {
			return runtime.ErrNotFound
		}
		found = u.Unit
		return nil
	})
	return found, err
}

// Adopt returns the units as they are now, without those that have gone. The host
// notices every exit itself, so there is nothing to take hold of.
func (r *Runtime) Adopt(_ context.Context, units []runtime.Unit) (adopted []runtime.Unit, err error) {
	if r.open.Err() != nil {
		return nil, ErrClosed
	}
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	for _, listed := range units {
		if u := r.host.units[listed.ID]; u != nil {
			adopted = append(adopted, u.Unit)
		}
	}
	return adopted, nil
}

// Create implements runtime.Runtime.
func (r *Runtime) Create(ctx context.Context, def runtime.Definition) error {
	return r.callLocked(ctx, Create, def.ID, func() error {
		if !def.ID.Valid() {
			return fmt.Errorf("%q is not a unit's ID", def.ID)
		}
		if r.host.units[def.ID] != nil {
			return nil
		}
		def.Spec = slices.Clone(def.Spec)
		def.Notes = slices.Clone(def.Notes)
		def.Placement = runtime.Placement{} // No record has it.
		u := r.host.add(runtime.Unit{Definition: def})
		if def.Kind.HasWorkload() {
			u.Workload = "/fake/" + string(def.ID)
		}
		return nil
	})
}

// SetNotes implements runtime.Runtime.
func (r *Runtime) SetNotes(ctx context.Context, id runtime.ID, notes []byte) error {
	return r.callLocked(ctx, SetNotes, id, func() error {
		u := r.host.units[id]
		if u == nil {
			return runtime.ErrNotFound
		}
		if len(notes) > runtime.MaxNotesBytes {
			return fmt.Errorf("notes of %d bytes are over the limit of %d", len(notes), runtime.MaxNotesBytes)
		}
		u.Notes = slices.Clone(notes)
		return nil
	})
}

// Stop implements runtime.Runtime.
func (r *Runtime) Stop(ctx context.Context, id runtime.ID, how runtime.StopMode) error {
	h := r.host
	return r.callLocked(ctx, Stop, id, func() error {
		if u := h.units[id]; u != nil && u.Phase() == runtime.Created {
			h.finish(u, runtime.Outcome{NotStarted: "stopped before it started"})
			return nil
		}
		u, err := h.running(id)
		if err != nil {
			return err
		}
		if u.main.exit != nil {
			err = runtime.ErrNotRunning
		}
		sig := sigterm
		if how == runtime.Forced {
			sig = sigkill
		}
		u.stopping = true
		u.signals = append(u.signals, sig.name)
		h.signalAll(u, sig)
		return err
	})
}

// Release implements runtime.Runtime.
func (r *Runtime) Release(ctx context.Context, id runtime.ID) error {
	return r.callLocked(ctx, Release, id, func() error {
		r.host.release(id)
		return nil
	})
}

// Destroy implements runtime.Runtime.
func (r *Runtime) Destroy(ctx context.Context, id runtime.ID) error {
	return r.callLocked(ctx, Destroy, id, func() error {
		r.host.release(id)
		delete(r.host.units, id)
		return nil
	})
}

// release needs h.mu.
func (h *Host) release(id runtime.ID) {
	switch u := h.units[id]; {
	case u == nil:
	case !u.Kind.HasWorkload():
		u.Addresses = nil
	case u.Phase() == runtime.Created:
		h.finish(u, runtime.Outcome{NotStarted: runtime.ReleasedUnstarted})
	default:
		h.signalAll(u, sigkill)
		u.released = true
	}
}
