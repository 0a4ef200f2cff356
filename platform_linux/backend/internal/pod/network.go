//go:build linux

package pod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// Dial connects to a port on the loopback interface of a pod that is open.
func (p Pod) Dial(ctx context.Context, hostNetwork bool, port uint16) (conn net.Conn, err error) {
	var namespaces []Namespace
	if !hostNetwork {
		namespaces = append(namespaces, Network)
	}
	err = p.inside(namespaces, func() error {
		var failures error
		// One literal address at a time, so that the socket is made on this thread.
		for _, address := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			var err error
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(address, port).String()); err == nil {
				return nil
			}
			failures = errors.Join(failures, err)
		}
		return failures
	})
	return conn, err
}

// Interfaces leaves out the loopback interface. A pod on the host's network has none.
func (p Pod) Interfaces() ([]runtime.Interface, error) {
	if !p.has(Network) {
		return nil, nil
	}
	var table []byte
	err := p.inside([]Namespace{Network}, func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/dev")
		return err
	})
	var all []runtime.Interface
	for line := range strings.Lines(string(table)) {
		name, counters, _ := strings.Cut(line, ":")
		i := runtime.Interface{Name: strings.TrimSpace(name)}
		unused := new(uint64)
		if _, err := fmt.Sscan(counters, &i.Received.Bytes, &i.Received.Packets, &i.Received.Errors, &i.Received.Dropped, unused, unused, unused, unused,
			&i.Sent.Bytes, &i.Sent.Packets, &i.Sent.Errors, &i.Sent.Dropped); err == nil && i.Name != "lo" {
			all = append(all, i)
		}
	}
	return all, err
}
