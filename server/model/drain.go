package model

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
)

// Drain is the operator's request to empty the node. It is replaced, never changed.
type Drain struct {
	At time.Time `json:"at"`
	// MaxGrace is nil if each task has its own grace period.
	MaxGrace *time.Duration `json:"maxGrace,omitempty"`
	MarkGone bool           `json:"markGone,omitempty"`
}

// With returns the drain after a request. d may be nil.
func (d *Drain) With(now time.Time, req *pb.DrainNodeRequest) (*Drain, error) {
	next := Drain{At: now}
	if d != nil {
		next = *d
	}
	if given := req.GetMaxGracePeriod(); given != nil && (next.MaxGrace == nil || given.AsDuration() < *next.MaxGrace) {
		next.MaxGrace = new(given.AsDuration())
	}
	next.MarkGone = next.MarkGone || req.GetMarkGone()
	return &next, CheckKillPolicy(&pb.KillPolicy{GracePeriod: req.GetMaxGracePeriod()})
}

// View is nil for a nil drain.
func (d *Drain) View(remaining int) *pb.Drain {
	if d == nil {
		return nil
	}
	view := &pb.Drain{StartTime: timestamp(d.At), MarkGone: d.MarkGone, RemainingTasks: uint32(remaining)}
	if d.MaxGrace != nil {
		view.MaxGracePeriod = durationpb.New(*d.MaxGrace)
	}
	return view
}

// dueKill leaves the cause of an earlier kill, and only shortens its grace.
func (d *Drain) dueKill(t *Task, now time.Time, f Framework) Kill {
	kill := t.Notes.Kill
	if !kill.Wanted() {
		var policy *pb.KillPolicy
		if d.MaxGrace != nil && t.Spec.GetKillPolicy().GetGracePeriod() == nil {
			policy = &pb.KillPolicy{GracePeriod: durationpb.New(*d.MaxGrace)}
		}
		kill = t.WithKill(now, policy, KillDrain, f).Kill
		if d.MarkGone {
			kill.Cause = KillGone
		}
	}
	from := kill.At
	if from.Before(d.At) {
		from = d.At
	}
	if d.MaxGrace != nil && from.Add(*d.MaxGrace).Before(kill.Deadline) {
		kill.Deadline = from.Add(*d.MaxGrace)
	}
	return kill
}

// ErrDraining refuses a launch, and has in its details what Mesos would report.
func ErrDraining() error {
	const message = "the node is drained and takes no task; launch elsewhere, or run `taskctl reactivate`"
	refusal, err := status.New(codes.FailedPrecondition, message).WithDetails(&pb.Status{
		State: pb.TaskState_TASK_DROPPED, Source: pb.Source_SOURCE_AGENT, Reason: pb.Reason_REASON_AGENT_DRAINING, Message: message,
	})
	if err != nil {
		return err
	}
	return refusal.Err()
}
