package model

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// Wait is in the notes of an attempt that may not start yet. Besides what is
// named here, it waits for the record of the attempt before it to be gone.
// It is replaced, never changed.
type Wait struct {
	// Until is the end of its back-off.
	Until time.Time `json:"until,omitzero"`
	// Ticket is set while it waits for room, and orders the queue. The members of a group have the same one.
	Ticket uint64 `json:"ticket,omitempty"`
}

// Queued reports whether the task has yet to be given room. It holds no resources and no ports until then.
func (t *Task) Queued() bool {
	return t.Notes.Wait != nil && t.Notes.Wait.Ticket != 0 && !t.Done.GivenRoom
}

// nextWhileWaiting is Next for an attempt that has a Wait, and is not being killed.
func (t *Task) nextWhileWaiting(now time.Time) (Action, time.Time) {
	switch until := t.Notes.Wait.Until; {
	case t.Queued():
		return Idle, time.Time{}
	case now.Before(until):
		return Idle, until
	default:
		return EndWait, time.Time{}
	}
}

// WithoutPause returns the notes of an attempt whose back-off is cut short.
func (t *Task) WithoutPause() Notes {
	notes := t.Notes
	if notes.Wait != nil {
		notes.Wait = &Wait{Ticket: notes.Wait.Ticket}
	}
	return notes
}

// WithoutWait returns the notes of an attempt that may start, unless a kill has come first.
func (t *Task) WithoutWait() Notes {
	notes := t.Notes
	if !notes.Kill.Wanted() && !t.Superseded {
		notes.Wait = nil
		notes.GPUs = t.GivenGPUs
	}
	return notes
}

// describeWait completes the view of a live task that has a Wait.
func (t *Task) describeWait(view *pb.Task) {
	view.StageTime = view.GetStatus().GetTime()
	switch until := t.Notes.Wait.Until; {
	case t.Queued():
		view.Stage = pb.LaunchStage_LAUNCH_STAGE_QUEUE
	case !until.IsZero():
		view.Stage = pb.LaunchStage_LAUNCH_STAGE_BACKOFF
		view.RestartTime = timestamp(until)
	case t.Restarted():
		view.Stage = pb.LaunchStage_LAUNCH_STAGE_STOP
	default:
		view.StageTime = nil
	}
}

// AdmitToQueue decides whether a checked task may wait for room. It refuses one
// that would not fit on the node even if that were empty.
func (n Node) AdmitToQueue(spec *pb.TaskSpec, request resources.List) error {
	if short, ok := n.Total.Lacks(request); ok {
		return status.Errorf(codes.ResourceExhausted, "the node is too small: it is asked for %.80s %.200s, but has %.200s in all, so no wait would help; ask for less",
			short.Name, short.Value(), n.Total.Get(short.Name).Value())
	}
	return n.Admit(spec, nil, nil)
}
