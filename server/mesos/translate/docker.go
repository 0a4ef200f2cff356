package translate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/dockeropts"
	"tasklet/server/resources"
)

// dockerRun is a task of the type DOCKER, which Mesos turns into the flags of `docker run`.
type dockerRun struct {
	spec *pb.TaskSpec
	// These can be given by a parameter too, and are applied when all have been read.
	network, hostname, volumeDriver string
	entrypoint                      *string
}

// applyDocker completes a spec as Mesos's Docker containerizer would run it.
func applyDocker(spec *pb.TaskSpec, info *mesos.TaskInfo) error {
	given := info.GetContainer()
	docker := given.GetDocker()
	// Mesos passes Docker no user, neither the framework's nor the command's.
	spec.Command.User = ""
	spec.Container.IgnoreFrameworkUser = true
	spec.Container.Privileged = docker.GetPrivileged()

	run := dockerRun{spec: spec, network: docker.GetNetwork().String(), hostname: given.GetHostname(), volumeDriver: docker.GetVolumeDriver()}
	for _, parameter := range docker.GetParameters() {
		apply, known := dockerParameters[parameter.GetKey()]
		if !known {
			return unsupported(fmt.Sprintf("the Docker parameter %.80q", parameter.GetKey()),
				"the parameters can be "+strings.Join(slices.Sorted(maps.Keys(dockerParameters)), ", "))
		}
		if err := apply(&run, parameter.GetValue()); err != nil {
			return fmt.Errorf("the Docker parameter %q: %w", parameter.GetKey(), err)
		}
	}
	if err := checkVolumeDriver("volume_driver", run.volumeDriver); err != nil {
		return err
	}
	for _, volume := range given.GetVolumes() {
		if err := addVolume(spec, volume, volumeRules{docker: true, hasDriver: run.volumeDriver != ""}); err != nil {
			return err
		}
	}
	if err := run.setCommand(info.GetCommand()); err != nil {
		return err
	}
	return run.setNetwork(given)
}

// setCommand replaces the image's entry point only for a shell, or with the parameter of that name.
func (r *dockerRun) setCommand(command *mesos.CommandInfo) error {
	args := command.GetArguments()
	switch {
	case command.GetShell() && command.GetValue() == "":
		return errors.New("the command has `shell` but no `value`; set shell to false to run the image's own command")
	case command.GetShell() && r.entrypoint == nil:
		return nil
	case command.GetShell():
		args = []string{"-c", command.GetValue()}
	case command.GetValue() != "":
		args = append([]string{command.GetValue()}, args...)
	}
	r.spec.Command = &pb.Command{Environment: r.spec.GetCommand().GetEnvironment(), User: r.spec.GetCommand().GetUser()}
	switch {
	case r.entrypoint == nil:
		r.spec.Container.Args = args
	case *r.entrypoint != "":
		r.spec.Command.Argv = append([]string{*r.entrypoint}, args...)
	case len(args) > 0:
		r.spec.Command.Argv = args
	default:
		return errors.New("the Docker parameter \"entrypoint\" is empty, and so is the command; give either")
	}
	return nil
}

// setNetwork goes by Docker's network alone. On the host's, Mesos does not look at network_infos.
func (r *dockerRun) setNetwork(given *mesos.ContainerInfo) (err error) {
	net := network{hostname: r.hostname, ports: portMappings(given.GetDocker().GetPortMappings())}
	switch mode := strings.ToLower(r.network); {
	case mode == "none" || strings.HasPrefix(mode, "container:"):
		return unsupported(fmt.Sprintf("the Docker network %.80s", r.network), "use HOST or BRIDGE")
	case mode != "host":
		net.kind = pb.Network_NETWORK_CNI
		if net, err = net.join(given.GetNetworkInfos()); err != nil {
			return err
		}
	}
	request, err := resources.FromProto(r.spec.GetResources())
	if err != nil {
		return err
	}
	if err := net.check(); err != nil {
		return err
	}
	for _, mapping := range net.ports {
		port := uint64(mapping.GetHostPort())
		if !slices.ContainsFunc(request.Get(resources.Ports).Ranges, func(r resources.Range) bool { return r.Begin <= port && port <= r.End }) {
			return fmt.Errorf("the host port %d is not among the task's resources; ask for it in `ports`", port)
		}
	}
	net.applyTo(r.spec.Container)
	return nil
}

