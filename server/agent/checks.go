package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/model"
	"tasklet/server/probe"
)

// checker runs the checks and health checks of running tasks.
type checker struct {
	*core
	node  *nodeRecord
	table *taskTable

	// cancels has the tasks whose checks run. It is guarded by mu, since checks
	// begin and end in the same step as the change to the task that calls for it.
	cancels map[*task]context.CancelFunc
}

// checkRecorder is Task.WithHealthTry or Task.WithCheckTry.
type checkRecorder func(now time.Time, try model.CheckTry, f model.Framework) model.Notes

// update begins or ends a task's checks, as the model wants. The caller must hold mu.
func (c *checker) update(t *task) {
	wanted := c.serving && !t.removed && t.Checked()
	cancel, running := c.cancels[t]
	if running && !wanted {
		cancel()
		delete(c.cancels, t)
	}
	if running || !wanted {
		return
	}
	ctx, cancel := context.WithCancel(c.ctx)
	c.cancels[t] = cancel
	target := probe.Target{Sessions: c.rt, Unit: t.Unit, Launch: c.node.info.Launch(t.Unit, t.Accepted), Secrets: model.SecretValues(t.Spec)}
	started := t.StartedAt
	if health := t.Spec.GetHealthCheck(); health != nil {
		c.background.Go(func() { c.run(ctx, t, started, target, health.GetCheck(), t.WithHealthTry) })
	}
	if check := t.Spec.GetCheck(); check != nil {
		c.background.Go(func() { c.run(ctx, t, started, target, check, t.WithCheckTry) })
	}
}

// run repeats one check. Its delay counts from the task's start, so a restart of the daemon does not renew it.
func (c *checker) run(ctx context.Context, t *task, started time.Time, target probe.Target, check *pb.Check, with checkRecorder) {
	schedule := model.ScheduleOf(check)
	for pause := time.Until(started.Add(schedule.Delay)); wait.Sleep(ctx, pause); pause = schedule.Interval {
		try, err := target.Run(ctx, check)
		if err == nil {
			err = c.table.updateNotes(t, func() model.Notes { return with(time.Now(), try, t.owner.Framework) })
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, runtime.ErrNotRunning) {
			slog.Warn("cannot check a task; this try does not count", "framework", t.Framework, "task", t.Spec.GetId(), "error", err)
		}
	}
}
