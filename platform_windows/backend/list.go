//go:build windows

package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"tasklet/platform_windows/job"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/process"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// adoptTimeout is all that a listing waits for a keeper that does not answer.
const adoptTimeout = time.Second

// held is our handles to a running unit. If the keeper dies, they keep the exit
// code and the job's name for its successor.
type held struct {
	main process.Handle
	job  job.Job
}

func (h *held) close() {
	h.main.Close()
	h.job.Close()
}

// alive asks the OS whether the main process runs, and holds on to it.
func (b *Backend) alive(rec record.Record) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held[rec.ID] == nil {
		main, err := process.Open(rec.PID, rec.Process.Birth)
		if err != nil {
			return !errors.Is(err, process.ErrGone)
		}
		j, _ := job.Open(b.jobName(rec.ID))
		b.held[rec.ID] = &held{main: main, job: j}
	}
	return !b.held[rec.ID].main.Exited(0)
}

func (b *Backend) drop(id runtime.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if h := b.held[id]; h != nil {
		h.close()
		delete(b.held, id)
	}
}

// List implements runtime.Runtime.
func (b *Backend) List(ctx context.Context) (units []runtime.Unit, err error) {
	jobs, err1 := b.instance.List(object.Job)
	containers := b.workshop.List()
	ids, err2 := b.store.IDs()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	ids = slices.AppendSeq(append(ids, jobs...), maps.Keys(containers))
	slices.Sort(ids)
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	for _, id := range slices.Compact(ids) {
		if unit, err := b.inspect(ctx, id, func() map[runtime.ID]bool { return containers }); err == nil {
			units = append(units, unit)
		} else if !errors.Is(err, runtime.ErrNotFound) {
			return nil, err
		}
	}
	return units, nil
}

// Inspect implements runtime.Runtime.
func (b *Backend) Inspect(ctx context.Context, id runtime.ID) (runtime.Unit, error) {
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	return b.inspect(ctx, id, sync.OnceValue(b.workshop.List))
}

func (b *Backend) inspect(ctx context.Context, id runtime.ID, containers func() map[runtime.ID]bool) (runtime.Unit, error) {
	rec, err := b.readWith(id, containers)
	if err == nil && rec.Phase() == runtime.Running && !rec.Untracked && !b.alive(rec) && b.keeper.Adopt(ctx, id) == nil {
		rec, err = b.readWith(id, containers)
	}
	if errors.Is(err, runtime.ErrNotFound) || rec.Outcome != nil {
		b.drop(id)
	}
	return rec.Unit, err
}

func (b *Backend) read(id runtime.ID) (record.Record, error) { return b.readWith(id, b.workshop.List) }

// readWith fills what a record lacks with what the job and HCS show.
func (b *Backend) readWith(id runtime.ID, containers func() map[runtime.ID]bool) (record.Record, error) {
	rec, err := b.book.Read(id)
	missing := errors.Is(err, runtime.ErrNotFound)
	if missing {
		rec = record.Record{Unit: runtime.Unit{Definition: runtime.Definition{ID: id}, Incomplete: true}}
	} else if err != nil || rec.Outcome != nil || !rec.Untracked && !rec.Incomplete {
		return rec, err
	}
	populated, hasFiles := containers()[id]
	err = b.withJob(id, func(j job.Job) error {
		inJob, err := j.Populated()
		populated = populated || inJob
		return err
	})
	switch {
	case err != nil && !errors.Is(err, runtime.ErrNotRunning):
		return rec, err
	case populated:
		rec.Workload = b.jobName(id)
		rec.Populated(time.Now())
	case missing && !hasFiles:
		return rec, runtime.ErrNotFound
	default:
		rec.Deserted()
	}
	return rec, nil
}
