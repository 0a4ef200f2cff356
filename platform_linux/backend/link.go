//go:build linux

package backend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/console"
	"tasklet/runtime"
	"tasklet/runtime/keeper"
)

const (
	// openPatience is how long the daemon's start waits for a silent keeper.
	openPatience = 5 * time.Second
	pingInterval = 2 * time.Second
	// wakeAfter is the silence after which the keeper is sent SIGCONT.
	wakeAfter      = 500 * time.Millisecond
	upgradeTimeout = 30 * time.Second
	reconnectPause = 200 * time.Millisecond
)

// link keeps a keeper running, at our version, and stays connected to it.
type link struct {
	starter keeperStarter
	hint    func(runtime.ID)
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	current *peer
	// changed is closed when current is replaced.
	changed chan struct{}
}

// peer is a connected keeper.
type peer struct {
	*keeper.Client
	pid     int
	process *os.Process
}

func newLink(starter keeperStarter, hint func(runtime.ID)) *link {
	return &link{starter: starter, hint: hint, stopped: make(chan struct{}), changed: make(chan struct{})}
}

// open fails if no keeper can be started, but not if one is only slow: units
// can be listed and killed without it.
func (l *link) open(ctx context.Context) error {
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	first := make(chan error, 1)
	go l.maintain(ctx, first)
	select {
	case err := <-first:
		return err
	case <-time.After(openPatience):
		slog.Warn("the keeper does not answer yet")
		return nil
	}
}

func (l *link) close() {
	l.stop()
	<-l.stopped
}

func (l *link) maintain(ctx context.Context, first chan<- error) {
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
			sleep(ctx, reconnectPause)
			continue
		}
		l.set(p)
		if first == nil || time.Since(began) >= openPatience {
			l.hint("") // outcomes may have been missed
		}
		for err == nil {
			select {
			case <-p.Done():
			case <-ctx.Done():
			case <-time.After(pingInterval):
			}
			_, err = p.ping(ctx)
		}
		l.set(nil)
		p.close()
		if ctx.Err() == nil {
			slog.Warn("lost the keeper; reconnecting", "pid", p.pid)
		}
	}
}

func (l *link) set(p *peer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = p
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *link) peer(ctx context.Context) (*peer, error) {
	for {
		l.mu.Lock()
		p, changed := l.current, l.changed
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
			return nil, fmt.Errorf("no keeper is running (see %s): %w", l.starter.log, ctx.Err())
		}
	}
}

func (l *link) client(ctx context.Context) (*keeper.Client, error) {
	p, err := l.peer(ctx)
	if err != nil {
		return nil, err
	}
	return p.Client, nil
}

// do repeats use until one keeper has seen it through.
func (l *link) do(ctx context.Context, use func(*peer) error) error {
	for {
		p, err := l.peer(ctx)
		if err != nil {
			return err
		}
		if err := use(p); !errors.Is(err, keeper.ErrDisconnected) {
			return err
		}
	}
}

// terminate ends the link and then the keeper.
func (l *link) terminate(ctx context.Context) error {
	p, err := l.peer(ctx)
	if err != nil {
		return err
	}
	process, err := os.FindProcess(p.pid)
	if err != nil {
		return err
	}
	l.close()
	if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	_, _ = os.Remove(l.starter.boot.Socket), os.Remove(console.Address(l.starter.boot.Socket).Name)
	for ; ctx.Err() == nil; sleep(ctx, time.Millisecond) {
		if lock, err := l.starter.vacancy(); err != nil {
			return err
		} else if lock != nil {
			return errors.Join(lock.Close(), process.Release())
		}
	}
	return ctx.Err()
}

func (l *link) connect(ctx context.Context) (*peer, error) {
	started, upgraded := false, false
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(pause+time.Millisecond, reconnectPause) {
		p, version, err := l.dial(ctx)
		switch {
		case err != nil:
			if started, err = l.startIfAbsent(ctx, started); err != nil {
				return nil, err
			}
			sleep(ctx, pause)
			continue
		case !upgraded && !p.runs(l.starter.program):
			upgraded = true
			if err := p.upgrade(ctx, l.starter.program); err != nil {
				slog.Warn("the keeper stays at its version", "error", err)
			}
			p.close()
			continue
		case version != keeper.ProtocolVersion:
			p.close()
			return nil, fmt.Errorf("the keeper speaks protocol %d, not %d; install taskletd and %s from one release",
				version, keeper.ProtocolVersion, l.starter.program)
		}
		return p, nil
	}
	return nil, ctx.Err()
}

func (l *link) startIfAbsent(ctx context.Context, startedBefore bool) (started bool, err error) {
	lock, err := l.starter.vacancy()
	if lock == nil {
		return startedBefore, err
	}
	defer lock.Close()
	if startedBefore {
		return true, fmt.Errorf("%s exited as soon as it started; see %s", l.starter.program, l.starter.log)
	}
	return true, l.starter.start(ctx, lock)
}

func (l *link) dial(ctx context.Context) (p *peer, version int, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: l.starter.boot.Socket})
	if err != nil {
		return nil, 0, err
	}
	process, err := peerProcess(conn)
	if err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	p = &peer{Client: keeper.NewClient(conn, l.hint), pid: process.Pid, process: process}
	if version, err = p.ping(ctx); err != nil {
		p.close()
	}
	return p, version, err
}

func peerProcess(conn *net.UnixConn) (*os.Process, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var cred *unix.Ucred
	if err := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return nil, err
	}
	switch {
	case err != nil:
		return nil, err
	case int(cred.Uid) != os.Geteuid() || cred.Pid == 0:
		return nil, errors.New("the keeper's socket belongs to another user or PID namespace")
	}
	return os.FindProcess(int(cred.Pid))
}

// ping wakes a keeper that has been stopped: no task can start or end without it.
func (p *peer) ping(ctx context.Context) (version int, err error) {
	for ctx.Err() == nil {
		waiting, cancel := context.WithTimeout(ctx, wakeAfter)
		version, err = p.Hello(waiting)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return version, err
		}
		_ = p.process.Signal(unix.SIGCONT)
	}
	return 0, ctx.Err()
}

// runs is also true if that cannot be told.
func (p *peer) runs(program string) bool {
	running, err1 := os.Stat("/proc/" + strconv.Itoa(p.pid) + "/exe")
	installed, err2 := os.Stat(program)
	return err1 != nil || err2 != nil || os.SameFile(running, installed)
}

// upgrade tries the program first, since the keeper cannot come back from a bad one.
func (p *peer) upgrade(ctx context.Context, program string) error {
	ctx, cancel := context.WithTimeout(ctx, upgradeTimeout)
	defer cancel()
	if err := exec.CommandContext(ctx, program, "--version").Run(); err != nil {
		return fmt.Errorf("%s does not run: %w", program, err)
	}
	return p.Upgrade(ctx, program)
}

func (p *peer) close() {
	p.Close()
	_ = p.process.Release()
}

func sleep(ctx context.Context, span time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(span):
	}
}
