//go:build linux

// Package cgroupfs is the driver that writes to the cgroup file system itself.
//
// It runs in taskletd. It makes, limits and removes cgroups beneath the root, or
// the parent that a container names.
package cgroupfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

// KeeperGroup is the keeper's cgroup, beside the units'.
const KeeperGroup = "keeper"

// Driver gives each unit a cgroup, named by its ID, directly beneath the root
// or the parent that the unit asks for.
type Driver struct{ root cgroup.Root }

// New makes the root, if need be.
func New(root cgroup.Root) (*Driver, error) {
	if err := makeDirs(root.AllDirs()); err != nil {
		return nil, err
	}
	if root.Unified {
		if err := delegate(root.Memory); err != nil {
			return nil, fmt.Errorf("cannot enable the cpu, memory and pids controllers in %s: %w; "+
				"the kernel must have them, and no cgroup above it but the topmost may hold processes", root.Memory, err)
		}
	}
	return &Driver{root: root}, nil
}

// Existing is New for a caller that only lists, and must make nothing.
func Existing(root cgroup.Root) *Driver { return &Driver{root: root} }

// delegate gives the children of a v2 cgroup our controllers. It writes to an
// ancestor only if that withholds one.
func delegate(dir string) error {
	available, err := os.ReadFile(path.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	needed := []string{"cpu", "memory", "pids"}
	if slices.ContainsFunc(needed, func(c string) bool { return !slices.Contains(strings.Fields(string(available)), c) }) {
		if err := delegate(path.Dir(dir)); err != nil {
			return err
		}
	}
	return cgroup.Write(dir, "cgroup.subtree_control", "+"+strings.Join(needed, " +"))
}

func makeDirs(dirs []string) error {
	for _, dir := range dirs {
		if err := makeDir(dir); err != nil {
			return err
		}
	}
	return nil
}

func makeDir(dir string) error {
	defer crashpoint.Around(crashpoint.MakeCgroup)()
	if os.Mkdir(dir, 0o755) == nil { // as is usual, and saves looking first
		return nil
	}
	return os.MkdirAll(dir, 0o755)
}

// Workload implements driver.Driver.
func (d *Driver) Workload(def runtime.Definition) (string, error) {
	if !def.Placement.Container {
		return d.root.Child(string(def.ID)).Name, nil
	}
	parent := d.root.Group
	if given := def.Placement.CgroupParent; given != "" {
		parent = cgroup.Top().Child(given)
	}
	return parent.Child(cgroup.ContainerName(def.ID)).Name, nil
}

// UnitOf reads the last part of a workload's name.
func UnitOf(name string) (runtime.ID, bool) {
	id := runtime.ID(strings.TrimPrefix(name, cgroup.ContainerPrefix))
	return id, id.Valid()
}

// Workloads implements driver.Driver.
func (d *Driver) Workloads(context.Context) (map[runtime.ID]string, error) {
	found := map[runtime.ID]string{}
	for _, dir := range d.root.Dirs() {
		names, err := cgroup.Children(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if id, ok := UnitOf(name); ok && found[id] == "" {
				found[id] = path.Join(d.root.Name, name)
			}
		}
	}
	return found, nil
}

// fewProcesses is a limit that a task could reach in the moment for which the
// launcher's thread, having forked it, is still in its cgroup and counts against it.
const fewProcesses = 32

// Make implements driver.Driver.
func (d *Driver) Make(_ context.Context, req driver.Request) (launchapi.Entry, error) {
	group := d.root.Find(req.Workload)
	limits := req.Launch.Limits
	var entry launchapi.Entry
	switch {
	case group.Unified:
		entry.CloneInto = group.Memory
	case limits.Processes > 0 && limits.Processes < fewProcesses:
		entry.Enter = group.Dirs()
	default:
		entry.Enter = group.Dirs()
		entry.Return = d.root.Child(KeeperGroup).Dirs()
	}
	if err := makeDirs(group.Dirs()); err != nil {
		return entry, err
	}
	return entry, setNewLimits(group, limits)
}

// MakeForContainer implements driver.Driver. The container's cgroup is the workload: only
// we remove it, once the outcome is on record.
func (d *Driver) MakeForContainer(_ context.Context, req driver.Request) (driver.ContainerCgroup, error) {
	place := driver.ContainerCgroup{CgroupsPath: cgroup.Path(req.Workload)}
	if !d.root.Unified { // On cgroup v2, crun has a quick way in of its own.
		place.Make = func(resources specs.LinuxResources) (launchapi.Entry, error) { return makeContainer(req, resources) }
	}
	return place, nil
}

// Update implements driver.Driver.
func (d *Driver) Update(_ context.Context, workload string, limits runtime.Limits) error {
	if cgroup.IsContainer(workload) {
		return nil
	}
	return replaceLimits(d.root.Find(workload), limits)
}

// Remove implements driver.Driver.
func (d *Driver) Remove(_ context.Context, workload string) error {
	if cgroup.IsContainer(workload) {
		return cgroup.Remove(cgroup.Everywhere(workload)...)
	}
	return cgroup.Remove(d.root.Find(workload).Dirs()...)
}

// PlaceKeeper implements driver.Driver. Tasks inherit the keeper's place in the
// tracking hierarchies, so stopping the daemon's service spares them too.
func (d *Driver) PlaceKeeper(_ context.Context, pid int) error {
	var errs []error
	for _, root := range d.root.AllDirs() {
		dir := path.Join(root, KeeperGroup)
		errs = append(errs, os.MkdirAll(dir, 0o755), cgroup.Write(dir, "cgroup.procs", strconv.Itoa(pid)))
	}
	return errors.Join(errs...)
}

// PlaceSession implements driver.Driver.
func (d *Driver) PlaceSession(ctx context.Context, pid int) error { return d.PlaceKeeper(ctx, pid) }

// Purge implements driver.Driver.
func (d *Driver) Purge(ctx context.Context) error {
	if err := d.root.Child(KeeperGroup).Kill(ctx); err != nil {
		return err
	}
	return cgroup.Remove(append(d.root.AllDirs(), cgroup.Everywhere(d.root.Name)...)...)
}

// Close implements driver.Driver.
func (*Driver) Close() {}
