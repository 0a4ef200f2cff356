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
	"tasklet/server/model"
)

func (a *Agent) output(sandbox string, spec *pb.TaskSpec) logs.Output {
	return logs.Output{Sandbox: sandbox, Rotated: spec.GetOutputRotation() != nil, OpenFile: a.config.Disk.OpenRegular}
}

func (a *Agent) outputOf(view *pb.Task) logs.Output {
	return a.output(view.GetSandbox(), view.GetSpec())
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
		return t.ended
	}
	over := make(chan struct{})
	close(over)
	return over
}

// Logs emits a task's output: what there is or, with follow, until it has ended.
func (a *Agent) Logs(ctx context.Context, req *pb.ReadLogsRequest, emit logs.Emit) error {
	cursors, err := cursorsAt(req.GetStdoutOffset(), req.GetStderrOffset())
	if err != nil {
		return err
	}
	t, view, err := a.find(req.GetTask())
	if view.GetFrameworkId() == model.CRIFramework {
		return status.Errorf(codes.FailedPrecondition, "a CRI container's log is the kubelet's; read it with `crictl logs %s`", view.GetIncarnation())
	} else if err != nil {
		return err
	}
	for i, cursor := range cursors {
		// A file that cannot be read is reported below.
		var tail, since int64
		if req.TailLines != nil {
			tail, _ = a.outputOf(view).Tail(ctx, cursor.File, int(req.GetTailLines()))
		}
		if req.GetSinceTime() != nil {
			since, _ = a.outputOf(view).Since(cursor.File, req.GetSinceTime().AsTime())
		}
		cursors[i].Offset = max(cursor.Offset, tail, since)
	}
	if ctx.Err() != nil {
		return ended(ctx)
	} else if !req.GetFollow() {
		t = nil
	}
	return a.emitOutput(ctx, view, cursors, endOf(t), nil, emit)
}

func (a *Agent) emitOutput(ctx context.Context, view *pb.Task, cursors []logs.Cursor, ended, expect <-chan struct{}, emit logs.Emit) error {
	if view.GetSandbox() == "" {
		return nil
	}
	if _, err := os.Lstat(view.GetSandbox()); errors.Is(err, fs.ErrNotExist) && view.GetFinishTime() != nil {
		return status.Errorf(codes.FailedPrecondition, "the sandbox of the task %q has been removed, with its output; --gc-delay says how long those are kept", view.GetSpec().GetId())
	}
	err := a.outputOf(view).Follow(ctx, cursors, ended, expect, emit)
	if _, isStatus := status.FromError(err); !isStatus && ctx.Err() == nil {
		return status.Errorf(codes.FailedPrecondition, "cannot read the task's output: %v", err)
	}
	return err
}

// markOutput notes how long the output files are, which is all that tells when
// a line was written. On a full node each task has its turn less often.
func (a *Agent) markOutput() {
	const leastPause, pausePerTask = time.Second, 40 * time.Millisecond
	for pause := leastPause; wait.Sleep(a.ctx, pause); {
		tasks := a.running(func(t *task) bool { return t.Sandbox != "" })
		for _, t := range tasks {
			output := a.output(t.Sandbox, t.Spec)
			if sizes := output.Sizes(); sizes != t.marked && output.Mark(time.Now(), sizes) == nil {
				t.marked = sizes
			}
		}
		pause = max(leastPause, time.Duration(len(tasks))*pausePerTask)
	}
}
