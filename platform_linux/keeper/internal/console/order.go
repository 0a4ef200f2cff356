//go:build linux

package console

import (
	"bytes"
	"time"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime/logs"
)

const (
	// burstTime is how long after the first of a burst a write can still belong to it.
	burstTime = time.Millisecond
	// maxBursts is more than fit in the FIFOs of a task that writes lines.
	maxBursts = 1 << 16
)

// outputs are the streams that are logged.
var outputs = []consoleapi.Stream{consoleapi.Stdout, consoleapi.Stderr}

// burst is a number of writes to one stream, with none to the other between them.
type burst struct {
	stream consoleapi.Stream
	writes int
	time   time.Time
}

// withWrite adds a write to the bursts so far.
func withWrite(bursts []burst, stream consoleapi.Stream, now time.Time) []burst {
	if last := len(bursts) - 1; last >= 0 && bursts[last].stream == stream && now.Sub(bursts[last].time) < burstTime {
		bursts[last].writes++
	} else if len(bursts) < maxBursts {
		bursts = append(bursts, burst{stream: stream, writes: 1, time: now})
	}
	return bursts
}

// interleave cuts what waits in the FIFOs into pieces, in the order in which it was written.
//
// The kernel tells of each write, but not of its size. So a stream's lines are shared evenly among
// its writes, which is exact if each wrote as many lines. Rounding up makes it exact in two more
// cases: a line that took several writes, and the extra signal of a write that waits for room.
func interleave(bursts []burst, content map[consoleapi.Stream][]byte, now time.Time) (pieces []logs.Piece) {
	type share struct {
		rest                  []byte
		lines, writes         int
		linesDone, writesDone int
	}
	shares := map[consoleapi.Stream]*share{}
	for _, stream := range outputs {
		shares[stream] = &share{rest: content[stream], lines: countLines(content[stream])}
	}
	for _, b := range bursts {
		shares[b.stream].writes += b.writes
	}
	if len(bursts) > 0 {
		now = bursts[0].time
	}
	for _, stream := range outputs {
		// Output that no write accounts for is older than all that one does: it came while no keeper was watching.
		if s := shares[stream]; s.writes == 0 && len(s.rest) > 0 {
			pieces = append(pieces, logs.Piece{Stream: string(stream), Bytes: len(s.rest), Time: now})
		}
	}
	for _, b := range bursts {
		s := shares[b.stream]
		s.writesDone += b.writes
		due := (s.lines*s.writesDone + s.writes - 1) / s.writes
		size := lengthOfLines(s.rest, due-s.linesDone)
		s.linesDone = due
		s.rest = s.rest[size:]
		if size > 0 {
			pieces = append(pieces, logs.Piece{Stream: string(b.stream), Bytes: size, Time: b.time})
		}
	}
	return pieces
}

// countLines counts an unfinished line as one.
func countLines(text []byte) int {
	count := bytes.Count(text, []byte{'\n'})
	if len(text) > 0 && text[len(text)-1] != '\n' {
		count++
	}
	return count
}

func lengthOfLines(text []byte, count int) (length int) {
	for line := range bytes.Lines(text) {
		if count == 0 {
			break
		}
		length += len(line)
		count--
	}
	return length
}
