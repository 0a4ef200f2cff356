//go:build linux

package pod

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

var socketTypes = map[string]int{"tcp": unix.SOCK_STREAM, "udp": unix.SOCK_DGRAM}

// checkUnused refuses a port on which something of the host listens. A mapping
// is a firewall rule, which would take its traffic away with no error on either side.
func checkUnused(port runtime.PortMapping) error {
	kind, known := socketTypes[port.Protocol]
	if !known {
		return nil
	}
	family := unix.AF_INET
	var address unix.Sockaddr = &unix.SockaddrInet4{Port: int(port.HostPort)}
	if host, _ := netip.ParseAddr(port.HostIP); host.Is4() {
		address = &unix.SockaddrInet4{Port: int(port.HostPort), Addr: host.As4()}
	} else if host.Is6() {
		family = unix.AF_INET6
		address = &unix.SockaddrInet6{Port: int(port.HostPort), Addr: host.As16()}
	}
	socket, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if kind == unix.SOCK_STREAM {
		// With this only a listener is in the way, and not a connection that is closing.
		_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err := unix.Bind(socket, address); errors.Is(err, unix.EADDRNOTAVAIL) {
		return runtime.Refuse("cannot publish a port on %s, which is not an address of the host", port.HostIP)
	} else if errors.Is(err, unix.EADDRINUSE) {
		return runtime.Refuse("the host port %d/%s is in use by a process on the host's network (`ss -lnp sport %d` shows which); choose another port",
			port.HostPort, port.Protocol, port.HostPort)
	}
	return nil
}
