package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"tasklet/runtime"
)

// adoptTimeout is all that one call of Adopt waits for a keeper that does not answer.
const adoptTimeout = time.Second

// Adopt implements runtime.Runtime.
func (c *Core) Adopt(ctx context.Context, units []runtime.Unit) ([]runtime.Unit, error) {
	// Only the first call can find execs of an earlier daemon. Any that a later one finds are ours.
	first := !c.adopted.Load()
	defer c.adopted.Store(true)

	scan := c.os.Scan(ctx)
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	return gather(units, func(unit runtime.Unit) (runtime.Unit, error) {
		switch {
		case unit.Phase() == runtime.Running:
			return c.adoptRunning(ctx, scan, unit, first)
		case seemsEnded(unit):
			return c.adoptDamaged(ctx, scan, unit)
		case unit.Outcome != nil:
			c.os.Forget(unit.ID)
		}
		return unit, nil
	})
}

// seemsEnded is true of a unit that has a damaged record or none, and no processes in its workload.
func seemsEnded(unit runtime.Unit) bool {
	return unit.Workload != "" && (unit.Incomplete || unit.Damage != "" && unit.Outcome != nil)
}

// adoptDamaged takes charge of a unit that seemsEnded.
//
// If its keeper has watched it since before the damage, that keeper has its exit status, and
// may still be copying its last output. So the unit counts as running until the keeper has answered.
func (c *Core) adoptDamaged(ctx context.Context, scan Scan, unit runtime.Unit) (runtime.Unit, error) {
	if _, err := c.table.Outcome(unit.ID); err != nil {
		// A keeper that does not know the unit answers with an error, and then nobody knows more.
		if err := c.Keeper.Adopt(ctx, unit.ID); err != nil && ctx.Err() != nil {
			return stillRunning(unit), nil //nolint:nilerr // The next listing tries again.
		}
	}
	c.os.Forget(unit.ID)
	rec, err := read(scan, unit.ID, c.table.Read)
	return rec.Unit, err
}

func stillRunning(unit runtime.Unit) runtime.Unit {
	unit.Outcome = nil
	unit.Incomplete = false
	unit.Damage = cmp.Or(unit.Damage, missingRecord)
	if unit.StartedAt.IsZero() {
		unit.StartedAt = time.Now()
	}
	return unit
}

// adoptRunning takes charge of a unit whose record said that it runs.
func (c *Core) adoptRunning(ctx context.Context, scan Scan, unit runtime.Unit, first bool) (runtime.Unit, error) {
	// A Unit lacks the keeper's part of the record, such as the birth time that makes a PID safe to open.
	rec, err := read(scan, unit.ID, c.table.ReadState)
	if err == nil && rec.Phase() == runtime.Running && !rec.Untracked && !c.os.HoldProcess(rec) {
		// The main process has exited, and there is no outcome. Only the keeper
		// writes those, so make sure that it knows of this unit. If it does not
		// answer in time, the unit counts as running until the next try.
		if c.Keeper.Adopt(ctx, unit.ID) == nil {
			rec, err = read(scan, unit.ID, c.table.ReadState)
		}
	}
	if err == nil && rec.Phase() == runtime.Running {
		c.os.HoldConsole(ctx, rec)
		if first {
			c.os.EndOrphanedExecs(rec)
		}
		return unit, nil
	}

	// It has ended or gone since the caller read it.
	if err == nil {
		rec, err = read(scan, unit.ID, c.table.Read)
	}
	if err == nil && seemsEnded(rec.Unit) {
		return c.adoptDamaged(ctx, scan, rec.Unit)
	}
	if errors.Is(err, runtime.ErrNotFound) || rec.Outcome != nil {
		c.os.Forget(unit.ID)
	}
	return rec.Unit, err
}
