//go:build windows

package containers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"tasklet/runtime"
	"tasklet/runtime/cni"
)

// network is that of a pod, or of a container that has no pod.
type network struct {
	Version int `json:"version"`
	// Namespace is empty for the host's own processes, and for containers that have no network.
	Namespace   string   `json:"namespace,omitempty"`
	HostProcess bool     `json:"hostProcess,omitempty"`
	Addresses   []string `json:"addresses,omitempty"`
}

const networkVersion = 1

// networksDir has a directory for each unit that has a network.
func (m Manager) networksDir() string { return m.Dir + "-networks" }

func (m Manager) networkDir(id runtime.ID) string { return filepath.Join(m.networksDir(), string(id)) }

func (m Manager) networkFile(id runtime.ID) string {
	return filepath.Join(m.networkDir(id), "namespace.json")
}

func (m Manager) readNetwork(id runtime.ID) (n network, err error) {
	err = readJSON(m.networkFile(id), &n)
	return n, err
}

// attachment keeps the plugins' files beside ours. The cni package removes its directory, and ours must outlast that.
func (m Manager) attachment(id runtime.ID, n network) cni.Attachment {
	return cni.Attachment{ID: id, Namespace: n.Namespace, Dir: filepath.Join(m.Dir+"-cni", string(id))}
}

// OpenNetwork makes a namespace and has the CNI plugins attach it. Remove undoes that, however far it came.
//
// Only HostProcess containers can be on the host's own network. Others that ask for it
// are attached like any pod if the node has a CNI network, and otherwise have no network.
func (m Manager) OpenNetwork(ctx context.Context, id runtime.ID, pod runtime.Pod) ([]string, error) {
	if err := m.closeNetwork(ctx, id); err != nil { // An interrupted launch may have left half of one.
		return nil, err
	}
	n := network{Version: networkVersion, HostProcess: pod.HostProcess}
	switch noCNI := m.Network.Check(); {
	case pod.HostProcess, pod.HostNetwork && noCNI != nil:
		return nil, writeJSON(m.networkFile(id), n)
	case noCNI != nil:
		return nil, noCNI
	}
	err := m.Service.Check()
	if err != nil {
		return nil, err
	}
	// Windows chooses the ID, so a death before the next write leaves an empty namespace until the next boot.
	if n.Namespace, err = m.Service.NewNamespace(); err != nil {
		return nil, fmt.Errorf("cannot make a network namespace: %w", err)
	}
	if err := writeJSON(m.networkFile(id), n); err != nil {
		return nil, errors.Join(err, m.Service.RemoveNamespace(n.Namespace))
	}
	if n.Addresses, err = m.Network.Attach(ctx, m.attachment(id, n), pod); err != nil {
		return nil, err
	}
	return n.Addresses, writeJSON(m.networkFile(id), n)
}

func (m Manager) closeNetwork(ctx context.Context, id runtime.ID) error {
	n, _ := m.readNetwork(id) // If it is damaged, the plugins still find their leases by the unit's ID.
	if err := m.Network.Detach(ctx, m.attachment(id, n)); err != nil {
		return err
	}
	if n.Namespace != "" {
		if err := m.Service.RemoveNamespace(n.Namespace); err != nil {
			return fmt.Errorf("cannot remove a network namespace: %w", err)
		}
	}
	return os.RemoveAll(m.networkDir(id))
}

// Dial connects as if from within a pod or a container. No process of the host can enter
// a namespace, so the unit's own address stands in for its loopback interface.
func (m Manager) Dial(ctx context.Context, id runtime.ID, to netip.AddrPort) (net.Conn, error) {
	n, err := m.readNetwork(id)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case n.HostProcess || !to.Addr().IsLoopback():
	case len(n.Addresses) == 0:
		return nil, runtime.Refuse("it has no network; give the node a CNI network")
	default:
		address, err := netip.ParseAddr(n.Addresses[0])
		if err != nil {
			return nil, err
		}
		to = netip.AddrPortFrom(address, to.Port())
	}
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}

// Interfaces measures a pod's network.
func (m Manager) Interfaces(id runtime.ID) ([]runtime.Interface, error) {
	if n, _ := m.readNetwork(id); n.Namespace != "" {
		return m.Service.Interfaces(n.Namespace)
	}
	return nil, nil
}
