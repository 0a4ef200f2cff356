package taskapi

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/agent"
	"tasklet/server/model"
	"tasklet/server/policy"
	"tasklet/server/resources"
)

// caller is a limited client in the middle of a call.
type caller struct {
	name   string
	grant  policy.Grant
	method string
	agent  *agent.Agent
}

// authorize refuses every request that is not named here, and so any that is added later.
func (c caller) authorize(request any) (err error) {
	switch r := request.(type) {
	case *healthpb.HealthCheckRequest, *healthpb.HealthListRequest:
		return nil
	case *pb.ListImagesRequest, *pb.CheckLoginRequest: // A launch can reach a registry too.
		return nil
	case *pb.PullImageRequest:
		r.FrameworkId = cmp.Or(r.GetFrameworkId(), c.name)
		return c.checkOwner(r.GetFrameworkId())
	case *pb.GetNodeRequest, *pb.ListFrameworksRequest, *pb.ListVolumesRequest: // See filter.
		return nil
	case *pb.ListTasksRequest:
		return c.checkListing(r.GetFrameworkId())
	case *pb.ListTaskStatsRequest:
		return c.checkListing(r.GetFrameworkId())

	case *pb.GetVolumeRequest:
		r.Owner, err = c.grant.VolumeOwner(r.GetOwner())
		return err
	case *pb.RemoveVolumeRequest:
		r.Owner, err = c.grant.VolumeOwner(r.GetOwner())
		return err

	case *pb.RegisterFrameworkRequest:
		return c.checkFrameworkSpec(r.GetSpec())
	case *pb.UpdateFrameworkRequest:
		return c.checkFrameworkSpec(r.GetSpec())
	case *pb.TeardownFrameworkRequest, *pb.SubscribeRequest, *pb.AcknowledgeRequest, *pb.ReconcileRequest:
		return c.checkOwner(r.(interface{ GetFrameworkId() string }).GetFrameworkId())

	case *pb.LaunchTaskRequest:
		return c.confine(r.GetFrameworkId(), &pb.TaskGroup{Tasks: []*pb.TaskSpec{r.GetSpec()}})
	case *pb.LaunchTaskGroupRequest:
		return c.confine(r.GetFrameworkId(), r.GetGroup())
	case *pb.ReplaceTaskRequest:
		// The new spec gets the sandbox of the old, and so the caller must be able to enter that.
		if err := c.checkEntry(&pb.TaskRef{FrameworkId: r.GetFrameworkId(), TaskId: r.GetSpec().GetId()}); err != nil {
			return err
		}
		return c.confine(r.GetFrameworkId(), &pb.TaskGroup{Tasks: []*pb.TaskSpec{r.GetSpec()}})
	case *pb.RestartTaskRequest: // It runs the task's command again, with all the power that the task has.
		return c.checkEntry(r.GetTask())
	case *pb.KillTaskRequest, *pb.SignalTaskRequest, *pb.UpdateTaskResourcesRequest,
		*pb.GetTaskRequest, *pb.WaitTaskRequest, *pb.GetTaskStatsRequest, *pb.ReadLogsRequest:
		return c.checkOwner(r.(interface{ GetTask() *pb.TaskRef }).GetTask().GetFrameworkId())

	// A session's requests after the first are its input.
	case *pb.ExecTaskRequest:
		if r.GetStart() == nil {
			return nil
		}
		return c.checkEntry(r.GetStart().GetTask())
	case *pb.AttachTaskRequest:
		if r.GetStart() == nil {
			return nil
		}
		return c.checkEntry(r.GetStart().GetTask())
	case *pb.EndSessionRequest:
		return c.checkEntry(r.GetTask())
	case *pb.CopyFromTaskRequest:
		return c.checkEntry(r.GetTask())
	case *pb.CopyToTaskRequest:
		if r.GetStart() == nil {
			return nil
		}
		return c.checkEntry(r.GetStart().GetTask())
	case *pb.CreateSessionRequest:
		return c.checkEntry(cmp.Or(r.GetExec().GetTask(), r.GetInput()))
	case *pb.JoinSessionRequest:
		if r.GetStart() == nil {
			return nil
		}
		return c.checkEntry(r.GetStart().GetTask())

	default:
		return c.denyMethod()
	}
}

func (c caller) denyMethod() error { return c.grant.Deny("call " + path.Base(c.method)) }

