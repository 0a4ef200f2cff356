//go:build windows

package shimapi

import (
	"context"
	"errors"
	"net"

	task "github.com/containerd/containerd/api/runtime/task/v2"

	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/pipe"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/runtime"
)

// Pipes are the named pipes by which a shim passes a process's streams on. The zero value has none.
type Pipes struct {
	terminal     bool
	in, out, err stream
}

// stream has no path if the process lacks it.
type stream struct {
	path     string
	listener net.Listener
}

// NewPipes always has pipes for the output, since a process may fail without them.
func NewPipes(instance object.Instance, shape stdio.Shape) (*Pipes, error) {
	p := &Pipes{terminal: shape.Terminal}
	wanted := map[*stream]bool{&p.in: shape.In || shape.Terminal, &p.out: true, &p.err: !shape.Terminal}
	for s, isWanted := range wanted {
		if !isWanted {
			continue
		}
		path := pipe.Private(instance, "stream-"+string(runtime.NewID()))
		listener, err := pipe.Listen(path)
		if err != nil {
			p.Close()
			return nil, err
		}
		*s = stream{path, listener}
	}
	return p, nil
}

// Close leaves open the connections that Accept has returned.
func (p *Pipes) Close() {
	for _, s := range []stream{p.in, p.out, p.err} {
		if s.listener != nil {
			_ = s.listener.Close()
		}
	}
}

func (s stream) accept() (net.Conn, error) {
	if s.listener == nil {
		return nil, nil
	}
	return s.listener.Accept()
}

// Accept returns our ends of a process's streams. The shim has connected to them while it created the process.
func (c *Client) Accept(ctx context.Context, id ProcessID, pipes *Pipes) (ends stdio.Ends, err error) {
	defer pipes.Close()
	defer context.AfterFunc(ctx, pipes.Close)()
	var inErr, outErr, errErr error
	ends.In, inErr = pipes.in.accept()
	ends.Out, outErr = pipes.out.accept()
	ends.Err, errErr = pipes.err.accept()
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		ends.Close()
		return stdio.Ends{}, err
	}
	if pipes.terminal {
		ends.Resize = func(size runtime.TerminalSize) {
			size = stdio.Usable(size)
			request := &task.ResizePtyRequest{ID: c.id, ExecID: string(id), Width: uint32(size.Width), Height: uint32(size.Height)}
			_, _ = c.tasks.ResizePty(context.WithoutCancel(ctx), request)
		}
	}
	return ends, nil
}
