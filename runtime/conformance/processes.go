package conformance

import (
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

var processCases = map[string]func(*bed){
	"an exit gives its code, time, output and a hint": func(b *bed) {
		began, id := time.Now(), b.create()
		launch := b.launch(id, runtime.Limits{}, "say out", "env WORD", "complain err", "exit 42")
		launch.Env = []string{"WORD=first", "WORD=last"}
		require.NoError(b, b.rt.Start(b.ctx, id, launch))
		for hint := (runtime.Hint{}); hint.ID != id; {
			select {
			case hint = <-b.rt.Hints():
			case <-b.ctx.Done():
				b.Fatal("no hint came")
			}
		}
		unit := b.inspect(id)
		require.Equal(b, &runtime.Exit{Code: 42}, unit.Outcome.Exit)
		require.Nil(b, unit.Outcome.OOM)
		require.WithinRange(b, unit.Outcome.FinishedAt, unit.StartedAt, time.Now())
		require.True(b, unit.StartedAt.After(began))
		require.Equal(b, "out\nlast\n", b.output(id, runtime.Stdout))
		require.Equal(b, "err\n", b.output(id, runtime.Stderr))
		require.ErrorIs(b, b.rt.Stop(b.ctx, id, runtime.Graceful), runtime.ErrNotRunning)
	},
	"a unit runs once however often it is started": func(b *bed) {
		id := b.create()
		launch := b.launch(id, runtime.Limits{}, "say ran", "await go")
		var starts sync.WaitGroup
		for range 4 {
			starts.Go(func() { assert.NoError(b, b.rt.Start(b.ctx, id, launch)) })
		}
		starts.Wait()
		b.release(id)
		require.Equal(b, &runtime.Exit{}, b.outcome(id).Exit)
		require.NoError(b, b.rt.Start(b.ctx, id, launch))
		require.Equal(b, "ran\n", b.output(id, runtime.Stdout))
	},
	"a missing program or user is an outcome that names it": func(b *bed) {
		for _, spoil := range []func(*runtime.Launch){
			func(l *runtime.Launch) { l.Program = "no-such-thing" },
			func(l *runtime.Launch) { l.User = "no-such-thing" },
		} {
			id := b.create()
			launch := b.launch(id, runtime.Limits{})
			spoil(&launch)
			require.NoError(b, b.rt.Start(b.ctx, id, launch))
			unit := b.inspect(id)
			require.Contains(b, unit.Outcome.NotStarted, "no-such-thing")
			require.Nil(b, unit.Outcome.Exit)
			require.Zero(b, unit.StartedAt)
		}
	},
	"a unit stopped before its start never runs": func(b *bed) {
		id := b.create()
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Graceful))
		require.NoError(b, b.rt.Start(b.ctx, id, b.launch(id, runtime.Limits{}, "say ran")))
		require.NotEmpty(b, b.inspect(id).Outcome.NotStarted)
		require.NoDirExists(b, b.path(id))
	},
	"a graceful stop lets it choose its code": func(b *bed) {
		id := b.run("trap 5", "say ready", "sleep")
		b.awaitOutput(id, "ready")
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Graceful))
		require.Equal(b, &runtime.Exit{Code: 5}, b.outcome(id).Exit)
	},
	"a graceful stop reaches children, and a forced one ends what is left": func(b *bed) {
		id := b.run("trap -1", "fork sleep", "sleep")
		child := b.childOf(id)
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Graceful))
		b.awaitOutput(id, "trapped")
		b.awaitDeath(child)
		require.Equal(b, runtime.Running, b.inspect(id).Phase())
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Forced))
		require.NotZero(b, *b.outcome(id).Exit)
	},
	"the grace period is every process's, and the main one's status outlives the keeper": func(b *bed) {
		id := b.run("trap 5", "share trap -1;say ready;await go;say saved", "sleep")
		b.awaitOutput(id, "ready")
		main := b.inspect(id).PID
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Graceful))
		b.awaitDeath(main)
		if b.RecordsOutliveKeeper && b.StatusOutlivesKeeper {
			b.KillKeeper()
		}
		if !b.RecordsEndWithTask {
			b.restart(func() {})
		}
		require.Equal(b, runtime.Running, b.inspect(id).Phase())
		b.release(id)
		require.Equal(b, &runtime.Exit{Code: 5}, b.outcome(id).Exit)
		require.Contains(b, b.output(id, runtime.Stdout), "saved")
	},
	"a forced stop ends a grace period that the main process did not need": func(b *bed) {
		id := b.run("trap 5", "share trap -1;say ready;sleep", "sleep")
		b.awaitOutput(id, "ready")
		main := b.inspect(id).PID
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Graceful))
		b.awaitDeath(main)
		require.Equal(b, runtime.Running, b.inspect(id).Phase())
		require.ErrorIs(b, b.rt.Stop(b.ctx, id, runtime.Forced), runtime.ErrNotRunning)
		require.Equal(b, &runtime.Exit{Code: 5}, b.outcome(id).Exit)
	},
	"a detached child survives a restart but not a kill": func(b *bed) {
		if b.rt.Info().Driver == "none" {
			b.Skip("this driver cannot hold a process")
		}
		id := b.run("detach sleep", "sleep")
		child := b.childOf(id)
		b.restart(func() {})
		require.True(b, b.Alive(child))
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Forced))
		b.awaitDeath(child)
	},
	"children end with the main process, even with no daemon": func(b *bed) {
		id := b.run("fork sleep", "await go")
		child := b.childOf(id)
		b.restart(func() {
			b.release(id)
			b.awaitDeath(child)
		})
	},
}
