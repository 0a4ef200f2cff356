package model

import (
	"cmp"
	"math"
	"net/netip"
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
		return invalid("the container's args or working directory have a NUL byte")
	case c.GetWorkingDir() != "" && !filepath.IsAbs(c.GetWorkingDir()):
		return invalid("the working directory %.200q must be an absolute path", c.GetWorkingDir())
	}
	for _, volume := range c.GetVolumes() {
		if err := checkVolume(volume); err != nil {
			return err
		}
	}
	return cmp.Or(checkLogin(c.GetRegistryLogin()), checkNetwork(c))
}

func checkVolume(volume *pb.Volume) error {
	target := volume.GetContainerPath()
	switch inSandbox := volume.GetSandboxPath(); {
	case inSandbox == "" && (!filepath.IsAbs(volume.GetHostPath()) || !filepath.IsAbs(target)):
		return invalid("the volume from %.200q to %.200q needs two absolute paths", volume.GetHostPath(), target)
	case inSandbox != "" && volume.GetHostPath() != "":
		return invalid("the volume at %.200q has both a host path and a sandbox path; give one", target)
	case inSandbox != "" && (!filepath.IsLocal(inSandbox) || !filepath.IsAbs(target)):
		return invalid("the volume from %.200q to %.200q needs a path inside the sandbox, and an absolute path", inSandbox, target)
	}
	return nil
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
		return invalid("port mappings and a host name need the CNI network; give --network cni, or leave them out to use the host's ports and name")
	} else if count := len(c.GetPortMappings()); count > MaxPortMappings {
		return invalid("%d port mappings are over the limit of %d; use the host's network", count, MaxPortMappings)
	}
	for _, port := range c.GetPortMappings() {
		if min(port.GetHostPort(), port.GetContainerPort()) == 0 || max(port.GetHostPort(), port.GetContainerPort()) > math.MaxUint16 ||
			!slices.Contains([]string{"tcp", "udp", "sctp"}, protocol(port)) {
			return invalid("a port mapping needs two ports from 1 to 65535, and tcp, udp or sctp")
		}
		if address, err := netip.ParseAddr(port.GetHostIp()); port.GetHostIp() != "" && (err != nil || address.Zone() != "") {
			return invalid("the host address %.80q of a port mapping is not an IP address", port.GetHostIp())
		}
	}
	return checkDistinct(portsOf(c))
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
		c.Mounts = append(c.Mounts, runtime.Mount{
			Source:    cmp.Or(volume.GetSandboxPath(), volume.GetHostPath()),
			InSandbox: volume.GetSandboxPath() != "",
			Target:    volume.GetContainerPath(),
			ReadOnly:  volume.GetReadOnly(),
			Create:    volume.GetCreate(),
		})
	}
	return c
}

func portsOf(given Networked) (ports []runtime.PortMapping) {
	for _, port := range given.GetPortMappings() {
		ports = append(ports, runtime.PortMapping{
			HostIP:        port.GetHostIp(),
			HostPort:      int32(port.GetHostPort()),
			ContainerPort: int32(port.GetContainerPort()),
			Protocol:      protocol(port),
		})
	}
	return ports
}
