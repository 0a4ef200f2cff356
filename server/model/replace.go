package model

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// TrialTime is how long a replacement without a health check must run to be kept.
// It is the time for which Docker Swarm watches an update.
const TrialTime = 5 * time.Second

// Fallback is the spec that a replacement has taken the place of, with what was
// settled for it. The task goes back to it if the replacement fails its trial.
type Fallback struct{ Accepted Accepted }

// MarshalJSON gives the same form as a task's record has.
func (f Fallback) MarshalJSON() ([]byte, error) { return encodeAccepted(f.Accepted) }

// UnmarshalJSON reads what MarshalJSON gives.
func (f *Fallback) UnmarshalJSON(text []byte) (err error) {
	f.Accepted, err = decodeAccepted(text)
	return err
}

// OnTrial reports whether the task's spec is a replacement that may yet be rolled back.
func (t *Task) OnTrial() bool { return t.Attempt.Fallback != nil && !t.Notes.Proven }

// trialEnd is when a running replacement without a health check has proved itself, or zero.
func (t *Task) trialEnd() time.Time {
	if !t.OnTrial() || t.StartedAt.IsZero() || t.Spec.GetHealthCheck() != nil {
		return time.Time{}
	}
	return t.StartedAt.Add(TrialTime)
}

// WithProof returns the notes of a replacement that has passed its trial.
func (t *Task) WithProof() Notes {
	notes := t.Notes
	notes.Proven = true
	return notes
}

// failedTrial judges an attempt that has ended. It goes by the attempt's own times,
// since the daemon may have been away at trialEnd.
func (t *Task) failedTrial(failed bool) bool {
	isJob := t.Spec.GetRestartPolicy().GetMode() != pb.RestartMode_RESTART_MODE_ALWAYS
	switch {
	case !t.OnTrial(), isJob && !failed:
		return false
	case t.Spec.GetHealthCheck() != nil:
		return true
	default:
		return t.ranFor() < TrialTime
	}
}

// Replace returns the attempt that follows t with another spec.
func (t *Task) Replace(now time.Time, with Accepted) Task {
	next := t.successor(now, "restarting with a new spec")
	attempt := next.Attempt
	attempt.Revision = next.Unit
	// If t is on trial itself, the spec to go back to is still the one before it.
	if attempt.Fallback == nil && next.Notes.Past.Started {
		attempt.Fallback = &Fallback{Accepted: t.current()}
		attempt.Fallback.Accepted.Attempt = Attempt{Revision: t.Attempt.Revision}
	}
	next.Accepted = with
	next.Attempt = attempt
	next.Token = t.Token
	next.TokenExpiry = t.TokenExpiry
	next.At = t.At
	next.Sandbox = t.Sandbox
	next.Group = t.Group
	return next
}

func (t *Task) rollback(now time.Time, how string) Task {
	next := t.successor(now, "going back to the earlier spec, since the new one failed: "+how)
	attempt := next.Attempt
	next.Accepted = t.Attempt.Fallback.Accepted
	attempt.Revision = next.Attempt.Revision
	attempt.Fallback = nil
	next.Attempt = attempt
	return next
}

// Needs is what the task must have of the node. On trial that is enough for
// either spec, so that a rollback cannot fail for want of room.
func (t *Task) Needs() resources.List {
	if t.Spec.GetMesos() != nil {
		return t.Claim
	}
	request := t.Allocation().Request
	if !t.OnTrial() {
		return request
	}
	return resources.Sum(slices.Values([]resources.List{request, t.Attempt.Fallback.Accepted.Request.Minus(request)}))
}

// NeededPorts is Needs for the published ports.
func (t *Task) NeededPorts() Published {
	published := t.Published()
	if t.OnTrial() && t.Group == nil {
		published.Ports = slices.Concat(published.Ports, t.Attempt.Fallback.Accepted.Published().Ports)
	}
	return published
}

// NeededVolumes is Needs for the named volumes.
func (t *Task) NeededVolumes() []*pb.VolumeMount {
	if !t.OnTrial() {
		return t.Spec.GetVolumes()
	}
	return slices.Concat(t.Spec.GetVolumes(), t.Attempt.Fallback.Accepted.Spec.GetVolumes())
}

// HasSpec reports whether the task, as it is now, runs what a checked spec asks for.
func (t *Task) HasSpec(spec *pb.TaskSpec, request resources.List) bool {
	now := t.current()
	running := canonical(now.Spec, now.Request)
	// taskctl adds the user's stored login only when it launches, and that may be a new token each time.
	if running.GetContainer() != nil && spec.GetContainer().GetRegistryLogin() == nil {
		running.Container.RegistryLogin = nil
	}
	return proto.Equal(running, canonical(spec, request))
}

// canonical takes out of a spec the differences that mean nothing.
func canonical(spec *pb.TaskSpec, request resources.List) *pb.TaskSpec {
	spec = proto.CloneOf(spec)
	spec.Resources = request.Proto()
	spec.Command = cmp.Or(spec.GetCommand(), &pb.Command{})
	spec.Limits = cmp.Or(spec.GetLimits(), &pb.Limits{})
	if spec.GetRestartPolicy().GetMode() <= pb.RestartMode_RESTART_MODE_NO {
		spec.RestartPolicy = nil
	}
	for _, command := range []*pb.Command{spec.GetCommand(), spec.GetCheck().GetCommand(), spec.GetHealthCheck().GetCheck().GetCommand()} {
		slices.SortStableFunc(command.GetEnvironment(), func(a, b *pb.EnvironmentVariable) int { return cmp.Compare(a.GetName(), b.GetName()) })
	}
	return spec
}
