package intake

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// docs/reference/limits.md lists these.
const (
	maxHeaderBytes = 16 << 10
	// maxCalls leaves room to wait for each task of a full node, and to follow its output.
	maxCalls = 1 << 15
)

// Server is a gRPC server that reads every request within a Budget.
type Server struct {
	*grpc.Server
	budget *Budget
	calls  atomic.Int32
}

// NewServer takes options as grpc.NewServer does. A stream interceptor must be
// given with grpc.ChainStreamInterceptor, so that it sees what has been read here.
func NewServer(options ...grpc.ServerOption) *Server {
	s := &Server{budget: NewBudget()}
	limits := []grpc.ServerOption{
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxCalls),
		grpc.StreamInterceptor(s.serveStream),
	}
	s.Server = grpc.NewServer(append(limits, options...)...)
	return s
}

// RegisterService wraps each unary method, since an interceptor would see its
// request only after it was decoded.
func (s *Server) RegisterService(service *grpc.ServiceDesc, implementation any) {
	wrapped := *service
	wrapped.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		wrapped.Methods[i].Handler = s.wrapUnary(method.Handler)
	}
	s.Server.RegisterService(&wrapped, implementation)
}

// enter counts a call. The caller takes it off again, even if it is refused.
func (s *Server) enter() error {
	if s.calls.Add(1) > maxCalls {
		return status.Errorf(codes.ResourceExhausted, "the node has its limit of %d calls under way; wait for some to end", maxCalls)
	}
	return nil
}

func (s *Server) wrapUnary(handler grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, _ func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		defer s.calls.Add(-1)
		if err := s.enter(); err != nil {
			return nil, err
		}
		release := func() {}
		defer func() { release() }()
		decode := func(request any) (err error) {
			release, err = s.budget.receiveOnly(ctx, request)
			return err
		}
		return handler(service, ctx, decode, interceptor)
	}
}

func (s *Server) serveStream(service any, inner grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	defer s.calls.Add(-1)
	if err := s.enter(); err != nil {
		return err
	}
	outer := newStream(inner, s.budget, info.IsClientStream)
	defer outer.cancel(nil)
	err := handler(service, outer)
	if refusal := outer.refusal(); refusal != nil {
		return refusal
	}
	return err
}
