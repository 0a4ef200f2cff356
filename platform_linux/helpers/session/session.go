//go:build linux

// Package session is the helper that holds one session. taskletd starts it as
// tasklet-exec, to be the parent of an exec, or as tasklet-input, to pass one
// client's input on to a unit.
//
// It has the session's pipes or terminal, its place in each stream and its exit code,
// so the death of the daemon or the keeper costs none of them. And it kills an exec
// whose client or time has gone, which a daemon that is down could not.
//
// It stays outside the unit, and signals only what its own command has started.
package session

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
)

// Main returns when its last session is over.
func Main() error {
	_ = cgroup.Write("/proc/self", "comm", os.Args[0])
	_ = proc.KeepOnly(sessionapi.DaemonFD, sessionapi.ListenerFD, sessionapi.InputFD)
	proc.IgnoreNoSignal()
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGHUP, unix.SIGINT)
	defer stop()

	daemon, err := sessionapi.ConnOf(os.NewFile(sessionapi.DaemonFD, "daemon"))
	if err != nil {
		return err
	}
	var mounts runtimeMounts
	for {
		stopWatching := context.AfterFunc(ctx, func() { _ = daemon.Close() })
		plan, err := receivePlan(daemon)
		if stopWatching(); err != nil {
			return err
		}
		if again, err := hold(ctx, daemon, plan, &mounts); !again {
			return err
		}
	}
}

// hold holds one session to its end, and reports whether the daemon may send another plan.
func hold(ctx context.Context, daemon *sessionapi.Conn, plan sessionapi.Plan, mounts *runtimeMounts) (again bool, err error) {
	s := newSession(ctx, plan)
	s.mounts = mounts
	stopListening := func() {}
	if plan.Socket == "" {
		go s.serve(daemon)
	} else {
		_ = daemon.Close()
		if stopListening, err = s.listen(plan.Socket); err != nil {
			return false, err
		}
	}

	var ends streams
	select {
	case <-s.joined:
		s.finish(s.run(plan, &ends))
	case <-s.left.Done():
	}
	<-s.left.Done()
	stopListening()
	// Whatever a command has left behind must stay apart from the next command, or it would be killed with that.
	if plan.Reusable && ctx.Err() == nil && ends.ended() && childless() {
		ends.close()
		return daemon.Send(runtime.SessionMessage{Kind: sessionapi.Idle}) == nil, nil
	}
	s.hangUp()
	ends.awaitLeftovers(ctx)
	return false, nil
}

func receivePlan(daemon *sessionapi.Conn) (plan sessionapi.Plan, err error) {
	message, err := daemon.Receive()
	if err != nil {
		return plan, err
	}
	err = json.Unmarshal(message.Data, &plan)
	return plan, err
}

// listen serves the daemons that connect from now on.
func (s *session) listen(path string) (stop func(), err error) {
	inherited := os.NewFile(sessionapi.ListenerFD, "listener")
	defer inherited.Close()
	listener, err := net.FileListener(inherited)
	if err != nil {
		return nil, err
	}
	s.awaitClient()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				s.leave()
				return
			}
			go s.serve(&sessionapi.Conn{Conn: conn})
		}
	}()
	return func() {
		_ = os.Remove(path)
		_ = listener.Close()
	}, nil
}

// run carries the plan out, and returns the session's last message.
func (s *session) run(plan sessionapi.Plan, ends *streams) runtime.SessionMessage {
	if !s.hasCommand {
		return s.feedUnit()
	}
	ctx := s.killed
	if plan.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, plan.Timeout)
		defer cancel()
	}
	if ctx.Err() != nil {
		return refusal(runtime.ErrNotRunning)
	}
	code, err := s.exec(ctx, plan, ends)
	switch {
	case err == nil:
		return runtime.SessionMessage{Kind: runtime.SessionExit, ExitCode: code}
	case errors.Is(err, context.DeadlineExceeded):
		return runtime.SessionMessage{Kind: runtime.SessionTimedOut}
	case errors.Is(err, context.Canceled):
		return runtime.SessionMessage{Kind: runtime.SessionExit, ExitCode: signalBase + int(unix.SIGKILL)}
	default:
		return refusal(err)
	}
}

// feedUnit passes the input on to the unit's own pipe or terminal. It closes only
// its copy of that, so the unit's input stays open.
func (s *session) feedUnit() runtime.SessionMessage {
	input := os.NewFile(sessionapi.InputFD, "input")
	defer input.Close()
	defer context.AfterFunc(s.killed, func() { _ = input.Close() })()
	// A write fails only if the unit has no use for more: its terminal has closed, or it has ended.
	_ = s.feed(input)
	return runtime.SessionMessage{Kind: runtime.SessionExit}
}

func refusal(err error) runtime.SessionMessage {
	return runtime.SessionMessage{Kind: runtime.SessionRefused, Data: []byte(err.Error())}
}
