package datadisk

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/server/model"
)

// quotasOf is nil where a task can have no quota. A CRI container's disk is the kubelet's business.
func (l *limiter) quotasOf(t Task) disk.Quotas {
	quotas, _ := l.rt.(disk.Quotas)
	if t.Sandbox == "" {
		return nil
	}
	return quotas
}

// openQuota comes before anything is written for a task. Without its quota a task is still
// measured, and a disk that cannot take its sandbox fails the launch with a clearer message.
func (l *limiter) openQuota(t Task, launch runtime.Launch) {
	quotas := l.quotasOf(t)
	if quotas == nil {
		return
	}
	err := quotas.OpenQuota(t.Unit, launch)
	if err == nil {
		err = l.setQuota(t.Unit)
	}
	if err != nil {
		t.log().Warn("cannot give a task a disk quota", "error", err)
	}
}

// setQuota gives the file system the limit on record. An ended task has none.
func (l *limiter) setQuota(id runtime.ID) error {
	t, ok := l.tasks.Get(id)
	if !ok {
		return nil
	}
	quotas := l.quotasOf(t)
	if quotas == nil {
		return nil
	}
	limit := t.Allocation().DiskBytes()
	if t.Ended() {
		limit = 0
	}
	return quotas.SetQuota(t.Sandbox, limit)
}

// overQuota returns a task's use if its quota says that it is over its limit.
func (l *limiter) overQuota(t Task, limitBytes int64) (use model.DiskUse, over bool) {
	quotas := l.quotasOf(t)
	if quotas == nil || limitBytes == 0 {
		return use, false
	}
	used, err := quotas.OverQuota(t.Sandbox)
	if err != nil {
		t.log().Warn("cannot read a task's disk quota", "error", err)
	}
	// The quota may still be that of before an update, so the limit on record decides.
	return model.DiskUse{UsedBytes: used, LimitBytes: limitBytes, Refused: true}, used > limitBytes
}

// checkQuota ends a task that has hit its quota. If it has just exited, that becomes the cause.
func (l *limiter) checkQuota(id runtime.ID) error {
	t, ok := l.tasks.Get(id)
	if !ok {
		return nil
	}
	use, over := l.overQuota(t, t.Allocation().DiskBytes())
	if !over {
		return nil
	}
	what := filesOf(t)
	return l.tasks.UpdateNotes(id, func(t *model.Task) model.Notes { return t.OutOfDisk(time.Now(), use, what) })
}

// noteUnseenQuotaHit is checkQuota for a task that ended while no daemon ran. It comes before the
// task is known. An end that an earlier daemon has reported stays as it is: that daemon
// looked at the quota first, and lifted it afterwards.
func (l *limiter) noteUnseenQuotaHit(ctx context.Context, unit *runtime.Unit) {
	quotas, ok := l.rt.(disk.Quotas)
	if !ok || unit.Kind != runtime.KindTask || unit.Outcome == nil {
		return
	}
	// The quota is asked first, since a node can have many thousands of ended tasks to decode.
	if used, _ := quotas.OverQuota(filepath.Join(l.config.SandboxDir, string(unit.ID))); used == 0 {
		return
	}
	t := Task{Task: model.TaskOf(*unit)}
	use, over := l.overQuota(t, t.Allocation().DiskBytes())
	if !over || t.Damage != "" {
		return
	}
	t.Outcome = nil // The model notes no kill for a task that has ended.
	if notes, err := t.OutOfDisk(time.Now(), use, filesOf(t)).Encode(); err == nil && l.rt.SetNotes(ctx, unit.ID, notes) == nil {
		unit.Notes = notes
	}
}

// noteRefusedFetch gives the disk as the cause when a fetch has failed for want of room.
// No measurement would: the fetcher has removed the file that did not fit.
func (l *limiter) noteRefusedFetch(id runtime.ID, fetchErr error) {
	if errors.Is(fetchErr, syscall.ENOSPC) || errors.Is(fetchErr, syscall.EDQUOT) {
		_ = l.tasks.UpdateNotes(id, func(t *model.Task) model.Notes {
			return t.OutOfDisk(time.Now(), model.DiskUse{Refused: true}, "its fetch")
		})
	}
}

func (e *env) sweepQuotas() error {
	if quotas, ok := e.rt.(disk.Quotas); ok {
		return quotas.SweepQuotas()
	}
	return nil
}
