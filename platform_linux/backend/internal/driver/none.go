//go:build linux

package driver

import (
	"context"

	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// None makes no workloads: a unit is just a process group, and has no limits.
type None struct{}

// Workload implements Driver.
func (None) Workload(def runtime.Definition) (string, error) {
	if def.Placement.Container {
		return "", ErrNoCgroups
	}
	return "", nil
}

// ErrNoCgroups is why None runs no container.
var ErrNoCgroups = runtime.Refuse("containers need cgroups; run taskletd as root, without --cgroup-driver none")

// MakeForContainer implements Driver.
func (None) MakeForContainer(context.Context, Request) (ContainerCgroup, error) {
	return ContainerCgroup{}, ErrNoCgroups
}

// Workloads implements Driver.
func (None) Workloads(context.Context) (map[runtime.ID]string, error) { return nil, nil }

// Make implements Driver.
func (None) Make(context.Context, Request) (launchapi.Entry, error) { return launchapi.Entry{}, nil }

// Update implements Driver.
func (None) Update(context.Context, string, runtime.Limits) error { return nil }

// Remove implements Driver.
func (None) Remove(context.Context, string) error { return nil }

// PlaceKeeper implements Driver.
func (None) PlaceKeeper(context.Context, int) error { return nil }

// PlaceSession implements Driver.
func (None) PlaceSession(context.Context, int) error { return nil }

// Purge implements Driver.
func (None) Purge(context.Context) error { return nil }

// Close implements Driver.
func (None) Close() {}
