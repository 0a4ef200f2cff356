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
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// look implements lifecycle.Look.
type look struct {
	backend *Backend
	// containers has true for those that run.
	containers func() map[runtime.ID]bool
}

func (h host) Look(context.Context) lifecycle.Look {
	return look{h.Backend, sync.OnceValue(h.workshop.List)}
}

func (l look) IDs() ([]runtime.ID, error) {
	jobs, err := l.backend.instance.List(object.Job)
	return slices.AppendSeq(jobs, maps.Keys(l.containers())), err
}

// Find passes over an empty job, which goes with its last handle.
func (l look) Find(id runtime.ID) (workload string, found bool, err error) {
	if populated, err := l.populated(id); populated || err != nil {
		return l.backend.jobName(id), true, err
	}
	_, found = l.containers()[id]
	return "", found, nil
}

func (l look) Populated(rec record.Record) (time.Time, bool, error) {
	populated, err := l.populated(rec.ID)
	return time.Now(), populated, err
}

func (l look) populated(id runtime.ID) (populated bool, err error) {
	err = l.backend.withJob(id, func(j job.Job) (err error) {
		populated, err = j.Populated()
		return err
	})
	if errors.Is(err, runtime.ErrNotRunning) {
		err = nil
	}
	return populated || l.containers()[id], err
}
