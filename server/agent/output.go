package agent

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/runtime/wait"
	"tasklet/server/collector"
	"tasklet/server/model"
)

func (c *core) output(sandbox string, spec *pb.TaskSpec) logs.Output {
	return logs.Output{Sandbox: sandbox, Rotated: spec.GetOutputRotation() != nil, OpenFile: c.config.Disk.OpenRegular}
}

func (s *Sessions) outputOf(view *pb.Task) logs.Output {
	output := s.output(view.GetSandbox(), view.GetSpec())
	output.Rotated = output.Rotated || view.GetRestarts() > 0 // An earlier spec may have had rotation.
	return output
}

func cursorsAt(stdout, stderr uint64) ([]logs.Cursor, error) {
	if max(stdout, stderr) > math.MaxInt64 {
		return nil, status.Error(codes.OutOfRange, "an offset is past the size of any file")
	}
	return []logs.Cursor{{File: runtime.Stdout, Offset: int64(stdout)}, {File: runtime.Stderr, Offset: int64(stderr)}}, nil
}

// endOf is closed already for a task that only history has.
func endOf(t *task) <-chan struct{} {
	if t != nil {
		return t.over
	}
	over := make(chan struct{})
	close(over)
	return over
}

// Logs emits a task's output: what there is or, with follow, until it has ended.
func (s *Sessions) Logs(ctx context.Context, req *pb.ReadLogsRequest, emit logs.Emit) error {
	cursors, err := cursorsAt(req.GetStdoutOffset(), req.GetStderrOffset())
	if err != nil {
		return err
	}
	t, view, err := s.table.find(req.GetTask())
	if err != nil {
		return err
	} else if view.GetFrameworkId() == model.CRIFramework {
		return s.containerLogs(ctx, t, req, cursors, emit)
	}
	if t != nil && req.GetAttempt() > 0 {
		view = s.table.detail(t)
	}
	part, err := partOfLog(view, req.GetAttempt())
	if err != nil {
		return err
	}
	output := s.outputOf(view)
	output.EachTime = req.GetTimestamps()
	for i, cursor := range cursors {
		// A file that cannot be read is reported below.
		var tail, since int64
		if req.TailLines != nil {
			tail, _ = output.TailBefore(ctx, cursor.File, int(req.GetTailLines()), part.end[cursor.File])
		}
		if req.GetSinceTime() != nil {
			since, _ = output.Since(cursor.File, req.GetSinceTime().AsTime())
		}
		cursors[i].Offset = max(cursor.Offset, tail, since, part.begin[cursor.File])
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	} else if !req.GetFollow() || req.GetAttempt() > 0 {
		t = nil
	}
	if err := s.emitOutput(ctx, view, output, cursors, endOf(t), nil, part.cut(cursors, emit)); !errors.Is(err, errPartOver) {
		return err
	}
	return nil
}

// containerLogs is Logs for a CRI container. Its log is the kubelet's, and its record has the path.
func (s *Sessions) containerLogs(ctx context.Context, t *task, req *pb.ReadLogsRequest, cursors []logs.Cursor, emit logs.Emit) error {
	if t == nil {
		return status.Error(codes.FailedPrecondition, "the container has been removed, and the node no longer knows where its log is")
	}
	s.mu.Lock()
	current := t.Task
	s.mu.Unlock()
	launch, err := s.config.LaunchCRI(current)
	if err != nil || launch.Console == nil || launch.Console.Log == "" {
		return status.Error(codes.FailedPrecondition, "the container has no log: it was made without a log path, or its record is damaged")
	}
	log := logs.CRILog{Path: launch.Console.Log}
	if req.GetSinceTime() != nil {
		log.Since = req.GetSinceTime().AsTime()
	}
	if req.TailLines != nil {
		tail, _ := log.Tail(ctx, int(req.GetTailLines())) // A file that cannot be read is reported below.
		for i, cursor := range cursors {
			cursors[i].Offset = max(cursor.Offset, tail.Of(cursor.File))
		}
	}
	if !req.GetFollow() {
		t = nil
	}
	err = log.Follow(ctx, cursors, endOf(t), emit)
	if ctx.Err() != nil {
		return contextError(ctx)
	} else if _, isStatus := status.FromError(err); !isStatus {
		return status.Errorf(codes.FailedPrecondition, "cannot read the container's log: %v", err)
	}
	return err
}

