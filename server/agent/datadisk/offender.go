package datadisk

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

// surveyShortage surveys a disk that is short of r. The survey is whole if nothing was
// left uncounted for haste. If the disk has room again, ok is false.
func (g *guard) surveyShortage(ctx context.Context, r disk.Resource, baseline model.DiskSurvey) (survey model.DiskSurvey, whole, ok bool) {
	// Counting a neighbour's million files takes seconds, so a glance comes first.
	for _, timeLimit := range []time.Duration{50 * time.Millisecond, workTimeout} {
		var err error
		if survey, err = g.beginSurvey(); err != nil || g.room(survey.Space, r) >= 0 {
			return survey, false, false
		}
		survey.Holders, whole = g.measureHolders(ctx, baseline.At, timeLimit)
		// Other files are blamed only at the second look. The room may have gone to a task's
		// fallocate, which failed and gave it back before the task was measured.
		verdict := survey.Blame(r, baseline)
		if whole && !verdict.Foreign || verdict.Offender != "" && survey.TookMost(verdict.Offender, r, baseline) {
			break
		}
	}
	return survey, whole, ctx.Err() == nil
}

// handleShortage ends whoever has made the disk short of r, and only then gives out
// some of the reserve, which that writer would otherwise take too. The caller must hold the turn.
func (g *guard) handleShortage(ctx context.Context, r disk.Resource) {
	baseline := g.lastBaseline()
	survey, whole, ok := g.surveyShortage(ctx, r, baseline)
	if !ok {
		return
	}
	verdict := survey.Blame(r, baseline)
	if verdict.Offender != "" {
		if err := g.stopOffender(ctx, verdict.Offender, r, survey); err != nil {
			slog.Warn("cannot end the task that fills the disk; will try again", "error", err)
			return
		}
	} else if verdict.Foreign {
		slog.Warn("the data directory's disk is nearly full, and not of what running tasks wrote", "of", r, "free", r.Of(survey.Space.Free))
	}
	g.spendReserve(r)
	wait.Signal(g.gc.wake)

	after, err := g.beginSurvey()
	if err != nil {
		return
	}
	if verdict == (model.DiskVerdict{}) {
		// Nobody stands out yet. The baseline stays, so that what has been written
		// so far still counts at the next, lower threshold.
		g.mu.Lock()
		defer g.mu.Unlock()
		g.thresholds[r] = after.Threshold(r)
		return
	}
	after.Holders = survey.Holders
	g.keepIdleVolumes(after.Holders, baseline.Holders)
	if !whole {
		// What was left uncounted must not pass for growth the next time.
		for id, holder := range after.Holders {
			holder.Used.Bytes = max(holder.Used.Bytes, baseline.Holders[id].Used.Bytes)
			holder.Used.Inodes = max(holder.Used.Inodes, baseline.Holders[id].Used.Inodes)
			after.Holders[id] = holder
		}
	}
	g.setBaseline(after)
	g.saveSurvey(after)
}

// stopOffender ends a task, or for volumes all that write to them, and returns when it writes no more.
func (g *guard) stopOffender(ctx context.Context, offender runtime.ID, r disk.Resource, survey model.DiskSurvey) error {
	used := survey.Holders[offender].Used
	// The kill's time is taken before the disk is measured. A task that exited before
	// that time does not count as killed, but if it died of the full disk, the
	// measurement that follows still finds the disk full, and Refused says so.
	now := time.Now()
	space, err := g.config.Disk.Space(g.config.DataDir)
	if err != nil {
		return err
	}
	use := model.DiskUse{UsedBytes: int64(used.Bytes), UsedInodes: int64(used.Inodes), Filled: r, Refused: space.Exhausted(r)}
	tasks := g.tasks.All(func(t *model.Task) bool { return t.Incarnation() == offender })
	what := "its group's volumes"
	if len(tasks) > 0 {
		what = filesOf(tasks[0])
	} else if writers := g.writersOf(offender); len(writers) > 0 {
		tasks = writers
		what = "a named volume"
		use.InNamedVolume = true
	} else {
		tasks = g.tasks.Members(offender)
		use.InVolumes = true
	}
	tasks = slices.DeleteFunc(tasks, func(t Task) bool { return t.Ended() })
	if len(tasks) == 0 && use.Refused { // It ended while no daemon ran, and keeps its own result.
		g.gc.trimOffender(ctx, offender, r)
	}
	for _, t := range tasks {
		if err := g.tasks.UpdateNotes(t.Unit, func(t *model.Task) model.Notes { return t.OutOfDisk(now, use, what) }); err != nil {
			return err
		}
	}

	// Each task's worker acts on the note too, and sees the kill through. But that
	// worker may be waiting for the turn that we hold, so we cannot wait for it.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, t := range tasks {
		if current, ok := g.tasks.Get(t.Unit); ok && current.Phase() == runtime.Running {
			_ = g.rt.Stop(ctx, t.Unit, runtime.Forced)
		}
	}
	return nil
}
