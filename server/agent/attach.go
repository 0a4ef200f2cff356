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
func (a *Agent) Attach(ctx context.Context, start *pb.AttachStart, client Attachment) error {
	t, view, err := a.find(start.GetTask())
	if err != nil {
		return err
	}
	isCRI := view.GetFrameworkId() == model.CRIFramework
	if start.GetStdin() && !isCRI && !view.GetSpec().GetStdin() {
		return status.Errorf(codes.FailedPrecondition, "the task %q takes no input; launch it with stdin (taskctl run -i), or attach without", view.GetSpec().GetId())
	}
	ctx, end, err := a.beginSession(ctx)
	if err != nil {
		return err
	}
	defer end()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	typed := make(chan struct{}, 1)
	attached := func() {
		if err := client.Attached(); err != nil {
			fail(err)
		} else if t != nil && (start.GetStdin() || isCRI || view.GetSpec().GetTerminal()) {
			go func() {
				if err := a.feed(ctx, t, start.GetStdin(), client, typed); err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
					fail(unavailable("reach the task's input", err))
				}
			}()
		}
	}
	var cursors []logs.Cursor
	if isCRI {
		err = a.tap(ctx, t, attached, client.Emit)
	} else if cursors, err = a.attachCursors(view, start); err == nil {
		attached()
		err = a.emitOutput(ctx, view, cursors, endOf(t), typed, client.Emit)
	}
	if ctx.Err() != nil {
		return ended(ctx)
	}
	return err
}

func (a *Agent) attachCursors(view *pb.Task, start *pb.AttachStart) ([]logs.Cursor, error) {
	now := a.outputOf(view).Sizes()
	stdout, stderr := uint64(now.Stdout), uint64(now.Stderr)
	if start.StdoutOffset != nil {
		stdout = start.GetStdoutOffset()
	}
	if start.StderrOffset != nil {
		stderr = start.GetStderrOffset()
	}
	return cursorsAt(stdout, stderr)
}

// feed passes on a client's input and the size of its terminal.
func (a *Agent) feed(ctx context.Context, t *task, input bool, client Attachment, typed chan<- struct{}) error {
	if err := a.await(ctx, t.started); err != nil {
		return err
	}
	streams, in := runtime.Streams{Resize: client.Resize}, &watchedInput{from: client.In, typed: typed}
	if input {
		streams.In = in
	}
	if err := a.rt.Attach(ctx, t.Unit, streams, false); err != nil || !in.closed.Load() {
		return err
	}
	return a.rt.Attach(ctx, t.Unit, runtime.Streams{In: strings.NewReader("")}, true)
}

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

// tap is for a CRI container, whose log is not ours to read. Its offsets count from now.
func (a *Agent) tap(ctx context.Context, t *task, attached func(), emit logs.Emit) error {
	if t == nil {
		return nil
	}
	var turn sync.Mutex
	turn.Lock() // no output may come before the client is told
	begin := sync.OnceFunc(turn.Unlock)
	defer begin()
	writer := func(stream string) io.Writer { return &emitter{at: logs.Cursor{File: stream}, emit: emit, turn: &turn} }
	streams := runtime.Streams{Out: writer(runtime.Stdout), Err: writer(runtime.Stderr), Attached: func() {
		attached()
		begin()
	}}
	return sessionError(t, "attach to", a.rt.Attach(ctx, t.Unit, streams, false))
}

type emitter struct {
	at   logs.Cursor
	emit logs.Emit
	turn *sync.Mutex
}

func (e *emitter) Write(data []byte) (int, error) {
	e.turn.Lock()
	defer e.turn.Unlock()
	err := e.emit(e.at, slices.Clone(data))
	e.at.Offset += int64(len(data))
	return len(data), err
}
