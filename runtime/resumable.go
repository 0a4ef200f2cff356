package runtime

import (
	"context"
	"errors"
	"time"
)

// Errors of ResumableSessions.
var (
	ErrNoSession = errors.New("no such session")
	// ErrNoInput is for a unit that was started without input, or whose input has been closed.
	ErrNoInput         = errors.New("the unit takes no input")
	ErrTooManySessions = errors.New("there are too many sessions")
)

// ResumableSessions is a runtime whose sessions can outlive its process. Such a
// session keeps its own place in each stream, so that its client can join it
// again through another daemon, and every byte arrives once.
type ResumableSessions interface {
	// CreateSession makes a session in a running unit, unless that has one of the
	// name. Nothing runs before the first join, so the call is safe to repeat until then.
	CreateSession(ctx context.Context, id ID, session Session) error
	// JoinSession connects to a session. The first message is a Leave, or a Join, which takes it over from any earlier connection.
	JoinSession(ctx context.Context, name string) (SessionConn, error)
}

// Session describes an exec, or one client's input to the unit's own process.
type Session struct {
	// Name is unique on the node.
	Name string
	// Exec is as in Sessions.Exec. If it is nil, the session's input is the unit's.
	Exec            *Launch
	Stdin, Terminal bool
	Size            TerminalSize
	// ResumeTimeout is how long it lasts without a connection.
	ResumeTimeout time.Duration
	// Timeout, if set, is how long its command may run.
	Timeout time.Duration
}

// SessionConn is a connection to a session. Closing it leaves the session waiting for another.
type SessionConn interface {
	// Send may be called from several goroutines.
	Send(SessionMessage) error
	Receive() (SessionMessage, error)
	Close() error
}

// SessionWindow is how many bytes of input may be on their way without an
// acknowledgement. A session holds as much output before its command has to wait.
const SessionWindow = 1 << 20

// SessionMessage passes between a session and its client.
type SessionMessage struct {
	Kind SessionMessageKind
	// Offset counts the bytes of input, or those of both output streams together.
	Offset   uint64
	Data     []byte
	Size     TerminalSize
	ExitCode int
}

// SessionMessageKind says what a message is. A running session may be an earlier
// version's, so the numbers never change, and both ends skip a kind that they do not know.
type SessionMessageKind uint8

// What a client sends.
const (
	// SessionJoin asks for the output from Offset on. The first also starts the command.
	SessionJoin SessionMessageKind = 1
	// SessionInput has the Data at Offset. What the session has had before is skipped.
	SessionInput SessionMessageKind = 2
	// SessionCloseInput ends the input, once all that came before is delivered.
	SessionCloseInput SessionMessageKind = 3
	SessionResize     SessionMessageKind = 4
	// SessionOutputAck says that the output before Offset is no longer needed.
	SessionOutputAck SessionMessageKind = 5
	// SessionLeave ends the session, and kills its command if that still runs.
	SessionLeave SessionMessageKind = 6
)

// What a session sends. Each of the last three is the end of it.
const (
	SessionStdout SessionMessageKind = 32
	SessionStderr SessionMessageKind = 33
	// SessionInputAck says that the input before Offset is in the process's pipe or terminal.
	SessionInputAck SessionMessageKind = 34
	// SessionExit has the ExitCode. A session without a command sends it when its input has ended.
	SessionExit SessionMessageKind = 35
	// SessionRefused says in Data why the command cannot be run, or what is wrong with a message.
	SessionRefused SessionMessageKind = 36
	// SessionTimedOut says that the command was killed at its Timeout.
	SessionTimedOut SessionMessageKind = 37
)
