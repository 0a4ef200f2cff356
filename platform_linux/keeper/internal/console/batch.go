//go:build linux

package console

import (
	"slices"
	"time"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime/logs"
)

const (
	// maxLooks bounds the wait for a pause in a task's writing.
	maxLooks = 50
	// bulkBytes of one stream, with nothing in the other, are logged as one piece without being looked at.
	bulkBytes = 32 << 10
	// largeWriteBytes is more than a program writes at once that writes a line at a time.
	largeWriteBytes = 2 << 10
	// lineTimeout is how long the beginning of a line waits for its end.
	lineTimeout = time.Second
)

// batch is output that is to go from the FIFOs to the log.
type batch struct {
	fifos map[consoleapi.Stream]fifo
	// pieces are in order. A sink takes them off as they leave the FIFOs.
	pieces []logs.Piece
	// announced is true once the log has the times of the pieces.
	announced bool
	// content is a copy of the batch, if that was needed.
	content map[consoleapi.Stream][]byte
}

// bytesOf is how much of a stream is left.
func (b *batch) bytesOf(stream consoleapi.Stream) (total int) {
	for _, piece := range b.pieces {
		if piece.Stream == string(stream) {
			total += piece.Bytes
		}
	}
	return total
}

// takeFirst takes a stream's first bytes off the batch.
func (b *batch) takeFirst(stream consoleapi.Stream, count int) {
	for i := range b.pieces {
		if piece := &b.pieces[i]; piece.Stream == string(stream) {
			taken := min(count, piece.Bytes)
			piece.Bytes -= taken
			count -= taken
		}
	}
	b.pieces = slices.DeleteFunc(b.pieces, func(piece logs.Piece) bool { return piece.Bytes == 0 })
}

// leaveLast takes a stream's last bytes off the batch.
func (b *batch) leaveLast(stream consoleapi.Stream, count int) {
	slices.Reverse(b.pieces)
	b.takeFirst(stream, count)
	slices.Reverse(b.pieces)
}

// measure returns how much waits in each FIFO, with the writes that put it there.
//
// Those two cannot be read at one instant. So it measures, catches up with the signals, and begins
// again if there were any. A task that never pauses soon has to, when its FIFO is full.
func (c *console) measure(fifos map[consoleapi.Stream]fifo) (sizes map[consoleapi.Stream]int, bursts []burst) {
	sizes = map[consoleapi.Stream]int{}
	for look := 1; ; look++ {
		before := c.writeCount()
		clear(sizes)
		for stream, f := range fifos {
			if size := f.waiting(); size > 0 {
				sizes[stream] = size
			}
		}
		// In a stream of large writes there is no order to get right, and waiting would halve its speed.
		hurry := c.streaming && isBulk(sizes)
		if len(sizes) > 0 && !hurry {
			c.watcher.catchUp()
		}
		if bursts, ok := c.takeBursts(before, hurry || look == maxLooks); ok {
			c.streaming = isBulk(sizes) && writesOf(bursts)*largeWriteBytes <= sizes[consoleapi.Stdout]+sizes[consoleapi.Stderr]
			return sizes, bursts
		}
	}
}

func isBulk(sizes map[consoleapi.Stream]int) bool {
	return len(sizes) == 1 && sizes[consoleapi.Stdout]+sizes[consoleapi.Stderr] >= bulkBytes
}

func writesOf(bursts []burst) (count int) {
	for _, b := range bursts {
		count += b.writes
	}
	return count
}

// nextBatch is all that waits now. Only for a CRI log it leaves out a line whose end has not come,
// until that is overdue. Such a line stays in the FIFO, where the keeper's death cannot lose it.
func (c *console) nextBatch(last bool) (*batch, error) {
	b := &batch{fifos: c.outputFIFOs(), content: map[consoleapi.Stream][]byte{}}
	sizes, bursts := c.measure(b.fifos)
	now := time.Now()
	tapped := c.isTapped()
	for stream, size := range sizes {
		if b.fifos[stream].full() {
			b.fifos[stream].enlarge()
		}
		isOnePiece := isBulk(sizes) || len(sizes) == 1 && len(bursts) <= 1
		if isOnePiece && !tapped && !c.log.lineWise() {
			if len(bursts) > 0 {
				now = bursts[len(bursts)-1].time
			}
			b.pieces = []logs.Piece{{Stream: string(stream), Bytes: size, Time: now}}
			return b, nil
		}
		var err error
		if b.content[stream], err = b.fifos[stream].peek(size); err != nil {
			return nil, err
		}
	}
	b.pieces = interleave(bursts, b.content, now)
	if c.log.lineWise() {
		c.leaveUnfinishedLines(b, last || tapped || c.config.Terminal)
	}
	return b, nil
}

func (c *console) leaveUnfinishedLines(b *batch, urgent bool) {
	for _, stream := range outputs {
		content := b.content[stream]
		whole := logs.Flushable(content)
		since, isWaiting := c.unfinishedSince[stream]
		if whole > 0 || !isWaiting {
			since = time.Now()
		}
		if whole == len(content) || urgent || time.Since(since) >= lineTimeout {
			delete(c.unfinishedSince, stream)
			continue
		}
		c.unfinishedSince[stream] = since
		b.leaveLast(stream, len(content)-whole)
		b.content[stream] = content[:whole]
	}
}
