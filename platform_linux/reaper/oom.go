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

// oomGroup is the cgroup that counts the unit's OOM kills. On v1 that is only
// the one that the victim was in.
func (h *host) oomGroup(p *process) (cgroup.Group, bool) {
	group, ok := h.group(p)
	if c := p.Container; ok && !group.Unified && c != nil && c.Leaf != "" {
		group = group.Find(c.Leaf)
	}
	return group, ok
}

func (p *process) mainOnly() bool { return p.Container != nil && p.Container.MainOnly }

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
// killed any of its processes, the rest are killed too, unless only the main
// one matters: what is left of a task would hang, or report success. It needs h.mu.
func (h *host) suspectOOM(p *process, span time.Duration) {
	checking := !p.suspectUntil.IsZero()
	p.suspectUntil = time.Now().Add(span)
	if checking {
		return
	}
	group, _ := h.oomGroup(p)
	spared := p.mainOnly()
	go func() {
		for began := time.Now(); ; {
			checked := time.Now()
			if oom := group.OOM(); oom != nil {
				h.mu.Lock()
				p.oom = oom
				h.mu.Unlock()
				if !spared {
					sweep(group)
				}
				return
			}
			if h.cleared(p, checked) {
				return
			}
			time.Sleep(min(time.Since(began)/50+time.Millisecond/2, oomPoll))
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
