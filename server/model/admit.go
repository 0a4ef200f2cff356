package model

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
)

// Node is what tasks are admitted against.
type Node struct {
	ID         string
	Total      resources.List
	Attributes []*pb.Attribute
	// SandboxPath is where a container finds its sandbox.
	SandboxPath string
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
		return status.Errorf(codes.ResourceExhausted,
			"no room on the node: the task asks for %.80s %.200s, but %.200s of %.200s is free; ask for less, or wait for tasks to end",
			short.Name, short.Value(), free.Get(short.Name).Value(), n.Total.Get(short.Name).Value())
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
		User:       cmp.Or(spec.GetCommand().GetUser(), f.Spec.GetUser()),
		Role:       cmp.Or(spec.GetRole(), roles[0]),
		Checkpoint: f.Spec.GetCheckpoint(),
		Spec:       spec,
		Request:    request,
	}
	if token != nil {
		accepted.TokenExpiry = token.GetExpireTime().AsTime()
	}
	switch {
	case token != nil && !now.Before(accepted.TokenExpiry):
		return accepted, status.Errorf(codes.FailedPrecondition,
			"the launch token expired at %s; check whether the task ran, then launch with a new one", accepted.TokenExpiry.Format(time.RFC3339))
	case accepted.TokenExpiry.After(now.Add(MaxTokenLife)):
		return accepted, invalid("the launch token must expire within %v", MaxTokenLife)
	case !slices.Contains(roles, accepted.Role):
		return accepted, invalid("the framework %q does not have the role %.80q", f.ID(), accepted.Role)
	case request.Get(resources.GPUs).Scalar > 0 && !f.Has(pb.Capability_CAPABILITY_GPU_RESOURCES):
		return accepted, status.Errorf(codes.FailedPrecondition, "the framework %q needs the capability GPU_RESOURCES to ask for gpus", f.ID())
	}
	return accepted, nil
}

// Launch translates a task for the runtime.
func (n Node) Launch(unit runtime.ID, a Accepted) runtime.Launch {
	command := a.Spec.GetCommand()
	launch := runtime.Launch{
		Description:       "Task " + strconv.Quote(a.Spec.GetId()) + " of framework " + strconv.Quote(a.Framework),
		ParentDescription: "Tasks of framework " + strconv.Quote(a.Framework),
		Shell:             command.GetShell(),
		Argv:              command.GetArgv(),
		Env:               n.environment(a),
		User:              a.User,
		Sandbox:           a.Sandbox,
		Limits:            limits(a.Request, cmp.Or(a.Spec.GetLimits(), &pb.Limits{})),
		Container:         container(unit, a.Spec.GetContainer()),
	}
	if len(launch.Argv) > 0 {
		launch.Program = cmp.Or(command.GetProgram(), launch.Argv[0])
	}
	return launch
}

// environment is in Mesos's order of precedence, lowest first.
func (n Node) environment(a Accepted) []string {
	checkpoint := "0"
	if a.Checkpoint {
		checkpoint = "1"
	}
	sandbox := a.Sandbox
	if a.Spec.GetContainer() != nil {
		sandbox = n.SandboxPath
	}
	env := []string{
		"MESOS_SANDBOX=" + sandbox,
		"MESOS_DIRECTORY=" + a.Sandbox,
		"MESOS_FRAMEWORK_ID=" + a.Framework,
		"MESOS_EXECUTOR_ID=" + a.Spec.GetId(),
		"MESOS_SLAVE_ID=" + n.ID,
		"MESOS_CHECKPOINT=" + checkpoint,
	}
	for _, variable := range a.Spec.GetCommand().GetEnvironment() {
		env = append(env, variable.GetName()+"="+variable.GetValue())
	}
	return append(env, "MESOS_ALLOCATION_ROLE="+a.Role)
}

func limits(request resources.List, given *pb.Limits) runtime.Limits {
	// Infinity, which is all that fails here, gives 0: no cap.
	cpus, _ := resources.ToMilli(given.GetCpus())
	mem := request.Get(resources.Mem).Scalar
	memLimit := mem
	if given.Mem != nil {
		memLimit, _ = resources.ToMilli(given.GetMem())
	}
	return runtime.Limits{
		MilliCPURequest:    int64(request.Get(resources.CPUs).Scalar),
		MilliCPULimit:      int64(cpus),
		MemoryRequestBytes: mem.Bytes(),
		MemoryLimitBytes:   memLimit.Bytes(),
		Processes:          int64(given.GetProcesses()),
	}
}
