//go:build linux

package console

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
)

const (
	// shortageTimeout is how long a writer waits for a full disk, before its output is dropped so
	// that it can go on. The daemon needs far less to end a task that floods the disk.
	shortageTimeout = 10 * time.Second
	shortagePause   = 20 * time.Millisecond
	// idleTimeout is how long the log's files stay open after a batch.
	idleTimeout = time.Second
)

// noteWrite is called for each write to a FIFO, in order.
func (c *console) noteWrite(stream consoleapi.Stream, now time.Time) {
	c.news.Lock()
	defer c.news.Unlock()
	c.news.bursts = withWrite(c.news.bursts, stream, now)
	c.news.writes++
	c.wakeLocked()
}

func (c *console) writeCount() uint64 {
	c.news.Lock()
	defer c.news.Unlock()
	return c.news.writes
}

// takeBursts takes the writes so far, unless their count has changed from an expected one.
func (c *console) takeBursts(expected uint64, anyway bool) (bursts []burst, ok bool) {
	c.news.Lock()
	defer c.news.Unlock()
	if c.news.writes != expected && !anyway {
		return nil, false
	}
	bursts = c.news.bursts
	c.news.bursts = nil
	return bursts, true
}

// wake has the FIFOs looked at. An idle console has no goroutine.
func (c *console) wake() {
	c.news.Lock()
	defer c.news.Unlock()
	c.wakeLocked()
}

func (c *console) wakeLocked() {
	c.news.due = true
	if !c.news.copying {
		c.news.copying = true
		go c.copy()
	}
}

// takeDue is false when there is nothing more to do, and the goroutine must end.
func (c *console) takeDue() bool {
	c.news.Lock()
	defer c.news.Unlock()
	c.news.copying = c.news.due
	c.news.due = false
	return c.news.copying
}

// copy logs one batch after another, and arranges to be called again for whatever has to wait.
func (c *console) copy() {
	for c.takeDue() {
		c.turn.Lock()
		if !c.finished {
			c.copyOnce()
		}
		c.turn.Unlock()
	}
}

func (c *console) copyOnce() {
	switch moved, err := c.copyBatch(false); {
	case err != nil:
		if !isShortage(err) || c.hasWaitedTooLong() && c.holdsUpAWriter() {
			c.dropBatch()
			c.wake()
		} else {
			c.wakeAfter(min(shortagePause+time.Since(c.shortSince)/10, time.Second))
		}
	case moved:
		c.lastMoved = time.Now()
		c.wake() // Before Linux 5.14 a FIFO that was not empty sent no signal.
	case len(c.unfinishedSince) > 0:
		oldest := slices.MinFunc(slices.Collect(maps.Values(c.unfinishedSince)), time.Time.Compare)
		c.wakeAfter(lineTimeout - time.Since(oldest))
	case time.Since(c.lastMoved) < idleTimeout:
		c.wakeAfter(idleTimeout)
	default:
		c.withLog(sink.rest)
	}
}

func (c *console) wakeAfter(pause time.Duration) {
	if c.timer == nil {
		c.timer = time.AfterFunc(pause, c.wake)
	} else {
		c.timer.Reset(pause)
	}
}

// copyBatch logs the next batch, or what is left of one that has failed.
func (c *console) copyBatch(last bool) (moved bool, err error) {
	if c.pending == nil {
		c.pending, err = c.nextBatch(last)
	}
	if err == nil {
		moved = len(c.pending.pieces) > 0
		c.withLog(func(log sink) { err = log.take(c.pending) })
	}
	if err != nil {
		if c.shortSince.IsZero() {
			c.shortSince = time.Now()
		}
		return false, err
	}
	if moved {
		c.shortSince = time.Time{}
	}
	c.endBatch()
	return moved, nil
}

// dropBatch gives up on the batch that has failed, and counts it.
func (c *console) dropBatch() {
	if c.pending == nil { // There was no descriptor to look at it with.
		c.pending = &batch{fifos: c.outputFIFOs()}
	}
	dropped := map[consoleapi.Stream]int{}
	for stream, f := range c.pending.fifos {
		dropped[stream] = f.discard(f.waiting())
	}
	c.withLog(func(log sink) {
		before := log.Dropped()
		log.drop(dropped)
		consoleapi.AddDropped(c.dir, log.Dropped()-before)
	})
	c.endBatch()
}

// endBatch passes the batch on to attached clients, whether it was logged or not.
func (c *console) endBatch() {
	for _, stream := range outputs {
		c.feedTaps(stream, c.pending.content[stream])
	}
	c.pending = nil
}

func (c *console) withLog(use func(sink)) {
	c.logMu.Lock()
	defer c.logMu.Unlock()
	use(c.log)
}

// isShortage reports whether a later try may succeed.
func isShortage(err error) bool {
	return slices.ContainsFunc([]error{unix.ENOSPC, unix.EDQUOT, unix.EMFILE, unix.ENFILE, unix.ENOMEM}, func(cause error) bool { return errors.Is(err, cause) })
}

func (c *console) hasWaitedTooLong() bool { return time.Since(c.shortSince) >= shortageTimeout }

// holdsUpAWriter enlarges the FIFOs first, since output can wait there at no cost to its task.
func (c *console) holdsUpAWriter() bool {
	for _, f := range c.outputFIFOs() {
		if f.full() {
			f.enlarge()
		}
		if f.full() {
			return true
		}
	}
	return false
}

func (c *console) hasBacklog() bool {
	c.turn.Lock()
	defer c.turn.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(c.outputFIFOs())), func(f fifo) bool { return f.waiting() >= bulkBytes })
}

// copyRest logs all that a unit has left in its FIFOs. If it is not patient, it does not wait for room.
func (c *console) copyRest(patient bool) {
	// A batch that was begun earlier may lack the latest output, and then a second has that. There
	// are no more, because a process that the unit has left behind could go on writing for ever.
	batches := 1
	if c.pending != nil {
		batches++
	}
	for batches > 0 {
		if !patient && !c.shortSince.IsZero() {
			c.dropBatch()
			return
		}
		_, err := c.copyBatch(true)
		switch {
		case err == nil:
			batches--
		case !isShortage(err) || c.hasWaitedTooLong():
			c.dropBatch()
			return
		case patient:
			time.Sleep(shortagePause)
		}
	}
}
