//go:build linux

package reaper

import (
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
)

const (
	// alarmLead is how long after an alarm a kill may be counted: on v1 the
	// kernel sounds it before it picks a victim.
	alarmLead = 5 * time.Second
	oomPoll   = 50 * time.Millisecond
)

func (h *host) armOOM(p *process, group cgroup.Group) {
	alarm, events, err := group.OOMAlarm()
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.exited {
		_ = unix.Close(alarm)
		return
	}
	if err == nil {
		p.alarm = alarm
		err = h.addPolled(p, alarm, events)
	}
	if err != nil && !cgroup.Gone(err) {
		slog.Warn("an OOM kill will be noticed only when the main process exits", "unit", p.unit, "error", err)
	}
	h.suspectOOM(p, 0) // there may have been one before the alarm was set
}

// suspectOOM checks a unit's OOM count now and for a while. If the kernel has
// killed any of its processes, the rest are killed too: what is left of a task
// would otherwise hang, or report success. It needs h.mu.
func (h *host) suspectOOM(p *process, span time.Duration) {
	checking := !p.suspectUntil.IsZero()
	p.suspectUntil = time.Now().Add(span)
	if checking {
		return
	}
	group, _ := h.group(p)
	go func() {
		for {
			checked := time.Now()
			if group.OOM() != nil {
				sweep(group)
				return
			}
			if h.cleared(p, checked) {
				return
			}
			time.Sleep(oomPoll)
		}
	}()
}

func (h *host) cleared(p *process, checked time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !p.exited && checked.Before(p.suspectUntil) {
		return false
	}
	p.suspectUntil = time.Time{}
	return true
}
