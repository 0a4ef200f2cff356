//go:build linux

package backend

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/backend/internal/cgroupstats"
	"tasklet/platform_linux/backend/internal/containers"
	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/userns"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/record"
)

var _ runtime.Containers = (*Backend)(nil)

// Images is the node's store.
func (b *Backend) Images() *images.Store { return b.containers.Images }

// Features implements runtime.Containers.
func (b *Backend) Features() runtime.Features {
	features := runtime.Features{NoNetwork: b.containers.Network.Status(), NoRuntime: driver.ErrNoCgroups}
	if b.cgroups != nil {
		_, features.NoRuntime = b.containers.Runtimes.Find("")
		features.Handlers = b.containers.Runtimes.Handlers()
		for _, handler := range features.Handlers {
			if program, _ := b.containers.Runtimes.Find(handler); oci.WellKnown(program) && userns.Supported() {
				features.UserNamespaces = append(features.UserNamespaces, handler)
			}
		}
		features.RecursiveReadOnly = oci.ThisHost().RecursiveReadOnly
	}
	return features
}

// CheckPlace implements runtime.Containers.
func (b *Backend) CheckPlace(handler, cgroupParent string) error {
	if _, err := b.driver.Workload(runtime.Definition{ID: runtime.NewID(), Placement: runtime.Placement{Container: true, CgroupParent: cgroupParent}}); err != nil {
		return err
	}
	_, err := b.containers.Runtimes.Find(handler)
	return err
}

// OpenPod implements runtime.Containers.
func (b *Backend) OpenPod(ctx context.Context, id runtime.ID, pod runtime.Pod) ([]string, error) {
	return b.containers.Pod(id).Open(ctx, pod)
}

// Dial implements runtime.Containers.
func (b *Backend) Dial(ctx context.Context, pod runtime.ID, shared runtime.Namespaces, port uint16) (net.Conn, error) {
	return b.containers.Pod(pod).Dial(ctx, shared.HostNetwork, port)
}

// PodStats implements runtime.Containers.
func (b *Backend) PodStats(_ context.Context, id runtime.ID, parent string) (stats runtime.PodStats, err error) {
	if parent != "" {
		if measured, err := cgroupstats.Read(b.podParent(parent)); err == nil { // it may not be made yet
			stats.Cgroup = &measured
		}
	}
	stats.Interfaces, err = b.containers.Pod(id).Interfaces()
	return stats, err
}

// podParent finds the cgroup that the kubelet has made for a pod.
func (b *Backend) podParent(name string) cgroup.Group {
	if stem, isSlice := strings.CutSuffix(filepath.Base(name), ".slice"); isSlice && b.info.Driver == string(Systemd) {
		name = cgroup.SlicePath(stem)
	}
	return cgroup.Top().Child(name)
}

// MakePodCgroup implements runtime.PauseStandIns. systemd is not told: it makes no
// scope without a process, and leaves alone an empty cgroup that it does not know.
func (b *Backend) MakePodCgroup(ctx context.Context, id runtime.ID, parent string) error {
	return b.containers.MakePodCgroup(ctx, id, b.podParent(parent).Child(string(id)))
}

// PodsWithCgroups implements runtime.PauseStandIns.
func (b *Backend) PodsWithCgroups() []runtime.ID { return b.containers.PodsWithCgroups() }

// PodNetworkPID implements runtime.PauseStandIns.
func (b *Backend) PodNetworkPID(ctx context.Context, id runtime.ID) (int, error) {
	return b.containers.PodNetworkPID(ctx, id)
}

// OCISpec implements runtime.Containers.
func (b *Backend) OCISpec(id runtime.ID) *specs.Spec { return b.containers.Spec(id) }

// EditOCISpec implements runtime.Containers.
func (b *Backend) EditOCISpec(id runtime.ID, edit runtime.SpecEdit) error {
	return b.containers.EditSpec(id, edit)
}

// Prepare implements runtime.Containers.
func (b *Backend) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (runtime.Prepared, error) {
	rec, err := b.Read(ctx, id)
	if err != nil {
		return runtime.Prepared{}, err
	}
	bundle, err := b.containers.Prepare(ctx, id, rec.Workload, launch)
	return bundle.Prepared, err
}

// planContainer is planProcess for a container.
func (b *Backend) planContainer(ctx context.Context, id runtime.ID, req driver.Request, plan launchapi.Plan) (launchapi.Plan, error) {
	launch := req.Launch
	rlimits, err := rlimitsOf(launch, req.KeeperPID)
	if err != nil {
		return plan, err
	}
	bundle, err := b.containers.Prepare(ctx, id, req.Workload, launch)
	if err != nil {
		return plan, err
	}
	bundle.Spec.Process.Rlimits = rlimitsForOCI(rlimits)
	if launch.Sandbox != "" {
		owner := &launchapi.User{UID: int(bundle.UID), GID: int(bundle.GID)}
		for _, group := range bundle.Groups {
			owner.Groups = append(owner.Groups, int(group))
		}
		if err := setUpSandbox(ctx, launch, owner); err != nil {
			return plan, err
		}
		if err := b.setUpVolumes(ctx, launch, owner, bundle.Spec.Root.Path); err != nil {
			return plan, err
		}
		if err := b.containers.MountSandboxPaths(id, bundle, launch); err != nil {
			return plan, err
		}
	}
	if other := launch.Container.PIDsOf; other != "" {
		rec, err := b.ReadRunning(ctx, other)
		if err != nil || b.containers.JoinPIDs(id, rec.PID) != nil || !b.handles.alive(rec) {
			return plan, fmt.Errorf("cannot share the PID namespace of %s, which is not running", other)
		}
	}
	launch.Enter(runtime.StageWorkload)
	place, err := b.driver.MakeForContainer(ctx, req)
	if err != nil {
		return plan, err
	}
	return b.containers.Plan(id, bundle, launch, place, plan)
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

// Checkpoint implements runtime.Containers.
func (b *Backend) Checkpoint(ctx context.Context, id runtime.ID, checkpoint runtime.Checkpoint) error {
	c, err := b.running(ctx, id)
	if err != nil {
		return err
	}
	return b.containers.Checkpoint(ctx, c, checkpoint)
}

// Usage implements runtime.Containers.
func (b *Backend) Usage(ctx context.Context, id runtime.ID) (runtime.Stats, error) {
	// The process alone names the cgroup. Reading the whole record would take as long as measuring it.
	p, err := b.table.Process(id)
	if err != nil || p.Container == nil || p.Exit != nil || p.StartedAt.IsZero() {
		return b.Stats(ctx, id)
	}
	stats, err := cgroupstats.ReadUsage(b.cgroups.Find(cmp.Or(p.Container.Leaf, p.Workload)))
	if cgroup.Gone(err) {
		err = runtime.ErrNotRunning
	}
	return stats, err
}

// Footprint implements runtime.Containers.
func (b *Backend) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return b.containers.Footprint(ctx, id)
}

// Volume implements runtime.Containers.
func (b *Backend) Volume() (runtime.Volume, error) { return b.containers.Volume() }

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
