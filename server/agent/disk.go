package agent

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"tasklet/runtime/wait"
	"tasklet/server/model"
)

// watchDisks measures the tasks that have a disk limit.
func (a *Agent) watchDisks() {
	const readers = 4
	for pause := time.Duration(0); wait.Sleep(a.ctx, pause); pause = a.config.DiskInterval {
		var reading errgroup.Group
		reading.SetLimit(readers)
		groups := map[*group]*task{}
		for _, t := range a.running(func(t *task) bool { return t.Allotment().DiskBytes() > 0 }) {
			if t.Group != nil && len(t.Group.Volumes) > 0 {
				groups[t.group] = t
			}
			reading.Go(func() error { return a.onDisk(t, a.measureTask) })
		}
		_ = reading.Wait()
		for _, t := range groups {
			reading.Go(func() error { return a.onDisk(t, a.measureGroup) })
		}
		_ = reading.Wait()
	}
}

func (a *Agent) onDisk(t *task, measure func(context.Context, *task) error) error {
	ctx, cancel := context.WithTimeout(a.ctx, actionTimeout)
	defer cancel()
	err := measure(ctx, t)
	if err != nil && a.ctx.Err() == nil {
		slog.Warn("cannot measure a task's disk use", "framework", t.Framework, "task", t.Spec.GetId(), "error", err)
	}
	return err
}

// measureTask acts on a count that is short too: the task has at least that.
func (a *Agent) measureTask(ctx context.Context, t *task) error {
	sandbox, err := a.config.Disk.Usage(ctx, t.Sandbox)
	used, what := int64(sandbox.Bytes), "its sandbox"
	if t.Spec.GetContainer() != nil {
		written, _ := a.config.Containers.Footprint(ctx, t.Unit) // which is gone if it has just ended
		used, what = used+int64(written.Bytes), "its sandbox and container"
	}
	return errors.Join(err, a.note(t, func() model.Notes {
		t.diskBytes = used
		return t.WithDiskUse(time.Now(), model.DiskUse{UsedBytes: used, LimitBytes: t.Allotment().DiskBytes()}, what)
	}))
}

// measureGroup lets the volumes have what the members leave of their limits. If
// they take more, t is killed, and with it the group.
func (a *Agent) measureGroup(ctx context.Context, t *task) error {
	volumes, err := a.config.Disk.Usage(ctx, t.GroupDir())
	return errors.Join(err, a.note(t, func() model.Notes {
		use := model.DiskUse{UsedBytes: int64(volumes.Bytes)}
		for _, member := range t.group.members {
			use.UsedBytes, use.LimitBytes = use.UsedBytes+member.diskBytes, use.LimitBytes+member.Allotment().DiskBytes()
		}
		if slices.ContainsFunc(t.group.members, func(member *task) bool { return member.Allotment().DiskBytes() == 0 }) {
			return t.Notes
		}
		return t.WithDiskUse(time.Now(), use, "its group's sandboxes and volumes")
	}))
}
