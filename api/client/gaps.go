package client

import (
	"fmt"
	"io"
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

// Gap is output that a reader did not get.
type Gap struct {
	Stream pb.OutputStream
	Cause  pb.GapCause
	// Bytes is zero if the amount is unknown.
	Bytes uint64
}

func (g Gap) String() string {
	stream := "stdout"
	if g.Stream == pb.OutputStream_OUTPUT_STREAM_STDERR {
		stream = "stderr"
	}
	switch g.Cause {
	case pb.GapCause_GAP_CAUSE_ROTATED:
		return fmt.Sprintf("%d bytes of %s are missing: rotation dropped them before they were read; a larger output limit keeps more", g.Bytes, stream)
	case pb.GapCause_GAP_CAUSE_TRUNCATED:
		return fmt.Sprintf("some of %s may be missing: its file was truncated; have the task write to the stream, and leave the file alone", stream)
	case pb.GapCause_GAP_CAUSE_REMOVED:
		return fmt.Sprintf("some of %s may be missing: its file was removed or replaced; have the task leave it alone", stream)
	case pb.GapCause_GAP_CAUSE_DROPPED:
		return fmt.Sprintf("some of %s is missing: the node could not write it; check the space on its disk", stream)
	case pb.GapCause_GAP_CAUSE_DISCONNECTED:
		return "some output may be missing: the daemon was away; the container's log has it"
	default:
		return "some of " + stream + " is missing"
	}
}

// IncompleteOutputError is the result of a read that has copied all that there
// is, where that is not all that the task wrote.
type IncompleteOutputError struct {
	// Gaps has one entry for each stream and cause.
	Gaps []Gap
}

func (e *IncompleteOutputError) Error() string {
	var lines []string
	for _, gap := range e.Gaps {
		lines = append(lines, gap.String())
	}
	return strings.Join(lines, "\n")
}

// outputCopier passes on the chunks of one read, and collects its gaps.
type outputCopier struct {
	streams Streams
	gaps    []Gap
}

func discardingCopier() *outputCopier {
	return &outputCopier{streams: Streams{Stdout: io.Discard, Stderr: io.Discard}}
}

// copyChunk writes a chunk to its stream, and moves that stream's offset past it, so that a read
// that is begun again goes on from there. The offsets are nil for output that has none.
func (o *outputCopier) copyChunk(chunk *pb.ReadLogsResponse, stdoutOffset, stderrOffset *uint64) error {
	writer := o.streams.Stdout
	offset := stdoutOffset
	if chunk.GetStream() == pb.OutputStream_OUTPUT_STREAM_STDERR {
		writer = o.streams.Stderr
		offset = stderrOffset
	}
	if offset != nil && chunk != nil {
		*offset = chunk.GetOffset() + uint64(len(chunk.GetData()))
	}
	if gap := chunk.GetGap(); gap != nil {
		o.addGap(Gap{Stream: chunk.GetStream(), Cause: gap.GetCause(), Bytes: gap.GetBytes()})
	}
	if len(chunk.GetData()) == 0 {
		return nil
	} else if o.streams.OnOutput != nil {
		return o.streams.OnOutput(chunk)
	}
	_, err := writer.Write(chunk.GetData())
	return err
}

// addGap merges a gap with any earlier one of its stream and cause, and tells OnGap if it is news.
func (o *outputCopier) addGap(gap Gap) {
	known := slices.IndexFunc(o.gaps, func(other Gap) bool { return other.Stream == gap.Stream && other.Cause == gap.Cause })
	switch {
	case known < 0:
		o.gaps = append(o.gaps, gap)
	case gap.Bytes > 0:
		o.gaps[known].Bytes += gap.Bytes
	default:
		return // it would only say the same again
	}
	if o.streams.OnGap != nil {
		o.streams.OnGap(gap)
	}
}

// result is that of a read that has ended with err.
func (o *outputCopier) result(err error) error {
	if err == nil && len(o.gaps) > 0 {
		return &IncompleteOutputError{Gaps: o.gaps}
	}
	return err
}
