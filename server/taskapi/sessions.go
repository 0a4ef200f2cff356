package taskapi

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/server/agent"
	"tasklet/server/model"
)

var errNoStart = status.Error(codes.InvalidArgument, "the first message of a session must have start")

func (s *service) ExecTask(stream pb.TaskService_ExecTaskServer) error {
	first, err := stream.Recv()
	start := first.GetStart()
	if start == nil {
		return orNoStart(err)
	}
	in, resize := receive(stream.Context(), start.GetStdin(), stream.Recv)
	defer in.Close()
	out := &execOutput{stream: stream}
	defer out.close()
	streams := runtime.Streams{
		Out: writerFunc(out.stdout), Err: writerFunc(out.stderr),
		Terminal: start.GetTerminal() != nil, Size: model.TerminalSize(start.GetTerminal()), Resize: resize,
	}
	if start.GetStdin() {
		streams.In = in
	}
	code, err := s.agent.Sessions.Exec(stream.Context(), start, streams)
	if err != nil {
		return err
	}
	return out.send(&pb.ExecTaskResponse{Event: &pb.ExecTaskResponse_ExitCode{ExitCode: uint32(code)}})
}

func (s *service) AttachTask(stream pb.TaskService_AttachTaskServer) error {
	first, err := stream.Recv()
	start := first.GetStart()
	if start == nil {
		return orNoStart(err)
	}
	in, resize := receive(stream.Context(), start.GetStdin(), stream.Recv)
	defer in.Close()
	return s.agent.Sessions.Attach(stream.Context(), start, agent.Attachment{
		In: in, Resize: resize,
		Attached: func() error { return stream.SendHeader(nil) },
		Emit: func(chunk logs.Chunk) error {
			return stream.Send(&pb.AttachTaskResponse{Output: outputOf(chunk)})
		},
	})
}

func orNoStart(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return errNoStart
	}
	return err
}

// receive turns the rest of a session's requests into its input and its sizes,
// of which only the last waits. Data that is not wanted is dropped.
func receive[R interface{ GetInput() *pb.Input }](ctx context.Context, wanted bool, next func() (R, error)) (io.ReadCloser, <-chan runtime.TerminalSize) {
	in, pipe := io.Pipe()
	sizes := make(chan runtime.TerminalSize, 1)
	go func() {
		defer pipe.Close()
		for ctx.Err() == nil {
			req, err := next()
			switch input := req.GetInput(); {
			case err != nil:
				return
			case input.GetClose():
				_ = pipe.CloseWithError(agent.ErrInputClosed)
			case input.GetResize() != nil:
				select {
				case <-sizes:
				default:
				}
				sizes <- model.TerminalSize(input.GetResize())
			case wanted:
				_, _ = pipe.Write(input.GetData())
			}
		}
	}()
	return in, sizes
}

// execOutput lets two streams take turns, and neither send once the call has returned.
type execOutput struct {
	stream pb.TaskService_ExecTaskServer
	turn   sync.Mutex
	closed atomic.Bool
}

func (o *execOutput) send(response *pb.ExecTaskResponse) error {
	o.turn.Lock()
	defer o.turn.Unlock()
	if o.closed.Load() {
		return io.ErrClosedPipe
	}
	return o.stream.Send(response)
}

func (o *execOutput) close() { o.closed.Store(true) }

func (o *execOutput) stdout(data []byte) error {
	return o.send(&pb.ExecTaskResponse{Event: &pb.ExecTaskResponse_Stdout{Stdout: data}})
}

func (o *execOutput) stderr(data []byte) error {
	return o.send(&pb.ExecTaskResponse{Event: &pb.ExecTaskResponse_Stderr{Stderr: data}})
}

type writerFunc func([]byte) error

func (send writerFunc) Write(data []byte) (int, error) { return len(data), send(slices.Clone(data)) }
