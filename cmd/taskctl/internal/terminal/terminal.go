// Package terminal connects taskctl's standard streams to a process on the node, for run, exec and
// attach. It may put the user's terminal in raw mode, and restores it before it returns.
package terminal

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// ErrDetached is the cause of a session's end when the user types the keys for that.
var ErrDetached = errors.New("detached")

// Options say what a session needs.
type Options struct {
	// Stdin passes input on. Remote is true if the process has a terminal.
	Stdin, Remote bool
	// Detachable lets Ctrl-P Ctrl-Q end the session.
	Detachable bool
}

// Size is that of standard output or input; if neither is a terminal, the classic one.
func Size() *pb.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return &pb.TerminalSize{Width: uint32(width), Height: uint32(height)}
		}
	}
	return &pb.TerminalSize{Width: 80, Height: 24}
}

// EndingSignals are those that end taskctl unless it catches them. Under nohup a hang-up is not one.
func EndingSignals() []os.Signal {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// Run runs a session on the standard streams. If both ends have a terminal,
// every key goes to the process, Ctrl-C too.
func Run(ctx context.Context, options Options, session func(context.Context, client.Streams) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	streams := client.Streams{Stdout: os.Stdout, Stderr: os.Stderr}
	if options.Stdin {
		streams.Stdin = os.Stdin
	}
	if options.Remote {
		streams.Resize = watchSize(ctx)
	}
	if fd := int(os.Stdin.Fd()); options.Stdin && options.Remote && term.IsTerminal(fd) {
		var stop context.CancelFunc
		// A signal that ended taskctl would leave the terminal raw, so it ends only the session.
		ctx, stop = signal.NotifyContext(ctx, EndingSignals()...)
		defer stop()
		state, err := term.MakeRaw(fd)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(fd, state) }()
		if options.Detachable {
			streams.Stdin = watchKeys(os.Stdin, func() { end(ErrDetached) })
		}
	}
	err := session(ctx, streams)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// watchSize polls, since Windows has no signal for a change.
func watchSize(ctx context.Context) <-chan *pb.TerminalSize {
	sizes := make(chan *pb.TerminalSize)
	go func() {
		var last *pb.TerminalSize
		for tick := time.Tick(200 * time.Millisecond); ; {
			size := Size()
			changed := sizes
			if size.GetWidth() == last.GetWidth() && size.GetHeight() == last.GetHeight() {
				changed = nil // A nil channel is never ready, so nothing is sent.
			}
			select {
			case changed <- size:
				last = size
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	}()
	return sizes
}

const (
	ctrlP = 0x10
	ctrlQ = 0x11
)

// watchKeys holds back a Ctrl-P until the next key shows what it was for. After
// detach the input neither goes on nor ends, so that the task's stays open.
func watchKeys(keys io.Reader, detach func()) io.Reader {
	passed, pass := io.Pipe()
	go func() {
		buffer := make([]byte, 4096)
		held := false
		for {
			count, err := keys.Read(buffer)
			var out []byte
			for _, key := range buffer[:count] {
				if held && key == ctrlQ {
					_, _ = pass.Write(out)
					detach()
					return
				} else if held {
					out = append(out, ctrlP)
				}
				held = key == ctrlP
				if !held {
					out = append(out, key)
				}
			}
			_, _ = pass.Write(out)
			if err != nil {
				pass.CloseWithError(err)
				return
			}
		}
	}()
	return passed
}
