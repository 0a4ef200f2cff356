//go:build linux

package backend

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"tasklet/platform_linux/backend/internal/sessions"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

var _ runtime.ResumableSessions = (*Backend)(nil)

// sessionFolders keeps the two kinds apart, since only an exec has processes in its unit.
type sessionFolders struct {
	execs, inputs *sessions.Folder
	// helpers has those of the sessions that cannot be resumed, which are in no folder.
	helpers *sessions.Pool
}

func (b *Backend) openSessionFolders() sessionFolders {
	open := func(name string) *sessions.Folder {
		folder := &sessions.Folder{Dir: filepath.Join(b.containers.RunDir, name), Program: b.containers.KeeperProgram, Place: b.driver.PlaceSession}
		folder.Sweep()
		return folder
	}
	return sessionFolders{execs: open("execs"), inputs: open("inputs"), helpers: &sessions.Pool{Program: b.containers.KeeperProgram}}
}

func (f sessionFolders) unitEnded(id runtime.ID) {
	f.execs.UnitEnded(id)
	f.inputs.UnitEnded(id)
}

// CreateSession implements runtime.ResumableSessions.
func (b *Backend) CreateSession(ctx context.Context, id runtime.ID, session runtime.Session) error {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return err
	}
	if session.Exec == nil {
		err = b.createInput(ctx, rec, session)
	} else {
		err = b.createExec(ctx, rec, session)
	}
	if err == nil && !b.stillAlive(id) { // Its release may have come before the session was there to be told.
		b.sessions.unitEnded(id)
	}
	return b.unlessEnded(ctx, id, err)
}

func (b *Backend) createExec(ctx context.Context, rec record.Record, session runtime.Session) error {
	plan, err := b.planExec(rec, *session.Exec, session.Terminal, session.Size)
	if err != nil {
		return err
	}
	plan.Stdin = session.Stdin
	plan.Stdout = true
	plan.Stderr = true
	plan.ResumeTimeout = session.ResumeTimeout
	plan.Timeout = session.Timeout
	over, err := b.sessions.execs.Create(ctx, rec.ID, session.Name, plan, nil)
	if err == nil {
		b.noteExecUntil(rec, over)
	}
	return err
}

func (b *Backend) createInput(ctx context.Context, rec record.Record, session runtime.Session) error {
	input, err := b.openInput(ctx, rec)
	if err != nil {
		return err
	}
	defer input.Close()
	_, err = b.sessions.inputs.Create(ctx, rec.ID, session.Name, sessionapi.Plan{ResumeTimeout: session.ResumeTimeout}, input)
	return err
}

// openInput returns a copy of the keeper's end of a unit's input.
func (b *Backend) openInput(ctx context.Context, rec record.Record) (*os.File, error) {
	config := rec.Process.Streams()
	if config == nil || !config.Stdin {
		return nil, runtime.ErrNoInput
	}
	// A new keeper has the console only once it has adopted the unit.
	if err := b.Keeper.Adopt(ctx, rec.ID); err != nil {
		return nil, err
	}
	files, err := b.consoles.Files(ctx, rec.ID, nil)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	stream := consoleapi.Stdin
	if config.Terminal {
		stream = consoleapi.Terminal
	}
	fd, open := files[stream]
	if !open {
		return nil, runtime.ErrNoInput
	}
	delete(files, stream)
	return os.NewFile(uintptr(fd), "input"), nil
}

// JoinSession implements runtime.ResumableSessions.
func (b *Backend) JoinSession(_ context.Context, name string) (runtime.SessionConn, error) {
	conn, err := b.sessions.execs.Join(name)
	if errors.Is(err, runtime.ErrNoSession) {
		return b.sessions.inputs.Join(name)
	}
	return conn, err
}
