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

// Sessions runs commands in tasks, attaches to them, and reads their output.
type Sessions struct {
	*core
	node  *nodeRecord
	table *taskTable

	// slots has an entry for each exec and attachment that is open.
	slots  chan struct{}
	typing typing
}

// execGracePeriod is how long an exec may outlast its task.
const execGracePeriod = time.Second

var errTooManySessions = status.Errorf(codes.ResourceExhausted, "the node has its limit of %d execs and attachments; close some", model.MaxSessions)

func errNotRunning(id string) error {
	return status.Errorf(codes.FailedPrecondition, "the task %q is not running", id)
}

// sessionError gives a runtime's error its code. That is never UNAVAILABLE, which
// clients take as leave to call again, and so to run a command twice.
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

// begin takes a slot, and returns a context that also ends with the agent.
func (s *Sessions) begin(ctx context.Context) (_ context.Context, end func(), err error) {
	select {
	case s.slots <- struct{}{}:
	default:
		return nil, nil, errTooManySessions
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(s.ctx, func() { cancel(errClosing) })
	return ctx, func() {
		unhook()
		cancel(nil)
		<-s.slots
	}, nil
}

// Exec runs a command in a task, and returns its exit code.
func (s *Sessions) Exec(ctx context.Context, start *pb.ExecStart, streams runtime.Streams) (int, error) {
	t, err := s.execTarget(start)
	if err != nil {
		return 0, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return 0, err
	}
	defer end()
	if err := s.await(ctx, t.started); err != nil {
		return 0, err
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		// Where tasks have no workload, nothing else would end the command with its task.
		// Where they have one, the pause leaves time for the command's own status to arrive.
		if s.await(running, t.ended) == nil && wait.Sleep(running, execGracePeriod) {
			cancel()
		}
	}()
	code, err := s.rt.Exec(running, t.Unit, s.execLaunch(t, start), streams)
	switch {
	case err != nil && ctx.Err() != nil:
		return 0, contextError(ctx)
	case err != nil && running.Err() != nil:
		return 0, errNotRunning(t.Spec.GetId())
	}
	return code, sessionError(t, "exec in", err)
}

// execTarget validates an exec, and finds its task.
func (s *Sessions) execTarget(start *pb.ExecStart) (*task, error) {
	if err := model.CheckExecCommand("exec", start.GetCommand()); err != nil {
		return nil, err
	}
	t, err := s.table.findLive(start.GetTask())
	if err == nil && t.Unreadable() {
		err = status.Errorf(codes.FailedPrecondition, "the record of the task %q is damaged, so its user is not known", t.Spec.GetId())
	}
	return t, err
}

// execLaunch is for a task that has started.
func (s *Sessions) execLaunch(t *task, start *pb.ExecStart) runtime.Launch {
	var launch runtime.Launch
	if !t.isCRI() {
		launch = s.node.launchOf(t)
	}
	return model.WithCommand(launch, start.GetCommand())
}

// contextError says why a session's context has ended.
func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); status.Code(cause) != codes.Unknown {
		return cause
	}
	return status.FromContextError(ctx.Err()).Err()
}
