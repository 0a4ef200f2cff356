package datadisk

import (
	"context"
	"time"

	"tasklet/runtime/disk"
	"tasklet/runtime/wait"
)

// The pause between two polls of the disk's free room.
const (
	shortestPoll = time.Millisecond
	// alertPoll follows a sign that a disk with little room is being written to.
	alertPoll = 3 * time.Millisecond
	// calmPoll is the longest for such a disk. After that the guard waits for the next write.
	calmPoll = 50 * time.Millisecond
	// idlePoll is the shortest that an idle node can afford.
	idlePoll    = 250 * time.Millisecond
	longestPoll = 2 * time.Second
)

// fastestWriter is how much of each resource tasks are taken to use in a second at most.
var fastestWriter = map[disk.Resource]float64{disk.Bytes: 4 << 30, disk.Inodes: 500_000}

// expectWrites has the disk polled closely for a moment, if it has so little room as to need that.
func (g *guard) expectWrites() {
	if g.tight.Load() {
		wait.Signal(g.poll)
	}
}

// safePause is the time in which the fastest writer could take all the room.
func (g *guard) safePause(space disk.Space) time.Duration {
	seconds := longestPoll.Seconds()
	for _, r := range disk.Resources {
		if r.Of(space.Total) > 0 {
			seconds = min(seconds, float64(g.room(space, r))/fastestWriter[r])
		}
	}
	return time.Duration(seconds * float64(time.Second))
}

// nextPause doubles the last one, unless a quarter of the room would go in that time at the rate just seen.
func (g *guard) nextPause(last time.Duration, before, now disk.Space) time.Duration {
	growth := 2.0
	for _, r := range disk.Resources {
		if taken := r.Of(before.Free) - r.Of(now.Free); taken > 0 {
			growth = min(growth, float64(g.room(now, r))/4/float64(taken))
		}
	}
	pause := max(time.Duration(growth*float64(last)), shortestPoll)
	return min(pause, max(g.safePause(now), idlePoll))
}

// runPolls watches the free room. Surveys and collections can be slow, so it only
// wakes the loops that do them.
func (g *guard) runPolls() {
	var before disk.Space
	for pause := calmPoll; g.ctx.Err() == nil; {
		spent := g.relieve(g.ctx)
		space, err := g.config.Disk.Space(g.config.DataDir)
		if err != nil {
			wait.Sleep(g.ctx, longestPoll)
			continue
		}
		if g.lastBaseline().Outdated(space) || g.canRefill(space) {
			wait.Signal(g.survey)
		}
		g.tight.Store(g.safePause(space) < idlePoll)
		pause = g.nextPause(pause, before, space)
		before = space
		if spent {
			// Without a pause, a writer that is not ours would get the whole reserve at once.
			pause = calmPoll
		}
		if g.awaitWrites(pause) {
			pause = alertPoll
			wait.Sleep(g.ctx, pause)
		}
	}
}

// awaitWrites pauses, and is true if a sign of writing has cut that short. No
// poll that an idle node can afford is quick enough for a disk with little room, so
// on such a disk a long pause gives way to the OS's word of the next write.
func (g *guard) awaitWrites(pause time.Duration) bool {
	ctx, cancel := context.WithCancel(g.ctx)
	defer cancel()
	var written <-chan struct{}
	if watcher, ok := g.config.Disk.OS.(disk.WriteWatcher); ok && pause > calmPoll && g.tight.Load() {
		var err error
		if written, err = watcher.NextWrite(ctx, g.config.DataDir); err == nil {
			pause = longestPoll
		}
	}
	select {
	case <-written:
		return true
	case <-g.poll:
		return true
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return false
}
