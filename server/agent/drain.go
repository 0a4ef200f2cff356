package agent

import (
	"log/slog"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
)

// Maintenance drains the node and reactivates it. The drain itself is in the nodeRecord.
type Maintenance struct {
	*core
	frameworks *Frameworks
	node       *nodeRecord
	table      *taskTable
	workers    *workers
}

// Drain marks the node in its record. The model then kills its tasks, in this daemon or after a restart.
func (m *Maintenance) Drain(req *pb.DrainNodeRequest) (err error) {
	m.adminMu.Lock()
	defer m.adminMu.Unlock()
	notes := m.node.notes
	if notes.Drain, err = notes.Drain.With(time.Now(), req); err != nil {
		return err
	}
	if err := m.node.save(notes); err != nil {
		return err
	}
	slog.Info("draining the node", "mark-gone", notes.Drain.MarkGone)
	m.mu.Lock()
	defer m.mu.Unlock()
	for t := range m.table.live.tasks {
		if !t.isCRI() {
			t.interrupt()
		}
		m.workers.wake(t)
	}
	return nil
}

// Reactivate ends a drain that is over.
func (m *Maintenance) Reactivate() error {
	m.adminMu.Lock()
	defer m.adminMu.Unlock()
	notes := m.node.notes
	if notes.Drain == nil {
		return nil
	}
	m.mu.Lock()
	remaining := m.undrained()
	m.mu.Unlock()
	if remaining > 0 {
		return status.Errorf(codes.FailedPrecondition, "the node is still draining: %d tasks run, or have a last update that is not acknowledged; "+
			"wait for them, or tear down a framework that is not coming back", remaining)
	}
	if notes.Drain.MarkGone {
		notes.ID = uuid.NewString()
	}
	notes.Drain = nil
	slog.Info("reactivating the node", "id", notes.ID)
	return m.node.save(notes)
}

// undrained counts the tasks that keep a drain from being over. The caller must hold mu.
func (m *Maintenance) undrained() (count int) {
	for _, f := range m.frameworks.byID {
		for t := range f.tasks {
			if !t.Settled() {
				count++
			}
		}
	}
	return count
}

// view is nil unless the node is draining. The caller must hold mu.
func (m *Maintenance) view() *pb.Drain {
	if m.node.notes.Drain == nil {
		return nil
	}
	return m.node.notes.Drain.View(m.undrained())
}
