package translate

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Task converts a task that is launched alone, from an offer to a role. Executor converts any executor that it has.
func Task(info *mesos.TaskInfo, role string) (*pb.TaskSpec, error) {
	if err := checkTaskID(info); err != nil {
		return nil, err
	} else if info.GetExecutor() != nil {
		return assigned(info, role)
	}
	spec, err := alone(info, role)
	if err == nil && len(spec.GetResources()) == 0 {
		return nil, errNoResources
	}
	return spec, err
}

var errNoResources = errors.New("the task asks for no resources")

// alone converts a command that is not a member of a group.
func alone(info *mesos.TaskInfo, role string) (*pb.TaskSpec, error) {
	spec, err := task(info, role, false)
	if err != nil {
		return nil, err
	}
	if isDocker(info.GetContainer()) {
		err = applyDocker(spec, info)
	} else {
		err = applyNetworkAndVolumes(spec, info.GetContainer())
	}
	if err != nil {
		return nil, err
	}
	return spec, checkEncoding(spec)
}

// applyNetworkAndVolumes is for a task that is launched alone, and is not of the type DOCKER.
func applyNetworkAndVolumes(spec *pb.TaskSpec, given *mesos.ContainerInfo) error {
	net, err := networkOf(given)
	switch {
	case err != nil:
		return err
	case spec.GetContainer() != nil:
		net.applyTo(spec.Container)
	case net.kind == pb.Network_NETWORK_CNI:
		return unsupported("a network of its own for a task with no image", "give it an image, or launch it as a group")
	}
	for _, volume := range given.GetVolumes() {
		if err := addVolume(spec, volume, volumeRules{}); err != nil {
			return err
		}
	}
	return nil
}

// task converts all but the network and the volumes, which differ in a group.
func task(info *mesos.TaskInfo, role string, inGroup bool) (*pb.TaskSpec, error) {
	if info.GetCommand() == nil {
		return nil, errors.New("the task has no command")
	}
	request, err := Request(info.GetResources(), role)
	if err != nil {
		return nil, err
	}
	spec := &pb.TaskSpec{
		Id: info.GetTaskId().GetValue(), Name: info.GetName(), Role: role, Labels: labels(info.GetLabels()),
		KillPolicy: KillPolicy(info.GetKillPolicy()), MaxCompletionTime: duration(info.GetMaxCompletionTime()),
	}
	setResources(spec, request)
	for _, uri := range info.GetCommand().GetUris() {
		spec.Uris = append(spec.Uris, &pb.Uri{
			Value: uri.GetValue(), Executable: uri.GetExecutable(), Extract: new(uri.GetExtract()), Cache: uri.GetCache(), OutputFile: uri.GetOutputFile(),
		})
	}
	var errs [5]error
	spec.Command, errs[0] = command(info.GetCommand())
	spec.Container, errs[1] = container(info.GetContainer())
	spec.Limits, errs[2] = limits(info.GetLimits())
	spec.HealthCheck, errs[3] = healthCheck(info.GetHealthCheck())
	spec.Check, errs[4] = check(info.GetCheck())
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if err := applyProcessSettings(spec, info.GetContainer(), inGroup); err != nil {
		return nil, err
	}
	if spec.GetContainer() != nil && !isDocker(info.GetContainer()) && !info.GetCommand().GetShell() {
		setImageArguments(spec, info)
	}
	return spec, nil
}

func command(info *mesos.CommandInfo) (*pb.Command, error) {
	converted := &pb.Command{User: info.GetUser()}
	switch {
	case info.GetShell():
		converted.Shell = info.GetValue()
	case info.GetValue() == "": // for an image's entry point
	case len(info.GetArguments()) == 0:
		converted.Argv = []string{info.GetValue()}
	default:
		converted.Program = info.GetValue()
		converted.Argv = info.GetArguments()
	}
	for _, variable := range info.GetEnvironment().GetVariables() {
		entry := &pb.EnvironmentVariable{Name: variable.GetName(), Value: variable.GetValue()}
		if secret := variable.GetSecret(); secret.GetValue() != nil {
			entry.Value = string(secret.GetValue().GetData())
			entry.Secret = true
		} else if secret != nil {
			return nil, unsupported(fmt.Sprintf("the secret by reference in %.80q", variable.GetName()), "give the secret's value")
		}
		converted.Environment = append(converted.Environment, entry)
	}
	return converted, nil
}

func limits(given map[string]*mesos.Value_Scalar) (*pb.Limits, error) {
	converted := &pb.Limits{}
	for name, limit := range given {
		switch name {
		case resources.CPUs:
			converted.Cpus = new(limit.GetValue())
		case resources.Mem:
			converted.Mem = new(limit.GetValue())
		default:
			return nil, fmt.Errorf("only cpus and mem can have limits, not %.80q", name)
		}
	}
	return converted, nil
}

func labels(given *mesos.Labels) map[string]string {
	converted := map[string]string{}
	for _, label := range given.GetLabels() {
		converted[label.GetKey()] = label.GetValue()
	}
	return converted
}

// KillPolicy gives nil for a policy that says nothing.
func KillPolicy(policy *mesos.KillPolicy) *pb.KillPolicy {
	if policy.GetGracePeriod() == nil {
		return nil
	}
	return &pb.KillPolicy{GracePeriod: duration(policy.GetGracePeriod())}
}

func duration(given *mesos.DurationInfo) *durationpb.Duration {
	if given == nil {
		return nil
	}
	return durationpb.New(time.Duration(given.GetNanoseconds()))
}

// checkEncoding refuses what could not even be sent to a node.
func checkEncoding(m proto.Message) error {
	if size := proto.Size(m); size > model.MaxSpecBytes {
		return fmt.Errorf("it is %d bytes, over the limit of %d; fetch large data as a URI", size, model.MaxSpecBytes)
	}
	if _, err := proto.Marshal(m); err != nil {
		return errors.New("it has text that is not UTF-8")
	}
	return nil
}
