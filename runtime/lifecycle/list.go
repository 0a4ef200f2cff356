package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// listReaders is how many records are read at once.
const listReaders = 4

// missingRecord is the damage of a unit that runs without a record.
const missingRecord = "the record is missing"

// Scan is what the OS has of units, besides their records. It costs nothing
// until it is asked, which for a unit with a whole record it never is.
type Scan interface {
	// IDs names the units that have a workload or files.
	IDs() ([]runtime.ID, error)
	// Find has no name for a unit of which only files are left.
	Find(id runtime.ID) (workload string, found bool, err error)
	// Populated reports whether a unit has processes, and about since when.
	Populated(rec record.Record) (since time.Time, populated bool, err error)
}

// List implements runtime.Runtime.
func (c *Core) List(ctx context.Context) ([]runtime.Unit, error) {
	scan := c.os.Scan(ctx)
	ids, err := c.ids(scan)
	if err != nil {
		return nil, err
	}
	return gather(ids, func(id runtime.ID) (runtime.Unit, error) {
		rec, err := read(scan, id, c.table.Read)
		return rec.Unit, err
	})
}

// ids names, in order, each unit that has a record, a workload or files.
func (c *Core) ids(scan Scan) ([]runtime.ID, error) {
	ids, err := scan.IDs()
	if err != nil {
		return nil, err
	}
	recorded, err := c.table.Store.IDs()
	ids = append(ids, recorded...)
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// gather gets a unit for each item, a few at a time, and keeps their order. It
// leaves out the units that have gone meanwhile.
func gather[T any](items []T, get func(T) (runtime.Unit, error)) ([]runtime.Unit, error) {
	units := make([]runtime.Unit, len(items))
	var readers errgroup.Group
	for reader := range min(listReaders, len(items)) {
		readers.Go(func() error {
			for i := reader; i < len(items); i += listReaders {
				if unit, err := get(items[i]); err == nil {
					units[i] = unit
				} else if !errors.Is(err, runtime.ErrNotFound) {
					return err
				}
			}
			return nil
		})
	}
	err := readers.Wait()
	return slices.DeleteFunc(units, func(unit runtime.Unit) bool { return unit.ID == "" }), err
}

// Inspect implements runtime.Runtime.
func (c *Core) Inspect(ctx context.Context, id runtime.ID) (runtime.Unit, error) {
	rec, err := read(c.os.Scan(ctx), id, c.table.Read)
	return rec.Unit, err
}

// Read leaves out the spec and the notes.
func (c *Core) Read(ctx context.Context, id runtime.ID) (record.Record, error) {
	return read(c.os.Scan(ctx), id, c.table.ReadState)
}

// ReadRunning is Read that gives runtime.ErrNotRunning in any other phase.
func (c *Core) ReadRunning(ctx context.Context, id runtime.ID) (record.Record, error) {
	rec, err := c.Read(ctx, id)
	if err == nil && rec.Phase() != runtime.Running {
		err = runtime.ErrNotRunning
	}
	return rec, err
}

// read fills what a record lacks with what the OS shows.
//
// A whole record is returned as it is. If the record is missing or damaged, the
// unit's processes decide: with some it runs, and without any it has ended in an
// unknown way, or is only what an interrupted Create left.
func read(scan Scan, id runtime.ID, fromTable func(runtime.ID) (record.Record, error)) (record.Record, error) {
	rec, err := fromTable(id)
	missing := errors.Is(err, runtime.ErrNotFound)
	if missing {
		rec = record.Record{Unit: runtime.Unit{Definition: runtime.Definition{ID: id}, Incomplete: true}}
	} else if err != nil {
		return rec, err
	}
	if rec.Kind == "" && rec.Workload == "" {
		var found bool
		if rec.Workload, found, err = scan.Find(id); err != nil {
			return rec, err
		} else if !found && missing {
			return rec, runtime.ErrNotFound
		}
	}
	if rec.Outcome != nil || !rec.Untracked && !rec.Incomplete {
		return rec, nil
	}
	switch since, populated, err := scan.Populated(rec); {
	case err != nil:
		return rec, err
	case populated:
		if rec.Incomplete {
			rec.Incomplete = false
			rec.Untracked = true
			rec.Damage = missingRecord
		}
		if rec.StartedAt.IsZero() {
			rec.StartedAt = since
		}
	case rec.Untracked:
		rec.Outcome = &runtime.Outcome{FinishedAt: time.Now()}
	}
	return rec, nil
}
