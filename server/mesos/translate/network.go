package translate

import (
	"errors"
	"slices"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
)

type network struct {
	kind     pb.Network
	ports    []*pb.PortMapping
	hostname string
}

// networkOf is for a container of the type MESOS.
func networkOf(info *mesos.ContainerInfo) (network, error) {
	net, err := network{hostname: info.GetHostname()}.join(info.GetNetworkInfos())
	if err != nil {
		return net, err
	}
	return net, net.check()
}

// join takes a network of any name to mean the node's one CNI network.
func (n network) join(infos []*mesos.NetworkInfo) (network, error) {
	if len(infos) > 1 {
		return n, unsupported("more than one network in network_infos", "name one")
	}
	for _, info := range infos {
		switch {
		case slices.ContainsFunc(info.GetIpAddresses(), func(a *mesos.NetworkInfo_IPAddress) bool { return a.GetIpAddress() != "" }):
			return n, unsupported("a fixed IP address (ip_address)", "let the network choose one")
		case len(info.GetLabels().GetLabels()) > 0:
			return n, unsupported("a network with labels", "leave them out, since no CNI plugin is given them")
		case len(info.GetGroups()) > 0:
			return n, unsupported("a network with groups", "leave them out")
		case info.GetName() != "":
			n.kind = pb.Network_NETWORK_CNI
		}
		n.ports = append(n.ports, portMappings(info.GetPortMappings())...)
	}
	return n, nil
}

func portMappings(given []*mesos.PortMapping) (all []*pb.PortMapping) {
	for _, port := range given {
		all = append(all, &pb.PortMapping{HostPort: port.GetHostPort(), ContainerPort: port.GetContainerPort(), Protocol: port.GetProtocol()})
	}
	return all
}

func (n network) check() error {
	if n.kind != pb.Network_NETWORK_CNI && (len(n.ports) > 0 || n.hostname != "") {
		return errors.New("port mappings and a host name need the network BRIDGE, or a named one")
	}
	return nil
}

func (n network) applyTo(c *pb.Container) {
	c.Network = n.kind
	c.PortMappings = n.ports
	c.Hostname = n.hostname
}