func (s *Sessions) emitOutput(ctx context.Context, view *pb.Task, output logs.Output, cursors []logs.Cursor, ended, expect <-chan struct{}, emit logs.Emit) error {
	if view.GetSandbox() == "" {
		return nil
	}
	if _, err := os.Lstat(view.GetSandbox()); errors.Is(err, fs.ErrNotExist) && view.GetFinishTime() != nil {
		return status.Errorf(codes.FailedPrecondition, "the sandbox of the task %q has been removed, with its output, %s", view.GetSpec().GetId(), s.whyRemoved(view))
	}
	errTrimmed := status.Errorf(codes.FailedPrecondition,
		"the rest of the output of the task %q has been removed, because it was large and the node's disk was short of room", view.GetSpec().GetId())
	reached := map[string]int64{}
	for _, cursor := range cursors {
		reached[cursor.File] = cursor.Offset
	}
	err := output.Follow(ctx, cursors, ended, expect, func(chunk logs.Chunk) error {
		if chunk.Gap.Cause != logs.Truncated || !collector.LostOutput(view.GetSandbox()) {
			reached[chunk.File] = chunk.Offset + int64(len(chunk.Data))
			return emit(chunk)
		}
		// It is not the task that has truncated the file, so its beginning is not new output.
		if chunk.Offset < reached[chunk.File] {
			return errTrimmed
		}
		return nil
	})
	if err == nil && collector.LostOutput(view.GetSandbox()) {
		return errTrimmed
	}
	if _, isStatus := status.FromError(err); !isStatus && ctx.Err() == nil {
		return status.Errorf(codes.FailedPrecondition, "cannot read the task's output: %v", err)
	} else if err != nil {
		return err
	}
	return s.reportRemovedOutput(view, cursors, emit)
}

// whyRemoved gives the cause for an ended task's sandbox that is not there.
func (s *Sessions) whyRemoved(view *pb.Task) string {
	switch delay := s.config.GC.Delay; {
	case collector.LostOutput(view.GetSandbox()):
		return "because the node's disk was short of room"
	case delay > 0 && time.Since(view.GetFinishTime().AsTime()) >= delay:
		return "because of its age; --gc-delay says how long those are kept"
	default:
		return "by something other than taskletd's garbage collection"
	}
}

// reportRemovedOutput tells a reader that has come to the end of each file that is gone.
func (s *Sessions) reportRemovedOutput(view *pb.Task, cursors []logs.Cursor, emit logs.Emit) error {
	output := s.outputOf(view)
	for _, cursor := range cursors {
		// The second look is for a file that was made while the task was looked up.
		if output.Lacks(cursor.File) && s.mustHaveOutputFiles(view) && output.Lacks(cursor.File) {
			if err := emit(logs.Chunk{Cursor: logs.Cursor{File: cursor.File}, Gap: logs.Gap{Cause: logs.Removed}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// mustHaveOutputFiles looks the task up again, since it has moved on during the read.
func (s *Sessions) mustHaveOutputFiles(view *pb.Task) bool {
	ref := &pb.TaskRef{FrameworkId: view.GetFrameworkId(), TaskId: view.GetSpec().GetId(), Incarnation: view.GetIncarnation()}
	if _, now, err := s.table.find(ref); err == nil {
		view = now
	}
	mayBeRotating := view.GetSpec().GetOutputRotation() != nil && view.GetFinishTime() == nil
	return view.GetStartTime() != nil && !mayBeRotating
}

// markOutput notes how long the output files are that are in sandboxes, which is all that
// tells when a line of those was written. On a full node each task has its turn less often.
func (s *Sessions) markOutput() {
	const leastPause, pausePerTask = time.Second, 40 * time.Millisecond
	for pause := leastPause; wait.Sleep(s.ctx, pause); {
		tasks := s.table.running(func(t *task) bool { return t.Sandbox != "" })
		for _, t := range tasks {
			if _, private := logs.Locate(t.Sandbox); private {
				continue
			}
			output := s.output(t.Sandbox, t.Spec)
			if sizes := output.Sizes(); sizes != t.marked && output.Mark(time.Now(), sizes) == nil {
				t.marked = sizes
			}
		}
		pause = max(leastPause, time.Duration(len(tasks))*pausePerTask)
	}
}
