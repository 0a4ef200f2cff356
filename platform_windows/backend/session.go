//go:build windows

package backend

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/console"
	"tasklet/platform_windows/job"
	"tasklet/platform_windows/process"
	"tasklet/platform_windows/stdio"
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

func (b *Backend) consoleOf(id runtime.ID) console.Address { return console.AddressOf(b.instance, id) }

// Exec implements runtime.Sessions.
func (b *Backend) Exec(ctx context.Context, id runtime.ID, launch runtime.Launch, streams runtime.Streams) (code int, err error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return 0, err
	}
	if rec.Container() != nil {
		code, err = b.workshop.Exec(ctx, id, b.consoleOf(id), launch, streams)
	} else {
		err = b.withJob(id, func(j job.Job) (err error) {
			code, err = b.visit(ctx, id, j, launch, streams)
			return err
		})
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	return code, b.unlessEnded(ctx, id, err)
}

// visit runs a process in a job within the unit's, which ends with our handle to it.
func (b *Backend) visit(ctx context.Context, id runtime.ID, workload job.Job, launch runtime.Launch, streams runtime.Streams) (int, error) {
	command, err := process.CommandOf(launch)
	if err != nil {
		return 0, runtime.Refuse("%w", err)
	}
	own, err := job.Leashed()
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
	defer child.Close()
	defer child.Join(streams)(ctx)
	// A job that was terminated a moment ago still takes a process.
	if _, err := b.readAlive(ctx, id); err != nil || !child.Wait(ctx) {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), supervisorPatience)
		defer cancel()
		return 0, errors.Join(err, ctx.Err(), own.Kill(killing))
	}
	code, err := child.ExitCode()
	return int(code), errors.Join(err, own.Unleash())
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

// Connect implements runtime.Sessions. Every unit is on the host's network.
func (b *Backend) Connect(ctx context.Context, id runtime.ID, to netip.AddrPort) (net.Conn, error) {
	if _, err := b.readAlive(ctx, id); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}
