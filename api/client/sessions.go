package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
)

// Streams are a client's ends of a process's. A Read of Stdin may still be
// waiting when the session has ended.
type Streams struct {
	// Stdin is nil for no input.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Resize has the terminal's new sizes, and may be nil.
	Resize <-chan *pb.TerminalSize
	// LeaveOpen keeps the end of Stdin from the process.
	LeaveOpen bool
	// OnGap, if set, is told of missing output as soon as that is found. A gap of
	// unknown size is told once for each stream and cause.
	OnGap func(Gap)
	// OnOutput, if set, takes the place of Stdout and Stderr in StreamLogs.
	OnOutput func(*pb.ReadLogsResponse) error
}

// Exec runs a process in a task, once, and returns its exit code. The process goes on
// through a restart of the daemon, and each byte of its input and output arrives once.
// It is killed with all that it started when ctx ends, or when the daemon has been away
// for longer than the client's patience.
//
// On Windows it ends with the daemon, and the error says so.
func (c *Client) Exec(ctx context.Context, start *pb.ExecStart, streams Streams) (uint32, error) {
	got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: start.GetTask()})
	if err != nil {
		return 0, err
	}
	start = proto.CloneOf(start)
	start.Task = Ref(got.GetTask())
	start.Stdin = streams.Stdin != nil
	request := &pb.CreateSessionRequest{Kind: &pb.CreateSessionRequest_Exec{Exec: start}}
	if deadline, set := ctx.Deadline(); set {
		request.Timeout = durationpb.New(max(time.Until(deadline), 1))
	}
	s, err := c.createSession(ctx, start.GetTask(), request)
	if status.Code(err) == codes.Unimplemented {
		return c.execOnOneStream(ctx, start, streams)
	} else if err != nil {
		return 0, err
	}
	code, err := s.run(ctx, streams)
	if status.Code(err) == codes.Unavailable {
		return 0, status.Error(codes.Unavailable, "the daemon went away before the command had ended, and has not come back; the command is killed, and its result is unknown")
	}
	return code, err
}

// execOnOneStream is for a node whose execs end with the daemon. It is never repeated, since the command may have run.
func (c *Client) execOnOneStream(ctx context.Context, start *pb.ExecStart, streams Streams) (uint32, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.ExecTask(ctx)
	if err != nil {
		return 0, err
	}
	// Recv gives the cause of any failure to send.
	if stream.Send(&pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Start{Start: start}}) == nil {
		input := newInput(streams)
		go input.read(ctx, streams)
		go input.forward(ctx, func(input *pb.Input) error {
			return stream.Send(&pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Input{Input: input}})
		})
	}
	for err == nil {
		var response *pb.ExecTaskResponse
		response, err = stream.Recv()
		switch event := response.GetEvent().(type) {
		case *pb.ExecTaskResponse_Stdout:
			_, err = streams.Stdout.Write(event.Stdout)
		case *pb.ExecTaskResponse_Stderr:
			_, err = streams.Stderr.Write(event.Stderr)
		case *pb.ExecTaskResponse_ExitCode:
			return event.ExitCode, nil
		}
	}
	if errors.Is(err, io.EOF) || status.Code(err) == codes.Unavailable {
		return 0, status.Error(codes.Unavailable, "the daemon went away before the command had ended, so its result is unknown")
	}
	return 0, err
}

// Attach joins streams to a task until that ends: from its next output or, with
// replay, from its first. Across a restart of the daemon each byte of output
// comes once, and so does each of input, except on Windows. If output is missing,
// it ends with an *IncompleteOutputError.
func (c *Client) Attach(ctx context.Context, task *pb.TaskRef, replay bool, streams Streams) error {
	got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: task})
	if err != nil {
		return err
	}
	start := &pb.AttachStart{Task: Ref(got.GetTask()), Stdin: streams.Stdin != nil}
	// What is attached to in a CRI container is not its log, and has no offsets to resume at.
	if at := (&pb.ReadLogsRequest{Task: start.GetTask()}); !isCRI(start.GetTask()) && (replay || c.skipLogs(ctx, at) == nil) {
		start.StdoutOffset = &at.StdoutOffset
		start.StderrOffset = &at.StderrOffset
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	input := newInput(streams)
	// Input begins once the client is attached, so that it misses no answer to that.
	beginInput := sync.OnceFunc(func() {
		go func() {
			if err := c.sendInput(ctx, start.GetTask(), streams, input); err != nil {
				fail(inputError{err})
			}
		}()
	})
	copier := &outputCopier{streams: streams}
	wasAttached := false
	err = follow(ctx, c, func(ctx context.Context) (grpc.ServerStreamingClient[pb.AttachTaskResponse], error) {
		if wasAttached && start.StdoutOffset == nil {
			copier.addGap(Gap{Cause: pb.GapCause_GAP_CAUSE_DISCONNECTED})
		}
		stream, err := c.AttachTask(ctx)
		if err != nil {
			return nil, err
		}
		if stream.Send(&pb.AttachTaskRequest{Event: &pb.AttachTaskRequest_Start{Start: start}}) != nil {
			return stream, nil //nolint:nilerr // Recv gives the cause
		}
		if headers, _ := stream.Header(); headers != nil {
			// The headers say that the daemon has accepted the session. Input that was sent
			// before them would be lost with an attempt that fails.
			wasAttached = true
			beginInput()
			go input.forward(ctx, func(input *pb.Input) error {
				return stream.Send(&pb.AttachTaskRequest{Event: &pb.AttachTaskRequest_Input{Input: input}})
			})
		}
		return stream, nil
	}, func(response *pb.AttachTaskResponse) error {
		return copier.copyChunk(response.GetOutput(), start.StdoutOffset, start.StderrOffset)
	})
	if lost, failed := errors.AsType[inputError](context.Cause(ctx)); failed {
		return lost.error
	}
	return copier.result(err)
}

