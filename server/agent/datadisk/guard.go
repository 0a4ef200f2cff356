package datadisk

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tasklet/runtime/disk"
	"tasklet/server/model"
)

// guard keeps one task from taking the data disk from all. It polls the free room, and
// when that falls below a threshold it ends the task that has grown most since a
// baseline survey. A writer can outrun any poll, so it also holds a reserve, which
// it gives out only once the offender has been stopped.
type guard struct {
	*env
	gc *garbageCollector

	reserve disk.Reserve
	// turn is a lock that a context can interrupt. It is held by whoever looks for
	// an offender, or changes the baseline or the reserve. Its holder writes tasks'
	// notes, so it is taken before any lock of the agent's.
	turn chan struct{}
	// poll and survey wake runPolls and runSurveys.
	poll, survey chan struct{}
	// tight is true while a writer could take all the room between two polls of an idle node.
	tight atomic.Bool

	// mu guards the rest. No other lock is taken while it is held.
	mu       sync.Mutex
	baseline model.DiskSurvey
	// thresholds are the baseline's, or lower if they have been passed with nobody to blame.
	thresholds map[disk.Resource]int64
	// held is what the reserve has. After a failure it is not refilled until noRefillUntil.
	held          map[disk.Resource]int64
	noRefillUntil time.Time
}

func (g *guard) takeTurn(ctx context.Context) bool {
	select {
	case g.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (g *guard) endTurn() { <-g.turn }

func (g *guard) setBaseline(survey model.DiskSurvey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.baseline = survey
	for _, r := range disk.Resources {
		g.thresholds[r] = survey.Threshold(r)
	}
}

func (g *guard) lastBaseline() model.DiskSurvey {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.baseline
}

func (g *guard) reserved(r disk.Resource) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held[r]
}

// room is how much of r may still be taken before an offender is sought. It is negative when that is due.
func (g *guard) room(space disk.Space, r disk.Resource) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return r.Of(space.Free) - g.thresholds[r]
}

func (g *guard) needsAction(space disk.Space) bool {
	return slices.ContainsFunc(disk.Resources, func(r disk.Resource) bool {
		return g.room(space, r) < 0 || space.Exhausted(r) && g.reserved(r) > 0
	})
}

// relieve acts if the disk is short, and otherwise costs one system call. Besides
// the poll, it is called before a launch and before a task's end is made known, so
// that neither has to race the poll. It reports whether it has spent any of the reserve.
func (g *guard) relieve(ctx context.Context) (spent bool) {
	if space, err := g.config.Disk.Space(g.config.DataDir); err != nil || !g.needsAction(space) || !g.takeTurn(ctx) {
		return false
	}
	defer g.endTurn()
	for _, r := range disk.Resources {
		survey, err := g.beginSurvey()
		if err != nil {
			break
		}
		if g.room(survey.Space, r) < 0 {
			g.handleShortage(ctx, r)
		} else {
			g.spendReserve(r)
		}
		spent = spent || g.reserved(r) < survey.Reserved[r]
	}
	return spent
}
