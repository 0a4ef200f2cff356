//go:build windows

package stdio

import (
	"cmp"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"tasklet/runtime"
)

// What a process has left running can hold its pipes open. So after its exit, output
// is awaited for drainTimeout in all, and at most mostBuffered of it is passed on.
const (
	drainTimeout = 2 * time.Second
	mostBuffered = 1 << 20
)

// Ends are ours of a process's streams. Those that it lacks are nil.
type Ends struct {
	In       io.WriteCloser
	Out, Err io.ReadCloser
	// Resize is a terminal's.
	Resize        func(runtime.TerminalSize)
	closeTerminal func()
}

// hangUp does not wait, for a terminal closes only once its last output is read.
func (e Ends) hangUp() {
	if e.closeTerminal != nil {
		go e.closeTerminal()
	}
}

// Close is for ends that are never joined.
func (e Ends) Close() {
	for _, end := range []io.Closer{e.In, e.Out, e.Err} {
		if end != nil {
			_ = end.Close()
		}
	}
}

// Join copies a session's streams. Call finish once the process has exited: it
// returns when all that it wrote is passed on, or ctx ends, and closes the ends.
func (e Ends) Join(streams runtime.Streams) (finish func(ctx context.Context)) {
	over := make(chan struct{})
	if e.Resize != nil {
		go streams.FollowResizes(over, e.Resize)
	}
	if streams.In != nil {
		go func() {
			_, _ = io.Copy(e.In, streams.In)
			if !streams.Terminal {
				_ = e.In.Close()
			}
		}()
	}
	var outputs []*output
	if e.Out != nil {
		outputs = append(outputs, copyOutput(cmp.Or(streams.Out, io.Discard), e.Out))
	}
	if e.Err != nil {
		outputs = append(outputs, copyOutput(cmp.Or(streams.Err, io.Discard), e.Err))
	}
	return func(ctx context.Context) {
		defer e.Close()
		close(over)
		e.hangUp()
		var draining sync.WaitGroup
		for _, o := range outputs {
			draining.Go(func() { o.drain(ctx) })
		}
		draining.Wait()
	}
}

// output is a pipe that is being copied. It takes no deadline, so it is closed instead.
type output struct {
	from    io.ReadCloser
	waiting atomic.Bool
	total   atomic.Int64
	done    chan struct{}
}

func copyOutput(to io.Writer, from io.ReadCloser) *output {
	o := &output{from: from, done: make(chan struct{})}
	go func() {
		defer close(o.done)
		defer from.Close() // if the client has gone, that hangs up
		_, _ = io.Copy(to, o)
	}()
	return o
}

func (o *output) Read(buffer []byte) (int, error) {
	o.waiting.Store(true)
	defer o.waiting.Store(false)
	n, err := o.from.Read(buffer)
	o.total.Add(int64(n))
	return n, err
}

// drain does not count the time that a slow client takes.
func (o *output) drain(ctx context.Context) {
	const tick = 20 * time.Millisecond
	before := o.total.Load()
	for waited := time.Duration(0); ; {
		select {
		case <-o.done:
			return
		case <-ctx.Done():
			return
		case <-time.After(tick):
		}
		if o.waiting.Load() {
			waited += tick
		}
		if waited > drainTimeout || o.total.Load()-before > mostBuffered {
			_ = o.from.Close()
		}
	}
}
