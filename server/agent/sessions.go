package agent

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

// execPatience is how long an exec may outlast its task.
const execPatience = time.Second

func errNotRunning(id string) error {
	return status.Errorf(codes.FailedPrecondition, "the task %q is not running", id)
}

// sessionError is never UNAVAILABLE, which clients take as leave to call again.
func sessionError(t *task, doing string, err error) error {
	_, isStatus := status.FromError(err)
	switch {
	case isStatus:
		return err
	case errors.Is(err, runtime.ErrNotRunning), errors.Is(err, runtime.ErrNotFound):
		return errNotRunning(t.Spec.GetId())
	case errors.Is(err, runtime.ErrRefused):
		return status.Errorf(codes.InvalidArgument, "cannot %s the task %q: %v", doing, t.Spec.GetId(), err)
	default:
		return status.Errorf(codes.Internal, "cannot %s the task %q: %v", doing, t.Spec.GetId(), err)
	}
}

// findLive finds a task that is on record and has not ended.
func (a *Agent) findLive(ref *pb.TaskRef) (*task, error) {
	t, view, err := a.find(ref)
	if err == nil && (t == nil || view.GetFinishTime() != nil) {
		err = errNotRunning(ref.GetTaskId())
	}
	return t, err
}

// Signal notes the signal first, so that a death by it is not taken for a stranger's doing.
func (a *Agent) Signal(ctx context.Context, req *pb.SignalTaskRequest) error {
	t, err := a.findLive(req.GetTask())
	if err != nil {
		return err
	}
	name, err := a.rt.SignalName(req.GetSignal())
	if err == nil {
		err = a.note(t, func() model.Notes {
			notes := t.Notes
			if t.Phase() == runtime.Running {
				notes.Signalled = name
			}
			return notes
		})
	}
	if err == nil {
		err = a.rt.Signal(ctx, t.Unit, name, req.GetAll())
	}
	return sessionError(t, "signal", err)
}

// beginSession gives a context that also ends with the agent.
func (a *Agent) beginSession(ctx context.Context) (_ context.Context, end func(), err error) {
	select {
	case a.sessions <- struct{}{}:
	default:
		return nil, nil, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d execs and attachments; close some", model.MaxSessions)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(a.ctx, func() { cancel(errClosing) })
	return ctx, func() {
		unhook()
		cancel(nil)
		<-a.sessions
	}, nil
}

// Exec runs a command in a task, and returns its exit code.
func (a *Agent) Exec(ctx context.Context, start *pb.ExecStart, streams runtime.Streams) (int, error) {
	if err := model.CheckVisit("exec", start.GetCommand()); err != nil {
		return 0, err
	}
	t, err := a.findLive(start.GetTask())
	if err != nil {
		return 0, err
	} else if t.Unreadable() {
		return 0, status.Errorf(codes.FailedPrecondition, "the record of the task %q is damaged, so its user is not known", t.Spec.GetId())
	}
	ctx, end, err := a.beginSession(ctx)
	if err != nil {
		return 0, err
	}
	defer end()
	if err := a.await(ctx, t.started); err != nil {
		return 0, err
	}
	var launch runtime.Launch
	if t.owner != a.cri {
		launch = a.launchOf(t)
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		// Without a workload nothing else would end it. With one, this leaves time for its own status.
		if a.await(running, t.ended) == nil && wait.Sleep(running, execPatience) {
			cancel()
		}
	}()
	code, err := a.rt.Exec(running, t.Unit, model.WithCommand(launch, start.GetCommand()), streams)
	switch {
	case err != nil && ctx.Err() != nil:
		return 0, ended(ctx)
	case err != nil && running.Err() != nil:
		return 0, errNotRunning(t.Spec.GetId())
	}
	return code, sessionError(t, "exec in", err)
}

// ended says why a session's context has.
func ended(ctx context.Context) error {
	if cause := context.Cause(ctx); status.Code(cause) != codes.Unknown {
		return cause
	}
	return status.FromContextError(ctx.Err()).Err()
}
