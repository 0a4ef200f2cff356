package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/history"
	"tasklet/server/model"
)

// Updates delivers status updates to frameworks, and takes their acknowledgements.
// It stores no update: each is derived from its task's record when it is sent.
// What it has in memory is in each Subscription.
type Updates struct {
	*core
	frameworks *Frameworks
	table      *taskTable
}

// Acknowledge lets a task's next update go, if id names its oldest.
func (u *Updates) Acknowledge(frameworkID, taskID string, id []byte) error {
	if _, err := uuid.FromBytes(id); err != nil {
		return status.Errorf(codes.InvalidArgument, "the uuid must be an update's 16 raw bytes, not %d bytes", len(id))
	}
	frameworkID = orDefault(frameworkID)
	u.mu.Lock()
	_, err := u.frameworks.active(frameworkID)
	t := u.table.latest[history.KeyOf(frameworkID, taskID)]
	u.mu.Unlock()
	if err != nil {
		return err
	}
	if t == nil { // A repeated acknowledgement may find the task gone.
		return model.CheckID("task", taskID)
	}
	return u.table.updateNotes(t, func() model.Notes { return t.WithAck(id, t.owner.Framework) })
}

// Reconcile answers for the tasks named or, with none, for all on record.
func (u *Updates) Reconcile(frameworkID string, taskIDs []string) ([]*pb.Update, error) {
	if most := model.MaxLiveTasks + model.MaxEndedRecords; len(taskIDs) > most {
		return nil, status.Errorf(codes.InvalidArgument, "%d task IDs are over the limit of %d; ask in several calls", len(taskIDs), most)
	}
	for _, id := range taskIDs {
		if err := model.CheckID("task", id); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	u.mu.Lock()
	f, err := u.frameworks.active(orDefault(frameworkID))
	if err != nil {
		u.mu.Unlock()
		return nil, err
	}
	terms := f.Framework
	absent := u.stateOfAbsent()
	updates := make([]*pb.Update, len(taskIDs))
	for i, id := range taskIDs {
		if t := u.table.latest[history.KeyOf(terms.ID(), id)]; t != nil {
			updates[i] = t.Reconciliation(terms, now)
		}
	}
	if len(taskIDs) == 0 {
		for t := range f.tasks {
			if !t.Settled() && !t.Superseded {
				updates = append(updates, t.Reconciliation(terms, now))
			}
		}
		slices.SortFunc(updates, func(a, b *pb.Update) int { return cmp.Compare(a.GetTaskId(), b.GetTaskId()) })
	}
	u.mu.Unlock()

	for i, id := range taskIDs {
		if updates[i] == nil {
			view := u.table.viewOrHistory(nil, history.KeyOf(terms.ID(), id))
			if view == nil {
				view = &pb.Task{Spec: &pb.TaskSpec{Id: id}, Status: &pb.Status{State: absent}}
			}
			updates[i] = model.ReconcileAbsent(view, terms, now)
		}
	}
	return updates, nil
}

// stateOfAbsent is the state of a task with no record. It is known not to run
// unless some task that does has lost its name. The caller must hold mu.
func (u *Updates) stateOfAbsent() pb.TaskState {
	for t := range u.frameworks.byID[model.DefaultFramework].tasks {
		if t.Unreadable() && !t.Ended() {
			return pb.TaskState_TASK_UNKNOWN
		}
	}
	return pb.TaskState_TASK_GONE
}
