//go:build windows

package consoleapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/Microsoft/go-winio"

	"tasklet/runtime"
)

// ErrNoSupervisor is also what a unit that has ended gives.
var ErrNoSupervisor = errors.New("its supervisor was killed, or is of a release that takes no sessions; restart it")

// timeout is how long a supervisor is given to answer, or to finish.
const timeout = 10 * time.Second

// open gives a link that ends with ctx.
func (a Address) open(ctx context.Context, req Request) (*Conn, error) {
	conn, err := winio.DialPipeContext(ctx, string(a))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoSupervisor
	} else if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	req.Version = protocolVersion
	return NewConn(conn, 0), json.NewEncoder(conn).Encode(req)
}

func (a Address) call(ctx context.Context, op Operation) (Event, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	supervisor, err := a.open(ctx, Request{Op: op})
	if err != nil {
		return Event{}, err
	}
	return supervisor.Receive()
}

// Dropped is how many bytes could not be written to the log.
func (a Address) Dropped(ctx context.Context) (uint64, error) {
	answer, err := a.call(ctx, OpDropped)
	return answer.Dropped, err
}

// AwaitEnd waits a while for the last output of a process that has exited to be in the log.
func (a Address) AwaitEnd(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = a.Attach(ctx, runtime.Console{}, runtime.Streams{}, false)
}

// Attach implements runtime.Sessions.Attach.
func (a Address) Attach(ctx context.Context, config runtime.Console, streams runtime.Streams, last bool) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	outputs := map[string]io.Writer{runtime.Stdout: streams.Out, runtime.Stderr: streams.Err}
	maps.DeleteFunc(outputs, func(_ string, to io.Writer) bool { return to == nil })
	supervisor, err := a.open(ctx, Request{Op: OpAttach, Streams: slices.Collect(maps.Keys(outputs))})
	if err != nil {
		return err
	}
	if config.Terminal {
		go streams.FollowResizes(ctx.Done(), func(size runtime.TerminalSize) { _ = supervisor.Send(Event{Size: &size}) })
	}
	types := streams.In != nil && config.Stdin
	if types {
		go func() {
			_, _ = io.Copy(inputWriter{supervisor}, streams.In)
			_ = supervisor.Send(Event{InputEnded: true})
		}()
	}
	// The client may have gone, and the unit must get its end of input all the same.
	closeInput := sync.OnceFunc(func() { _, _ = a.call(context.WithoutCancel(ctx), OpCloseInput) })
	if last = last && types && !config.Terminal; last {
		defer closeInput()
	}
	for first := true; ; first = false {
		e, err := supervisor.Receive()
		if first && err == nil && streams.Attached != nil {
			streams.Attached()
		}
		switch {
		case ctx.Err() != nil, e.UnitEnded, e.InputEnded && !last:
			return nil
		case err != nil:
			return errors.New("the output was cut off, because it was not read or the supervisor was killed; attach again")
		case e.InputEnded:
			closeInput()
		case outputs[e.Stream] != nil:
			if _, err := outputs[e.Stream].Write(e.Data); err != nil {
				return err
			}
		}
	}
}

type inputWriter struct{ *Conn }

func (k inputWriter) Write(input []byte) (int, error) { return len(input), k.Send(Event{Data: input}) }

// BeginExec has a container's supervisor end an exec when ctx ends, or the caller dies.
// It returns the container's variables, which no file may keep.
func (a Address) BeginExec(ctx context.Context, id string) (env []string, err error) {
	supervisor, err := a.open(ctx, Request{Op: OpExec, Exec: id})
	if err != nil {
		return nil, err
	}
	answer, err := supervisor.Receive()
	return answer.Env, err
}
