// Package lifecycle is the part of a runtime.Runtime that is the same on every
// OS: what each call does with a unit's record and the keeper, and in what order.
//
// It runs in taskletd. It writes the daemon's parts of a record, and leaves all
// else to the keeper and to OS, which each platform's backend implements.
package lifecycle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/keeperlink"
	"tasklet/runtime/record"
)

// ErrUnavailable marks an error of Plan that a later try may not meet.
var ErrUnavailable = errors.New("unavailable")

// OS is the rest of a backend.
type OS interface {
	// Workload names the workload that a unit will have.
	Workload(def runtime.Definition) (string, error)
	// Plan makes a unit's sandbox and workload, and returns what that keeper is to
	// start, with the PID of any launcher that it has reserved there.
	Plan(ctx context.Context, to *keeperlink.Peer, rec record.Record, launch runtime.Launch) (plan json.RawMessage, reserved int, err error)
	// StopWorkload stops a unit that has started. It does not go through the keeper, so a
	// stuck one cannot keep a unit alive.
	StopWorkload(ctx context.Context, rec record.Record, how runtime.StopMode) error
	// RemoveWorkload ends and removes all of a unit but its record.
	RemoveWorkload(ctx context.Context, rec record.Record) error

	// Scan begins one pass over the OS's objects.
	Scan(ctx context.Context) Scan

	// HoldProcess reports whether the main process runs, and keeps a handle to it
	// until Forget. If the keeper dies, its successor gets the exit status from that handle.
	HoldProcess(rec record.Record) (alive bool)
	// HoldConsole keeps copies of a running unit's console descriptors, likewise.
	HoldConsole(ctx context.Context, rec record.Record)
	// EndOrphanedExecs cleans up after an earlier daemon's execs in a running unit.
	EndOrphanedExecs(rec record.Record)
	// Forget closes all that is held of a unit.
	Forget(id runtime.ID)
}

const maxHints = 8192

// Core is embedded by a backend, which opens and closes its Keeper.
type Core struct {
	Keeper *keeperlink.Link
	os     OS
	table  record.Table
	hints  chan runtime.Hint
	// adopted is true once the first call of Adopt has returned.
	adopted atomic.Bool
}

// New joins an OS to its records and its keeper.
func New(os OS, records record.Store, control keeperlink.Control) *Core {
	c := &Core{os: os, table: record.Table{Store: records}, hints: make(chan runtime.Hint, maxHints)}
	c.Keeper = keeperlink.NewLink(control, func(id runtime.ID) {
		select {
		case c.hints <- runtime.Hint{ID: id}:
		default:
		}
	})
	return c
}

// Hints implements runtime.Runtime.
func (c *Core) Hints() <-chan runtime.Hint { return c.hints }

// Create implements runtime.Runtime.
func (c *Core) Create(_ context.Context, def runtime.Definition) (err error) {
	if !def.ID.Valid() {
		return fmt.Errorf("%q is not a unit's ID", def.ID)
	}
	var workload string
	if def.Kind.HasWorkload() {
		if workload, err = c.os.Workload(def); err != nil {
			return err
		}
	}
	return c.table.Create(def, workload)
}

// SetNotes implements runtime.Runtime. A unit that runs without a record gets one
// of notes alone, or a crash would forget that it is to be killed.
func (c *Core) SetNotes(ctx context.Context, id runtime.ID, notes []byte) error {
	if err := c.table.SetNotes(id, notes); !errors.Is(err, runtime.ErrNotFound) {
		return err
	}
	if _, err := c.ReadRunning(ctx, id); errors.Is(err, runtime.ErrNotRunning) {
		return runtime.ErrNotFound
	} else if err != nil {
		return err
	}
	if err := c.table.Store.Make(id); err != nil {
		return err
	}
	return c.table.SetNotes(id, notes)
}

