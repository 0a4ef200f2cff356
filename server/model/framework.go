package model

import (
	"slices"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

const (
	// DefaultFramework has no scheduler: its updates count as acknowledged.
	DefaultFramework = "default"
	// CRIFramework has the containers that are made through CRI.
	CRIFramework = "cri"
	anyRole      = "*"
)

// Framework is the owner of tasks. Its Spec is replaced, never changed.
type Framework struct {
	Spec        *pb.FrameworkSpec
	TearingDown bool
}

// Default returns the built-in framework.
func Default() Framework {
	return Framework{Spec: &pb.FrameworkSpec{Id: DefaultFramework, Capabilities: []pb.Capability{
		pb.Capability_CAPABILITY_TASK_KILLING_STATE, pb.Capability_CAPABILITY_GPU_RESOURCES, pb.Capability_CAPABILITY_PARTITION_AWARE,
	}}}
}

// FrameworkUnit names the unit of a framework.
func FrameworkUnit(id string) runtime.ID { return runtime.HashID(runtime.KindFramework, id) }

// ID returns the framework's ID.
func (f Framework) ID() string { return f.Spec.GetId() }

// Acknowledges reports whether updates wait for the framework.
func (f Framework) Acknowledges() bool { return f.ID() != DefaultFramework }

// Permanent reports whether the framework never times out, and outlives a reboot.
func (f Framework) Permanent() bool { return f.Spec.GetFailoverTimeout() == nil && !f.TearingDown }

// Has reports whether the framework has a capability now.
func (f Framework) Has(c pb.Capability) bool { return slices.Contains(f.Spec.GetCapabilities(), c) }

// Sees maps a true state to one that the framework understands. It is applied
// on delivery, and its result is never stored.
func (f Framework) Sees(state pb.TaskState) pb.TaskState {
	switch state {
	case pb.TaskState_TASK_DROPPED, pb.TaskState_TASK_UNREACHABLE, pb.TaskState_TASK_GONE, pb.TaskState_TASK_UNKNOWN:
		if !f.Has(pb.Capability_CAPABILITY_PARTITION_AWARE) {
			return pb.TaskState_TASK_LOST
		}
	case pb.TaskState_TASK_GONE_BY_OPERATOR: // only a drain gives it, and that has killed the task
		if !f.Has(pb.Capability_CAPABILITY_PARTITION_AWARE) {
			return pb.TaskState_TASK_KILLED
		}
	case pb.TaskState_TASK_KILLING:
		if !f.Has(pb.Capability_CAPABILITY_TASK_KILLING_STATE) {
			return pb.TaskState_TASK_RUNNING
		}
	}
	return state
}

// CheckFramework validates a spec as a client gives it.
func CheckFramework(spec *pb.FrameworkSpec) error {
	if err := CheckID("framework", spec.GetId()); err != nil {
		return err
	}
	switch timeout := spec.GetFailoverTimeout(); {
	case spec.GetId() == DefaultFramework || spec.GetId() == CRIFramework:
		return invalid("the framework ID %q is reserved; choose another", spec.GetId())
	case proto.Size(spec) > MaxFrameworkBytes:
		return invalid("the framework's spec is %d bytes, over the limit of %d", proto.Size(spec), MaxFrameworkBytes)
	case timeout.AsDuration() < 0:
		return invalid("the failover timeout %v is negative", timeout.AsDuration())
	case len(spec.GetRoles()) > 1 && !(Framework{Spec: spec}).Has(pb.Capability_CAPABILITY_MULTI_ROLE):
		return invalid("a framework with several roles needs the capability MULTI_ROLE")
	}
	for _, capability := range spec.GetCapabilities() {
		if _, known := pb.Capability_name[int32(capability)]; !known || capability == 0 {
			return invalid("unknown capability %d", capability)
		}
	}
	for _, role := range spec.GetRoles() {
		if role != anyRole && slices.ContainsFunc(strings.Split(role, "/"), badRolePart) {
			return invalid(`invalid role %.80q: no part between slashes may be empty, ".", ".." or "*", begin with "-" or have a space`, role)
		}
	}
	return nil
}

func badRolePart(part string) bool {
	return slices.Contains([]string{"", ".", "..", anyRole}, part) || part[0] == '-' ||
		strings.ContainsFunc(part, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

// CheckUpdate refuses a new spec that changes what must not change.
func (f Framework) CheckUpdate(next *pb.FrameworkSpec) error {
	var field string
	switch {
	case next.GetPrincipal() != f.Spec.GetPrincipal():
		field = "principal"
	case next.GetUser() != f.Spec.GetUser():
		field = "user"
	case next.GetCheckpoint() != f.Spec.GetCheckpoint():
		field = "checkpoint flag"
	default:
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "the %s of the framework %q cannot change; register another framework", field, f.ID())
}

// Reregistered returns the spec after a repeated registration, which in Mesos
// keeps the old user and checkpoint flag without complaint.
func (f Framework) Reregistered(next *pb.FrameworkSpec) *pb.FrameworkSpec {
	next = proto.CloneOf(next)
	next.User = f.Spec.GetUser()
	next.Checkpoint = f.Spec.GetCheckpoint()
	return next
}
