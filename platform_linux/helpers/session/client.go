//go:build linux

package session

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
)

// session is what passes between the client and the process, and how far each has got.
type session struct {
	// mounts is the helper's, and outlasts the session.
	mounts *runtimeMounts

	hasCommand    bool
	reusable      bool
	resumeTimeout time.Duration
	// joined is closed when the first client joins, and exited when the command has exited.
	joined, exited chan struct{}
	// left ends when the session is to end, and killed, which is its child, when the command is.
	left, killed context.Context
	leave, kill  context.CancelFunc
	// sizes has the terminal's newest size, until that is applied.
	sizes chan runtime.TerminalSize

	// mu guards the rest. changed is broadcast after each change, and when killed ends.
	mu      sync.Mutex
	changed *sync.Cond
	// conns says of each connection whether it has joined. client is the one that joined last, unless it has broken.
	conns  map[*sessionapi.Conn]bool
	client *sessionapi.Conn
	// expiry runs while there is no client.
	expiry *time.Timer
	input  inputBuffer
	output outputBuffer
	// last is sent after all the output. It is nil while the command runs.
	last *runtime.SessionMessage
}

func newSession(ctx context.Context, plan sessionapi.Plan) *session {
	s := &session{
		hasCommand:    plan.Host != nil || plan.Container != nil,
		reusable:      plan.Reusable,
		resumeTimeout: plan.ResumeTimeout,
		joined:        make(chan struct{}),
		exited:        make(chan struct{}),
		sizes:         make(chan runtime.TerminalSize, 1),
		conns:         map[*sessionapi.Conn]bool{},
	}
	s.changed = sync.NewCond(&s.mu)
	s.left, s.leave = context.WithCancel(ctx)
	s.killed, s.kill = context.WithCancel(s.left)
	for _, ctx := range []context.Context{s.left, s.killed} {
		context.AfterFunc(ctx, func() { s.change(func() {}) })
	}
	return s
}

func (s *session) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// awaitClient ends the session unless a client joins in time.
func (s *session) awaitClient() { s.expiry = time.AfterFunc(s.resumeTimeout, s.leave) }

// serve reads a connection until it ends. It never waits for the process, so that
// an acknowledgement or a kill is not held up behind input that nobody reads.
func (s *session) serve(conn *sessionapi.Conn) {
	s.change(func() { s.conns[conn] = false })
	for {
		message, err := conn.Receive()
		if err != nil {
			break
		}
		if message.Kind == sessionapi.Ping {
			_ = conn.Send(message)
			continue
		}
		s.change(func() { err = s.handle(conn, message) })
		if err != nil {
			_ = conn.Send(refusal(err))
		}
		if message.Kind == runtime.SessionLeave && s.reusable {
			return // What comes next on this connection is the next session's.
		}
	}
	_ = conn.Close()
	s.change(func() {
		delete(s.conns, conn)
		// A session that cannot be resumed also ends if its daemon dies before the join.
		if s.client == conn || s.resumeTimeout == 0 {
			s.client = nil
			s.awaitClient()
		}
	})
}

// handle is called with mu held.
func (s *session) handle(conn *sessionapi.Conn, message runtime.SessionMessage) error {
	switch {
	case message.Kind == runtime.SessionJoin:
		return s.join(conn, message.Offset)
	case message.Kind == sessionapi.Watch:
		go func() {
			<-s.exited
			_ = conn.Close()
		}()
		return nil
	case message.Kind == sessionapi.UnitEnded:
		s.kill()
		if hasResult := s.hasCommand && s.wasJoined(); s.client == nil && !hasResult {
			s.leave()
		}
		return nil
	case s.conns[conn] && s.client != conn:
		return nil // It has been replaced, and the loss of it must not end the session.
	}
	switch message.Kind {
	case runtime.SessionInput:
		return s.input.add(message.Offset, message.Data)
	case runtime.SessionCloseInput:
		s.input.closed = true
	case runtime.SessionOutputAck:
		return s.output.acknowledge(message.Offset)
	case runtime.SessionResize:
		select {
		case <-s.sizes:
		default:
		}
		s.sizes <- message.Size
	case runtime.SessionLeave:
		s.leave()
	default:
	}
	return nil
}

// join is called with mu held.
func (s *session) join(conn *sessionapi.Conn, offset uint64) error {
	if err := s.output.resumeAt(offset); err != nil {
		return err
	}
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if s.client != nil {
		_ = s.client.Close()
	}
	s.client = conn
	s.conns[conn] = true
	if !s.wasJoined() {
		close(s.joined)
	}
	go s.send(conn, progress{output: offset})
	return nil
}

func (s *session) wasJoined() bool {
	select {
	case <-s.joined:
		return true
	default:
		return false
	}
}

// progress is how far one connection has been told of each stream.
type progress struct{ input, output uint64 }

// send tells a client all that it has yet to hear, for as long as it is the client.
func (s *session) send(conn *sessionapi.Conn, told progress) {
	for {
		message, more := s.next(conn, &told)
		if message.Kind == 0 || conn.Send(message) != nil || !more {
			return
		}
	}
}

// next waits for a message to send. It gives none once conn is no longer the client.
func (s *session) next(conn *sessionapi.Conn, told *progress) (message runtime.SessionMessage, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.client == conn; s.changed.Wait() {
		if told.input < s.input.delivered {
			told.input = s.input.delivered
			return runtime.SessionMessage{Kind: runtime.SessionInputAck, Offset: told.input}, true
		}
		if piece, found := s.output.at(told.output); found {
			told.output = endOf(piece)
			return piece, true
		}
		if s.last != nil {
			return *s.last, false
		}
	}
	return message, false
}

func (s *session) finish(last runtime.SessionMessage) {
	s.change(func() { s.last = &last })
}

// hangUp tells the daemon that the session is over, and so that whatever had to be killed is dead.
func (s *session) hangUp() {
	s.change(func() {
		for conn := range s.conns {
			_ = conn.Close()
		}
	})
}

// feed writes the input to the process, until the input is closed or the command killed.
func (s *session) feed(to io.Writer) error {
	for {
		data := s.nextInput()
		if len(data) == 0 {
			return nil
		}
		count, err := to.Write(data)
		s.change(func() { s.input.advance(count) })
		if err != nil {
			return err
		}
	}
}

func (s *session) nextInput() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.input.waiting) == 0 && !s.input.closed && s.killed.Err() == nil {
		s.changed.Wait()
	}
	return s.input.waiting[:min(len(s.input.waiting), pipeBytes)]
}

// outputWriter adds to one of the session's output streams. It waits while the client is too far behind.
type outputWriter struct {
	session *session
	kind    runtime.SessionMessageKind
}

func (w outputWriter) Write(data []byte) (int, error) {
	s := w.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.output.full() {
		if err := s.left.Err(); err != nil {
			return 0, err
		}
		s.changed.Wait()
	}
	s.output.add(w.kind, slices.Clone(data))
	s.changed.Broadcast()
	return len(data), nil
}
