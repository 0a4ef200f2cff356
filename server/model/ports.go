package model

import (
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
	"tasklet/server/resources"
)

// Published is the ports of the host that lead to one task, group or pod.
type Published struct {
	// Holder names that for people, as in `the task "web" of the framework "default"`.
	Holder string
	Ports  []runtime.PortMapping
}

// Name is how messages refer to the task.
func (a Accepted) Name() string {
	return fmt.Sprintf("the task %q of the framework %q", a.Spec.GetId(), a.Framework)
}

// Published is the task's ports or, if it is in a group, the group's.
func (a Accepted) Published() Published {
	if a.Group != nil {
		return Published{Holder: "the group of " + a.Name(), Ports: a.Group.Ports}
	}
	return Published{Holder: a.Name(), Ports: portsOf(a.Spec.GetContainer())}
}

// Resources is the ports as a request for them would be.
func (p Published) Resources() resources.List {
	ports := resources.Resource{Name: resources.Ports, Kind: resources.Ranges}
	for _, port := range p.Ports {
		ports.Ranges = append(ports.Ranges, resources.Range{Begin: uint64(port.HostPort), End: uint64(port.HostPort)})
	}
	return resources.Sum(slices.Values([]resources.List{{ports}}))
}

// CheckPublishing refuses mappings of which one would get the traffic of one of p's.
func (p Published) CheckPublishing(wanted []runtime.PortMapping) error {
	held := map[hostPort][]runtime.PortMapping{}
	for _, port := range p.Ports {
		held[hostPortOf(port)] = append(held[hostPortOf(port)], port)
	}
	for _, port := range wanted {
		if slices.ContainsFunc(held[hostPortOf(port)], func(other runtime.PortMapping) bool { return overlap(port.HostIP, other.HostIP) }) {
			return errPortTaken(fmt.Sprintf("%d/%s is published", port.HostPort, port.Protocol), p.Holder)
		}
	}
	return nil
}

// CheckReserving refuses a request for a port of p's, whatever its protocol.
func (p Published) CheckReserving(request resources.List) error {
	if port, found := firstIn(p.Ports, request); found {
		return errPortTaken(fmt.Sprintf("%d is published", port), p.Holder)
	}
	return nil
}

// CheckPublishing refuses mappings of a port that is among the task's resources.
func (t *Task) CheckPublishing(wanted []runtime.PortMapping, held resources.List) error {
	if port, found := firstIn(wanted, held); found {
		return errPortTaken(fmt.Sprintf("%d is reserved", port), t.Name())
	}
	return nil
}

// CheckReserving refuses a request for a port that is among the task's resources.
func (t *Task) CheckReserving(request, held resources.List) error {
	ports := resources.List{held.Get(resources.Ports)}
	if both := ports.Minus(ports.Minus(request))[0].Ranges; len(both) > 0 {
		return errPortTaken(fmt.Sprintf("%d is reserved", both[0].Begin), t.Name())
	}
	return nil
}

func errPortTaken(how, holder string) error {
	return status.Errorf(codes.ResourceExhausted, "no room on the node: the host port %s by %s; choose another port, or wait for that to end", how, holder)
}

func firstIn(ports []runtime.PortMapping, list resources.List) (port int32, found bool) {
	ranges := list.Get(resources.Ports).Ranges
	if len(ranges) == 0 {
		return 0, false
	}
	for _, port := range ports {
		_, inside := slices.BinarySearchFunc(ranges, uint64(port.HostPort), func(r resources.Range, port uint64) int {
			switch {
			case r.End < port:
				return -1
			case r.Begin > port:
				return 1
			}
			return 0
		})
		if inside {
			return port.HostPort, true
		}
	}
	return 0, false
}

type hostPort struct {
	number   int32
	protocol string
}

func hostPortOf(port runtime.PortMapping) hostPort { return hostPort{port.HostPort, port.Protocol} }

// overlap compares two mappings' host addresses. None means every address, and
// an unspecified one every address of its family.
func overlap(first, second string) bool {
	a, err1 := netip.ParseAddr(first)
	b, err2 := netip.ParseAddr(second)
	if err1 != nil || err2 != nil {
		return true
	}
	return a == b || a.Is4() == b.Is4() && (a.IsUnspecified() || b.IsUnspecified())
}

// checkDistinct refuses two mappings of one host port, since only the first would get any traffic.
func checkDistinct(ports []runtime.PortMapping) error {
	mapped := map[hostPort][]runtime.PortMapping{}
	for _, port := range ports {
		for _, earlier := range mapped[hostPortOf(port)] {
			if earlier.ContainerPort != port.ContainerPort && overlap(earlier.HostIP, port.HostIP) {
				return invalid("the host port %d/%s is mapped to both %d and %d; give each a host port of its own",
					port.HostPort, port.Protocol, earlier.ContainerPort, port.ContainerPort)
			}
		}
		mapped[hostPortOf(port)] = append(mapped[hostPortOf(port)], port)
	}
	return nil
}

// Without returns the mappings whose host ports are not among p's.
func (p Published) Without(mappings []runtime.PortMapping) []runtime.PortMapping {
	held := map[hostPort]bool{}
	for _, port := range p.Ports {
		held[hostPortOf(port)] = true
	}
	return slices.DeleteFunc(slices.Clone(mappings), func(port runtime.PortMapping) bool { return held[hostPortOf(port)] })
}
