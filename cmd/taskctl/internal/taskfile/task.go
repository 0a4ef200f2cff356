package taskfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// readTask fills spec as it goes, so that it can be checked after each key.
func readTask(v value, spec *pb.TaskSpec, more ...field) error {
	spec.Command = &pb.Command{}
	container := &pb.Container{}
	fields := slices.Concat([]field{
		{"id", into(&spec.Id, func(text string) (string, error) {
			id := strings.TrimSpace(text)
			return id, model.Plain(model.CheckID("task", id))
		})},
		{"command", func(v value) error { return readCommand(v, spec.Command) }},
		{"image", func(v value) error {
			spec.Container = container
			return into(&container.Image, trimmed)(v)
		}},
		{"name", into(&spec.Name, parse.Verbatim)},
		{"program", into(&spec.Command.Program, parse.Verbatim)},
		{"user", into(&spec.Command.User, trimmed)},
		{"env", func(v value) error { return readEnv(v, spec.Command, false) }},
		{"secrets", func(v value) error { return readEnv(v, spec.Command, true) }},
		{"labels", func(v value) error { return readMap(v, &spec.Labels) }},
		{"role", into(&spec.Role, trimmed)},
		{"require", func(v value) error {
			if v.isText() && !v.isBlank() {
				return into(&spec.RequiredAttributes, parse.Attributes)(v)
			}
			return readMap(v, &spec.RequiredAttributes)
		}},
	}, resourceFields(spec), []field{
		{"grace", func(v value) error {
			spec.KillPolicy = &pb.KillPolicy{}
			return into(&spec.KillPolicy.GracePeriod, parse.Duration)(v)
		}},
		{"restart", into(&spec.RestartPolicy, parse.RestartPolicy)},
		{"max_completion_time", into(&spec.MaxCompletionTime, parse.Duration)},
		{"uris", func(v value) error {
			return v.items(model.MaxURIs, func(item value) error { return readURI(item, spec) })
		}},
		{"volumes", func(v value) error { return readVolumes(v, spec) }},
		{"health_check", func(v value) error { return readHealthCheck(v, spec) }},
		{"check", func(v value) error {
			spec.Check = &pb.Check{}
			return readCheck(v, spec.Check)
		}},
		{"output", func(v value) error { return readOutput(v, spec) }},
		{"stdin", into(&spec.Stdin, parse.Bool)},
		{"terminal", into(&spec.Terminal, parse.Bool)},
		{"unprivileged", into(&spec.Unprivileged, parse.Bool)},
	}, processFields(spec), containerFields(spec, container), more)
	if err := v.fields(fields...); err != nil {
		return err
	}
	if spec.Container == nil && spec.Command.GetShell() == "" && len(spec.Command.GetArgv()) == 0 {
		return v.fail(`the key "command" is missing; give a list, or a string for the shell`)
	}
	return nil
}

func readCommand(v value, command *pb.Command) error {
	if v.isList() {
		if err := each(&command.Argv, parse.Verbatim)(v); err != nil || len(command.GetArgv()) > 0 {
			return err
		}
	} else if err := into(&command.Shell, parse.Verbatim)(v); err != nil || strings.TrimSpace(command.GetShell()) != "" {
		return err
	}
	return errors.New("it is empty; give a list, or a string for the shell")
}

func readMap(v value, target *map[string]string) error {
	*target = map[string]string{}
	return v.pairs(func(name string, v value) (err error) {
		if _, twice := (*target)[name]; twice {
			return errors.New("it is given twice")
		}
		(*target)[name], err = v.text()
		return err
	})
}

func readEnv(v value, command *pb.Command, secret bool) error {
	taken := map[string]bool{}
	for _, variable := range command.GetEnvironment() {
		taken[variable.GetName()] = true
	}
	return v.pairs(func(name string, v value) error {
		if taken[name] {
			return fmt.Errorf("the variable %.80q is given twice", name)
		}
		variable := &pb.EnvironmentVariable{Name: name, Secret: secret}
		taken[name] = true
		command.Environment = append(command.Environment, variable)
		return readSecret(v, &variable.Value)
	})
}

