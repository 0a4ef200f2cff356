package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/fetcher"
	"tasklet/server/resources"
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// CheckID applies Mesos's rules to the ID of a task or framework.
func CheckID(what, id string) error {
	switch {
	case id == "":
		return invalid("the %s ID is empty", what)
	case len(id) > MaxIDBytes:
		return invalid("the %s ID is %d bytes, over the limit of %d", what, len(id), MaxIDBytes)
	case id == "." || id == ".." || strings.ContainsAny(id, `/\`) || strings.ContainsFunc(id, unicode.IsControl):
		return invalid(`invalid %s ID %q: it must not be "." or "..", or have "/", "\" or a control character`, what, id)
	}
	return nil
}

// CheckKillPolicy accepts a nil policy too.
func CheckKillPolicy(policy *pb.KillPolicy) error {
	if grace := policy.GetGracePeriod().AsDuration(); grace < 0 {
		return invalid("the grace period %v is negative", grace)
	}
	return nil
}

// CheckLaunch validates what needs no knowledge of the node, and returns the
// task's requests.
func CheckLaunch(spec *pb.TaskSpec, token *pb.LaunchToken) (resources.List, error) {
	if size := proto.Size(spec); size > MaxSpecBytes {
		return nil, invalid("the task's spec is %d bytes, over the limit of %d; put large data in a file", size, MaxSpecBytes)
	}
	if err := cmp.Or(checkToken(token), CheckID("task", spec.GetId()), checkCommand(spec.GetCommand(), spec.GetContainer() != nil || isAssigned(spec)),
		checkContainer(spec.GetContainer(), spec.GetCommand()), CheckKillPolicy(spec.GetKillPolicy()),
		checkChecks(spec), checkOptions(spec), checkNamedVolumes(spec, ownNames), checkProcessSettings(spec), checkContainerFiles(spec),
		checkRestartPolicy(spec.GetRestartPolicy()), CheckLabels(spec.GetLabels())); err != nil {
		return nil, err
	}
	request, err := resources.FromProto(spec.GetResources())
	if err == nil {
		err = checkLimits(spec.GetLimits(), request)
	}
	if err != nil {
		return nil, invalid("%v", err)
	}
	return request, checkReservedPart(spec, request)
}

// checkToken accepts nil too.
func checkToken(token *pb.LaunchToken) error {
	if token != nil && (token.GetValue() == "" || len(token.GetValue()) > MaxTokenBytes || !token.GetExpireTime().IsValid()) {
		return invalid("a launch token needs a value of 1 to %d bytes and an expire time", MaxTokenBytes)
	}
	return nil
}

// ErrFixedByMesos refuses to change what a task with Mesos settings holds, or when it runs.
var ErrFixedByMesos = status.Error(codes.FailedPrecondition,
	"an executor, its tasks and a task on reserved resources cannot be queued, updated, restarted or replaced; leave that to its framework")

// CheckLabels counts them. Their size is part of the spec's.
func CheckLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return invalid("%d labels are over the limit of %d; put such data in one value, or in a file", len(labels), MaxLabels)
	}
	return nil
}

func checkOptions(spec *pb.TaskSpec) error {
	switch rotation := spec.GetOutputRotation(); {
	case spec.GetMaxCompletionTime().AsDuration() < 0:
		return invalid("the max_completion_time %v is negative", spec.GetMaxCompletionTime().AsDuration())
	case spec.GetMesos() != nil && spec.GetRestartPolicy() != nil:
		return ErrFixedByMesos
	case len(spec.GetUris()) > MaxURIs:
		return invalid("the task has %d URIs, over the limit of %d; put the files in an archive", len(spec.GetUris()), MaxURIs)
	case rotation != nil && (rotation.GetMaxBytes() < MinOutputBytes || rotation.GetMaxBytes() > math.MaxInt64):
		return invalid("the output's limit must be from 64 KiB to 8 EiB, not %d bytes", rotation.GetMaxBytes())
	case rotation.GetFiles() == 1 || rotation.GetFiles() > MaxOutputFiles:
		return invalid("output is rotated over 2 to %d files, not %d", MaxOutputFiles, rotation.GetFiles())
	}
	if err := fetcher.Check(URIs(spec)); err != nil {
		return invalid("%v", err)
	}
	return checkNotRedacted(spec)
}

// CheckExecCommand validates a command that is to run beside a task's own.
func CheckExecCommand(what string, c *pb.Command) error {
	switch {
	case !hasCommand(c):
		return invalid("the %s has no command; set either shell or argv", what)
	case c.GetUser() != "":
		return invalid("the %s runs as the task's user; leave its own out", what)
	}
	return checkCommand(c, false)
}

func checkCommand(c *pb.Command, optional bool) error {
	switch {
	case !hasCommand(c) && !optional:
		return invalid("the task has no command; set either shell or argv")
	case c.GetShell() != "" && (len(c.GetArgv()) > 0 || c.GetProgram() != ""):
		return invalid("the command has shell as well as argv or program; set only one")
	case len(c.GetArgv()) > 0 && c.GetProgram() == "" && c.GetArgv()[0] == "":
		return invalid("the command's program is empty")
	case slices.ContainsFunc(append([]string{c.GetShell(), c.GetProgram(), c.GetUser()}, c.GetArgv()...), hasNUL):
		return invalid("the command has a NUL byte, which no process can be given")
	}
	for _, variable := range c.GetEnvironment() {
		if name := variable.GetName(); name == "" || strings.Contains(name, "=") || hasNUL(name) {
			return invalid(`invalid environment variable name %.80q: it must not be empty or have "=" or a NUL byte`, name)
		} else if hasNUL(variable.GetValue()) {
			return invalid("the value of the environment variable %.80q has a NUL byte", name)
		}
	}
	return nil
}

func hasNUL(text string) bool { return strings.ContainsRune(text, 0) }

func checkLimits(limits *pb.Limits, request resources.List) error {
	if limits == nil {
		return nil
	}
	if limits.GetProcesses() > MaxProcesses {
		return fmt.Errorf("the process limit %d is over the largest, %d", limits.GetProcesses(), MaxProcesses)
	}
	return cmp.Or(checkLimit(resources.CPUs, limits.Cpus, request), checkLimit(resources.Mem, limits.Mem, request),
		checkLimit(resources.Disk, limits.Disk, request))
}

func checkLimit(name string, given *float64, request resources.List) error {
	if given == nil {
		return nil
	}
	asked := request.Get(name).Scalar
	if asked == 0 {
		return fmt.Errorf("a %s limit needs a %s request", name, name)
	}
	if math.IsInf(*given, 1) {
		return nil
	}
	limit, err := resources.ToMilli(*given)
	if err != nil {
		return fmt.Errorf("the %s limit: %w", name, err)
	}
	if limit < asked {
		return fmt.Errorf("the %s limit %v is below the request %v", name, limit, asked)
	}
	return nil
}

// Plain drops the gRPC code from a refusal, for those who check without a call.
func Plain(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(status.Convert(err).Message())
}
