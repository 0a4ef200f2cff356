package runtime

import (
	"context"
	"io"
	"net"
	"net/netip"
)

// Sessions reach into a running unit, with an image or without. Each gives
// ErrNotRunning for any other.
type Sessions interface {
	// SignalName gives the usual name of a signal as a user wrote it, or refuses it.
	SignalName(text string) (string, error)
	// Signal sends the signal of that SignalName to the main process, or to all.
	// If the main process is a shell with no trap for it, the programs that the shell runs get it.
	Signal(ctx context.Context, id ID, name string, all bool) error
	// Exec runs another process as the unit's own would, and returns its exit
	// code. It takes the command and Env from launch; and, for a unit without an
	// image, the user, sandbox and group, which must be the unit's. A command that
	// cannot be run is ErrRefused. When ctx ends, the process and its descendants
	// are killed; if ctx has a deadline, the caller's death does not spare them.
	Exec(ctx context.Context, id ID, launch Launch, streams Streams) (int, error)
	// Attach connects to a unit's Console until the unit, the input or ctx ends.
	// With last, the end of streams.In ends the unit's input for good.
	Attach(ctx context.Context, id ID, streams Streams, last bool) error
	// Connect opens a TCP connection as the unit's main process would: from its
	// network, and as its user.
	Connect(ctx context.Context, id ID, to netip.AddrPort) (net.Conn, error)
}

// Streams are a client's end of a session. Those that it does not want are nil.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
	Terminal bool
	// Size is the terminal's at first, if it is known.
	Size   TerminalSize
	Resize <-chan TerminalSize
	// Attached, if set, is called once an Attach misses no more output.
	Attached func()
}

// FollowResizes calls resize with each new size, until Resize or over is closed.
func (s Streams) FollowResizes(over <-chan struct{}, resize func(TerminalSize)) {
	for {
		select {
		case size, open := <-s.Resize:
			if !open {
				return
			}
			resize(size)
		case <-over:
			return
		}
	}
}

// TerminalSize is in characters.
type TerminalSize struct{ Width, Height uint16 }