// readSecret reads text that may come from a variable or a file.
func readSecret(v value, target *string) error {
	if v.isText() || v.isList() {
		return into(target, parse.Verbatim)(v)
	}
	// The keys are not shown: they may be part of a secret in JSON that lacks its quotes.
	entries, err := v.entries(fold, 0)
	if err != nil || len(entries) != 1 || !slices.Contains([]string{"fromenv", "fromfile"}, fold(entries[0].name)) || entries[0].isNull() {
		return errors.New(`give text, in quotes if it begins with "{"; or {from_env: NAME}, or {from_file: PATH}`)
	}
	return v.fields(field{"from_env", into(target, parse.FromEnv)}, field{"from_file", into(target, v.file.readFile)})
}

func resourceFields(spec *pb.TaskSpec) []field {
	var checked resources.List // it is sorted, which makes the next check quick
	add := func(given ...*pb.Resource) (err error) {
		spec.Resources = append(spec.Resources, given...)
		checked, err = resources.FromProto(append(checked.Proto(), given...))
		return err
	}
	request := func(name string, v value) error {
		text, err := resourceText(v)
		if err != nil {
			return err
		}
		r, err := resources.ParseResource(name, text)
		if err != nil {
			return err
		}
		return add(r)
	}
	named := func(name string) field { return field{name, func(v value) error { return request(name, v) }} }
	return []field{
		named(resources.CPUs), named(resources.Mem), named(resources.Disk),
		{"resources", func(v value) error {
			if !v.isText() || v.isBlank() {
				return v.pairs(request)
			}
			list, err := resources.Parse(v.node.Value)
			if err != nil {
				return err
			}
			return add(list.Proto()...)
		}},
		{"limits", func(v value) error {
			limits := &pb.Limits{}
			spec.Limits = limits
			return v.fields(
				field{resources.CPUs, into(&limits.Cpus, limit(resources.ParseCPUs))},
				field{resources.Mem, into(&limits.Mem, limit(resources.ParseMiB))},
				field{resources.Disk, into(&limits.Disk, limit(resources.ParseMiB))},
				field{"processes", into(&limits.Processes, parse.Count)})
		}},
	}
}

// resourceText undoes YAML's reading of [8000-8100, 9000] and {x, y}.
func resourceText(v value) (string, error) {
	var items []string
	switch {
	case v.isText():
		return v.text()
	case v.isList():
		err := each(&items, trimmed)(v)
		return "[" + strings.Join(items, ",") + "]", err
	}
	entries, err := v.entries(func(name string) string { return name }, 0)
	for _, e := range entries {
		items = append(items, e.name)
		if !e.isBlank() {
			return "", errors.New("give an amount, ranges such as [8000-8100] or a set such as {x, y}")
		}
	}
	return "{" + strings.Join(items, ",") + "}", err
}

// limit also takes YAML's spelling of infinity.
func limit(read func(string) (float64, error)) func(string) (*float64, error) {
	return parse.Optional(func(text string) (float64, error) {
		if strings.EqualFold(text, ".inf") {
			text = "inf"
		}
		return read(text)
	})
}

func readURI(v value, spec *pb.TaskSpec) error {
	uri := &pb.Uri{}
	spec.Uris = append(spec.Uris, uri)
	source := into(&uri.Value, func(text string) (string, error) { return parse.Source(text, v.file.dir) })
	if v.isText() {
		if err := source(v); err != nil {
			return err
		}
		return v.file.afterField()
	}
	err := v.fields(
		field{"value", source},
		field{"executable", into(&uri.Executable, parse.Bool)},
		field{"extract", into(&uri.Extract, parse.Optional(parse.Bool))},
		field{"cache", into(&uri.Cache, parse.Bool)},
		field{"output_file", into(&uri.OutputFile, parse.SandboxPath)},
		field{"sha256", into(&uri.Sha256, func(text string) (string, error) {
			return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:"), nil
		})})
	if err == nil && uri.GetValue() == "" {
		return errors.New(`the key "value" is missing; give a URL or a path`)
	}
	return err
}

func readOutput(v value, spec *pb.TaskSpec) error {
	rotation := &pb.OutputRotation{}
	spec.OutputRotation = rotation
	size := into(&rotation.MaxBytes, parse.Bytes)
	if v.isText() {
		return size(v)
	}
	return v.fields(field{"max_size", size}, field{"files", into(&rotation.Files, parse.Count)})
}
