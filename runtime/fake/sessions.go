package fake

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"tasklet/runtime"
)

// SignalName implements runtime.Sessions.
func (*Runtime) SignalName(text string) (string, error) {
	sig, err := parseSignal(text)
	return sig.name, err
}

func parseSignal(text string) (signal, error) {
	name := strings.ToUpper(strings.TrimSpace(text))
	for _, sig := range signals {
		if name == sig.name || "SIG"+name == sig.name || name == strconv.Itoa(int(sig.number)) {
			return sig, nil
		}
	}
	return signal{}, runtime.Refuse("there is no signal %q", text)
}

// Signal implements runtime.Sessions.
func (r *Runtime) Signal(_ context.Context, id runtime.ID, name string, all bool) error {
	sig, err := parseSignal(name)
	if err != nil {
		return err
	}
	h := r.host
	h.mu.Lock()
	defer h.mu.Unlock()
	u, err := h.running(id)
	if err != nil {
		return err
	}
	u.signals = append(u.signals, sig.name)
	if all {
		h.signalAll(u, sig)
	} else {
		h.signal(u.main, sig)
	}
	return nil
}

// Exec implements runtime.Sessions.
func (r *Runtime) Exec(ctx context.Context, id runtime.ID, launch runtime.Launch, streams runtime.Streams) (code int, err error) {
	err = r.call(ctx, Exec, id, func() error {
		code, err = r.host.exec(ctx, id, launch, streams)
		return err
	})
	return code, err
}

func (h *Host) exec(ctx context.Context, id runtime.ID, launch runtime.Launch, streams runtime.Streams) (int, error) {
	// As with a pipe, the process can be some writes ahead of a slow client.
	writes := make(chan func(), 64)
	over := make(chan struct{})
	defer close(over)
	queued := func(client io.Writer) writerFunc {
		return func(output []byte) {
			if client == nil {
				return
			}
			output = slices.Clone(output)
			select {
			case writes <- func() { _, _ = client.Write(output) }:
			case <-over:
			}
		}
	}
	env := environment{variables: launch.Env, stdin: streams.In, stdout: queued(streams.Out), stderr: queued(streams.Err), terminal: streams.Size}
	if env.stdin == nil {
		env.stdin = strings.NewReader("")
	}
	p, err := h.spawnIn(id, launch, env)
	if err != nil {
		return 0, err
	}
	for {
		select {
		case write := <-writes:
			write()
		case <-ctx.Done():
			p.change(func() { h.killTree(p) })
			return 0, ctx.Err()
		case <-p.dead:
			for range len(writes) {
				(<-writes)()
			}
			if p.exit.Signal != 0 {
				return 128 + int(p.exit.Signal), nil
			}
			return int(p.exit.Code), nil
		}
	}
}

func (h *Host) spawnIn(id runtime.ID, launch runtime.Launch, env environment) (*process, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	u, err := h.running(id)
	if err != nil {
		return nil, err
	}
	launch.Container = nil
	if u.launch.Container != nil {
		launch.Container = &runtime.Container{} // An exec has none of its container's arguments.
	}
	script, err := scriptOf(launch)
	if err != nil {
		return nil, runtime.Refuse("%w", err)
	}
	return h.spawn(u, nil, script, env), nil
}

// Attach implements runtime.Sessions.
func (r *Runtime) Attach(ctx context.Context, id runtime.ID, streams runtime.Streams, last bool) error {
	r.host.mu.Lock()
	u, err := r.host.running(id)
	r.host.mu.Unlock()
	if err != nil {
		return err
	}
	if u.launch.Console == nil {
		return runtime.Refuse("the unit has no console")
	}
	defer u.console.attach(&streams)()
	if streams.Attached != nil {
		streams.Attached()
	}
	left := make(chan struct{})
	if streams.In != nil {
		go func() {
			_, _ = io.Copy(u.console.typed, streams.In)
			if last {
				_ = u.console.typed.Close()
			} else {
				close(left)
			}
		}()
	}
	select {
	case <-u.ended:
	case <-left:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Connect implements runtime.Sessions. A port on which the unit greets says hello, and any other refuses.
func (r *Runtime) Connect(_ context.Context, id runtime.ID, to netip.AddrPort) (net.Conn, error) {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	u, err := r.host.running(id)
	if err != nil {
		return nil, err
	}
	if !u.ports[to.Port()] {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	client, server := net.Pipe()
	go func() {
		_, _ = io.WriteString(server, "hello")
		_ = server.Close()
	}()
	return client, nil
}
