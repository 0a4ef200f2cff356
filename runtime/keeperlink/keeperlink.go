// Package keeperlink keeps a keeper running and stays connected to it. It runs in
// taskletd, and starts, wakes, upgrades and ends the keeper through a platform's Control.
package keeperlink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/wait"
)

const (
	// openTimeout is how long the daemon's start waits for a silent keeper.
	openTimeout  = 5 * time.Second
	pingInterval = 2 * time.Second
	// wakeAfter is the silence after which the keeper is woken.
	wakeAfter      = 500 * time.Millisecond
	upgradeTimeout = 30 * time.Second
	reconnectPause = 200 * time.Millisecond
)

// Control is how an OS starts and reaches the keeper of one instance.
type Control interface {
	Dial(ctx context.Context) (conn io.ReadWriteCloser, pid int, err error)
	// Absent reports whether there is no keeper, not even one that is starting.
	Absent() (bool, error)
	Start(ctx context.Context) error
	// Current reports whether a keeper runs Program, or that cannot be told.
	Current(pid int) bool
	// Wake resumes a keeper that has been stopped.
	Wake(keeper *os.Process)
	Program() string
	// TryProgram has Program print its version.
	TryProgram(ctx context.Context) error
	Log() string
}

// Link keeps a keeper running, at our version, and stays connected to it.
type Link struct {
	control Control
	hint    func(runtime.ID)
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	current *Peer
	// changed is closed when current is replaced.
	changed chan struct{}
}

// Peer is a connected keeper.
type Peer struct {
	*keeperapi.Client
	PID     int
	process *os.Process
}

// NewLink calls hint for each outcome, and with no ID when some may have been missed.
func NewLink(control Control, hint func(runtime.ID)) *Link {
	return &Link{control: control, hint: hint, stopped: make(chan struct{}), changed: make(chan struct{})}
}

// Open fails if no keeper can be started, but not if one is only slow: units
// can be listed and killed without it.
func (l *Link) Open(ctx context.Context) error {
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	first := make(chan error, 1)
	go l.maintain(ctx, first)
	select {
	case err := <-first:
		return err
	case <-time.After(openTimeout):
		slog.Warn("the keeper does not answer yet")
		return nil
	}
}

// Close leaves the keeper running.
func (l *Link) Close() {
	l.stop()
	<-l.stopped
}

func (l *Link) maintain(ctx context.Context, first chan<- error) {
	defer close(l.stopped)
	for began := time.Now(); ctx.Err() == nil; first = nil {
		p, err := l.connect(ctx)
		if first != nil {
			first <- err
		}
		if err != nil {
			if first == nil && ctx.Err() == nil {
				slog.Error("no keeper", "error", err)
			}
			wait.Sleep(ctx, reconnectPause)
			continue
		}
		l.set(p)
		if first == nil || time.Since(began) >= openTimeout {
			l.hint("") // outcomes may have been missed
		}
		for err == nil {
			select {
			case <-p.Done():
			case <-ctx.Done():
			case <-time.After(pingInterval):
			}
			_, err = l.ping(ctx, p)
		}
		l.set(nil)
		p.close()
		if ctx.Err() == nil {
			slog.Warn("lost the keeper; reconnecting", "pid", p.PID)
		}
	}
}

