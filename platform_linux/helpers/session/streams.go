//go:build linux

package session

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/tty"
	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
)

// drainTimeout is how long output is waited for after an exit, since a process
// that was left behind can hold a pipe or a terminal open.
const drainTimeout = 200 * time.Millisecond

// streams is both ends of a command's standard streams.
type streams struct {
	// theirs has the command's three, until it has started.
	theirs [3]*os.File
	// input is nil if the command takes none. With a terminal, it and the one output are its master.
	input    *os.File
	outputs  map[runtime.SessionMessageKind]*os.File
	terminal bool

	copying, discarding sync.WaitGroup
	// endedOutputs counts those that have been read to their end.
	endedOutputs atomic.Int64
}

// open makes the pipes that the plan asks for, or a terminal. In a container the OCI runtime makes that.
func (e *streams) open(plan sessionapi.Plan) (err error) {
	if plan.Terminal && plan.Host != nil {
		return e.openTerminal(plan.Size)
	}
	// Our own streams are /dev/null.
	e.theirs = [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	e.outputs = map[runtime.SessionMessageKind]*os.File{}
	if plan.Terminal {
		return nil
	}
	if plan.Stdin {
		e.theirs[0], e.input, err = openPipe()
	}
	if plan.Stdout && err == nil {
		e.outputs[runtime.SessionStdout], e.theirs[1], err = openPipe()
	}
	if plan.Stderr && err == nil {
		e.outputs[runtime.SessionStderr], e.theirs[2], err = openPipe()
	}
	return err
}

// openPipe makes one that /dev/stdout and its kin can open again, as any user.
func openPipe() (read, write *os.File, err error) {
	if read, write, err = os.Pipe(); err == nil {
		_ = read.Chmod(0o666)
	}
	return read, write, err
}

func (e *streams) openTerminal(size runtime.TerminalSize) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	e.theirs = [3]*os.File{slave, slave, slave}
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	e.useTerminal(fd)
	tty.Resize(e.input, size)
	return nil
}

// useTerminal takes over the descriptor of a master.
func (e *streams) useTerminal(fd int) {
	_ = unix.SetNonblock(fd, true) // Only then does it take deadlines.
	e.input = os.NewFile(uintptr(fd), "terminal")
	e.outputs = map[runtime.SessionMessageKind]*os.File{runtime.SessionStdout: e.input}
	e.terminal = true
}

// descriptors are the command's. Fd puts a file in blocking mode, as a program expects its streams.
func (e *streams) descriptors() []uintptr {
	return []uintptr{e.theirs[0].Fd(), e.theirs[1].Fd(), e.theirs[2].Fd()}
}

// connect joins the streams of a command that has started to the session.
func (e *streams) connect(s *session) {
	for _, file := range e.theirs {
		if file.Fd() > uintptr(unix.Stderr) {
			_ = file.Close()
		}
	}
	if e.terminal {
		go runtime.Streams{Resize: s.sizes}.FollowResizes(s.left.Done(), func(size runtime.TerminalSize) { tty.Resize(e.input, size) })
	}
	if e.input != nil {
		go func() {
			// If the command closes its input, the rest is never acknowledged, and so the client stops reading.
			_ = s.feed(e.input)
			if !e.terminal {
				_ = e.input.Close()
			}
		}()
	}
	for kind, from := range e.outputs {
		e.copying.Go(func() {
			if copyOutput(outputWriter{s, kind}, from) {
				e.endedOutputs.Add(1)
			}
		})
	}
}

// drain returns when the session has all that the command wrote before it exited.
func (e *streams) drain() {
	for _, from := range e.outputs {
		_ = from.SetReadDeadline(time.Now().Add(drainTimeout))
	}
	e.copying.Wait()
	if e.input != nil {
		_ = e.input.Close() // A terminal hangs up.
	}
	// A process that was left behind, such as a hook's helper, would die of SIGPIPE at its next line.
	for _, from := range e.outputs {
		_ = from.SetReadDeadline(time.Time{})
		e.discarding.Go(func() { _, _ = io.Copy(io.Discard, from) })
	}
}

// ended reports whether no process can write to the command's pipes any more.
func (e *streams) ended() bool { return int(e.endedOutputs.Load()) == len(e.outputs) }

// close is for streams that have ended.
func (e *streams) close() {
	for _, from := range e.outputs {
		_ = from.Close()
	}
}

// awaitLeftovers returns once no process can write to the command's pipes, as when the unit has ended.
func (e *streams) awaitLeftovers(ctx context.Context) {
	closed := make(chan struct{})
	go func() {
		e.discarding.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}

// copyOutput copies until the end or the deadline. What the process wrote before it
// exited is passed on even then, however slow the client is.
func copyOutput(to io.Writer, from *os.File) (ended bool) {
	_, err := io.Copy(to, from)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		copyBuffered(to, from)
	}
	return err == nil
}

func copyBuffered(to io.Writer, from *os.File) {
	raw, err := from.SyscallConn()
	if err != nil {
		return
	}
	const mostBuffered = 1 << 20
	buffer := make([]byte, pipeBytes)
	var n int
	for total := 0; total < mostBuffered; total += n {
		if raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) }) != nil || n <= 0 {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
