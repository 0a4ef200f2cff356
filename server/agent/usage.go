package agent

import (
	"context"

	"tasklet/runtime"
	"tasklet/server/model"
)

// usageOf is zero if the unit cannot be measured, as after it has been released.
func (w *workers) usageOf(ctx context.Context, id runtime.ID) model.Usage {
	stats, err := w.rt.FinalStats(ctx, id)
	if err != nil {
		return model.Usage{}
	}
	return model.Usage{CPUTime: stats.CPUTime, MemoryPeakBytes: stats.MemoryPeakBytes}
}

// noteUsage keeps what an attempt that has just ended has used, which the OS forgets
// when it is released. The caller must hold t.recordMu.
func (w *workers) noteUsage(ctx context.Context, t *task) {
	if t.isCRI() || t.Notes.Usage != (model.Usage{}) {
		return
	}
	usage := w.usageOf(ctx, t.Unit)
	err := w.table.writeNotes(t, func() model.Notes {
		notes := t.Notes
		if t.Damage == "" { // New notes would hide the damage.
			notes.Usage = usage
		}
		return notes
	})
	if err != nil && ctx.Err() == nil {
		t.log().Warn("cannot note what a task has used", "error", err)
	}
}

// noteUnseenUsage is noteUsage for a unit of the first listing, which may have ended
// while no daemon ran. If it writes notes, it puts them in unit too.
func (w *workers) noteUnseenUsage(ctx context.Context, unit *runtime.Unit) {
	if unit.Kind != runtime.KindTask || unit.Outcome == nil {
		return
	}
	// The OS is asked first, since a node can have many thousands of ended tasks to decode.
	usage := w.usageOf(ctx, unit.ID)
	if usage == (model.Usage{}) {
		return
	}
	t := model.TaskOf(*unit)
	if t.Framework == model.CRIFramework || t.Damage != "" || t.Notes.Usage != (model.Usage{}) {
		return
	}
	t.Notes.Usage = usage
	if notes, err := t.Notes.Encode(); err == nil && w.rt.SetNotes(ctx, unit.ID, notes) == nil {
		unit.Notes = notes
	}
}
