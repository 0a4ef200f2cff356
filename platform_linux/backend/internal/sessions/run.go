//go:build linux

package sessions

import (
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
)

// killTimeout is how long a caller that has left waits to hear that its command is dead.
const killTimeout = 2 * time.Second

// Run implements runtime.Sessions.Exec. The daemon is this session's client itself,
// so the session ends with the daemon.
func (p *Pool) Run(ctx context.Context, plan sessionapi.Plan, streams runtime.Streams) (int, error) {
	plan.Stdin = streams.In != nil
	plan.Stdout = streams.Out != nil
	plan.Stderr = streams.Err != nil
	// Input and sizes are sent until they fail, and so could reach the next command.
	plan.Reusable = plan.Container != nil && !plan.Stdin && !plan.Terminal && streams.Resize == nil
	h, err := p.begin(plan)
	if err != nil {
		return 0, err
	}
	code, err := h.run(ctx, streams)
	if err == nil && plan.Reusable {
		go p.giveBack(h)
	} else {
		_ = h.Close()
	}
	return code, err
}

// run is the client of a helper that has its plan.
func (h helper) run(ctx context.Context, streams runtime.Streams) (int, error) {
	over, end := context.WithCancel(ctx)
	defer end()
	c := &client{conn: h.Conn, streams: streams, window: semaphore.NewWeighted(runtime.SessionWindow)}
	var code int
	done := make(chan error, 1)
	go func() {
		var err error
		code, err = c.run(over)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil && ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return code, err
	case <-ctx.Done():
	}
	_ = h.SetWriteDeadline(time.Now().Add(killTimeout))
	_ = h.Send(runtime.SessionMessage{Kind: runtime.SessionLeave})
	select {
	case <-done:
	case <-time.After(killTimeout):
	}
	return 0, ctx.Err()
}

// client joins streams to a session.
type client struct {
	conn    runtime.SessionConn
	streams runtime.Streams
	// window has a share taken for each byte of input that is not yet acknowledged.
	window *semaphore.Weighted
}

func (c *client) run(ctx context.Context) (code int, err error) {
	if err := c.conn.Send(runtime.SessionMessage{Kind: runtime.SessionJoin}); err != nil {
		return 0, err
	}
	if c.streams.In != nil {
		go c.sendInput(ctx)
	}
	go c.streams.FollowResizes(ctx.Done(), func(size runtime.TerminalSize) {
		_ = c.conn.Send(runtime.SessionMessage{Kind: runtime.SessionResize, Size: size})
	})
	var delivered uint64
	for {
		message, err := c.conn.Receive()
		if err != nil {
			return 0, fmt.Errorf("%s ended early: %w", sessionapi.ExecName, err)
		}
		switch message.Kind {
		case runtime.SessionStdout:
			err = c.write(c.streams.Out, message)
		case runtime.SessionStderr:
			err = c.write(c.streams.Err, message)
		case runtime.SessionInputAck:
			c.window.Release(int64(message.Offset - delivered))
			delivered = message.Offset
		case runtime.SessionExit:
			return message.ExitCode, nil
		case runtime.SessionRefused:
			return 0, runtime.Refuse("%s", message.Data)
		default:
		}
		if err != nil {
			return 0, fmt.Errorf("cannot pass on the output: %w", err)
		}
	}
}

func (c *client) write(to io.Writer, output runtime.SessionMessage) error {
	if to != nil { // A terminal has output whether or not it is wanted.
		if _, err := to.Write(output.Data); err != nil {
			return err
		}
	}
	// If this fails, so does the next Receive.
	_ = c.conn.Send(runtime.SessionMessage{Kind: runtime.SessionOutputAck, Offset: output.Offset + uint64(len(output.Data))})
	return nil
}

func (c *client) sendInput(ctx context.Context) {
	buffer := make([]byte, 32<<10)
	var offset uint64
	for {
		count, readErr := c.streams.In.Read(buffer)
		if c.window.Acquire(ctx, int64(count)) != nil {
			return
		}
		if c.conn.Send(runtime.SessionMessage{Kind: runtime.SessionInput, Offset: offset, Data: buffer[:count]}) != nil {
			return
		}
		offset += uint64(count)
		if readErr != nil {
			_ = c.conn.Send(runtime.SessionMessage{Kind: runtime.SessionCloseInput})
			return
		}
	}
}
