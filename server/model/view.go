package model

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
)

// View is the task as the API shows it. All that leaves the node, or goes to
// its disk, is made from this.
func (t *Task) View() *pb.Task {
	view := &pb.Task{
		FrameworkId: t.Framework,
		Incarnation: string(t.Incarnation()),
		Spec:        t.shownSpec(),
		Status:      t.Status(),
		Pid:         uint32(t.PID),
		Workload:    t.Workload,
		Sandbox:     t.Sandbox,
		CreateTime:  timestamp(t.At),
		StartTime:   timestamp(earliest(t.StartedAt, t.Notes.Assignment.StartedAt)),
		Damage:      t.Damage,
		Addresses:   t.Addresses,
		Pod:         string(t.Pod),
		User:        t.shownUser(),
		DynamicUser: t.DynamicUser != 0,
		Restarts:    uint32(t.Attempt.Restarts),
		Revision:    string(t.Revision()),
		OnTrial:     t.OnTrial() && !t.Ended(),

		HealthCheckFailure: t.Notes.HealthFailure.view(),
		CheckFailure:       t.Notes.CheckFailure.view(),
	}
	if t.Group != nil {
		view.Group = string(t.Group.ID)
		view.GroupSettings = t.Group.view()
		view.GroupSize = uint32(len(t.Group.Members))
	}
	if t.Ended() {
		view.FinishTime = timestamp(t.Outcome.FinishedAt)
		view.Usage = t.Notes.Past.Usage.plus(t.Notes.Usage).view()
		if t.Outcome.NotStarted != "" {
			view.Workload = ""
		}
	} else if t.Notes.Wait != nil {
		t.describeWait(view)
	}
	if t.NeverRan() {
		view.Sandbox = ""
	}
	return view
}

func (t *Task) shownSpec() *pb.TaskSpec {
	login := t.Spec.GetContainer().GetRegistryLogin()
	if login == nil && t.Spec.GetMesos() == nil && t.Notes.Allocation == nil && !HasSecrets(t.Spec) && !slices.ContainsFunc(urlFields(t.Spec), urlField.hasCredentials) {
		return t.Spec
	}
	spec := proto.CloneOf(t.Spec)
	for _, variable := range secrets(spec) {
		variable.Value = ""
	}
	if login != nil {
		spec.Container.RegistryLogin = &pb.RegistryLogin{Username: login.GetUsername()}
	}
	if settings := spec.GetMesos(); settings != nil {
		settings.ExecutorInfo = nil
		settings.TaskInfo = nil
	}
	RedactURLs(spec)
	if now := t.Notes.Allocation; now != nil {
		spec.Resources = now.Request.Proto()
		spec.Limits = now.Limits
	}
	return spec
}

// HasSecrets reports whether a spec has variables whose values a view leaves out.
func HasSecrets(spec *pb.TaskSpec) bool { return len(secrets(spec)) > 0 }

func secrets(spec *pb.TaskSpec) (found []*pb.EnvironmentVariable) {
	for _, command := range []*pb.Command{spec.GetCommand(), spec.GetCheck().GetCommand(), spec.GetHealthCheck().GetCheck().GetCommand()} {
		for _, variable := range command.GetEnvironment() {
			if variable.GetSecret() {
				found = append(found, variable)
			}
		}
	}
	return found
}

// Timeline is the task's statuses, oldest first.
func (t *Task) Timeline() []*pb.Status {
	steps := []Step{StepStaging}
	if !t.StartedAt.IsZero() {
		steps = append(steps, StepRunning)
	}
	for _, report := range t.Notes.Reports {
		steps = append(steps, report.Step)
	}
	for _, update := range t.Notes.Assignment.Updates {
		if update.Step != StepEnded {
			steps = append(steps, update.Step)
		}
	}
	if t.Notes.Kill.Wanted() && !t.IsAssigned() && (!t.Ended() || t.killed()) {
		steps = append(steps, StepKilling)
	}
	if t.Ended() {
		steps = append(steps, StepEnded)
	}
	var timeline []*pb.Status
	for _, step := range steps {
		timeline = append(timeline, t.statusAt(step))
	}
	return timeline
}

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
