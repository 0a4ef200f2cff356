package conformance

import (
	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

const mib = 1 << 20

var limitCases = map[string]func(*bed){
	"stats show what is used": func(b *bed) {
		id := b.run("say empty", "await go", "eat 64", "say full", "spin")
		b.awaitOutput(id, "empty")
		empty := b.stats(id).MemoryBytes
		b.release(id)
		b.awaitOutput(id, "full")
		b.until("it has used CPU", func() bool { return b.stats(id).CPUTime > 0 })
		stats := b.stats(id)
		require.InDelta(b, empty+64*mib, stats.MemoryBytes, 16*mib)
		require.Positive(b, stats.Processes)
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Forced))
		require.Nil(b, b.outcome(id).OOM, "a kill was taken for an OOM")
		_, err := b.rt.Stats(b.ctx, id)
		require.ErrorIs(b, err, runtime.ErrNotRunning)
	},
	"a unit that has ended can be measured until it is released": func(b *bed) {
		b.needLimits()
		id := b.run("eat 64", "say full", "spin")
		b.awaitOutput(id, "full")
		b.until("it has used CPU", func() bool { return b.stats(id).CPUTime > 0 })
		used := b.stats(id).CPUTime
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Forced))
		b.outcome(id)
		stats, err := b.rt.FinalStats(b.ctx, id)
		require.NoError(b, err)
		require.GreaterOrEqual(b, stats.CPUTime, used)
		require.GreaterOrEqual(b, stats.MemoryPeakBytes, uint64(64*mib))
	},
	"running out of memory gives the limit and the peak": func(b *bed) {
		b.needLimits()
		oom := b.outcome(b.runWithin(runtime.Limits{MemoryLimitBytes: 32 * mib}, "eat 128", "sleep")).OOM
		require.NotNil(b, oom)
		require.EqualValues(b, 32*mib, oom.LimitBytes)
		require.InDelta(b, 32*mib, oom.PeakBytes, 2*mib)
		require.True(b, oom.OwnLimit)
	},
	"a child that runs out of memory ends the unit": func(b *bed) {
		b.needLimits()
		require.NotNil(b, b.outcome(b.runWithin(runtime.Limits{MemoryLimitBytes: 48 * mib}, "fork eat 128", "sleep")).OOM)
	},
	"a CPU cap throttles": func(b *bed) {
		b.needLimits()
		id := b.runWithin(runtime.Limits{MilliCPURequest: 100, MilliCPULimit: 100}, "spin")
		b.until("it is throttled", func() bool { return b.stats(id).CPUThrottledTime > 0 })
	},
	"a process limit holds": func(b *bed) {
		b.needLimits()
		// Go exits with 2 when it is refused a thread.
		id := b.runWithin(runtime.Limits{Processes: 32}, "say ready", "threads 64", "sleep")
		require.Equal(b, &runtime.Exit{Code: 2}, b.outcome(id).Exit)
		require.Equal(b, "ready\n", b.output(id, runtime.Stdout))
	},
	"limits can be lifted and tightened": func(b *bed) {
		b.needLimits()
		lifted := b.runWithin(runtime.Limits{MemoryLimitBytes: 32 * mib, Processes: 32}, "await go", "eat 64", "threads 64", "say done", "sleep")
		tightened := b.run("await go", "eat 128", "sleep")
		require.NoError(b, b.rt.Update(b.ctx, lifted, runtime.Limits{}))
		require.NoError(b, b.rt.Update(b.ctx, tightened, runtime.Limits{MemoryLimitBytes: 32 * mib}))
		b.release(lifted)
		b.release(tightened)
		b.until("the lifted unit has its threads", func() bool { return b.stats(lifted).Processes > 64 })
		require.NotNil(b, b.outcome(tightened).OOM)
	},
}