// Start implements runtime.Runtime.
func (c *Core) Start(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	return c.Keeper.Do(ctx, func(k *keeperlink.Peer) error {
		// Read for each keeper: the one before may have launched it, and died before it answered.
		rec, err := c.Read(ctx, id)
		switch {
		case err != nil || rec.Phase() != runtime.Created:
			return err
		case !rec.Kind.HasWorkload():
			return fmt.Errorf("unit %s is not of a kind that runs", id)
		case rec.Process != nil:
			return k.Adopt(ctx, id) // waits for the launch that has claimed it
		}
		plan, reserved, err := c.os.Plan(ctx, k, rec, launch)
		switch {
		case errors.Is(err, ErrUnavailable), errors.Is(err, keeperapi.ErrDisconnected), err != nil && ctx.Err() != nil:
			return err
		case err != nil:
			return k.Abort(ctx, id, err.Error())
		}
		launch.Enter(runtime.StageProcess)
		return k.Start(ctx, id, plan, reserved)
	})
}

// Stop implements runtime.Runtime.
func (c *Core) Stop(ctx context.Context, id runtime.ID, how runtime.StopMode) error {
	rec, err := c.Read(ctx, id)
	if err == nil && rec.Phase() == runtime.Created && !rec.Incomplete {
		if rec, err = c.abort(ctx, id, "stopped before it started"); err == nil && rec.Phase() != runtime.Running {
			return nil
		}
	}
	if err != nil {
		return err
	} else if rec.Phase() != runtime.Running {
		return runtime.ErrNotRunning
	}
	// A unit that has lost its record must still be stopped.
	if err := c.editStop(id, func(stop *record.Stop) { stop.Forced = stop.Forced || how == runtime.Forced }); err != nil && !errors.Is(err, runtime.ErrNotFound) {
		slog.Warn("cannot tell the keeper of a stop", "unit", id, "error", err)
	}
	return c.os.StopWorkload(ctx, rec, how)
}

// SetDeadline implements runtime.Runtime.
func (c *Core) SetDeadline(ctx context.Context, id runtime.ID, at time.Time) error {
	if err := c.editStop(id, func(stop *record.Stop) { stop.Deadline = at }); err != nil {
		return err
	}
	// A stuck keeper must not hold up the stop. If we die before this reaches it,
	// it reads the deadline when it sees us go.
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), adoptTimeout)
		defer cancel()
		_ = c.Keeper.Adopt(ctx, id)
	}()
	return nil
}

// editStop replaces a stop that cannot be read.
func (c *Core) editStop(id runtime.ID, edit func(*record.Stop)) error {
	stop, err := c.table.Stop(id)
	if err != nil {
		stop = &record.Stop{}
	}
	edit(stop)
	return c.table.SetStop(id, *stop)
}

// abort returns a unit that has ended, or whose launch came first.
func (c *Core) abort(ctx context.Context, id runtime.ID, reason string) (record.Record, error) {
	if err := c.Keeper.Abort(ctx, id, reason); err != nil {
		return record.Record{}, err
	}
	return c.Read(ctx, id)
}

// Release implements runtime.Runtime.
func (c *Core) Release(ctx context.Context, id runtime.ID) error {
	rec, err := c.Read(ctx, id)
	if err == nil && rec.Phase() == runtime.Created && rec.Kind.HasWorkload() {
		// The keeper may be launching it for a daemon that has died.
		rec, err = c.abort(ctx, id, runtime.ReleasedUnstarted)
	}
	if errors.Is(err, runtime.ErrNotFound) {
		c.os.Forget(id) // No listing will have it again, so Adopt cannot.
		return nil
	} else if err != nil {
		return err
	}
	return c.os.RemoveWorkload(ctx, rec)
}

// Destroy implements runtime.Runtime. The record goes last, since it is what
// makes the next daemon try again.
func (c *Core) Destroy(ctx context.Context, id runtime.ID) error {
	if err := c.Release(ctx, id); err != nil {
		return err
	}
	c.os.Forget(id)
	return c.table.Store.Remove(id)
}

// DestroyAll destroys every unit, containers before their pods.
func (c *Core) DestroyAll(ctx context.Context) error {
	units, err := c.List(ctx)
	// With its handle held, a main process is killed even if it has left its workload.
	units, adoptErr := c.Adopt(ctx, units)
	err = errors.Join(err, adoptErr)
	runtime.SortTasksFirst(units)
	for _, unit := range units {
		err = errors.Join(err, c.Destroy(ctx, unit.ID))
	}
	return err
}
