//go:build linux

package backend

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/containers"
	"tasklet/platform_linux/driver"
	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/oci"
	"tasklet/platform_linux/systemd"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/record"
)

var _ runtime.Containers = (*Backend)(nil)

// Images is the node's store.
func (b *Backend) Images() *images.Store { return b.workshop.Images }

// Features implements runtime.Containers.
func (b *Backend) Features() runtime.Features {
	features := runtime.Features{NoNetwork: b.workshop.Network.Check(), NoRuntime: driver.ErrNoCgroups}
	if b.cgroups != nil {
		_, features.NoRuntime = b.workshop.Runtimes.Find("")
		features.Handlers, features.RecursiveReadOnly = b.workshop.Runtimes.Handlers(), oci.ThisHost().RecursiveReadOnly
	}
	return features
}

// CheckPlace implements runtime.Containers.
func (b *Backend) CheckPlace(handler, cgroupParent string) error {
	if _, err := b.driver.Workload(runtime.Definition{ID: runtime.NewID(), Placement: runtime.Placement{Container: true, CgroupParent: cgroupParent}}); err != nil {
		return err
	}
	_, err := b.workshop.Runtimes.Find(handler)
	return err
}

// OpenPod implements runtime.Containers.
func (b *Backend) OpenPod(ctx context.Context, id runtime.ID, pod runtime.Pod) ([]string, error) {
	return b.workshop.Pod(id).Open(ctx, pod)
}

// Dial implements runtime.Containers.
func (b *Backend) Dial(ctx context.Context, pod runtime.ID, shared runtime.Namespaces, port uint16) (net.Conn, error) {
	return b.workshop.Pod(pod).Dial(ctx, shared.HostNetwork, port)
}

// PodStats implements runtime.Containers.
func (b *Backend) PodStats(_ context.Context, id runtime.ID, parent string) (stats runtime.PodStats, err error) {
	if stem, isSlice := strings.CutSuffix(filepath.Base(parent), ".slice"); isSlice && b.info.Driver == string(Systemd) {
		parent = systemd.SlicePath(stem)
	}
	if parent != "" {
		if measured, err := cgroup.Top().Child(parent).Stats(); err == nil { // it may not be made yet
			stats.Cgroup = &measured
		}
	}
	stats.Interfaces, err = b.workshop.Pod(id).Interfaces()
	return stats, err
}

// Prepare implements runtime.Containers.
func (b *Backend) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (runtime.Prepared, error) {
	rec, err := b.Read(ctx, id)
	if err != nil {
		return runtime.Prepared{}, err
	}
	bundle, err := b.workshop.Prepare(ctx, id, rec.Workload, launch)
	return bundle.Prepared, err
}

// planContainer is planProcess for a container.
func (b *Backend) planContainer(ctx context.Context, id runtime.ID, req driver.Request, plan launcher.Plan) (launcher.Plan, error) {
	launch := req.Launch
	bundle, err := b.workshop.Prepare(ctx, id, req.Workload, launch)
	if err != nil {
		return plan, err
	}
	if launch.Sandbox != "" {
		owner := &launcher.User{UID: int(bundle.UID), GID: int(bundle.GID)}
		for _, group := range bundle.Groups {
			owner.Groups = append(owner.Groups, int(group))
		}
		if err := furnish(ctx, launch, owner); err != nil {
			return plan, err
		}
	}
	if other := launch.Container.PIDsOf; other != "" {
		rec, err := b.ReadRunning(ctx, other)
		if err != nil || b.workshop.JoinPIDs(id, rec.PID) != nil || !b.handles.alive(rec) {
			return plan, fmt.Errorf("cannot share the PID namespace of %s, which is not running", other)
		}
	}
	launch.Enter(runtime.StageWorkload)
	place, err := b.driver.Enclose(ctx, req)
	if err != nil {
		return plan, err
	}
	return b.workshop.Plan(id, bundle, launch, place, plan)
}

func (b *Backend) asContainer(rec record.Record) containers.Running {
	return containers.Running{ID: rec.ID, Container: *rec.Container(), Group: b.cgroups.Find(rec.Workload)}
}

func (b *Backend) running(ctx context.Context, id runtime.ID) (containers.Running, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return containers.Running{}, err
	} else if rec.Container() == nil {
		return containers.Running{}, runtime.Refuse("the unit is not a container")
	}
	return b.asContainer(rec), nil
}

// ReopenLog implements runtime.Containers.
func (b *Backend) ReopenLog(ctx context.Context, id runtime.ID) error {
	if _, err := b.Keeper.Client(ctx); err != nil {
		return err
	}
	return b.consoles.ReopenLog(ctx, id)
}

// Footprint implements runtime.Containers.
func (b *Backend) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return b.workshop.Footprint(ctx, id)
}

// Volume implements runtime.Containers.
func (b *Backend) Volume() (runtime.Volume, error) { return b.workshop.Volume() }

// Census implements runtime.Containers.
func (b *Backend) Census(ctx context.Context, id runtime.ID) (census runtime.Census, err error) {
	c, err := b.running(ctx, id)
	if err != nil {
		return census, err
	}
	pids, err := c.Group.Procs()
	for _, pid := range pids {
		dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
		descriptors, _ := os.ReadDir(dir)
		census.Processes++
		for _, descriptor := range descriptors {
			census.Descriptors++
			if target, _ := os.Readlink(dir + descriptor.Name()); strings.HasPrefix(target, "socket:") {
				census.Sockets++
			}
		}
	}
	return census, err
}
