package agent

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

func (s *Sessions) resumable() (runtime.ResumableSessions, error) {
	if rt, has := s.rt.(runtime.ResumableSessions); has {
		return rt, nil
	}
	return nil, status.Errorf(codes.Unimplemented, "on %s a session cannot outlive the daemon; use ExecTask or AttachTask", s.rt.Info().OS)
}

// sessionName goes by the incarnation and not the unit, since the task may have been restarted by the time that a client comes back.
func sessionName(incarnation runtime.ID, id string) string { return string(incarnation) + "/" + id }

// Create makes a session that outlives the daemon.
func (s *Sessions) Create(ctx context.Context, req *pb.CreateSessionRequest) error {
	rt, err := s.resumable()
	if err != nil {
		return err
	}
	if err := model.CheckSession(req); err != nil {
		return err
	}
	exec := req.GetExec()
	var t *task
	if exec != nil {
		t, err = s.execTarget(exec)
	} else {
		t, err = s.table.findLive(req.GetInput())
	}
	if err != nil {
		return err
	}
	if err := s.await(ctx, t.started); err != nil {
		return err
	}
	session := runtime.Session{
		Name: sessionName(t.Incarnation(), req.GetSessionId()), ResumeTimeout: req.GetResumeTimeout().AsDuration(), Timeout: req.GetTimeout().AsDuration(),
		Stdin: exec.GetStdin(), Terminal: exec.GetTerminal() != nil, Size: model.TerminalSize(exec.GetTerminal()),
	}
	if exec != nil {
		session.Exec = new(s.execLaunch(t, exec))
	}
	switch err := rt.CreateSession(ctx, t.Unit, session); {
	case err == nil:
		return nil
	case errors.Is(err, runtime.ErrNotRunning), errors.Is(err, runtime.ErrNotFound):
		if exec != nil {
			return errNotRunning(t.Spec.GetId())
		}
		// Input is for the task's next attempt too, and only the end of this one shows whether there is one.
		if err := s.await(ctx, t.ended); err != nil {
			return err
		}
		if next, _ := s.table.findLive(req.GetInput()); next != nil && next != t {
			return s.Create(ctx, req)
		}
		return errNotRunning(t.Spec.GetId())
	case errors.Is(err, runtime.ErrNoInput):
		return status.Errorf(codes.FailedPrecondition, "the task %q takes no input: it was launched without stdin, or that has been closed", t.Spec.GetId())
	case errors.Is(err, runtime.ErrTooManySessions):
		return errTooManySessions
	default:
		return unavailable("create the session", err)
	}
}

// End ends a session, if there is one, without starting its command.
func (s *Sessions) End(ctx context.Context, req *pb.EndSessionRequest) error {
	rt, err := s.resumable()
	if err != nil {
		return err
	}
	_, view, err := s.table.find(req.GetTask())
	if err != nil {
		return err
	}
	conn, err := rt.JoinSession(ctx, sessionName(runtime.ID(view.GetIncarnation()), req.GetSessionId()))
	if errors.Is(err, runtime.ErrNoSession) {
		return nil
	} else if err != nil {
		return unavailable("end the session", err)
	}
	defer conn.Close()
	_ = conn.Send(runtime.SessionMessage{Kind: runtime.SessionLeave}) // This fails only if it has just ended.
	return nil
}

// SessionClient is a client's end of a joined session.
type SessionClient interface {
	// Receive gives io.EOF when the client has no more to say.
	Receive() (runtime.SessionMessage, error)
	Send(runtime.SessionMessage) error
}

// Join relays messages between a client and its session. The session has all the
// state, so a daemon that dies here loses nothing.
func (s *Sessions) Join(ctx context.Context, start *pb.JoinStart, client SessionClient) error {
	rt, err := s.resumable()
	if err != nil {
		return err
	}
	_, view, err := s.table.find(start.GetTask())
	if err != nil {
		return err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	incarnation := runtime.ID(view.GetIncarnation())
	conn, err := rt.JoinSession(ctx, sessionName(incarnation, start.GetSessionId()))
	if errors.Is(err, runtime.ErrNoSession) {
		return status.Errorf(codes.NotFound, "the task %q has no session %.80q; a session ends, and its command is killed, when its client leaves or is away for too long",
			view.GetSpec().GetId(), start.GetSessionId())
	} else if err != nil {
		return unavailable("join the session", err)
	}
	hangUp := sync.OnceFunc(func() {
		// When the daemon stops, the session waits for the next. In any other case its client is done with it.
		if s.ctx.Err() == nil {
			_ = conn.Send(runtime.SessionMessage{Kind: runtime.SessionLeave})
		}
		_ = conn.Close()
	})
	defer hangUp()
	_ = conn.Send(runtime.SessionMessage{Kind: runtime.SessionJoin, Offset: start.GetOutputOffset()}) // If this fails, so does Receive.
	defer context.AfterFunc(ctx, hangUp)()

	requests := make(chan error, 1)
	go func() { requests <- relayRequests(client, conn) }()
	err = s.relayResponses(start.GetTask(), incarnation, conn, client)
	if err == nil {
		// The session keeps the exit code until the client shows that it has it.
		select {
		case <-requests:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	return err
}

func relayRequests(client SessionClient, conn runtime.SessionConn) error {
	for {
		message, err := client.Receive()
		if errors.Is(err, io.EOF) {
			return conn.Send(runtime.SessionMessage{Kind: runtime.SessionCloseInput})
		} else if err != nil {
			return err
		}
		if err := conn.Send(message); err != nil {
			return err
		}
	}
}

// relayResponses returns nil once it has sent the exit code.
func (s *Sessions) relayResponses(ref *pb.TaskRef, incarnation runtime.ID, conn runtime.SessionConn, client SessionClient) error {
	for {
		message, err := conn.Receive()
		if err != nil {
			return status.Error(codes.Aborted, "the session was lost before its end: its helper process was killed, or another call has joined it")
		}
		switch message.Kind {
		case runtime.SessionRefused:
			if _, err := s.table.findLive(ref); err != nil {
				return err
			}
			return status.Errorf(codes.InvalidArgument, "cannot exec in the task %q: %s", ref.GetTaskId(), strings.ToValidUTF8(string(message.Data), "?"))
		case runtime.SessionTimedOut:
			return status.Error(codes.DeadlineExceeded, "the command timed out, and was killed")
		case runtime.SessionInputAck:
			s.typing.signal(incarnation)
		default:
		}
		if err := client.Send(message); err != nil || message.Kind == runtime.SessionExit {
			return err
		}
	}
}

// typing tells a task's attachments when it has been given input, so that they look for the echo at once.
type typing struct {
	mu          sync.Mutex
	attachments map[chan struct{}]runtime.ID
}

func (t *typing) subscribe(incarnation runtime.ID, typed chan struct{}) (unsubscribe func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.attachments == nil {
		t.attachments = map[chan struct{}]runtime.ID{}
	}
	t.attachments[typed] = incarnation
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.attachments, typed)
	}
}

func (t *typing) signal(incarnation runtime.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for typed, attached := range t.attachments {
		if attached == incarnation {
			wait.Signal(typed)
		}
	}
}
