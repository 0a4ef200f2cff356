package fake

import (
	"context"
	"time"

	"tasklet/runtime"
)

// SetDeadline implements runtime.Runtime.
func (r *Runtime) SetDeadline(ctx context.Context, id runtime.ID, at time.Time) error {
	h := r.host
	return r.callLocked(ctx, SetDeadline, id, func() error {
		u := h.units[id]
		if u == nil {
			return runtime.ErrNotFound
		}
		u.stopping = true
		h.killAt(u, at, false)
		return nil
	})
}

// limitTime is for a unit that has just started. It needs h.mu.
func (h *Host) limitTime(u *unit) {
	if u.launch.MaxTime > 0 && !u.stopping {
		h.killAt(u, u.StartedAt.Add(u.launch.MaxTime), true)
	}
}

// killAt replaces the unit's timer, which stands for the keeper's. It needs h.mu.
func (h *Host) killAt(u *unit, at time.Time, timeLimit bool) {
	if u.deadline != nil {
		u.deadline.Stop()
	}
	u.deadline = time.AfterFunc(time.Until(at), func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if u.Phase() != runtime.Running || timeLimit && u.stopping {
			return
		}
		u.overdue = timeLimit
		u.signals = append(u.signals, sigkill.name)
		h.signalAll(u, sigkill)
	})
}
