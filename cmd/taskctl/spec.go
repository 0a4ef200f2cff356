package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// specFlags are the flags that describe a task.
type specFlags struct {
	flags                                      *pflag.FlagSet
	id, name, user, role, grace                string
	cpus, mem, other, cpuLimit, memLimit, need string
	processes                                  uint32
	shell                                      bool
	env, labels                                []string
	container                                  containerFlags
}

func (s *specFlags) register(flags *pflag.FlagSet) {
	s.flags = flags
	s.container.register(flags)
	flags.StringVar(&s.id, "id", "", "the task's ID (default a random one)")
	flags.StringVar(&s.name, "name", "", "a name for people")
	flags.StringVar(&s.user, "user", "", "USER[:GROUP] to run as, by name or number")
	flags.StringVar(&s.role, "role", "", "one of the framework's roles")
	flags.StringVar(&s.grace, "grace", "", "time from SIGTERM to SIGKILL (default 3s)")
	flags.StringVar(&s.cpus, "cpus", "", "CPUs to ask for, such as 0.5")
	flags.StringVar(&s.mem, "mem", "", "memory to ask for, such as 64Mi; also the limit, unless --mem-limit is given")
	flags.StringVar(&s.other, "resources", "", "more to ask for, such as 'ports:[31000-31001];disk:1Gi'")
	flags.StringVar(&s.cpuLimit, "cpu-limit", "", "most CPUs to use (default no cap)")
	flags.StringVar(&s.memLimit, "mem-limit", "", "most memory to use, or inf")
	flags.Uint32Var(&s.processes, "pids-limit", 0, "most processes and threads (default no cap)")
	flags.StringVar(&s.need, "require", "", "attributes that the node must have, such as 'rack:a'")
	flags.BoolVar(&s.shell, "shell", false, "give COMMAND to the node's shell")
	flags.StringArrayVarP(&s.env, "env", "e", nil, "NAME=VALUE to set, or NAME to pass on; may be repeated")
	flags.StringArrayVarP(&s.labels, "label", "l", nil, "NAME=VALUE; may be repeated")
}

func (s *specFlags) spec(args []string) (*pb.TaskSpec, error) {
	spec := &pb.TaskSpec{
		Id:                 s.id,
		Name:               s.name,
		Role:               s.role,
		Command:            &pb.Command{Argv: args, User: s.user},
		Limits:             &pb.Limits{Processes: s.processes},
		Labels:             map[string]string{},
		RequiredAttributes: map[string]string{},
	}
	if !s.flags.Changed("id") {
		spec.Id = uuid.NewString()[24:]
	}
	if s.shell {
		spec.Command.Argv, spec.Command.Shell = nil, strings.Join(args, " ")
	}
	for _, entry := range s.env {
		name, value, given := strings.Cut(entry, "=")
		if !given {
			if value, given = os.LookupEnv(name); !given {
				return nil, fmt.Errorf("--env %q: it is not set here; write NAME=VALUE", name)
			}
		}
		spec.Command.Environment = append(spec.Command.Environment, &pb.EnvironmentVariable{Name: name, Value: value})
	}
	for _, entry := range s.labels {
		name, value, _ := strings.Cut(entry, "=")
		spec.Labels[name] = value
	}
	required, err := resources.ParseAttributes(s.need)
	if err != nil {
		return nil, fmt.Errorf("--require: %w", err)
	}
	for _, attribute := range required {
		spec.RequiredAttributes[attribute.GetName()] = resources.AttributeValue(attribute)
	}
	if spec.KillPolicy, err = parseGrace(s.grace); err != nil {
		return nil, err
	}
	return spec, cmp.Or(s.fillResources(spec), s.container.fill(spec))
}

// fillResources leaves the judging of amounts to the node.
func (s *specFlags) fillResources(spec *pb.TaskSpec) error {
	other, err := resources.Parse(s.other)
	if err != nil {
		return fmt.Errorf("--resources: %w", err)
	}
	spec.Resources = other.Proto()
	read := func(flag, text string, parse func(string) (float64, error)) *float64 {
		if !s.flags.Changed(flag) {
			return nil
		}
		value, parseErr := parse(text)
		if parseErr != nil {
			err = cmp.Or(err, fmt.Errorf("--%s: %w", flag, parseErr))
		}
		return &value
	}
	for name, request := range map[string]*float64{
		resources.CPUs: read("cpus", s.cpus, resources.ParseNumber),
		resources.Mem:  read("mem", s.mem, resources.ParseMiB),
	} {
		if request != nil {
			spec.Resources = append(spec.Resources, &pb.Resource{Name: name, Value: &pb.Resource_Scalar{Scalar: *request}})
		}
	}
	spec.Limits.Cpus = read("cpu-limit", s.cpuLimit, resources.ParseNumber)
	spec.Limits.Mem = read("mem-limit", s.memLimit, resources.ParseMiB)
	return err
}

// parseGrace takes a bare number as seconds. It is nil for no text.
func parseGrace(text string) (*pb.KillPolicy, error) {
	if text == "" {
		return nil, nil
	}
	if _, err := resources.ParseNumber(text); err == nil {
		text += "s"
	}
	grace, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil {
		return nil, errors.New("--grace: give a time such as 500ms, 3s or 2m")
	}
	return &pb.KillPolicy{GracePeriod: durationpb.New(grace)}, nil
}
