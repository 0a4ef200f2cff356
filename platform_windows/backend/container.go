//go:build windows

package backend

import (
	"context"
	"errors"
	"net"

	"tasklet/platform_windows/hcs"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/logs"
)

var _ runtime.Containers = (*Backend)(nil)

// Images is the node's store.
func (b *Backend) Images() *images.Store { return b.workshop.Images }

// Features implements runtime.Containers.
func (b *Backend) Features() runtime.Features {
	features := runtime.Features{NoRuntime: b.workshop.Service.Check(), NoNetwork: hcs.CheckPod(runtime.Pod{})}
	if features.NoRuntime == nil {
		features.Handlers = []string{""}
	}
	return features
}

// CheckPlace implements runtime.Containers. The kubelet names a cgroup parent on
// Windows too, where it has made none.
func (b *Backend) CheckPlace(handler, _ string) error {
	if handler != "" {
		return hcs.Missing("runtime handlers")
	}
	return nil
}

// OpenPod implements runtime.Containers. A pod here is only its record.
func (*Backend) OpenPod(_ context.Context, _ runtime.ID, pod runtime.Pod) ([]string, error) {
	return nil, hcs.CheckPod(pod)
}

// Dial implements runtime.Containers.
func (*Backend) Dial(context.Context, runtime.ID, runtime.Namespaces, uint16) (net.Conn, error) {
	return nil, hcs.Missing("port forwarding")
}

// PodStats implements runtime.Containers. A pod has nothing of its own to measure.
func (*Backend) PodStats(context.Context, runtime.ID, string) (runtime.PodStats, error) {
	return runtime.PodStats{}, nil
}

// Prepare implements runtime.Containers.
func (b *Backend) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (runtime.Prepared, error) {
	return runtime.Prepared{}, b.workshop.Prepare(ctx, id, launch)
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

// Footprint implements runtime.Containers.
func (b *Backend) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return b.workshop.Footprint(ctx, id)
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
