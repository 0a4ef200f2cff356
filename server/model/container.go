package model

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

var pullPolicies = map[pb.PullPolicy]runtime.PullPolicy{
	pb.PullPolicy_PULL_POLICY_UNSPECIFIED: runtime.PullIfAbsent,
	pb.PullPolicy_PULL_POLICY_IF_ABSENT:   runtime.PullIfAbsent,
	pb.PullPolicy_PULL_POLICY_ALWAYS:      runtime.PullAlways,
	pb.PullPolicy_PULL_POLICY_NEVER:       runtime.PullNever,
}

func hasCommand(c *pb.Command) bool { return c.GetShell() != "" || len(c.GetArgv()) > 0 }

func checkContainer(c *pb.Container, command *pb.Command) error {
	_, knownPolicy := pullPolicies[c.GetPullPolicy()]
	switch {
	case c == nil:
		return nil
	case strings.TrimSpace(c.GetImage()) == "":
		return invalid("the container has no image")
	case !knownPolicy:
		return invalid("the container's pull policy is not known to this release")
	case command.GetProgram() != "":
		return invalid("in a container the program is always argv[0]; leave program out")
	case hasCommand(command) && len(c.GetArgs()) > 0:
		return invalid("the container's args are for the image's entry point, which the command replaces; set only one")
	case slices.ContainsFunc(append([]string{c.GetWorkingDir()}, c.GetArgs()...), hasNUL):
		return invalid("the container's args or working folder have a NUL byte")
	case c.GetWorkingDir() != "" && !filepath.IsAbs(c.GetWorkingDir()):
		return invalid("the working folder %.200q must be an absolute path", c.GetWorkingDir())
	}
	for _, volume := range c.GetVolumes() {
		if !filepath.IsAbs(volume.GetHostPath()) || !filepath.IsAbs(volume.GetContainerPath()) {
			return invalid("the volume from %.200q to %.200q needs two absolute paths", volume.GetHostPath(), volume.GetContainerPath())
		}
	}
	return checkNetwork(c)
}

// Networked is a container or a group.
type Networked interface {
	GetNetwork() pb.Network
	GetPortMappings() []*pb.PortMapping
	GetHostname() string
}

func checkNetwork(c Networked) error {
	if pb.Network_name[int32(c.GetNetwork())] == "" {
		return invalid("the network is not known to this release")
	} else if c.GetNetwork() != pb.Network_NETWORK_CNI && (len(c.GetPortMappings()) > 0 || c.GetHostname() != "") {
		return invalid("port mappings and a host name need the CNI network; on the host's, the task has the host's own")
	} else if count := len(c.GetPortMappings()); count > MaxPortMappings {
		return invalid("%d port mappings are over the limit of %d; use the host's network", count, MaxPortMappings)
	}
	for _, port := range c.GetPortMappings() {
		if min(port.GetHostPort(), port.GetContainerPort()) == 0 || max(port.GetHostPort(), port.GetContainerPort()) > math.MaxUint16 ||
			!slices.Contains([]string{"tcp", "udp", "sctp"}, protocol(port)) {
			return invalid("a port mapping needs two ports from 1 to 65535, and tcp, udp or sctp")
		}
	}
	return nil
}

func protocol(port *pb.PortMapping) string { return cmp.Or(strings.ToLower(port.GetProtocol()), "tcp") }

// container confines a task as Docker does by default.
func container(unit runtime.ID, given *pb.Container) *runtime.Container {
	if given == nil {
		return nil
	}
	c := &runtime.Container{
		Image:   given.GetImage(),
		Pull:    pullPolicies[given.GetPullPolicy()],
		Handler: given.GetRuntimeHandler(),
		Args:    given.GetArgs(),
		WorkDir: given.GetWorkingDir(),
		OwnPod: runtime.Pod{
			Namespaces: runtime.Namespaces{HostNetwork: given.GetNetwork() != pb.Network_NETWORK_CNI},
			Hostname:   cmp.Or(given.GetHostname(), string(unit)),
			Ports:      portsOf(given),
		},
		Security: runtime.Security{
			UsualMasks: true,
			Seccomp:    runtime.Profile{Kind: runtime.DefaultIfAny},
			AppArmor:   runtime.Profile{Kind: runtime.DefaultIfAny},
		},
	}
	for _, volume := range given.GetVolumes() {
		c.Mounts = append(c.Mounts, runtime.Mount{Source: volume.GetHostPath(), Target: volume.GetContainerPath(), ReadOnly: volume.GetReadOnly()})
	}
	return c
}

func portsOf(given Networked) (ports []runtime.PortMapping) {
	for _, port := range given.GetPortMappings() {
		ports = append(ports, runtime.PortMapping{HostPort: int32(port.GetHostPort()), ContainerPort: int32(port.GetContainerPort()), Protocol: protocol(port)})
	}
	return ports
}
