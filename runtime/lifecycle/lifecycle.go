// Package lifecycle is the part of a runtime.Runtime that is the same on every
// OS: what each call does with a unit's record and the keeper, and in what order.
package lifecycle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"tasklet/runtime"
	"tasklet/runtime/keeper"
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
	Plan(ctx context.Context, to *keeper.Peer, rec record.Record, launch runtime.Launch) (plan json.RawMessage, reserved int, err error)
	// Halt stops a unit that has started. It does not go through the keeper, so a
	// stuck one cannot keep a unit alive.
	Halt(ctx context.Context, rec record.Record, how runtime.StopMode) error
	// Dismantle ends and removes all of a unit but its record.
	Dismantle(ctx context.Context, rec record.Record) error

	// Look begins one pass over the OS's objects.
	Look(ctx context.Context) Look
	// Alive asks whether the main process runs, and holds on to it until Forget.
	Alive(rec record.Record) bool
	// Attend is called for each running unit that is listed or inspected.
	Attend(ctx context.Context, rec record.Record)
	Forget(id runtime.ID)
}

const maxHints = 8192

// Core is embedded by a backend, which opens and closes its Keeper.
type Core struct {
	Keeper *keeper.Link
	os     OS
	book   record.Book
	hints  chan runtime.Hint
}

// New joins an OS to its records and its keeper.
func New(os OS, records record.Store, site keeper.Site) *Core {
	c := &Core{os: os, book: record.Book{Store: records}, hints: make(chan runtime.Hint, maxHints)}
	c.Keeper = keeper.NewLink(site, func(id runtime.ID) {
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
	return c.book.Create(def, workload)
}

// SetNotes implements runtime.Runtime. A unit that runs without a record gets one
// of notes alone, or a crash would forget that it is to be killed.
func (c *Core) SetNotes(ctx context.Context, id runtime.ID, notes []byte) error {
	if err := c.book.SetNotes(id, notes); !errors.Is(err, runtime.ErrNotFound) {
		return err
	}
	if _, err := c.ReadRunning(ctx, id); errors.Is(err, runtime.ErrNotRunning) {
		return runtime.ErrNotFound
	} else if err != nil {
		return err
	}
	if err := c.book.Store.Make(id); err != nil {
		return err
	}
	return c.book.SetNotes(id, notes)
}

// Start implements runtime.Runtime.
func (c *Core) Start(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	return c.Keeper.Do(ctx, func(k *keeper.Peer) error {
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
		case errors.Is(err, ErrUnavailable), errors.Is(err, keeper.ErrDisconnected), err != nil && ctx.Err() != nil:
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
	return c.os.Halt(ctx, rec, how)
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
		return nil
	} else if err != nil {
		return err
	}
	return c.os.Dismantle(ctx, rec)
}

// Destroy implements runtime.Runtime. The record goes last, since it is what
// makes the next daemon try again.
func (c *Core) Destroy(ctx context.Context, id runtime.ID) error {
	if err := c.Release(ctx, id); err != nil {
		return err
	}
	c.os.Forget(id)
	return c.book.Store.Remove(id)
}

// DestroyAll destroys every unit, containers before their pods.
func (c *Core) DestroyAll(ctx context.Context) error {
	units, err := c.List(ctx)
	runtime.SortTasksFirst(units)
	for _, unit := range units {
		err = errors.Join(err, c.Destroy(ctx, unit.ID))
	}
	return err
}
