package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/internal/userpath"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/server/resources"
)

// specFlags are flags that each change a task's spec, if they are given.
type specFlags struct {
	*pflag.FlagSet
	// edits are in the order of definition, so a flag may rely on those before it.
	edits []specEdit
}

type specEdit struct {
	flag  string
	apply func(*pb.TaskSpec) error
}

type edit = func(spec *pb.TaskSpec, value string) error

func newSpecFlags() *specFlags {
	return &specFlags{FlagSet: pflag.NewFlagSet("spec", pflag.ContinueOnError)}
}

// one defines a flag whose name is as in "env,e".
func (s *specFlags) one(name, usage string, apply edit) {
	name, short, _ := strings.Cut(name, ",")
	value := s.StringP(name, short, "", usage)
	s.edits = append(s.edits, specEdit{name, func(spec *pb.TaskSpec) error { return apply(spec, *value) }})
}

// many is one for a flag that may be repeated.
func (s *specFlags) many(name, usage string, apply edit) {
	name, short, _ := strings.Cut(name, ",")
	values := s.StringArrayP(name, short, nil, usage+"; may be repeated")
	s.edits = append(s.edits, specEdit{name, func(spec *pb.TaskSpec) error {
		for _, value := range *values {
			if err := apply(spec, value); err != nil {
				return err
			}
		}
		return nil
	}})
}

// toggle is one for a flag that takes no value.
func (s *specFlags) toggle(name, usage string, apply func(*pb.TaskSpec, bool) error) {
	name, short, _ := strings.Cut(name, ",")
	on := s.BoolP(name, short, false, usage)
	s.edits = append(s.edits, specEdit{name, func(spec *pb.TaskSpec) error { return apply(spec, *on) }})
}

// given lists the edits of the flags that the user gave.
func (s *specFlags) given() []specEdit {
	return slices.DeleteFunc(slices.Clone(s.edits), func(e specEdit) bool { return !s.Changed(e.flag) })
}

// apply leaves the judging of the result to the node.
func (s *specFlags) apply(spec *pb.TaskSpec) error {
	for _, e := range s.given() {
		if err := e.apply(spec); errors.Is(err, errNeedsImage) {
			return fmt.Errorf("--%s %w", e.flag, err)
		} else if err != nil {
			return fmt.Errorf("--%s: %w", e.flag, err)
		}
	}
	return nil
}

// sets makes the edit that parses a flag's value into one field of the spec.
func sets[T any](parse func(string) (T, error), field func(*pb.TaskSpec) *T) edit {
	return func(spec *pb.TaskSpec, value string) (err error) {
		*field(spec), err = parse(value)
		return err
	}
}

// orNew returns the message in a field, and first makes an empty one if the field is unset.
func orNew[T any](message **T) *T {
	if *message == nil {
		*message = new(T)
	}
	return *message
}

func runFlags() *specFlags {
	s := newSpecFlags()
	s.one("id", "the task's ID (default a random one)", func(spec *pb.TaskSpec, id string) error {
		spec.Id = id
		if id == "" {
			return errors.New("the task ID is empty")
		}
		return nil
	})
	s.one("name", "a name that need not be unique; commands take it for the ID if it is", sets(parse.Verbatim, func(t *pb.TaskSpec) *string { return &t.Name }))
	s.one("user", "USER[:GROUP] to run as, by name or number (default without an image: an unprivileged user of its own)", sets(parse.Verbatim, func(t *pb.TaskSpec) *string { return &t.Command.User }))
	s.one("role", "one of the framework's roles", sets(parse.Verbatim, func(t *pb.TaskSpec) *string { return &t.Role }))
	s.one("require", "attributes that the node must have, such as 'rack:a'",
		sets(parse.Attributes, func(t *pb.TaskSpec) *map[string]string { return &t.RequiredAttributes }))
	s.many("label,l", "NAME=VALUE", func(spec *pb.TaskSpec, entry string) error {
		if spec.Labels == nil {
			spec.Labels = map[string]string{}
		}
		name, value, _ := strings.Cut(entry, "=")
		spec.Labels[name] = value
		return nil
	})
	s.commandFlags()
	s.toggle("interactive,i", "keep its input open, and pass on taskctl's", func(spec *pb.TaskSpec, on bool) error { spec.Stdin = on; return nil })
	s.toggle("tty,t", "give it a terminal", func(spec *pb.TaskSpec, on bool) error { spec.Terminal = on; return nil })
	s.one("grace", "time from SIGTERM to SIGKILL (default 3s)", sets(parseGrace, func(t *pb.TaskSpec) **pb.KillPolicy { return &t.KillPolicy }))
	s.one("restart", "no, on-failure[:N] or always (default no)", sets(parse.RestartPolicy, func(t *pb.TaskSpec) **pb.RestartPolicy { return &t.RestartPolicy }))
	s.one("max-time", "kill the task this long after its start", func(spec *pb.TaskSpec, value string) (err error) {
		spec.MaxCompletionTime, err = parse.Duration(value)
		return err
	})
	s.many("uri", "a URL or a path on the node to put in the sandbox, unpacked if it is an archive", func(spec *pb.TaskSpec, value string) error {
		source, err := parse.Source(value, ".")
		spec.Uris = append(spec.Uris, &pb.Uri{Value: source})
		return err
	})
	s.one("output-limit", "most to keep of stdout, and of stderr, such as 10Mi; the oldest is dropped",
		sets(parse.Bytes, func(t *pb.TaskSpec) *uint64 { return &orNew(&t.OutputRotation).MaxBytes }))
	s.resourceFlags()
	s.healthFlags()
	s.containerFlags()
	s.processFlags()
	s.isolationFlags()
	return s
}

