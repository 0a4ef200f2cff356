package fake

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/runtime"
)

// Features implements runtime.Containers.
func (*Runtime) Features() runtime.Features { return runtime.Features{Handlers: []string{""}} }

// CheckPlace implements runtime.Containers.
func (*Runtime) CheckPlace(handler, _ string) error {
	if handler != "" {
		return runtime.Refuse("there is no runtime handler %q", handler)
	}
	return nil
}

// OpenPod implements runtime.Containers. The pod's unit shows the addresses until
// it is released, so that a test can see whether the network is still there.
func (r *Runtime) OpenPod(ctx context.Context, id runtime.ID, pod runtime.Pod) (addresses []string, err error) {
	err = r.callLocked(ctx, OpenPod, id, func() error {
		u := r.host.units[id]
		if u == nil {
			return runtime.ErrNotFound
		}
		if u.Addresses == nil {
			u.Addresses = r.host.newAddresses(pod)
		}
		u.pod = pod
		addresses = u.Addresses
		return nil
	})
	return addresses, err
}

// Prepare implements runtime.Containers. It takes any image to be there.
func (r *Runtime) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (runtime.Prepared, error) {
	err := r.callLocked(ctx, Prepare, id, func() error {
		if r.host.units[id] == nil {
			return runtime.ErrNotFound
		}
		return nil
	})
	return runtime.Prepared{StopSignal: cmp.Or(launch.Container.StopSignal, sigterm.name)}, err
}

// Census implements runtime.Containers.
func (r *Runtime) Census(ctx context.Context, id runtime.ID) (runtime.Census, error) {
	stats, err := r.Stats(ctx, id)
	return runtime.Census{Processes: stats.Processes}, err
}

// Usage implements runtime.Containers.
func (r *Runtime) Usage(ctx context.Context, id runtime.ID) (runtime.Stats, error) {
	return r.Stats(ctx, id)
}

// Footprint implements runtime.Containers. A script writes only to its sandbox.
func (*Runtime) Footprint(context.Context, runtime.ID) (runtime.DiskUsage, error) {
	return runtime.DiskUsage{}, nil
}

// PodStats implements runtime.Containers. A pod has no cgroup and no interfaces.
func (*Runtime) PodStats(context.Context, runtime.ID, string) (runtime.PodStats, error) {
	return runtime.PodStats{}, nil
}

// Dial is not supported.
func (*Runtime) Dial(context.Context, runtime.ID, runtime.Namespaces, uint16) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

// ReopenLog is not supported.
func (*Runtime) ReopenLog(context.Context, runtime.ID) error { return errors.ErrUnsupported }

// Checkpoint is not supported.
func (*Runtime) Checkpoint(context.Context, runtime.ID, runtime.Checkpoint) error {
	return errors.ErrUnsupported
}

// Volume is not supported.
func (*Runtime) Volume() (runtime.Volume, error) { return runtime.Volume{}, errors.ErrUnsupported }

// OCISpec implements runtime.Containers. A script has none.
func (*Runtime) OCISpec(runtime.ID) *specs.Spec { return nil }

// EditOCISpec is not supported.
func (*Runtime) EditOCISpec(runtime.ID, runtime.SpecEdit) error { return errors.ErrUnsupported }