// inputError is why a task did not get all of a client's input.
type inputError struct{ error }

// sendInput passes Stdin on to a task through a session of its own. Only the end of
// the input goes by the attachment, and only once the task has all that came before.
func (c *Client) sendInput(ctx context.Context, task *pb.TaskRef, streams Streams, attachment *input) error {
	if streams.Stdin == nil {
		return nil
	}
	s, err := c.createSession(ctx, task, &pb.CreateSessionRequest{Kind: &pb.CreateSessionRequest_Input{Input: task}})
	if err == nil {
		_, err = s.run(ctx, Streams{Stdin: streams.Stdin})
	}
	switch status.Code(err) {
	case codes.OK:
		attachment.end(streams)
		return nil
	case codes.Unimplemented:
		attachment.read(ctx, streams)
		return nil
	case codes.FailedPrecondition: // The task has ended, or its input has been closed.
		return nil
	default:
	}
	if ctx.Err() != nil || status.Code(err) != codes.Unavailable && c.hasEnded(ctx, task) {
		return nil //nolint:nilerr // The client has left, or the task has not waited for the rest.
	}
	return status.Errorf(status.Code(err), "the task may not have got all of its input: %s", status.Convert(err).Message())
}

func (c *Client) hasEnded(ctx context.Context, task *pb.TaskRef) bool {
	got, _ := c.GetTask(ctx, &pb.GetTaskRequest{Task: task})
	return ctx.Err() != nil || got.GetTask().GetFinishTime() != nil
}

// input reads a session's Stdin once, for all the connections that it is forwarded to. A Read
// cannot be cancelled, so a reader for each connection would take bytes meant for the next.
type input struct {
	// data is closed at the end of Stdin, if the process is to know of that.
	data   chan []byte
	resize <-chan *pb.TerminalSize

	// mu is held while forwarding, so that a new connection waits for the last to let go. It
	// guards what the new one must be sent first: the terminal's size, and data whose send failed.
	mu     sync.Mutex
	size   *pb.TerminalSize
	unsent []byte
}

func newInput(streams Streams) *input {
	return &input{data: make(chan []byte), resize: streams.Resize}
}

// read reads Stdin to its end, if there is one.
func (in *input) read(ctx context.Context, streams Streams) {
	if streams.Stdin == nil {
		return
	}
	for err := error(nil); err == nil; {
		buffer := make([]byte, pieceBytes)
		var count int
		if count, err = streams.Stdin.Read(buffer); count > 0 {
			select {
			case in.data <- buffer[:count]:
			case <-ctx.Done():
				return
			}
		}
	}
	in.end(streams)
}

func (in *input) end(streams Streams) {
	if !streams.LeaveOpen {
		close(in.data)
	}
}

// forward sends input on one connection, until a send fails or ctx ends.
func (in *input) forward(ctx context.Context, send func(*pb.Input) error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	data := in.data
	resized := in.size != nil
	for {
		if resized && send(&pb.Input{Event: &pb.Input_Resize{Resize: in.size}}) != nil {
			return
		}
		if in.unsent != nil && send(&pb.Input{Event: &pb.Input_Data{Data: in.unsent}}) != nil {
			return
		}
		resized = false
		in.unsent = nil
		select {
		case <-ctx.Done():
			return
		case size, open := <-in.resize:
			if open {
				in.size = size
				resized = true
			} else {
				in.resize = nil
			}
		case in.unsent = <-data:
			if in.unsent == nil {
				data = nil
				_ = send(&pb.Input{Event: &pb.Input_Close{Close: true}})
			}
		}
	}
}
