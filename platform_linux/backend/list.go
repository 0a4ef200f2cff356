//go:build linux

package backend

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// adoptTimeout is all that a listing waits for a keeper that does not answer.
const adoptTimeout = time.Second

// listing is one pass over the OS's objects.
type listing struct {
	*Backend
	// workloads is read only if some record does not name its workload.
	workloads func() (map[runtime.ID]string, error)
}

func (b *Backend) newListing(ctx context.Context) listing {
	return listing{b, sync.OnceValues(func() (map[runtime.ID]string, error) { return b.driver.Workloads(ctx) })}
}

// List implements runtime.Runtime.
func (b *Backend) List(ctx context.Context) ([]runtime.Unit, error) {
	l := b.newListing(ctx)
	workloads, err := l.workloads()
	if err != nil {
		return nil, err
	}
	ids, err := b.book.Store.IDs()
	if err != nil {
		return nil, err
	}
	all := make(map[runtime.ID]bool, len(ids))
	for _, id := range ids {
		all[id] = true
	}
	for id := range workloads {
		all[id] = true
	}

	adopting, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	units := make([]runtime.Unit, 0, len(all))
	for id := range all {
		unit, err := l.inspect(adopting, id)
		if errors.Is(err, runtime.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		units = append(units, unit)
	}
	return units, nil
}

// Inspect implements runtime.Runtime.
func (b *Backend) Inspect(ctx context.Context, id runtime.ID) (runtime.Unit, error) {
	adopting, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	return b.newListing(ctx).inspect(adopting, id)
}

func (l listing) inspect(ctx context.Context, id runtime.ID) (runtime.Unit, error) {
	rec, err := l.read(id)
	if err == nil && rec.Phase() == runtime.Running && !rec.Untracked && !l.handles.alive(rec) {
		// Only the keeper writes outcomes. Make sure that it knows of this one.
		if l.keeper.do(ctx, func(c *keeper.Client) error { return c.Adopt(ctx, id) }) == nil {
			rec, err = l.read(id)
		}
	}
	if errors.Is(err, runtime.ErrNotFound) || rec.Outcome != nil {
		l.handles.drop(id)
	}
	return rec.Unit, err
}

func (b *Backend) read(ctx context.Context, id runtime.ID) (record.Record, error) {
	return b.newListing(ctx).read(id)
}

// read fills what a record lacks with what the workload shows.
func (l listing) read(id runtime.ID) (record.Record, error) {
	rec, err := l.book.Read(id)
	missing := errors.Is(err, runtime.ErrNotFound)
	if missing {
		rec = record.Record{Unit: runtime.Unit{Definition: runtime.Definition{ID: id}, Incomplete: true}}
	} else if err != nil {
		return rec, err
	}
	if rec.Kind == "" && rec.Workload == "" {
		workloads, err := l.workloads()
		if err != nil {
			return rec, err
		}
		if rec.Workload = workloads[id]; rec.Workload == "" && missing {
			return rec, runtime.ErrNotFound
		}
	}
	if rec.Outcome != nil || !rec.Untracked && !rec.Incomplete {
		return rec, nil
	}

	since, populated, err := l.populated(rec.Workload)
	switch {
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

// populated reports whether a workload has processes, and when it was made.
func (b *Backend) populated(workload string) (since time.Time, populated bool, err error) {
	if workload == "" {
		return since, false, nil
	}
	group := b.cgroups.Find(workload)
	pids, err := group.Procs()
	since = time.Now()
	if info, err := os.Stat(group.Pids); err == nil {
		since = info.ModTime()
	}
	return since, len(pids) > 0, err
}
