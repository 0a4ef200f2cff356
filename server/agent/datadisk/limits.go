package datadisk

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

// limiter holds each task to its own disk limit. Its state is in the tasks' Meters.
type limiter struct{ *env }

// run measures the running tasks that have a disk limit, round after round.
func (l *limiter) run() {
	// Looking through a task's open files for deleted ones costs several times the rest
	// of a measurement. So that a full node can be idle, its tasks take turns at that.
	const searchesPerRound = 16
	for pause := time.Duration(0); wait.Sleep(l.ctx, pause); pause = l.config.MeasureInterval {
		tasks := l.tasks.Live(func(t *model.Task) bool { return t.Phase() == runtime.Running && t.Allocation().DiskBytes() > 0 })
		slices.SortFunc(tasks, func(x, y Task) int { return x.Meter.searchedAt.Compare(y.Meter.searchedAt) })

		var reading errgroup.Group
		reading.SetLimit(diskReaders)
		memberOfGroup := map[runtime.ID]Task{}
		for i, t := range tasks {
			measureTask := func(ctx context.Context, t Task) error { return l.measureTask(ctx, t, i < searchesPerRound) }
			if t.Group != nil && len(t.Group.Volumes) > 0 {
				memberOfGroup[t.Group.ID] = t
			}
			reading.Go(func() error { return l.withTimeout(t, measureTask) })
		}
		_ = reading.Wait()

		// Groups come second, since their use includes their members'.
		for _, t := range memberOfGroup {
			reading.Go(func() error { return l.withTimeout(t, l.measureGroup) })
		}
		_ = reading.Wait()
	}
}

// withTimeout takes one measurement, and logs a failure.
func (l *limiter) withTimeout(t Task, measure func(context.Context, Task) error) error {
	ctx, cancel := context.WithTimeout(l.ctx, workTimeout)
	defer cancel()
	err := measure(ctx, t)
	if err != nil && l.ctx.Err() == nil {
		slog.Warn("cannot measure a task's disk use", "framework", t.Framework, "task", t.Spec.GetId(), "error", err)
	}
	return err
}

// measureTask ends a task that is over its limit. It measures even a task that has
// a quota, because the owner of a file can take that file out of the quota.
func (l *limiter) measureTask(ctx context.Context, t Task, searchUnlinked bool) error {
	quotaErr := l.checkQuota(t.Unit)
	usage, err := l.filesUsage(ctx, t)
	inVolumes, volumesErr := l.volumesUsage(ctx, t)
	usage = usage.Plus(inVolumes)
	if searchUnlinked || t.Meter.hasUnlinked {
		unlinked := l.unlinkedUsage(ctx, t)
		t.Meter.searchedAt = time.Now()
		t.Meter.hasUnlinked = unlinked.Bytes > 0
		usage = usage.Plus(unlinked)
	}
	t.Meter.bytes.Store(int64(usage.Bytes))
	what := filesOf(t)
	if inVolumes.Bytes > 0 {
		what += " and named volumes"
	}
	noteErr := l.tasks.UpdateNotes(t.Unit, func(t *model.Task) model.Notes {
		return t.WithDiskUse(time.Now(), model.DiskUse{UsedBytes: int64(usage.Bytes), LimitBytes: t.Allocation().DiskBytes()}, what)
	})
	return errors.Join(quotaErr, err, volumesErr, noteErr)
}

// measureGroup lets the volumes have what the members leave of their limits. If
// they take more, the given member is killed, and with it the group.
func (l *limiter) measureGroup(ctx context.Context, member Task) error {
	volumes, err := l.config.Disk.Usage(ctx, member.GroupDir())
	noteErr := l.tasks.UpdateMemberNotes(member.Unit, func(t *model.Task, group []Task) model.Notes {
		use := model.DiskUse{UsedBytes: int64(volumes.Bytes)}
		for _, other := range group {
			limit := other.Allocation().DiskBytes()
			if limit == 0 { // One member without a limit leaves the group without one.
				return t.Notes
			}
			use.UsedBytes += other.Meter.Bytes()
			use.LimitBytes += limit
		}
		return t.WithDiskUse(time.Now(), use, "its group's sandboxes and volumes")
	})
	return errors.Join(err, noteErr)
}
