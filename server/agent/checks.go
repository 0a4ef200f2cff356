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

// judge is Task.WithHealth or Task.WithCheck.
type judge func(now time.Time, try model.Try, how string, f model.Framework) model.Notes

// tendChecks runs a task's checks for as long as the model wants them. It needs a.mu.
func (a *Agent) tendChecks(t *task) {
	wanted := a.serving && !t.dropped && t.Checked()
	if !wanted && t.stopChecks != nil {
		t.stopChecks()
	}
	if !wanted || t.stopChecks != nil {
		return
	}
	var ctx context.Context
	ctx, t.stopChecks = context.WithCancel(a.ctx)
	target, started := probe.Target{Sessions: a.rt, Unit: t.Unit, Launch: a.node.Launch(t.Unit, t.Accepted)}, t.StartedAt
	if health := t.Spec.GetHealthCheck(); health != nil {
		a.background.Go(func() { a.keepChecking(ctx, t, started, target, health.GetCheck(), t.WithHealth) })
	}
	if check := t.Spec.GetCheck(); check != nil {
		a.background.Go(func() { a.keepChecking(ctx, t, started, target, check, t.WithCheck) })
	}
}

func (a *Agent) keepChecking(ctx context.Context, t *task, started time.Time, target probe.Target, check *pb.Check, with judge) {
	schedule := model.ScheduleOf(check)
	for pause := time.Until(started.Add(schedule.Delay)); wait.Sleep(ctx, pause); pause = schedule.Interval {
		try, how, err := target.Run(ctx, check)
		if err == nil {
			err = a.note(t, func() model.Notes { return with(time.Now(), try, how, t.owner.Framework) })
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, runtime.ErrNotRunning) {
			slog.Warn("cannot check a task; this try does not count", "framework", t.Framework, "task", t.Spec.GetId(), "error", err)
		}
	}
}
