package conformance

import (
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

var crashCases = map[string]func(*bed){
	"an exit with no daemon is in the first listing": func(b *bed) {
		id := b.run("await go", "say last", "exit 42")
		pid := b.inspect(id).PID
		b.restart(func() {
			b.release(id)
			b.awaitDeath(pid)
		})
		require.Equal(b, &runtime.Exit{Code: 42}, b.listed(id).Outcome.Exit)
		require.Equal(b, "last\n", b.output(id, runtime.Stdout))
	},
	"a time limit holds with no daemon": func(b *bed) {
		id := b.create()
		launch := b.launch(id, runtime.Limits{}, "sleep")
		launch.MaxTime = time.Second
		require.NoError(b, b.rt.Start(b.ctx, id, launch))
		started := b.inspect(id)
		b.restart(func() { b.awaitDeath(started.PID) })
		outcome := b.outcome(id)
		require.True(b, outcome.Overdue)
		require.GreaterOrEqual(b, outcome.FinishedAt.Sub(started.StartedAt), launch.MaxTime)
	},
	"a grace period ends with no daemon": func(b *bed) {
		id := b.run("sleep")
		pid := b.inspect(id).PID
		deadline := time.Now().Add(time.Second)
		require.NoError(b, b.rt.SetDeadline(b.ctx, id, deadline.Add(time.Hour)))
		require.NoError(b, b.rt.SetDeadline(b.ctx, id, deadline))
		b.restart(func() { b.awaitDeath(pid) })
		outcome := b.outcome(id)
		require.False(b, outcome.Overdue)
		require.False(b, outcome.FinishedAt.Before(deadline))
	},
	"units outlive the keeper": func(b *bed) {
		id := b.run("await go", "exit 42")
		before := b.inspect(id)
		b.KillKeeper()
		require.Equal(b, &runtime.Exit{Code: 3}, b.outcome(b.run("exit 3")).Exit)
		require.Equal(b, before, b.listed(id))
		b.release(id)
		if exit := b.outcome(id).Exit; exit != nil || b.StatusOutlivesKeeper {
			require.Equal(b, &runtime.Exit{Code: 42}, exit)
		}
	},
	"units outlive daemon and keeper together, and no status is invented": func(b *bed) {
		if !b.RecordsOutliveKeeper {
			b.Skip("this driver keeps records in the keeper's memory")
		}
		stays, goes := b.run("sleep"), b.run("await go", "exit 42")
		before, pid := b.inspect(stays), b.inspect(goes).PID
		b.restart(func() {
			b.KillKeeper()
			b.release(goes)
			b.awaitDeath(pid)
		})
		require.Equal(b, before, b.listed(stays))
		if _, err := runtime.InspectAndAdopt(b.ctx, b.rt, goes); b.RecordsEndWithTask {
			require.ErrorIs(b, err, runtime.ErrNotFound)
		} else {
			outcome := b.outcome(goes)
			if outcome.Exit != nil || b.StatusOutlivesKeeper { // its zombie may still have been there
				require.Equal(b, &runtime.Exit{Code: 42}, outcome.Exit)
			}
			require.WithinRange(b, outcome.FinishedAt, before.StartedAt, time.Now())
		}
		require.NoError(b, b.rt.Stop(b.ctx, stays, runtime.Forced))
		b.outcome(stays)
		require.False(b, b.Alive(before.PID))
	},
}
