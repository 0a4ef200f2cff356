//go:build windows

package backend

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_windows/backend/containers"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/logs"
)

var _ runtime.Containers = (*Backend)(nil)

// Images is the node's store.
func (b *Backend) Images() *images.Store { return b.containers.Images }

// Features implements runtime.Containers.
func (b *Backend) Features() runtime.Features {
	_, noShim := b.containers.FindShim()
	features := runtime.Features{NoRuntime: cmp.Or(noShim, b.noSupervisor), NoNetwork: b.containers.Network.Status()}
	if features.NoRuntime == nil {
		features.Handlers = containers.Handlers()
	}
	return features
}

// CheckPlace implements runtime.Containers. The kubelet names a cgroup parent on
// Windows too, where it has made none.
func (*Backend) CheckPlace(handler, _ string) error { return containers.CheckHandler(handler) }

// OpenPod implements runtime.Containers. The pod's sandbox container is its init, which starts with the first container.
func (b *Backend) OpenPod(ctx context.Context, id runtime.ID, pod runtime.Pod) ([]string, error) {
	return b.containers.OpenNetwork(ctx, id, pod)
}

// Dial implements runtime.Containers.
func (b *Backend) Dial(ctx context.Context, pod runtime.ID, _ runtime.Namespaces, port uint16) (net.Conn, error) {
	return b.containers.Dial(ctx, pod, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port))
}

// PodStats implements runtime.Containers. Only a pod's network is its own.
func (b *Backend) PodStats(_ context.Context, id runtime.ID, _ string) (runtime.PodStats, error) {
	interfaces, err := b.containers.Interfaces(id)
	return runtime.PodStats{Interfaces: interfaces}, err
}

// Prepare implements runtime.Containers.
func (b *Backend) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (runtime.Prepared, error) {
	return runtime.Prepared{}, b.containers.Prepare(ctx, id, launch)
}

// ReopenLog implements runtime.Containers. A supervisor opens the log for each
// write, so it is enough that the file exists.
func (b *Backend) ReopenLog(ctx context.Context, id runtime.ID) error {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return err
	} else if rec.Container() == nil || rec.Container().Console == nil {
		return errors.New("the unit has no log")
	}
	log := logs.NewCRIFile(rec.Container().Console.Log)
	defer log.Close()
	return log.Reopen()
}

// Checkpoint implements runtime.Containers.
func (*Backend) Checkpoint(context.Context, runtime.ID, runtime.Checkpoint) error {
	return runtime.Refuse("checkpoints: not supported on Windows")
}

// Usage implements runtime.Containers.
func (b *Backend) Usage(ctx context.Context, id runtime.ID) (runtime.Stats, error) {
	return b.Stats(ctx, id)
}

// Footprint implements runtime.Containers.
func (b *Backend) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return b.containers.Footprint(ctx, id)
}

// Census implements runtime.Containers. HCS does not count handles.
func (b *Backend) Census(ctx context.Context, id runtime.ID) (runtime.Census, error) {
	stats, err := b.Stats(ctx, id)
	return runtime.Census{Processes: stats.Processes}, err
}

// Volume implements runtime.Containers.
func (b *Backend) Volume() (runtime.Volume, error) {
	return runtime.Volume{Path: b.dataDir, Bytes: b.info.DiskBytes}, nil
}

// OCISpec implements runtime.Containers. On Windows the spec is made at the start, and is not kept.
func (*Backend) OCISpec(runtime.ID) *specs.Spec { return nil }

// EditOCISpec implements runtime.Containers.
func (*Backend) EditOCISpec(runtime.ID, runtime.SpecEdit) error {
	return runtime.Refuse("NRI: not supported on Windows")
}