// filter takes out of a response what is not the caller's to see.
func (c caller) filter(response any) {
	switch r := response.(type) {
	case *pb.GetNodeResponse:
		r.Node.Settings = nil
		r.Node.Flags = nil
		r.Node.Reservations = nil
	case *pb.ListFrameworksResponse:
		r.Frameworks = slices.DeleteFunc(r.Frameworks, func(f *pb.Framework) bool { return !c.owns(f.GetSpec().GetId()) })
	case *pb.ListVolumesResponse:
		r.Volumes = slices.DeleteFunc(r.Volumes, func(v *pb.NamedVolume) bool { return !c.grant.OwnsVolumesOf(v.GetOwner()) })
	case *pb.ListTasksResponse:
		r.Tasks = slices.DeleteFunc(r.Tasks, func(t *pb.Task) bool { return !c.owns(t.GetFrameworkId()) })
	case *pb.ListTaskStatsResponse:
		r.Entries = slices.DeleteFunc(r.Entries, func(e *pb.ListTaskStatsResponse_Entry) bool { return !c.owns(e.GetTask().GetFrameworkId()) })
	}
}

// owns is true of the IDs NAME and NAME:ANYTHING. It goes by the ID because results
// and output outlive their framework: if any ID could be registered, a client
// could read what its last owner left.
func (c caller) owns(frameworkID string) bool {
	owner, _, _ := strings.Cut(frameworkID, ":")
	if owner == "" || owner != c.name || frameworkID == model.DefaultFramework || frameworkID == model.CRIFramework {
		return false
	}
	// The shim and unlimited clients can register any ID, for a principal of their own.
	return c.isPrincipalOf(c.agent.Frameworks.Spec(frameworkID))
}

func (c caller) isPrincipalOf(spec *pb.FrameworkSpec) bool {
	return spec.GetPrincipal() == "" || spec.GetPrincipal() == c.name
}

func (c caller) checkOwner(frameworkID string) error {
	if c.owns(frameworkID) {
		return nil
	}
	return status.Errorf(codes.PermissionDenied,
		"the client %q may not act for the framework %.255q; register one whose ID is %q or begins with %q (taskctl framework add), and name it (--framework)",
		c.name, cmp.Or(frameworkID, model.DefaultFramework), c.name, c.name+":")
}

// checkListing leaves a listing of all frameworks to filter.
func (c caller) checkListing(frameworkID string) error {
	if frameworkID == "" {
		return nil
	}
	return c.checkOwner(frameworkID)
}

func (c caller) checkFrameworkSpec(spec *pb.FrameworkSpec) error {
	if !c.isPrincipalOf(spec) {
		return status.Errorf(codes.PermissionDenied, "the client %q may not act for the principal %.80q; leave the principal out", c.name, spec.GetPrincipal())
	}
	// Each launch checks the user too, but the framework could be replaced between that and the admission.
	return cmp.Or(c.checkOwner(spec.GetId()), c.grant.CheckUser(spec.GetUser()))
}

func (c caller) confine(frameworkID string, group *pb.TaskGroup) error {
	if err := c.checkOwner(frameworkID); err != nil {
		return err
	}
	if slices.ContainsFunc(group.GetTasks(), func(spec *pb.TaskSpec) bool { return spec.GetMesos() != nil }) {
		return c.grant.Deny("use custom executors or reservations")
	}
	total, err := resources.FromProto(c.agent.Node().GetTotal())
	if err != nil {
		return err
	}
	return c.grant.Confine(group, c.agent.Frameworks.Spec(frameworkID).GetUser(), total)
}

// checkEntry is for a session, which gets all the power of its task. A task in
// the caller's framework may have been launched by someone else, or under another policy.
func (c caller) checkEntry(ref *pb.TaskRef) error {
	if err := c.checkOwner(ref.GetFrameworkId()); err != nil {
		return err
	}
	task, err := c.agent.Tasks.Get(ref)
	if err != nil {
		return err
	}
	// The session must not find a later task with the same ID.
	ref.Incarnation = task.GetIncarnation()
	if !task.GetSpec().GetUnprivileged() && !c.grant.AllowsRoot() {
		return c.grant.Deny(fmt.Sprintf("enter the task %q, which was not launched within its limits", ref.GetTaskId()))
	}
	// In a task that has been launched, a volume with no owner is the operator's.
	for _, mount := range task.GetSpec().GetVolumes() {
		if !c.grant.OwnsVolumesOf(mount.GetOwner()) {
			return c.grant.Deny(fmt.Sprintf("enter the task %q, which has another's volume", ref.GetTaskId()))
		}
	}
	return c.confine(ref.GetFrameworkId(), &pb.TaskGroup{Tasks: []*pb.TaskSpec{proto.CloneOf(task.GetSpec())}})
}