// commandFlags need a spec that has a Command.
func (s *specFlags) commandFlags() {
	s.toggle("shell", "give COMMAND to the node's shell", func(spec *pb.TaskSpec, on bool) error {
		if command := spec.GetCommand(); on && len(command.GetArgv()) > 0 {
			command.Shell = strings.Join(command.GetArgv(), " ")
			command.Argv = nil
		}
		return nil
	})
	s.many("env-file", "a local file of NAME=VALUE lines", func(spec *pb.TaskSpec, given string) error {
		path, err := userpath.Expand(given, ".")
		if err != nil {
			return err
		}
		text, err := parse.FromFile(path)
		if err != nil {
			return err
		}
		variables, err := parse.EnvFile(text)
		if err != nil {
			return fmt.Errorf("%s: %w", given, err)
		}
		parse.SetVariables(spec.Command, variables...)
		return nil
	})
	s.many("env,e", "NAME=VALUE to set, or NAME to pass on", func(spec *pb.TaskSpec, entry string) (err error) {
		name, value, given := strings.Cut(entry, "=")
		if !given {
			value, err = parse.FromEnv(name)
		}
		parse.SetVariables(spec.Command, &pb.EnvironmentVariable{Name: name, Value: value})
		return err
	})
	s.many("secret-env", "NAME of a variable to pass on as a secret, whose value the node never shows", func(spec *pb.TaskSpec, name string) error {
		if strings.Contains(name, "=") {
			return errors.New("give only the name, and export the variable: anyone on this host can read a command line")
		}
		value, err := parse.FromEnv(name)
		parse.SetVariables(spec.Command, &pb.EnvironmentVariable{Name: name, Value: value, Secret: true})
		return err
	})
	s.many("secret-file", "NAME=PATH of a secret variable, and of a local file that has its value", func(spec *pb.TaskSpec, entry string) error {
		name, path, given := strings.Cut(entry, "=")
		if !given {
			return errors.New("write NAME=PATH")
		}
		path, err := userpath.Expand(path, ".")
		if err != nil {
			return err
		}
		value, err := parse.FromFile(path)
		parse.SetVariables(spec.Command, &pb.EnvironmentVariable{Name: name, Value: value, Secret: true})
		return err
	})
}

func (s *specFlags) resourceFlags() {
	byFlag := map[string]bool{}
	request := func(spec *pb.TaskSpec, given ...*pb.Resource) {
		for _, r := range given {
			if !byFlag[r.GetName()] { // one that two flags give is refused
				spec.Resources = slices.DeleteFunc(spec.Resources, func(other *pb.Resource) bool { return other.GetName() == r.GetName() })
			}
			spec.Resources = append(spec.Resources, r)
			byFlag[r.GetName()] = true
		}
	}
	for name, usage := range map[string]string{
		resources.CPUs: "CPUs to ask for, such as 0.5",
		resources.Mem:  "memory to ask for, such as 64Mi; also the limit, unless --mem-limit is given",
		resources.Disk: "disk space to ask for, such as 1Gi; also the limit, unless --disk-limit is given",
	} {
		s.one(name, usage, func(spec *pb.TaskSpec, value string) error {
			r, err := resources.ParseResource(name, value)
			request(spec, r)
			return err
		})
	}
	s.many("resources", "other resources to ask for, such as 'ports:[31000-31001];gpus:1'", func(spec *pb.TaskSpec, value string) error {
		list, err := resources.Parse(value)
		request(spec, list.Proto()...)
		return err
	})
	cpus := parse.Optional(resources.ParseCPUs)
	size := parse.Optional(resources.ParseMiB)
	s.one("cpu-limit", "most CPUs to use, or inf (default no cap)", sets(cpus, func(t *pb.TaskSpec) **float64 { return &orNew(&t.Limits).Cpus }))
	s.one("mem-limit", "most memory to use, or inf", sets(size, func(t *pb.TaskSpec) **float64 { return &orNew(&t.Limits).Mem }))
	s.one("disk-limit", "most disk space to use, or inf", sets(size, func(t *pb.TaskSpec) **float64 { return &orNew(&t.Limits).Disk }))
	s.one("pids-limit", "most processes and threads (default the node's default-pids-limit)", sets(parse.Count, func(t *pb.TaskSpec) *uint32 { return &orNew(&t.Limits).Processes }))
}

// parseGrace is nil for no text.
func parseGrace(text string) (*pb.KillPolicy, error) {
	if text == "" {
		return nil, nil
	}
	grace, err := parse.Duration(text)
	return &pb.KillPolicy{GracePeriod: grace}, err
}
