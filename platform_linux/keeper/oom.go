//go:build linux

package keeper

import (
	"cmp"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

const (
	// alarmLead is how long after an alarm a kill may be counted: on v1 the
	// kernel sounds it before it picks a victim.
	alarmLead = 5 * time.Second
	oomPoll   = 50 * time.Millisecond
	// execLead is how long after an exec's end the death of a main process in the same OOM may be seen.
	execLead = 2 * time.Second
	// removalTimeout is far more than the RCU grace periods that a removal's alarm takes.
	removalTimeout = time.Second
	// refusedCharge is the most by which a peak can fall short of the limit that it met.
	refusedCharge = 1 << 20
)

// oomGroup is the cgroup that counts the unit's OOM kills.
func (h *host) oomGroup(p *process) (cgroup.Group, bool) {
	group, ok := h.group(p)
	return cgroup.CountsOOM(group, p.Container), ok
}

// ownOOMKills reads how many OOM kills have been counted in group, less those of execs.
func (h *host) ownOOMKills(p *process, group cgroup.Group) uint64 {
	// The count comes first. An exec is on record before it can be killed, and until its kills are.
	kills := group.OOMKills()
	if kills == 0 {
		return 0
	}
	execs := h.table.Execs(p.unit)
	if execs.Running {
		kills = execs.KillsBefore
	}
	return kills - min(kills, execs.Kills)
}

// killedBesideExec is for a main process that died of SIGKILL. It reports
// whether the kernel has just killed something that was put down to an exec.
// That was then the service itself, which the kernel picked after all.
func (h *host) killedBesideExec(p *process, group cgroup.Group) bool {
	if h.killedByUs(p) {
		return false
	}
	execs := h.table.Execs(p.unit).End(group.OOMKills(), time.Now())
	return time.Since(execs.LastKill) < execLead
}

func (p *process) countGoesWithScope(group cgroup.Group) bool {
	return !group.Unified && p.Container != nil && p.Container.Leaf != ""
}

// mainOnly is true of a unit that goes on when the kernel kills any process but its main one.
func (p *process) mainOnly() bool { return p.SurviveOOM || p.Container != nil && p.Container.MainOnly }

// outlivedOOM reports whether a unit that asked to survive OOM kills has ended for some other cause.
func (h *host) outlivedOOM(p *process, exit *runtime.Exit) bool {
	if !p.SurviveOOM {
		return false
	}
	return !bySIGKILL(exit) || h.killedByUs(p)
}

// killedByUs reports whether daemon or keeper has sent the unit SIGKILL.
func (h *host) killedByUs(p *process) bool {
	stop, err := h.table.Stop(p.unit)
	return err == nil && stop.Over(time.Now()) || h.table.Overdue(p.unit)
}

func (h *host) armOOM(p *process, group cgroup.Group) {
	h.setAlarm(p, group)
	if !p.countGoesWithScope(group) {
		return
	}
	limit := group.LimitAndPeak().LimitBytes
	h.mu.Lock()
	p.scopeLimit = limit
	h.mu.Unlock()
	removal, err := group.RemovalAlarm()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && p.exited {
		_ = unix.Close(removal)
	} else if err == nil {
		p.removal = removal
	}
}

func (h *host) setAlarm(p *process, group cgroup.Group) {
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

// hearAlarm needs h.mu.
func (h *host) hearAlarm(p *process) {
	if !h.boot.Cgroups.Unified {
		p.rings += cgroup.Rings(p.alarm)
	}
	h.suspectOOM(p, alarmLead)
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
			if h.ownOOMKills(p, group) > 0 {
				oom := group.OOM()
				h.mu.Lock()
				p.oom = oom
				h.mu.Unlock()
				if !spared {
					killAll(group)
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
	if !p.exited {
		p.rings = 0
	}
	return true
}

// finalOOM is for a process that has exited, and closes its alarms.
func (h *host) finalOOM(p *process, exit *runtime.Exit) *runtime.OOM {
	group, ok := h.oomGroup(p)
	if !ok {
		return nil
	}
	var oom *runtime.OOM
	if h.ownOOMKills(p, group) > 0 || bySIGKILL(exit) && h.killedBesideExec(p, group) {
		oom = group.OOM()
	}
	h.mu.Lock()
	oom = cmp.Or(oom, p.oom)
	h.mu.Unlock()
	if oom == nil && p.countGoesWithScope(group) && bySIGKILL(exit) {
		oom = h.uncountedOOM(p, group)
	}
	if h.outlivedOOM(p, exit) {
		oom = nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closePolled(p.alarm)
	h.closePolled(p.removal)
	p.alarm = noFD
	p.removal = noFD
	return oom
}

// bySIGKILL includes a shell that passes on its child's end.
func bySIGKILL(exit *runtime.Exit) bool {
	const signalBase = 128
	return exit != nil && (exit.Signal == uint32(unix.SIGKILL) || exit.Code == signalBase+uint32(unix.SIGKILL))
}

// uncountedOOM is for a v1 scope that systemd removed before its count was read.
// Its alarm is left, which rings once for the removal, and so is its slice's peak.
func (h *host) uncountedOOM(p *process, scope cgroup.Group) *runtime.OOM {
	if cgroup.Exists(scope.Memory, "memory.oom_control") {
		return nil
	}
	h.mu.Lock()
	alarm := p.alarm
	removal := p.removal
	limit := p.scopeLimit
	h.mu.Unlock()
	slice, _ := h.group(p)
	peak := slice.LimitAndPeak().PeakBytes
	// Below its own limit, an alarm may have been for a neighbour.
	if alarm == noFD || limit == 0 || peak+refusedCharge < limit {
		return nil
	} else if removal != noFD {
		cgroup.AwaitRing(removal, removalTimeout)
	}
	// The alarm is still polled, so its rings may have been heard while we waited.
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.rings+cgroup.Rings(alarm) < 2 {
		return nil
	}
	return &runtime.OOM{LimitBytes: limit, PeakBytes: peak, OwnLimit: true}
}
