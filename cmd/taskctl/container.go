package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	pb "tasklet/api/tasklet/v1"
)

// containerFlags are the flags of a task that runs from an image.
type containerFlags struct {
	flags                                            *pflag.FlagSet
	image, pull, network, workDir, hostname, handler string
	volumes, ports                                   []string
	entrypoint                                       bool
}

func (c *containerFlags) register(flags *pflag.FlagSet) {
	c.flags = pflag.NewFlagSet("container", pflag.ContinueOnError)
	c.flags.StringVar(&c.image, "image", "", "run in a container of this image; COMMAND replaces its entry point and command")
	c.flags.BoolVar(&c.entrypoint, "use-entrypoint", false, "give COMMAND to the image's entry point as arguments")
	c.flags.StringVar(&c.pull, "pull", "missing", "when to pull the image: missing, always or never")
	c.flags.StringVar(&c.network, "network", "host", "host, or cni for an address of its own")
	c.flags.StringArrayVarP(&c.volumes, "volume", "v", nil, "HOST_PATH:CONTAINER_PATH[:ro] to mount; may be repeated")
	c.flags.StringArrayVarP(&c.ports, "publish", "p", nil, "HOST_PORT:CONTAINER_PORT[/udp], with --network cni; may be repeated")
	c.flags.StringVarP(&c.workDir, "workdir", "w", "", "working folder in the container (default the image's, or the sandbox)")
	c.flags.StringVar(&c.hostname, "hostname", "", "host name, with --network cni")
	c.flags.StringVar(&c.handler, "runtime-handler", "", "one of the daemon's OCI runtimes")
	flags.AddFlagSet(c.flags)
}

var (
	pullPolicies = map[string]pb.PullPolicy{
		"missing": pb.PullPolicy_PULL_POLICY_IF_ABSENT, "always": pb.PullPolicy_PULL_POLICY_ALWAYS, "never": pb.PullPolicy_PULL_POLICY_NEVER,
	}
	networks = map[string]pb.Network{"host": pb.Network_NETWORK_HOST, "cni": pb.Network_NETWORK_CNI}
)

// fill gives spec its container, if there is to be one.
func (c *containerFlags) fill(spec *pb.TaskSpec) (err error) {
	if !c.flags.Changed("image") {
		c.flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = fmt.Errorf("--%s needs --image", flag.Name)
			}
		})
		return err
	}
	container := &pb.Container{
		Image: c.image, PullPolicy: pullPolicies[strings.ToLower(c.pull)], Network: networks[strings.ToLower(c.network)],
		WorkingDir: c.workDir, Hostname: c.hostname, RuntimeHandler: c.handler,
	}
	switch {
	case container.GetPullPolicy() == pb.PullPolicy_PULL_POLICY_UNSPECIFIED:
		return errors.New("--pull: use missing, always or never")
	case container.GetNetwork() == pb.Network_NETWORK_UNSPECIFIED:
		return errors.New("--network: use host or cni")
	case c.entrypoint && spec.GetCommand().GetShell() != "":
		return errors.New("--shell replaces the entry point; leave out either it or --use-entrypoint")
	case c.entrypoint:
		container.Args, spec.Command.Argv = spec.GetCommand().GetArgv(), nil
	}
	for _, text := range c.volumes {
		volume, err := parseVolume(text)
		if err != nil {
			return err
		}
		container.Volumes = append(container.Volumes, volume)
	}
	for _, text := range c.ports {
		port, err := parsePort(text)
		if err != nil {
			return err
		}
		container.PortMappings = append(container.PortMappings, port)
	}
	spec.Container = container
	return nil
}

func parseVolume(text string) (*pb.Volume, error) {
	var parts []string
	for rest, more := text, true; more; {
		drive := filepath.VolumeName(rest) // on Windows, whose colon divides nothing
		var part string
		part, rest, more = strings.Cut(rest[len(drive):], ":")
		parts = append(parts, drive+part)
	}
	if len(parts) == 2 {
		parts = append(parts, "rw")
	}
	if len(parts) != 3 || parts[0] == "" || !strings.EqualFold(parts[2], "ro") && !strings.EqualFold(parts[2], "rw") {
		return nil, fmt.Errorf("--volume %q: write HOST_PATH:CONTAINER_PATH, and :ro after it for read-only", text)
	}
	source, err := filepath.Abs(parts[0])
	return &pb.Volume{HostPath: source, ContainerPath: parts[1], ReadOnly: strings.EqualFold(parts[2], "ro")}, err
}

func parsePort(text string) (*pb.PortMapping, error) {
	ports, protocol, _ := strings.Cut(strings.TrimSpace(text), "/")
	outer, inner, _ := strings.Cut(ports, ":")
	host, err1 := strconv.ParseUint(outer, 10, 16)
	container, err2 := strconv.ParseUint(inner, 10, 16)
	if err1 != nil || err2 != nil {
		return nil, fmt.Errorf("--publish %q: write HOST_PORT:CONTAINER_PORT, such as 8080:80 or 53:53/udp", text)
	}
	return &pb.PortMapping{HostPort: uint32(host), ContainerPort: uint32(container), Protocol: protocol}, nil
}

// pullFirst does here what the node would do by itself, so that it can be watched.
func (a *app) pullFirst(ctx context.Context, container *pb.Container) error {
	if container == nil || container.GetPullPolicy() == pb.PullPolicy_PULL_POLICY_NEVER {
		return nil
	}
	bars := newBars()
	defer bars.close()
	if bars.screen == nil {
		return nil
	}
	_, err := a.client.Pull(ctx, &pb.PullImageRequest{Name: container.GetImage(), IfAbsent: container.GetPullPolicy() == pb.PullPolicy_PULL_POLICY_IF_ABSENT}, bars.layer)
	return err
}
