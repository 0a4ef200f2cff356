//go:build windows

// Package containers makes and removes containers, their layers and their networks. Microsoft's
// shim runs them. It is experimental: it has run only against stand-ins for that shim and for Windows.
//
// It runs in taskletd. It is not internal because the backend's Config takes its
// Service, which is how the tests put a stand-in there.
package containers

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim"
	"github.com/Microsoft/hcsshim/hcn"
	"github.com/Microsoft/hcsshim/pkg/ociwclayer"
	"golang.org/x/sys/windows"

	"tasklet/runtime"
)

// Service is what we ask of the Host Compute Service and the Host Network Service ourselves, and
// not through a shim. A layer is named by its directory, and its parents begin with the nearest.
type Service interface {
	// Check says why there is no HCS, if there is none. Nothing else may be called then.
	Check() error
	// List has the compute systems of all owners.
	List() ([]hcsshim.ContainerProperties, error)
	// Shutdown and Terminate are for a compute system that has no shim. Only Terminate waits.
	Shutdown(id string) error
	Terminate(ctx context.Context, id string) error

	ImportLayer(ctx context.Context, dir string, parents []string, tar io.Reader) error
	// FlushVolume is here because a layer's files cannot be opened one by one.
	FlushVolume(drive string) error
	// MakeScratch makes a writable layer for a shim to mount. With a size of 0 it has the image's.
	MakeScratch(dir string, parents []string, bytes int64) error
	// UnmountScratch is for a layer whose shim did not live to do that.
	UnmountScratch(dir string) error
	DestroyLayer(dir string) error

	NewNamespace() (id string, err error)
	// RemoveNamespace accepts one that is gone.
	RemoveNamespace(id string) error
	Interfaces(namespace string) ([]runtime.Interface, error)
}

// Host is the real Service.
type Host struct{}

// Check implements Service.
func (Host) Check() error {
	if err := windows.NewLazySystemDLL("vmcompute.dll").Load(); err != nil {
		return runtime.Refuse("this host has no Host Compute Service, so it runs only tasks without an image; install the Windows feature Containers")
	}
	return nil
}

// List implements Service.
func (Host) List() ([]hcsshim.ContainerProperties, error) {
	return hcsshim.GetContainers(hcsshim.ComputeSystemQuery{})
}

// withSystem takes it for success if a compute system has gone, or if a call says "pending", which means that it has begun well.
func withSystem(id string, use func(hcsshim.Container) error) error {
	system, err := hcsshim.OpenContainer(id)
	if err == nil {
		defer system.Close()
		err = use(system)
	}
	if hcsshim.IsNotExist(err) || hcsshim.IsAlreadyStopped(err) || hcsshim.IsPending(err) {
		return nil
	}
	return err
}

// Shutdown implements Service.
func (Host) Shutdown(id string) error { return withSystem(id, hcsshim.Container.Shutdown) }

// Terminate implements Service.
func (Host) Terminate(ctx context.Context, id string) error {
	return withSystem(id, func(system hcsshim.Container) error {
		if err := system.Terminate(); err != nil && !hcsshim.IsPending(err) {
			return err
		}
		for ctx.Err() == nil {
			if err := system.WaitTimeout(100 * time.Millisecond); !hcsshim.IsTimeout(err) {
				return err
			}
		}
		return ctx.Err()
	})
}

// enablePrivileges lets an import write files with any owner, access list and audit list.
var enablePrivileges = sync.OnceValue(func() error {
	return winio.EnableProcessPrivileges([]string{winio.SeBackupPrivilege, winio.SeRestorePrivilege, winio.SeSecurityPrivilege})
})

// ImportLayer implements Service.
func (Host) ImportLayer(ctx context.Context, dir string, parents []string, tar io.Reader) error {
	if err := enablePrivileges(); err != nil {
		return err
	}
	_, err := ociwclayer.ImportLayerFromTar(ctx, tar, dir, parents)
	return err
}

// FlushVolume implements Service.
func (Host) FlushVolume(drive string) error { return flush(`\\.\` + drive) }

// With no home directory, hcsshim takes a layer's ID for its path.
var anywhere hcsshim.DriverInfo

// MakeScratch implements Service.
func (Host) MakeScratch(dir string, parents []string, bytes int64) error {
	if err := hcsshim.CreateScratchLayer(anywhere, dir, "", parents); err != nil || bytes == 0 {
		return err
	}
	return hcsshim.ExpandScratchSize(anywhere, dir, uint64(bytes))
}

// UnmountScratch implements Service.
func (Host) UnmountScratch(dir string) error {
	return errors.Join(hcsshim.UnprepareLayer(anywhere, dir), hcsshim.DeactivateLayer(anywhere, dir))
}

// DestroyLayer implements Service.
func (Host) DestroyLayer(dir string) error { return hcsshim.DestroyLayer(anywhere, dir) }

// NewNamespace implements Service.
func (Host) NewNamespace() (string, error) {
	namespace, err := new(hcn.HostComputeNamespace).Create()
	if err != nil {
		return "", err
	}
	return namespace.Id, nil
}

// RemoveNamespace implements Service.
func (Host) RemoveNamespace(id string) error {
	namespace, err := hcn.GetNamespaceByID(id)
	if err == nil {
		err = namespace.Delete()
	}
	if hcn.IsNotFoundError(err) {
		return nil
	}
	return err
}

// Interfaces implements Service.
func (Host) Interfaces(namespace string) (interfaces []runtime.Interface, _ error) {
	endpoints, err := hcn.GetNamespaceEndpointIds(namespace)
	for _, id := range endpoints {
		counted, err := hcsshim.GetHNSEndpointStats(id)
		if err != nil {
			return nil, err
		}
		interfaces = append(interfaces, runtime.Interface{
			Name:     counted.EndpointID,
			Received: runtime.Traffic{Bytes: counted.BytesReceived, Packets: counted.PacketsReceived, Dropped: counted.DroppedPacketsIncoming},
			Sent:     runtime.Traffic{Bytes: counted.BytesSent, Packets: counted.PacketsSent, Dropped: counted.DroppedPacketsOutgoing},
		})
	}
	return interfaces, err
}
