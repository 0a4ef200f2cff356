//go:build windows

package backend

import (
	"context"
	"errors"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/kernel/section"
	"tasklet/runtime"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/record"
)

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

// heldRecords has the keeper hold each record too, or it would end with the daemon.
type heldRecords struct {
	*section.Store
	keepers keeperapi.RemoteStore
}

func (b *Backend) heldRecords() heldRecords {
	connect := func(ctx context.Context) (*keeperapi.Client, error) { return b.Keeper.Client(ctx) }
	return heldRecords{b.store, keeperapi.RemoteStore{Connect: connect, Mirror: record.NewMemory(nil)}}
}

func (r heldRecords) Make(id runtime.ID) error {
	return errors.Join(r.Store.Make(id), r.keepers.Make(id))
}

func (r heldRecords) Remove(id runtime.ID) error {
	return errors.Join(r.keepers.Remove(id), r.Store.Remove(id))
}
