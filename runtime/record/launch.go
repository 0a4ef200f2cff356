package record

import (
	"time"

	"tasklet/runtime"
)

// Launcher is the process that a claim gives the launch to. It has its plan by
// then, so it needs nothing more of the keeper.
type Launcher struct {
	PID       int       `json:"pid"`
	Birth     uint64    `json:"birth"`
	ClaimedAt time.Time `json:"claimedAt"`
}

// Report is what came of a launch. The launcher writes it before it tells the keeper, so
// that a later keeper can read it. A launcher that has become the unit's process writes none.
type Report struct {
	// Error says why the launch failed, and MayHaveRun that the process may have begun before that.
	Error      string `json:"error,omitempty"`
	MayHaveRun bool   `json:"mayHaveRun,omitempty"`
	// Child is the PID of the process that the launcher has started. Birth is 0 if that had been reaped already.
	Child     int       `json:"child,omitempty"`
	Birth     uint64    `json:"birth,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
}

// Report gives ErrNoValue if there is none.
func (t Table) Report(id runtime.ID) (*Report, error) { return load[Report](t, id, keyReport) }

// SetReport replaces the report.
func (t Table) SetReport(id runtime.ID, r Report) error {
	r.Error = Shorten(r.Error)
	return save(t, id, keyReport, r)
}

// OfLaunch reports whether a key is one by which a keeper and a launcher agree on a launch.
func (k Key) OfLaunch() bool { return k == keyProcess || k == keyReport }

// Shorten fits a reason, which may quote a long argument, in a record.
func Shorten(reason string) string {
	const most = 2000
	if len(reason) > most {
		return reason[:most/2] + "..." + reason[len(reason)-most/2:]
	}
	return reason
}
