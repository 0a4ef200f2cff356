//go:build windows

// Package hcs runs process-isolated containers through the Host Compute Service.
// It is experimental: it has run only against a fake.
package hcs

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim"
	"github.com/Microsoft/hcsshim/pkg/ociwclayer"
	"golang.org/x/sys/windows"

	"tasklet/runtime"
)

// Service is the part of hcsshim's public API that we use. A layer is named by
// its folder, and its parents begin with the nearest.
type Service interface {
	// Check says why there is no HCS, if there is none. Nothing else may be called then.
	Check() error
	List(owner string) ([]hcsshim.ContainerProperties, error)
	Create(id string, config *hcsshim.ContainerConfig) (hcsshim.Container, error)
	Open(id string) (hcsshim.Container, error)

	ImportLayer(ctx context.Context, dir string, parents []string, tar io.Reader) error
	// FlushVolume is here because a layer's files cannot be opened one by one.
	FlushVolume(drive string) error
	// MountScratch makes a writable layer, and returns its volume.
	MountScratch(dir string, parents []string) (volume string, err error)
	// UnmountScratch undoes that as far as it came, but leaves the folder.
	UnmountScratch(dir string) error
	DestroyLayer(dir string) error
	LayerID(name string) (string, error)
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
func (Host) List(owner string) ([]hcsshim.ContainerProperties, error) {
	return hcsshim.GetContainers(hcsshim.ComputeSystemQuery{Owners: []string{owner}})
}

// Create implements Service.
func (Host) Create(id string, config *hcsshim.ContainerConfig) (hcsshim.Container, error) {
	return hcsshim.CreateContainer(id, config)
}

// Open implements Service.
func (Host) Open(id string) (hcsshim.Container, error) { return hcsshim.OpenContainer(id) }

var enablePrivileges = sync.OnceValue(func() error {
	return winio.EnableProcessPrivileges([]string{winio.SeBackupPrivilege, winio.SeRestorePrivilege})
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

// With no home folder, hcsshim takes a layer's ID for its path.
var anywhere hcsshim.DriverInfo

// MountScratch implements Service.
func (Host) MountScratch(dir string, parents []string) (string, error) {
	if err := hcsshim.CreateScratchLayer(anywhere, dir, "", parents); err != nil {
		return "", err
	}
	if err := hcsshim.ActivateLayer(anywhere, dir); err != nil {
		return "", err
	}
	if err := hcsshim.PrepareLayer(anywhere, dir, parents); err != nil {
		return "", err
	}
	return hcsshim.GetLayerMountPath(anywhere, dir)
}

// UnmountScratch implements Service.
func (Host) UnmountScratch(dir string) error {
	return errors.Join(hcsshim.UnprepareLayer(anywhere, dir), hcsshim.DeactivateLayer(anywhere, dir))
}

// DestroyLayer implements Service.
func (Host) DestroyLayer(dir string) error { return hcsshim.DestroyLayer(anywhere, dir) }

// LayerID implements Service.
func (Host) LayerID(name string) (string, error) {
	id, err := hcsshim.NameToGuid(name)
	return id.ToString(), err
}
