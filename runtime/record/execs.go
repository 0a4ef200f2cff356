package record

import (
	"time"

	"tasklet/runtime"
)

// Execs tells the keeper which of a workload's OOM kills came while an exec was
// running. Those are put down to the exec, since the kernel is told to kill its
// processes first. The daemon writes it. The zero value is for a unit that has had no exec.
type Execs struct {
	// Running is true while there is any exec. KillsBefore is the workload's count when the first began.
	Running     bool   `json:"running,omitempty"`
	KillsBefore uint64 `json:"killsBefore,omitempty"`
	// Kills counts those of the execs that have ended, and LastKill is when the last of these ended.
	Kills    uint64    `json:"kills,omitempty"`
	LastKill time.Time `json:"lastKill,omitzero"`
}

// Begin takes the workload's count as an exec begins.
func (e Execs) Begin(kills uint64) Execs {
	if !e.Running {
		e.Running = true
		e.KillsBefore = kills
	}
	return e
}

// End takes the workload's count when no exec is left.
func (e Execs) End(kills uint64, now time.Time) Execs {
	if e.Running && kills > e.KillsBefore {
		e.Kills += kills - e.KillsBefore
		e.LastKill = now
	}
	return Execs{Kills: e.Kills, LastKill: e.LastKill}
}

// Execs gives the zero value if none is on record, or it cannot be read.
func (t Table) Execs(id runtime.ID) Execs {
	if execs, err := load[Execs](t, id, keyExecs); err == nil {
		return *execs
	}
	return Execs{}
}

// SetExecs replaces them.
func (t Table) SetExecs(id runtime.ID, execs Execs) error { return save(t, id, keyExecs, execs) }
