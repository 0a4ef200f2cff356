package translate

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// executorPrefix comes before a custom executor's ID in the ID that it has as a task of its
// node. In Mesos a task and an executor can have the same ID.
const executorPrefix = "executor:"

// defaultShutdownGrace is Mesos's.
const defaultShutdownGrace = 5 * time.Second

// ExecutorTaskID is the ID by which a node knows a custom executor.
func ExecutorTaskID(executorID string) string { return executorPrefix + executorID }

// IsAssigned reports whether a spec, or a node's view of one, is that of a task of a custom executor.
func IsAssigned(spec *pb.TaskSpec) bool { return spec.GetMesos() != nil && spec.GetCommand() == nil }

// CustomExecutorID is false if the ID is that of an ordinary task.
func CustomExecutorID(taskID string) (string, bool) { return strings.CutPrefix(taskID, executorPrefix) }

func checkTaskID(info *mesos.TaskInfo) error {
	if _, taken := CustomExecutorID(info.GetTaskId().GetValue()); taken {
		return fmt.Errorf("a task's ID cannot begin with %q, which is kept for executors", executorPrefix)
	}
	return CheckID("task", info.GetTaskId().GetValue())
}

// assigned converts a task that a custom executor runs. What it is to do, and its checks, are for that executor to read.
func assigned(info *mesos.TaskInfo, role string) (*pb.TaskSpec, error) {
	request, err := Request(info.GetResources(), role)
	switch {
	case err != nil:
		return nil, err
	case info.GetCommand() != nil:
		return nil, errors.New("a task has either a command or an executor, and not both")
	case len(request) == 0:
		return nil, errNoResources
	case len(info.GetLimits()) > 0:
		return nil, unsupported("limits for a task of a custom executor", "ask for the resources")
	case len(model.VolumesIn(request)) > 0 || request.Plain().Get(resources.GPUs).Scalar > 0:
		return nil, unsupported("a persistent volume or gpus for a task of a custom executor", "put them in the executor's resources")
	}
	encoded, err := proto.MarshalOptions{AllowPartial: true}.Marshal(info)
	if err != nil {
		return nil, err
	}
	spec := &pb.TaskSpec{
		Id: info.GetTaskId().GetValue(), Name: info.GetName(), Role: role, Labels: labels(info.GetLabels()),
		KillPolicy: KillPolicy(info.GetKillPolicy()), Mesos: &pb.MesosSettings{TaskInfo: encoded},
	}
	spec.Labels[executorLabel] = info.GetExecutor().GetExecutorId().GetValue()
	setResources(spec, request)
	return spec, checkEncoding(spec)
}

// Executor converts a custom executor of a framework. Its command and container mean what they do in a task.
func Executor(info *mesos.ExecutorInfo, frameworkID, role string) (*pb.TaskSpec, error) {
	id := info.GetExecutorId().GetValue()
	grace := cmp.Or(duration(info.GetShutdownGracePeriod()), durationpb.New(defaultShutdownGrace))
	switch {
	case info.GetType() == mesos.ExecutorInfo_DEFAULT:
		return nil, errors.New("a DEFAULT executor runs only groups; use LAUNCH_GROUP")
	case info.GetCommand() == nil:
		return nil, errors.New("the executor has no command")
	case cmp.Or(info.GetFrameworkId().GetValue(), frameworkID) != frameworkID:
		return nil, errors.New("the executor has another framework's ID")
	}
	if err := cmp.Or(CheckID("executor", id), CheckID("executor", ExecutorTaskID(id))); err != nil {
		return nil, err
	}
	spec, err := alone(&mesos.TaskInfo{
		TaskId: mesos.NewID(ExecutorTaskID(id)), Name: new(info.GetName()), Labels: info.GetLabels(),
		Resources: info.GetResources(), Command: info.GetCommand(), Container: info.GetContainer(),
	}, role)
	if err != nil {
		return nil, fmt.Errorf("the executor: %w", err)
	} else if spec.GetContainer().GetNetwork() == pb.Network_NETWORK_CNI {
		return nil, unsupported("a custom executor on a network of its own", "use the host's, from which it can reach its node")
	}
	spec.KillPolicy = &pb.KillPolicy{GracePeriod: grace}
	spec.Command.Environment = append(spec.Command.Environment,
		&pb.EnvironmentVariable{Name: "MESOS_EXECUTOR_ID", Value: id},
		&pb.EnvironmentVariable{Name: "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", Value: fmt.Sprintf("%dms", grace.AsDuration().Milliseconds())},
	)

	// The node compares these bytes with those of the executor that runs. So what a scheduler may
	// write in more than one way is written in one.
	canonical := proto.CloneOf(info)
	canonical.FrameworkId = mesos.NewID(frameworkID)
	canonical.Resources = Offered(Claim(spec), role, false)
	spec.Mesos = cmp.Or(spec.GetMesos(), &pb.MesosSettings{})
	if spec.Mesos.ExecutorInfo, err = (proto.MarshalOptions{Deterministic: true, AllowPartial: true}).Marshal(canonical); err != nil {
		return nil, err
	}
	return spec, checkEncoding(spec)
}

// FromExecutor converts a status that a custom executor has sent.
func FromExecutor(given *mesos.TaskStatus, now time.Time) (*pb.Status, error) {
	state := pb.TaskState(pb.TaskState_value[given.GetState().String()])
	switch state {
	case pb.TaskState_TASK_STATE_UNSPECIFIED, pb.TaskState_TASK_STAGING, pb.TaskState_TASK_UNREACHABLE, pb.TaskState_TASK_UNKNOWN:
		return nil, fmt.Errorf("an executor cannot report the state %v", given.GetState())
	default:
	}
	status := &pb.Status{
		State: state, Source: pb.Source_SOURCE_EXECUTOR, Message: strings.ToValidUTF8(given.GetMessage(), "?"),
		Healthy: given.Healthy, Time: timestamppb.New(now),
	}
	if given.Reason != nil {
		status.Reason = pb.Reason(pb.Reason_value[given.GetReason().String()])
	}
	if since := Seconds(given.GetTimestamp()); since > 0 {
		status.Time = timestamppb.New(time.Unix(0, 0).Add(since))
	}
	var err error
	rest := &mesos.TaskStatus{Data: given.GetData(), Labels: given.GetLabels(), CheckStatus: given.GetCheckStatus()}
	status.FromExecutor, err = proto.MarshalOptions{AllowPartial: true}.Marshal(rest)
	return status, err
}

// WaitStatus is how an executor ended, as wait(2) gives it. It is nil if that is not known.
func WaitStatus(end *pb.Status) *int32 {
	switch {
	case end.GetSignal() != nil:
		return new(int32(end.GetSignal().GetNumber()))
	case end.ExitCode != nil:
		return new(int32(end.GetExitCode() << 8))
	default:
		return nil
	}
}

// AgentInfo describes a node.
func AgentInfo(node *pb.Node) *mesos.AgentInfo {
	total, _ := resources.FromProto(node.GetTotal())
	return &mesos.AgentInfo{
		Id: mesos.NewID(node.GetId()), Hostname: new(node.GetHostname()),
		Resources: Offered(total, "", false), Attributes: Attributes(node.GetAttributes()),
	}
}
