//go:build windows

package backend

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/account"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// readAlive is ReadRunning that asks the OS too.
func (b *Backend) readAlive(ctx context.Context, id runtime.ID) (record.Record, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err == nil && !rec.Untracked && !b.alive(rec) {
		err = runtime.ErrNotRunning
	}
	return rec, err
}

// unlessEnded blames an error on the end of the unit, if that has come.
func (b *Backend) unlessEnded(ctx context.Context, id runtime.ID, err error) error {
	if err != nil {
		if _, ended := b.readAlive(ctx, id); ended != nil {
			return ended
		}
	}
	return err
}

func (b *Backend) consoleOf(id runtime.ID) consoleapi.Address {
	return consoleapi.AddressOf(b.instance, id)
}

// Exec implements runtime.Sessions.
func (b *Backend) Exec(ctx context.Context, id runtime.ID, launch runtime.Launch, streams runtime.Streams) (code int, err error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return 0, err
	}
	if rec.Container() != nil {
		code, err = b.containers.Exec(ctx, id, b.consoleOf(id), launch, streams)
	} else {
		err = b.withJob(id, func(j job.Job) (err error) {
			code, err = b.execInJob(ctx, rec, j, launch, streams)
			return err
		})
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	return code, b.unlessEnded(ctx, id, err)
}

// execInJob runs a process in a job within the unit's, which ends with our handle to it.
func (b *Backend) execInJob(ctx context.Context, rec record.Record, workload job.Job, launch runtime.Launch, streams runtime.Streams) (int, error) {
	command, err := process.CommandOf(launch)
	if err != nil {
		return 0, runtime.Refuse("%w", err)
	}
	if rec.Process == nil {
		return 0, runtime.Refuse("its record is damaged, so its user is not known")
	}
	command.Account = account.Account(rec.Process.Account)
	own, err := job.NewKillOnClose()
	if err != nil {
		return 0, err
	}
	defer own.Close()
	// A job of the daemon's could not be nested with the unit's, if the keeper has left it.
	place := process.Place{Jobs: []windows.Handle{windows.Handle(workload), windows.Handle(own)}, Breakaway: true}
	child, err := stdio.Start(command, place, stdio.ShapeOf(streams))
	if err != nil {
		return 0, err
	}
	defer child.Handle.Close()
	defer child.Join(streams)(ctx)
	// A job that was terminated a moment ago still takes a process.
	if _, err := b.readAlive(ctx, rec.ID); err != nil || !child.Wait(ctx) {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), supervisorTimeout)
		defer cancel()
		return 0, errors.Join(err, ctx.Err(), own.Kill(killing))
	}
	code, err := child.ExitCode()
	return int(code), errors.Join(err, own.KeepOnClose())
}

// Attach implements runtime.Sessions.
func (b *Backend) Attach(ctx context.Context, id runtime.ID, streams runtime.Streams, last bool) error {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return err
	}
	config := rec.Process.Streams()
	if config == nil {
		return runtime.Refuse("it has no console")
	}
	return b.unlessEnded(ctx, id, b.consoleOf(id).Attach(ctx, config.Console, streams, last))
}

// Connect implements runtime.Sessions. A unit without an image is on the host's network.
func (b *Backend) Connect(ctx context.Context, id runtime.ID, to netip.AddrPort) (net.Conn, error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return nil, err
	} else if rec.Container() != nil {
		return b.containers.Dial(ctx, id, to)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}
