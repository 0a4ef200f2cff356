package agent

import (
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/server/model"
)

// outputEnd measures a task's log. All its attempts write to that one, so this is
// called between two of them to find where the first's output ends.
func (c *core) outputEnd(t *model.Task) model.OutputOffsets {
	output := c.output(t.Sandbox, t.Spec)
	output.Rotated = true // An earlier spec may have had rotation.
	sizes := output.Sizes()
	return model.OutputOffsets{Stdout: sizes.Stdout, Stderr: sizes.Stderr}
}

// logPart is a part of a task's log. It has an offset for each stream at either end.
type logPart struct{ begin, end map[string]int64 }

// partOfLog finds what an earlier attempt wrote, in a task's detailed view. For attempt 0 it gives the whole log.
func partOfLog(view *pb.Task, attempt uint32) (logPart, error) {
	part := logPart{end: map[string]int64{runtime.Stdout: math.MaxInt64, runtime.Stderr: math.MaxInt64}}
	if attempt == 0 {
		return part, nil
	}
	i := slices.IndexFunc(view.GetAttempts(), func(a *pb.Attempt) bool { return a.GetNumber() == attempt })
	if i < 0 {
		return part, status.Errorf(codes.NotFound, "the task %q has no earlier attempt %d on record", view.GetSpec().GetId(), attempt)
	}
	part.begin = byStream(view.GetAttempts()[i].GetOutputBegin())
	// Without an end it has only just ended, and no other has written since.
	if end := view.GetAttempts()[i].GetOutputEnd(); end != nil {
		part.end = byStream(end)
	}
	return part, nil
}

func byStream(offsets *pb.OutputOffsets) map[string]int64 {
	return map[string]int64{runtime.Stdout: int64(offsets.GetStdout()), runtime.Stderr: int64(offsets.GetStderr())}
}

// errPartOver ends a read that has come to the end of a logPart.
var errPartOver = status.Error(codes.OutOfRange, "the attempt has no more output")

// cut passes on only what comes before the part's end, and then fails with errPartOver.
func (p logPart) cut(cursors []logs.Cursor, emit logs.Emit) logs.Emit {
	reached := map[string]int64{}
	for _, cursor := range cursors {
		reached[cursor.File] = cursor.Offset
	}
	return func(chunk logs.Chunk) error {
		end := p.end[chunk.File]
		wanted := reached[chunk.File] < end
		reached[chunk.File] = chunk.Offset + int64(len(chunk.Data))
		if wanted {
			chunk.Data = chunk.Data[:min(int64(len(chunk.Data)), max(end-chunk.Offset, 0))]
			if err := emit(chunk); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(cursors, func(c logs.Cursor) bool { return reached[c.File] < p.end[c.File] }) {
			return nil
		}
		return errPartOver
	}
}
