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

const (
	// adoptTimeout is all that a listing waits for a keeper that does not answer.
	adoptTimeout = time.Second
	listReaders  = 4
)

// Look is what the OS has of units, besides their records. It costs nothing
// until it is asked, which for a unit with a whole record it never is.
type Look interface {
	// IDs names the units that have a workload or files.
	IDs() ([]runtime.ID, error)
	// Find has no name for a unit of which only files are left.
	Find(id runtime.ID) (workload string, found bool, err error)
	// Populated reports whether a unit has processes, and about since when.
	Populated(rec record.Record) (since time.Time, populated bool, err error)
}

// List implements runtime.Runtime.
func (c *Core) List(ctx context.Context) ([]runtime.Unit, error) {
	look := c.os.Look(ctx)
	ids, err := c.ids(look)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	return gather(ids, func(id runtime.ID) (record.Record, error) { return c.inspect(ctx, look, id) })
}

// Survey is List for an onlooker: it holds nothing, and asks no keeper.
func (c *Core) Survey(ctx context.Context) ([]runtime.Unit, error) {
	look := c.os.Look(ctx)
	ids, err := c.ids(look)
	if err != nil {
		return nil, err
	}
	return gather(ids, func(id runtime.ID) (record.Record, error) { return read(look, id, c.book.Read) })
}

// ids names, in order, each unit that has a record, a workload or files.
func (c *Core) ids(look Look) ([]runtime.ID, error) {
	ids, err := look.IDs()
	if err != nil {
		return nil, err
	}
	recorded, err := c.book.Store.IDs()
	ids = append(ids, recorded...)
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// gather leaves out the units that have gone meanwhile.
func gather(ids []runtime.ID, get func(runtime.ID) (record.Record, error)) ([]runtime.Unit, error) {
	units := make([]runtime.Unit, len(ids))
	var readers errgroup.Group
	for reader := range listReaders {
		readers.Go(func() error {
			for i := reader; i < len(ids); i += listReaders {
				if rec, err := get(ids[i]); err == nil {
					units[i] = rec.Unit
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
	look := c.os.Look(ctx)
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	rec, err := c.inspect(ctx, look, id)
	return rec.Unit, err
}

func (c *Core) inspect(ctx context.Context, look Look, id runtime.ID) (record.Record, error) {
	rec, err := read(look, id, c.book.Read)
	// Only the keeper writes outcomes. Make sure that it knows of this one.
	if err == nil && rec.Phase() == runtime.Running && !rec.Untracked && !c.os.Alive(rec) && c.Keeper.Adopt(ctx, id) == nil {
		rec, err = read(look, id, c.book.Read)
	}
	if errors.Is(err, runtime.ErrNotFound) || rec.Outcome != nil {
		c.os.Forget(id)
	} else if rec.Phase() == runtime.Running {
		c.os.Attend(ctx, rec)
	}
	return rec, err
}

// Read leaves out the spec and the notes.
func (c *Core) Read(ctx context.Context, id runtime.ID) (record.Record, error) {
	return read(c.os.Look(ctx), id, c.book.Skim)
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
func read(look Look, id runtime.ID, fromBook func(runtime.ID) (record.Record, error)) (record.Record, error) {
	rec, err := fromBook(id)
	missing := errors.Is(err, runtime.ErrNotFound)
	if missing {
		rec = record.Record{Unit: runtime.Unit{Definition: runtime.Definition{ID: id}, Incomplete: true}}
	} else if err != nil {
		return rec, err
	}
	if rec.Kind == "" && rec.Workload == "" {
		var found bool
		if rec.Workload, found, err = look.Find(id); err != nil {
			return rec, err
		} else if !found && missing {
			return rec, runtime.ErrNotFound
		}
	}
	if rec.Outcome != nil || !rec.Untracked && !rec.Incomplete {
		return rec, nil
	}
	switch since, populated, err := look.Populated(rec); {
	case err != nil:
		return rec, err
	case populated:
		if rec.Incomplete {
			rec.Incomplete, rec.Untracked, rec.Damage = false, true, "the record is missing"
		}
		if rec.StartedAt.IsZero() {
			rec.StartedAt = since
		}
	case rec.Untracked:
		rec.Outcome = &runtime.Outcome{FinishedAt: time.Now()}
	}
	return rec, nil
}
