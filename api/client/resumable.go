package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
)

const (
	// inputWindow is how far a session's input may be ahead of its acknowledgement.
	inputWindow = 1 << 20
	pieceBytes  = 32 << 10
	// resumeMargin is how much longer than the client's patience a session waits for it.
	resumeMargin     = 2 * time.Second
	maxResumeTimeout = 10 * time.Minute
)

// session is the client's end of one that CreateSession has made. It keeps its
// place in each stream, and joins again from there when the daemon has been away.
type session struct {
	client *Client
	task   *pb.TaskRef
	// request is what has made it. Only the goroutine that follows it changes that.
	request *pb.CreateSessionRequest

	// mu guards the rest. changed is broadcast after each change, and when a context ends.
	mu      sync.Mutex
	changed *sync.Cond
	// unacknowledged has the input from the offset delivered on.
	delivered      uint64
	unacknowledged []byte
	inputEnded     bool
	size           *pb.TerminalSize
	// unwritten has the output from the offset written to the offset received. The
	// node sends only so much ahead of written, so a slow writer does not stop the
	// client from reading, and so from noticing that it must join again.
	written, received uint64
	unwritten         []output
	// over is true once no more output will come, and then exitCode and err say why.
	over     bool
	exitCode uint32
	err      error
}

// output is a piece of a session's output.
type output struct {
	to   io.Writer
	data []byte
}

// createSession fills in the request's ID and its time to resume.
func (c *Client) createSession(ctx context.Context, task *pb.TaskRef, request *pb.CreateSessionRequest) (*session, error) {
	s := &session{client: c, task: task, request: request}
	s.changed = sync.NewCond(&s.mu)
	request.ResumeTimeout = durationpb.New(min(c.options.Patience, maxResumeTimeout-resumeMargin) + resumeMargin)
	return s, s.create(ctx)
}

func (s *session) create(ctx context.Context) error {
	s.request.SessionId = uuid.NewString()
	_, err := s.client.CreateSession(ctx, s.request)
	if err != nil && ctx.Err() != nil {
		s.end(ctx) // It may have been made all the same.
	}
	return err
}

// end tells the node that the client is done, without holding the caller up. A daemon that was away
// when the client left has not seen that, and the session would wait until its time to resume is over.
func (s *session) end(ctx context.Context) {
	request := &pb.EndSessionRequest{Task: s.task, SessionId: s.request.GetSessionId()}
	go func() { _, _ = s.client.EndSession(context.WithoutCancel(ctx), request) }()
}

func (s *session) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// await waits until ready, which is called with mu held, or until ctx ends.
func (s *session) await(ctx context.Context, ready func() bool) bool {
	defer context.AfterFunc(ctx, func() { s.change(func() {}) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
		if ready() {
			return true
		}
		s.changed.Wait()
	}
	return false
}

// run joins streams to the session, and returns its exit code once all its output is written.
func (s *session) run(ctx context.Context, streams Streams) (uint32, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go s.readInput(ctx, streams)
	go s.followResizes(ctx, streams.Resize)
	go func() {
		code, err := s.follow(ctx, streams)
		for err == nil && s.hasInputLeft() {
			if err = s.renew(ctx); err == nil {
				code, err = s.follow(ctx, streams)
			}
		}
		s.change(func() {
			s.over = true
			s.exitCode = code
			s.err = err
		})
	}()
	for {
		var pieces []output
		var over bool
		if !s.await(ctx, func() bool {
			pieces = s.unwritten
			over = s.over
			s.unwritten = nil
			return len(pieces) > 0 || over
		}) {
			return 0, status.FromContextError(ctx.Err()).Err()
		}
		if err := s.write(pieces); err != nil {
			return 0, err
		}
		if over {
			return s.exitCode, s.err
		}
	}
}

// hasInputLeft is true of a task's input that has outlasted its session, because the task's process has ended.
func (s *session) hasInputLeft() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.request.GetInput() != nil && (!s.inputEnded || len(s.unacknowledged) > 0)
}

// renew makes a new session for the rest of the input, which goes to the task's next attempt if it is restarted.
func (s *session) renew(ctx context.Context) error {
	time.Sleep(maxPause) // A task that has closed its terminal ends each session at once.
	s.change(func() { s.delivered = 0 })
	return s.create(ctx)
}

func (s *session) write(pieces []output) error {
	for _, piece := range pieces {
		if piece.to != nil {
			if _, err := piece.to.Write(piece.data); err != nil {
				return err
			}
		}
		s.change(func() { s.written += uint64(len(piece.data)) })
	}
	return nil
}