func (l *Link) set(p *Peer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = p
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Link) peer(ctx context.Context) (*Peer, error) {
	for {
		l.mu.Lock()
		p := l.current
		changed := l.changed
		l.mu.Unlock()
		if p != nil {
			select {
			case <-p.Done():
			default:
				return p, nil
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("no keeper is running (see %s): %w", l.control.Log(), ctx.Err())
		}
	}
}

// Client waits until there is a keeper.
func (l *Link) Client(ctx context.Context) (*keeperapi.Client, error) {
	p, err := l.peer(ctx)
	if err != nil {
		return nil, err
	}
	return p.Client, nil
}

// Do repeats use until one keeper has seen it through.
func (l *Link) Do(ctx context.Context, use func(*Peer) error) error {
	for {
		p, err := l.peer(ctx)
		if err != nil {
			return err
		}
		if err := use(p); !errors.Is(err, keeperapi.ErrDisconnected) {
			return err
		}
	}
}

// Abort ends a unit for the reason given, unless it has started.
func (l *Link) Abort(ctx context.Context, id runtime.ID, reason string) error {
	return l.Do(ctx, func(p *Peer) error { return p.Abort(ctx, id, reason) })
}

// Adopt makes sure that the keeper watches a unit, and waits for a launch under way.
func (l *Link) Adopt(ctx context.Context, id runtime.ID) error {
	return l.Do(ctx, func(p *Peer) error { return p.Adopt(ctx, id) })
}

// Terminate ends the link and then the keeper.
func (l *Link) Terminate(ctx context.Context) error {
	p, err := l.peer(ctx)
	if err != nil {
		return err
	}
	process, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	l.Close()
	if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	for ; ctx.Err() == nil; wait.Sleep(ctx, time.Millisecond) {
		if absent, err := l.control.Absent(); absent || err != nil {
			return errors.Join(err, process.Release())
		}
	}
	return ctx.Err()
}

func (l *Link) connect(ctx context.Context) (*Peer, error) {
	started := false
	upgraded := false
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(pause+time.Millisecond, reconnectPause) {
		p, version, err := l.dial(ctx)
		switch {
		case err != nil:
			if started, err = l.startIfAbsent(ctx, started); err != nil {
				return nil, err
			}
			wait.Sleep(ctx, pause)
			continue
		case !upgraded && !l.control.Current(p.PID):
			upgraded = true
			if err := p.upgrade(ctx, l.control); err != nil {
				slog.Warn("the keeper stays at its version", "error", err)
			}
			p.close()
			continue
		case version != keeperapi.ProtocolVersion:
			p.close()
			return nil, fmt.Errorf("the keeper speaks protocol %d, not %d; install taskletd and %s from one release",
				version, keeperapi.ProtocolVersion, l.control.Program())
		}
		return p, nil
	}
	return nil, ctx.Err()
}

func (l *Link) startIfAbsent(ctx context.Context, startedBefore bool) (started bool, err error) {
	if absent, err := l.control.Absent(); !absent {
		return startedBefore, err
	} else if startedBefore {
		return true, fmt.Errorf("%s exited as soon as it started; see %s", l.control.Program(), l.control.Log())
	}
	return true, l.control.Start(ctx)
}

func (l *Link) dial(ctx context.Context) (p *Peer, version int, err error) {
	conn, pid, err := l.control.Dial(ctx)
	if err != nil {
		return nil, 0, err
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	p = &Peer{Client: keeperapi.NewClient(conn, l.hint), PID: pid, process: process}
	if version, err = l.ping(ctx, p); err != nil {
		p.close()
	}
	return p, version, err
}

// ping wakes a keeper that has been stopped: no task can start or end without it.
func (l *Link) ping(ctx context.Context, p *Peer) (version int, err error) {
	for ctx.Err() == nil {
		waiting, cancel := context.WithTimeout(ctx, wakeAfter)
		version, err = p.Hello(waiting)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return version, err
		}
		l.control.Wake(p.process)
	}
	return 0, ctx.Err()
}

// upgrade tries the program first, since the keeper cannot come back from a bad one.
func (p *Peer) upgrade(ctx context.Context, control Control) error {
	ctx, cancel := context.WithTimeout(ctx, upgradeTimeout)
	defer cancel()
	if err := control.TryProgram(ctx); err != nil {
		return fmt.Errorf("%s does not run: %w", control.Program(), err)
	}
	return p.Upgrade(ctx, control.Program())
}

func (p *Peer) close() {
	p.Close()
	_ = p.process.Release()
}
