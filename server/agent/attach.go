package agent

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

// ErrInputClosed ends the task's input for good, if an Attachment's In returns
// it. Any other error only leaves it.
var ErrInputClosed = errors.New("the input was closed")

// Attachment is a client's end of an attach.
type Attachment struct {
	In     io.Reader
	Resize <-chan runtime.TerminalSize
	// Attached is called before the first Emit.
	Attached func() error
	Emit     logs.Emit
}

// Attach reads a task's output from its files, so a client that comes late, or
// comes back, misses none.
func (s *Sessions) Attach(ctx context.Context, start *pb.AttachStart, client Attachment) error {
	t, view, err := s.table.find(start.GetTask())
	if err != nil {
		return err
	}
	isCRI := view.GetFrameworkId() == model.CRIFramework
	if start.GetStdin() && !isCRI && !view.GetSpec().GetStdin() {
		return status.Errorf(codes.FailedPrecondition, "the task %q takes no input; launch it with stdin (taskctl run -i), or attach without", view.GetSpec().GetId())
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	typed := make(chan struct{}, 1)
	defer s.typing.subscribe(runtime.ID(view.GetIncarnation()), typed)()
	attached := func() {
		if err := client.Attached(); err != nil {
			fail(err)
		} else if t != nil && (start.GetStdin() || isCRI || view.GetSpec().GetTerminal()) {
			go func() {
				if err := s.feedEachAttempt(ctx, t, start, client, typed); err != nil {
					fail(unavailable("reach the task's input", err))
				}
			}()
		}
	}
	var cursors []logs.Cursor
	if isCRI {
		err = s.tap(ctx, t, attached, client.Emit)
	} else if cursors, err = s.attachCursors(view, start); err == nil {
		attached()
		err = s.emitOutput(ctx, view, s.outputOf(view), cursors, endOf(t), typed, client.Emit)
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	return err
}

func (s *Sessions) attachCursors(view *pb.Task, start *pb.AttachStart) ([]logs.Cursor, error) {
	now := s.outputOf(view).Sizes()
	stdout := uint64(now.Stdout)
	stderr := uint64(now.Stderr)
	if start.StdoutOffset != nil {
		stdout = start.GetStdoutOffset()
	}
	if start.StderrOffset != nil {
		stderr = start.GetStderrOffset()
	}
	return cursorsAt(stdout, stderr)
}

// feedEachAttempt goes on with the next attempt, if the task is restarted.
func (s *Sessions) feedEachAttempt(ctx context.Context, t *task, start *pb.AttachStart, client Attachment, typed chan<- struct{}) error {
	for t != nil {
		err := s.feed(ctx, t, start.GetStdin(), client, typed)
		if err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
			return err
		}
		if err := s.await(ctx, t.ended); err != nil {
			return err
		}
		s.mu.Lock()
		t = t.next
		s.mu.Unlock()
	}
	return nil
}

// feed passes on a client's input and the size of its terminal.
func (s *Sessions) feed(ctx context.Context, t *task, input bool, client Attachment, typed chan<- struct{}) error {
	if err := s.await(ctx, t.started); err != nil {
		return err
	}
	streams := runtime.Streams{Resize: client.Resize}
	in := &watchedInput{from: client.In, typed: typed}
	if input {
		streams.In = in
	}
	if err := s.rt.Attach(ctx, t.Unit, streams, false); err != nil || !in.closed.Load() {
		return err
	}
	return s.rt.Attach(ctx, t.Unit, runtime.Streams{In: strings.NewReader("")}, true)
}

// watchedInput signals each read, so that the echo is looked for at once, and notes ErrInputClosed.
type watchedInput struct {
	from   io.Reader
	typed  chan<- struct{}
	closed atomic.Bool
}

func (w *watchedInput) Read(buffer []byte) (int, error) {
	n, err := w.from.Read(buffer)
	wait.Signal(w.typed)
	w.closed.Store(errors.Is(err, ErrInputClosed))
	return n, err
}

// tap is for a CRI container, whose log holds back unfinished lines. Its offsets count from now.
func (s *Sessions) tap(ctx context.Context, t *task, attached func(), emit logs.Emit) error {
	if t == nil {
		return nil
	}
	var turn sync.Mutex
	turn.Lock() // No output may be sent before the client is told that it is attached.
	begin := sync.OnceFunc(turn.Unlock)
	defer begin()
	writer := func(stream string) io.Writer { return &emitter{at: logs.Cursor{File: stream}, emit: emit, turn: &turn} }
	streams := runtime.Streams{Out: writer(runtime.Stdout), Err: writer(runtime.Stderr), Attached: func() {
		attached()
		begin()
	}}
	return sessionError(t, "attach to", s.rt.Attach(ctx, t.Unit, streams, false))
}

type emitter struct {
	at   logs.Cursor
	emit logs.Emit
	turn *sync.Mutex
}

func (e *emitter) Write(data []byte) (int, error) {
	e.turn.Lock()
	defer e.turn.Unlock()
	err := e.emit(logs.Chunk{Cursor: e.at, Data: slices.Clone(data)})
	e.at.Offset += int64(len(data))
	return len(data), err
}
