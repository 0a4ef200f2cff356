package intake

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// stream reads a streaming call's requests within a budget. As in gRPC, a request
// that cannot be read ends the call, or a session would take it for the end of its input.
type stream struct {
	grpc.ServerStream
	budget       *Budget
	manyRequests bool

	ctx    context.Context
	cancel context.CancelCauseFunc

	// The first request says what to do, so it is paid for until the call ends.
	// A later one is data, which has been used by the time that the next is wanted.
	begun       bool
	releaseLast func()
}

func newStream(inner grpc.ServerStream, budget *Budget, manyRequests bool) *stream {
	s := &stream{ServerStream: inner, budget: budget, manyRequests: manyRequests, releaseLast: func() {}}
	s.ctx, s.cancel = context.WithCancelCause(inner.Context())
	return s
}

func (s *stream) Context() context.Context { return s.ctx }

func (s *stream) RecvMsg(request any) error {
	s.releaseLast()
	receive := s.budget.receiveOnly
	if s.manyRequests {
		receive = s.budget.receive
	}
	release, err := receive(s.ctx, request)
	if err != nil {
		if !errors.Is(err, io.EOF) {
			s.cancel(err)
		}
		return err
	}
	stop := context.AfterFunc(s.ctx, release)
	if s.begun {
		s.releaseLast = func() {
			stop()
			release()
		}
	}
	s.begun = true
	return nil
}

func (s *stream) SendMsg(response any) error {
	if refusal := s.refusal(); refusal != nil {
		return refusal
	}
	return s.ServerStream.SendMsg(response)
}

// refusal is why a request could not be read, or nil.
func (s *stream) refusal() error {
	cause := context.Cause(s.ctx)
	if _, isStatus := status.FromError(cause); isStatus {
		return cause
	}
	return nil
}
