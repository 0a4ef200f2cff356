package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// Node is what tasks are admitted against.
type Node struct {
	ID         string
	Total      resources.List
	Attributes []*pb.Attribute
	// SandboxPath is where a container finds its sandbox.
	SandboxPath string
	// VolumeDir has the named volumes.
	VolumeDir string
}

// Admit decides whether a checked task may run beside what is in use.
func (n Node) Admit(spec *pb.TaskSpec, request, used resources.List) error {
	for name, value := range spec.GetRequiredAttributes() {
		required, err := resources.ParseAttribute(name, value)
		if err != nil {
			return invalid("%.300v", err)
		}
		if !slices.ContainsFunc(n.Attributes, func(a *pb.Attribute) bool { return proto.Equal(a, required) }) {
			return status.Errorf(codes.FailedPrecondition, "the node lacks the attribute %.200q", name+":"+value)
		}
	}
	free := n.Total.Minus(used)
	if short, ok := free.Lacks(request); ok {
		remedy := "ask for less, wait for tasks to end, or queue the task"
		if never, neverFits := n.Total.Lacks(request); neverFits {
			remedy = "ask for less, since the task would not fit even on the empty node"
			if never.Kind != resources.Scalar {
				remedy = fmt.Sprintf("ask for %.80s that the node has, or add them to the daemon's resources", never.Name)
			}
		}
		return status.Errorf(codes.ResourceExhausted, "no room on the node: the task asks for %.80s %.200s, but %.200s of %.200s is free; %s",
			short.Name, short.Value(), free.Get(short.Name).Value(), n.Total.Get(short.Name).Value(), remedy)
	}
	return nil
}

// CheckBoot refuses a token of an earlier boot. That boot may have run its launch, and nothing remembers.
func CheckBoot(token *pb.LaunchToken, bootID string) error {
	if given := token.GetBootId(); given != "" && given != bootID {
		return status.Error(codes.FailedPrecondition,
			"the node has rebooted since the launch token was made; check whether the task ran, then launch with a new one")
	}
	return nil
}

// Accept settles what a new task takes from its framework and its token.
func (f Framework) Accept(spec *pb.TaskSpec, request resources.List, token *pb.LaunchToken, now time.Time) (Accepted, error) {
	roles := f.Spec.GetRoles()
	if len(roles) == 0 {
		roles = []string{anyRole}
	}
	accepted := Accepted{
		Framework:  f.ID(),
		Token:      token.GetValue(),
		At:         now,
		User:       f.userOf(spec),
		Role:       cmp.Or(spec.GetRole(), roles[0]),
		Checkpoint: f.Spec.GetCheckpoint(),
		Spec:       spec,
		Request:    request,
		Claim:      ClaimOf(spec, request),
	}
	if token != nil {
		accepted.TokenExpiry = token.GetExpireTime().AsTime()
		if err := checkTokenLife(accepted.TokenExpiry, now); err != nil {
			return accepted, err
		}
	}
	if !slices.Contains(roles, accepted.Role) {
		return accepted, invalid("the framework %q does not have the role %.80q", f.ID(), accepted.Role)
	}
	return accepted, f.checkGPUs(request)
}

func checkTokenLife(expiry, now time.Time) error {
	switch {
	case !now.Before(expiry):
		return status.Errorf(codes.FailedPrecondition,
			"the launch token expired at %s; check whether the task ran, then launch with a new one", expiry.Format(time.RFC3339))
	case expiry.After(now.Add(MaxTokenLife)):
		return invalid("the launch token must expire within %v", MaxTokenLife)
	}
	return nil
}

func (f Framework) checkGPUs(request resources.List) error {
	if request.Get(resources.GPUs).Scalar > 0 && !f.Has(pb.Capability_CAPABILITY_GPU_RESOURCES) {
		return status.Errorf(codes.FailedPrecondition, "the framework %q needs the capability GPU_RESOURCES to ask for gpus", f.ID())
	}
	return nil
}

// userOf is empty if neither the task nor its framework has a say.
func (f Framework) userOf(spec *pb.TaskSpec) string {
	if spec.GetContainer().GetIgnoreFrameworkUser() {
		return spec.GetCommand().GetUser()
	}
	return cmp.Or(spec.GetCommand().GetUser(), f.Spec.GetUser())
}
