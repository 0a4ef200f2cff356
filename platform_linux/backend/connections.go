//go:build linux

package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"

	"tasklet/runtime"
)

// HasConnection looks the socket up in the host's network namespace, and then among the descriptors of the unit's processes.
func (b *Backend) HasConnection(ctx context.Context, id runtime.ID, from, to netip.AddrPort) (bool, error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return false, err
	}
	processes, err := procfs.NewDefaultFS()
	if err != nil {
		return false, err
	}
	inode, err := findSocket(processes, from, to)
	if inode == 0 {
		return false, err
	}
	members, err := b.tree(rec).Members()
	if err != nil {
		return false, err
	}
	for pid := range members {
		process, err := processes.Proc(pid)
		if err != nil {
			continue // It has exited.
		}
		if targets, _ := process.FileDescriptorTargets(); slices.Contains(targets, fmt.Sprintf("socket:[%d]", inode)) {
			return true, nil
		}
	}
	return false, nil
}

// findSocket returns 0 if there is none. A Java program connects to an IPv4 address with an IPv6 socket, so both tables are read.
//
// The kernel writes these tables in pieces, and can pass over an entry when others go meanwhile. So a miss is tried again.
func findSocket(processes procfs.FS, from, to netip.AddrPort) (inode uint64, err error) {
	is := func(wanted netip.AddrPort, ip net.IP, port uint64) bool {
		address, _ := netip.AddrFromSlice(ip)
		return address.Unmap() == wanted.Addr().Unmap() && port == uint64(wanted.Port())
	}
	const tries = 3
	for range tries {
		for _, read := range []func() (procfs.NetTCP, error){processes.NetTCP, processes.NetTCP6} { //nolint:staticcheck // netlink would need a module that may not be loaded
			sockets, err := read()
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return 0, err
			}
			for _, socket := range sockets {
				if socket.Inode != 0 && is(from, socket.LocalAddr, socket.LocalPort) && is(to, socket.RemAddr, socket.RemPort) {
					return socket.Inode, nil
				}
			}
		}
	}
	return 0, nil
}
