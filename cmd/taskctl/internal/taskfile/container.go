package taskfile

import (
	"errors"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/server/model"
)

// containerFields fill c, which the key "image" has by then given to spec.
func containerFields(spec *pb.TaskSpec, c *pb.Container) []field {
	fields := append([]field{
		{"args", func(v value) error {
			if v.isText() && !v.isBlank() {
				return errors.New("it takes a list, such as [--port, 80]")
			}
			return each(&c.Args, parse.Verbatim)(v)
		}},
		{"pull", into(&c.PullPolicy, parse.PullPolicy)},
		{"registry_login", func(v value) error { return readLogin(v, c) }},
		{"runtime_handler", into(&c.RuntimeHandler, trimmed)},
	}, networkFields(&c.Network, &c.PortMappings, &c.Hostname)...)
	fields = append(fields, isolationFields(c)...)
	for i, f := range fields {
		fields[i].read = func(v value) error {
			if spec.GetContainer() == nil && f.key == "args" {
				return errors.New(`it is for the entry point of an "image"; put the arguments in the list of "command"`)
			} else if spec.GetContainer() == nil {
				return errors.New(`it needs "image"`)
			}
			return f.read(v)
		}
	}
	return fields
}

func readLogin(v value, c *pb.Container) error {
	if v.isText() || v.isList() {
		return errors.New("it takes a username and a password, each on a line of its own")
	}
	login := &pb.RegistryLogin{}
	c.RegistryLogin = login
	secret := func(key string, target *string) field {
		return field{key, func(v value) error {
			err := readSecret(v, target)
			*target = strings.TrimRight(*target, "\r\n")
			return err
		}}
	}
	return v.fields(field{"username", into(&login.Username, trimmed)},
		secret("password", &login.Password), secret("identity_token", &login.IdentityToken), secret("registry_token", &login.RegistryToken))
}

func networkFields(network *pb.Network, ports *[]*pb.PortMapping, hostname *string) []field {
	return []field{
		{"network", into(network, parse.Network)},
		{"publish", each(ports, parse.PortMapping)},
		{"hostname", into(hostname, trimmed)},
	}
}

func readGroup(v value, group *pb.TaskGroup, more ...field) error {
	fields := append([]field{{"tasks", func(v value) error {
		if !v.isList() || len(v.node.Content) == 0 {
			return errors.New(`it takes a list of tasks, each begun with "- "`)
		}
		return v.items(model.MaxGroupTasks, func(member value) error {
			spec := &pb.TaskSpec{}
			group.Tasks = append(group.Tasks, spec)
			return readTask(member, spec)
		})
	}}}, networkFields(&group.Network, &group.PortMappings, &group.Hostname)...)
	fields = append(fields, field{"volumes", func(v value) error {
		return v.items(maxBytes, func(item value) error {
			volume := &pb.SharedVolume{}
			group.Volumes = append(group.Volumes, volume)
			name := into(&volume.Name, trimmed)
			if item.isText() {
				return name(item)
			}
			return item.fields(field{"name", name}, field{"container_path", into(&volume.ContainerPath, parse.Verbatim)})
		})
	}})
	return v.fields(append(fields, more...)...)
}