func (s *session) readInput(ctx context.Context, streams Streams) {
	if streams.Stdin == nil {
		return
	}
	buffer := make([]byte, pieceBytes)
	for s.await(ctx, func() bool { return len(s.unacknowledged)+len(buffer) <= inputWindow }) {
		count, err := streams.Stdin.Read(buffer)
		s.change(func() {
			s.unacknowledged = append(s.unacknowledged, buffer[:count]...)
			s.inputEnded = err != nil && !streams.LeaveOpen
		})
		if err != nil {
			return
		}
	}
}

func (s *session) followResizes(ctx context.Context, sizes <-chan *pb.TerminalSize) {
	for {
		select {
		case size, open := <-sizes:
			if !open {
				return
			}
			s.change(func() { s.size = size })
		case <-ctx.Done():
			return
		}
	}
}

// errExited ends the stream of a session whose exit code has come.
var errExited = errors.New("the session has exited")

// follow takes the session's responses up to its exit code, on as many connections as that needs.
func (s *session) follow(ctx context.Context, streams Streams) (code uint32, err error) {
	defer s.end(ctx)
	err = follow(ctx, s.client, s.join, func(response *pb.JoinSessionResponse) error {
		switch event := response.GetEvent().(type) {
		case *pb.JoinSessionResponse_Stdout:
			s.receive(streams.Stdout, event.Stdout)
		case *pb.JoinSessionResponse_Stderr:
			s.receive(streams.Stderr, event.Stderr)
		case *pb.JoinSessionResponse_InputAck:
			s.acknowledge(event.InputAck)
		case *pb.JoinSessionResponse_ExitCode:
			code = event.ExitCode
			return errExited
		}
		return nil
	})
	switch {
	case errors.Is(err, errExited):
		return code, nil
	case err == nil:
		return 0, status.Error(codes.Internal, "the session ended without an exit code")
	default:
		return 0, err
	}
}

func (s *session) receive(to io.Writer, piece *pb.SessionData) {
	s.change(func() {
		s.unwritten = append(s.unwritten, output{to: to, data: piece.GetData()})
		s.received += uint64(len(piece.GetData()))
	})
}

func (s *session) acknowledge(offset uint64) {
	s.change(func() {
		if offset > s.delivered {
			count := min(offset-s.delivered, uint64(len(s.unacknowledged)))
			s.unacknowledged = s.unacknowledged[count:]
			s.delivered += count
		}
	})
}

// join opens a connection, and sends requests on it until ctx ends.
func (s *session) join(ctx context.Context) (grpc.ServerStreamingClient[pb.JoinSessionResponse], error) {
	stream, err := s.client.JoinSession(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	told := progress{output: s.received}
	s.mu.Unlock()
	request := &pb.JoinSessionRequest{Event: &pb.JoinSessionRequest_Start{
		Start: &pb.JoinStart{Task: s.task, SessionId: s.request.GetSessionId(), OutputOffset: told.output},
	}}
	go func() {
		hasRequest := func() bool {
			request = s.nextRequest(&told)
			return request != nil
		}
		for stream.Send(request) == nil { // Recv gives the cause of any failure.
			if !s.await(ctx, hasRequest) {
				return
			}
		}
	}()
	return stream, nil
}

// progress is what has been sent on one connection.
type progress struct {
	input, output uint64
	closed        bool
	size          *pb.TerminalSize
}

// nextRequest is nil if the connection has been told all that there is. It is called with mu held.
func (s *session) nextRequest(told *progress) *pb.JoinSessionRequest {
	told.input = max(told.input, s.delivered)
	unsent := s.unacknowledged[told.input-s.delivered:]
	request := &pb.JoinSessionRequest{}
	switch {
	case told.size != s.size:
		told.size = s.size
		request.Event = &pb.JoinSessionRequest_Resize{Resize: s.size}
	case told.output < s.written:
		told.output = s.written
		request.Event = &pb.JoinSessionRequest_OutputAck{OutputAck: s.written}
	case len(unsent) > 0:
		piece := &pb.SessionData{Offset: told.input, Data: unsent[:min(len(unsent), pieceBytes)]}
		told.input += uint64(len(piece.GetData()))
		request.Event = &pb.JoinSessionRequest_Input{Input: piece}
	case s.inputEnded && !told.closed:
		told.closed = true
		request.Event = &pb.JoinSessionRequest_CloseInput{CloseInput: true}
	default:
		return nil
	}
	return request
}
