//go:build linux

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/testbed"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the scenarios and the faults; 0 picks one")
	kills    = flag.Int("kills", 40, "how often to kill the daemon, the keeper or both")
	units    = flag.Int("units", 800, "how many tasks and pods to run meanwhile")
	clients  = flag.Int("clients", 16, "how many play their scenarios at once")
	calm     = flag.Int("calm", 0, "how many more to run afterwards on one daemon and keeper, whose memory must stay flat")
	patience = flag.Duration("patience", testbed.Patience, "how long a call may fail, or the node stay unclean, before that is a violation")
	evidence = flag.String("evidence", "", "a directory for the history and the logs of a run that fails, or is verbose")
)

type campaign struct {
	*world
	seed           uint64
	begun, reached atomic.Int64
}

func newCampaign(t *testing.T, programs string, seed uint64) *campaign {
	c := &campaign{world: newWorld(t, programs), seed: seed}
	// The first use of anything may open what then stays open.
	podScene(c.world)()
	taskScenario(c.world, newDice(1, 1))
	executorScenario(c.world, newDice(1, 1))
	c.takeBaseline()
	return c
}

// traffic keeps the clients playing scenarios, and the host in trouble, during work.
func (c *campaign) traffic(work func()) {
	ctx, stop := context.WithCancel(c.t.Context())
	var all sync.WaitGroup
	for range *clients {
		all.Go(func() {
			for ctx.Err() == nil {
				d := newDice(c.seed, uint64(c.begun.Add(1)))
				c.reached.Add(int64(d.scenario()(c.world, d)))
			}
		})
	}
	all.Go(func() {
		for d, i := newDice(c.seed, ^uint64(c.begun.Load())), 0; ctx.Err() == nil; i++ {
			troubles[i%len(troubles)](c.world, d)
			time.Sleep(d.upTo(500 * time.Millisecond))
		}
	})
	c.t.Cleanup(all.Wait) // if work fails
	defer stop()
	work()
	stop()
	all.Wait()
}

func (c *campaign) awaitProgress(units int) {
	require.True(c.t, c.await(c.t.Context(), func() bool {
		c.requireNoCrash()
		return c.reached.Load() >= int64(units)
	}), "the traffic has stopped")
}

// storm spreads the kills evenly over the traffic, with other faults between them.
func (c *campaign) storm(kills, units int) {
	d, from := newDice(^c.seed, uint64(c.begun.Load())), int(c.reached.Load())
	c.traffic(func() {
		for kill := range kills {
			c.awaitProgress(from + (kill+1)*units/kills)
			time.Sleep(d.upTo(20 * time.Millisecond))
			if d.percent(20) {
				c.harass(d)
			}
			fault := oneOf(d, checker.KillDaemon, checker.KillDaemon, checker.KillDaemon, checker.KillKeeper, checker.KillKeeper, checker.KillBoth)
			switch {
			case kill%50 == 10:
				c.drain(func() { c.crash(fault, "", func() {}) })
			case kill%20 == 15:
				c.crashOverDeadlines(d, d.percent(50))
			case d.percent(50):
				c.crashAtPoint(d, fault)
			default:
				c.crash(fault, "", func() { time.Sleep(oneOf(d, 0, 0, d.upTo(100*time.Millisecond))) })
			}
			if kill%50 == 25 {
				c.reboot()
			}
		}
	})
}

// requireFlatMemory compares the second quarter of a stretch without kills with the last.
func (c *campaign) requireFlatMemory(units int) {
	const samples, slackKiB = 100, 2 << 10
	pids, from := map[string]int{"daemon": c.DaemonPID(), "keeper": c.keeper}, int(c.reached.Load())
	series := map[string][]int{}
	c.traffic(func() {
		for sample := range samples {
			c.awaitProgress(from + (sample+1)*units/samples)
			for program, pid := range pids {
				series[program] = append(series[program], testbed.MemoryKiB(c.t, pid, "Anonymous"))
			}
		}
	})
	median := func(kib []int) int { return slices.Sorted(slices.Values(kib))[len(kib)/2] }
	for program, kib := range series {
		early, late := median(kib[samples/4:samples/2]), median(kib[samples*3/4:])
		fmt.Printf("memory of the %s over %d more tasks and pods: %.1f MiB, then %.1f MiB\n", program, units, float64(early)/1024, float64(late)/1024)
		require.Less(c.t, late, early+slackKiB, "the %s grows: %v KiB", program, kib)
	}
}

func (c *campaign) finish() checker.Report {
	c.pull(c.Busybox)
	c.awaitClean()
	return c.judge()
}

func TestCampaign(t *testing.T) {
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1_000_000)
	}
	fmt.Printf("seed %d\n", *seed)
	var r checker.Report
	// This runs last, so the verdict stands at the end of the output, after the programs' logs.
	t.Cleanup(func() {
		if len(r.Violations) > 0 {
			t.Logf("the first of %d violations: %s", len(r.Violations), r.Violations[0])
		}
		if t.Failed() {
			t.Logf("the same scenarios and faults again: make chaos SEED=%d KILLS=%d UNITS=%d CALM=%d", *seed, *kills, *units, *calm)
		}
	})
	c := newCampaign(t, testbed.Bin, *seed)
	c.storm(*kills, *units)
	if *calm > 0 {
		c.requireFlatMemory(*calm)
	}
	r = c.finish()
	fmt.Printf("driver %s, %s, %v: %d tasks (%d of executors, %d on reservations), %d pods, %d containers, %d launches refused, %d updates, %d streams\nfaults: %v\nends that a fault hid: %v\nviolations: %d\n",
		c.Driver, ociRuntime(), time.Since(c.began).Round(time.Second), r.Tasks, r.Assigned, r.OnReserved, r.Pods, r.Containers, r.Refusals, r.Updates, r.Streams, r.Faults, r.Excused, len(r.Violations))
	requireNoViolation(t, r)
	require.GreaterOrEqual(t, r.Tasks+r.Pods, *units+*calm)
}