type dockerParameter func(r *dockerRun, value string) error

// dockerParameters has the flags of `docker run` that a task can have. No error of theirs may quote a variable.
var dockerParameters = map[string]dockerParameter{
	"net":           setsText(func(r *dockerRun) *string { return &r.network }),
	"network":       setsText(func(r *dockerRun) *string { return &r.network }),
	"hostname":      setsText(func(r *dockerRun) *string { return &r.hostname }),
	"volume-driver": setsText(func(r *dockerRun) *string { return &r.volumeDriver }),
	"user":          setsText(func(r *dockerRun) *string { return &r.spec.Command.User }),
	"workdir":       setsText(func(r *dockerRun) *string { return &r.spec.Container.WorkingDir }),
	"stop-signal":   setsText(func(r *dockerRun) *string { return &r.spec.StopSignal }),
	"runtime":       setsText(func(r *dockerRun) *string { return &r.spec.Container.RuntimeHandler }),
	"init":          setsFlag(func(r *dockerRun) *bool { return &r.spec.Container.Init }),
	"read-only":     setsFlag(func(r *dockerRun) *bool { return &r.spec.Container.ReadOnlyRoot }),
	"privileged":    setsFlag(func(r *dockerRun) *bool { return &r.spec.Container.Privileged }),
	"tty":           setsFlag(func(r *dockerRun) *bool { return &r.spec.Terminal }),
	"entrypoint": func(r *dockerRun, value string) error {
		r.entrypoint = &value
		return nil
	},
	"label": func(r *dockerRun, value string) error {
		name, text, _ := strings.Cut(value, "=")
		if _, isTasksOwn := r.spec.GetLabels()[name]; !isTasksOwn {
			r.spec.Labels[name] = text
		}
		return nil
	},
	"env": func(r *dockerRun, value string) error {
		name, text, found := strings.Cut(value, "=")
		if !found {
			return errors.New("write NAME=VALUE")
		}
		r.spec.Command.Environment = append(r.spec.Command.Environment, &pb.EnvironmentVariable{Name: name, Value: text})
		return nil
	},
	"cap-add": func(r *dockerRun, value string) error {
		r.spec.AddCapabilities = append(r.spec.AddCapabilities, value)
		return nil
	},
	"cap-drop": func(r *dockerRun, value string) error {
		r.spec.DropCapabilities = append(r.spec.DropCapabilities, value)
		return nil
	},
	"ulimit": func(r *dockerRun, value string) error {
		limit, err := dockeropts.ParseUlimit(value)
		if err == nil {
			dockeropts.SetUlimit(r.spec, limit)
		}
		return err
	},
	"shm-size": func(r *dockerRun, value string) (err error) {
		r.spec.Container.ShmBytes, err = dockeropts.ParseSize(value)
		return err
	},
	"tmpfs": func(r *dockerRun, value string) error {
		tmpfs, err := dockeropts.ParseTmpfs(value)
		r.spec.Container.Tmpfs = append(r.spec.Container.Tmpfs, tmpfs)
		return err
	},
	"device": func(r *dockerRun, value string) error {
		device, err := dockeropts.ParseDevice(value)
		r.spec.Container.Devices = append(r.spec.Container.Devices, device)
		return err
	},
	"volume": func(r *dockerRun, value string) error { return addVolumeParameter(r.spec, value) },
	"pids-limit": func(r *dockerRun, value string) error {
		count, err := strconv.ParseUint(value, 10, 32)
		r.spec.Limits.Processes = uint32(count)
		return err
	},
	"stop-timeout": func(r *dockerRun, value string) error {
		seconds, err := strconv.ParseUint(value, 10, 32)
		if r.spec.GetKillPolicy() == nil {
			r.spec.KillPolicy = &pb.KillPolicy{GracePeriod: durationpb.New(time.Duration(seconds) * time.Second)}
		}
		return err
	},
}

func setsText(field func(*dockerRun) *string) dockerParameter {
	return func(r *dockerRun, value string) error {
		*field(r) = value
		return nil
	}
}

func setsFlag(field func(*dockerRun) *bool) dockerParameter {
	return func(r *dockerRun, value string) (err error) {
		*field(r), err = strconv.ParseBool(value)
		return err
	}
}
