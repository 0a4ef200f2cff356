//go:build windows

package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// scan implements lifecycle.Scan.
type scan struct {
	backend *Backend
	// containers has true for those that run.
	containers func() map[runtime.ID]bool
}

func (h host) Scan(context.Context) lifecycle.Scan {
	return scan{h.Backend, sync.OnceValue(h.containers.List)}
}

func (s scan) IDs() ([]runtime.ID, error) {
	jobs, err := s.backend.instance.List(object.Job)
	return slices.AppendSeq(jobs, maps.Keys(s.containers())), err
}

// Find passes over an empty job, which goes with its last handle.
func (s scan) Find(id runtime.ID) (workload string, found bool, err error) {
	if populated, err := s.populated(id); populated || err != nil {
		return s.backend.jobName(id), true, err
	}
	_, found = s.containers()[id]
	return "", found, nil
}

func (s scan) Populated(rec record.Record) (time.Time, bool, error) {
	populated, err := s.populated(rec.ID)
	return time.Now(), populated, err
}

func (s scan) populated(id runtime.ID) (populated bool, err error) {
	err = s.backend.withJob(id, func(j job.Job) (err error) {
		populated, err = j.Populated()
		return err
	})
	if errors.Is(err, runtime.ErrNotRunning) {
		err = nil
	}
	return populated || s.containers()[id], err
}
