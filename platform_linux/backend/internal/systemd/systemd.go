//go:build linux

// Package systemd is the driver that has systemd make the cgroups:
//
//	tasklet.slice
//	├─ tasklet-keeper-PID.scope
//	└─ tasklet-FRAMEWORK.slice
//	   └─ tasklet-FRAMEWORK-UNIT.slice    the limits and counters
//	      └─ tasklet-UNIT-PID.scope       the processes
//
// A container's scope is made by the OCI runtime, and its slice may be in one of
// the kubelet's.
//
// It runs in taskletd. It starts, limits and stops slices and scopes over D-Bus.
package systemd

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

const (
	sliceSuffix = ".slice"
	// noParent stands in a slice's name for the parent of a unit that has none.
	noParent = "none"
	// listTimeout is all that recovery waits for a systemd that does not answer.
	listTimeout = 2 * time.Second
)

var (
	rootStem   = regexp.MustCompile(`^[A-Za-z0-9]\w{0,39}(-\w{1,40}){0,2}$`)
	parentStem = regexp.MustCompile(`^[A-Za-z0-9][\w.]*(-[\w.]+)*$`)
)

// Stem returns a root slice's name without ".slice".
func Stem(root string) (string, error) {
	stem := strings.TrimSuffix(strings.TrimPrefix(root, "/"), sliceSuffix)
	if !rootStem.MatchString(stem) {
		return "", fmt.Errorf("with the systemd driver the cgroup root is a slice, such as tasklet.slice, not %q", root)
	}
	return stem, nil
}

// Driver implements driver.Driver.
type Driver struct {
	bus     *bus
	stem    string
	root    cgroup.Root
	parents parentSlices
}

// New returns the driver for the root slice with that Stem.
func New(stem string) (*Driver, error) {
	root, err := cgroup.Resolve(cgroup.SlicePath(stem))
	return &Driver{bus: newBus(), stem: stem, root: root}, err
}

// Root is the cgroup of the root slice.
func (d *Driver) Root() cgroup.Group { return d.root.Group }

// Foreign reports whether the root slice holds a unit that tasklet did not make.
func (d *Driver) Foreign() bool {
	children, _ := cgroup.Children(d.root.Home)
	for _, child := range children {
		parent := strings.TrimSuffix(strings.TrimPrefix(child, d.stem+"-"), sliceSuffix)
		if !runtime.ID(parent).Valid() && parent != noParent && child != d.keeperService() && !d.isKeeperScope(child) && !d.isSessionScope(child) {
			return true
		}
	}
	return false
}

// Workload implements driver.Driver.
func (d *Driver) Workload(def runtime.Definition) (string, error) {
	given := def.Placement.CgroupParent
	if given == "" {
		return d.ownWorkload(def), nil
	}
	stem, isSlice := strings.CutSuffix(path.Base(given), sliceSuffix)
	if !isSlice || !parentStem.MatchString(stem) {
		return "", runtime.Refuse("with the systemd driver a cgroup parent is a slice, not %.200q; set the kubelet's cgroupDriver to systemd", given)
	}
	// Only the scope has the whole ID, or cAdvisor would count the container twice.
	return cgroup.Top().Child(cgroup.SlicePath(stem + "-" + string(def.ID.Short()))).Name, nil
}

func (d *Driver) ownWorkload(def runtime.Definition) string {
	parent := d.stem + "-" + cmp.Or(string(def.Parent), noParent)
	return path.Join(d.root.Name, parent+sliceSuffix, parent+"-"+string(def.ID)+sliceSuffix)
}

// parse reads the name of a task's slice.
func (d *Driver) parse(slice string) (runtime.Definition, bool) {
	rest, ours := strings.CutPrefix(slice, d.stem+"-")
	parent, id, _ := strings.Cut(strings.TrimSuffix(rest, sliceSuffix), "-")
	def := runtime.Definition{ID: runtime.ID(id), Parent: runtime.ID(parent)}
	return def, ours && def.ID.Valid() && (def.Parent.Valid() || parent == noParent)
}

// Workloads implements driver.Driver. A unit can outlive its cgroup and a
// cgroup its unit, so it lists both.
func (d *Driver) Workloads(ctx context.Context) (map[runtime.ID]string, error) {
	slices, err := d.slicesWithCgroups()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if err := d.bus.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		units, err := conn.ListUnitsByPatternsContext(ctx, []string{"active"}, []string{d.stem + "-*-*" + sliceSuffix})
		for _, unit := range units {
			slices = append(slices, unit.Name)
		}
		return err
	}); err != nil {
		slog.Warn("listing only the cgroups", "error", err)
	}
	found := map[runtime.ID]string{}
	for _, slice := range slices {
		if def, ok := d.parse(slice); ok {
			found[def.ID] = d.ownWorkload(def)
		}
	}
	return found, nil
}

func (d *Driver) slicesWithCgroups() ([]string, error) {
	parents, err := cgroup.Children(d.root.Home)
	var all []string
	for _, parent := range parents {
		children, childErr := cgroup.Children(path.Join(d.root.Home, parent))
		all = append(all, children...)
		err = cmp.Or(err, childErr)
	}
	return all, err
}

// Make implements driver.Driver.
func (d *Driver) Make(ctx context.Context, req driver.Request) (launchapi.Entry, error) {
	go d.primeMigration(req.KeeperPID)
	pid, err := req.LauncherPID(ctx)
	if err != nil {
		return launchapi.Entry{}, err
	}
	done, err := d.parents.use(ctx, path.Dir(req.Workload))
	if err != nil {
		return launchapi.Entry{}, err
	}
	defer done()
	slice := path.Base(req.Workload)
	def, _ := d.parse(slice)
	// With the PID in its name, a launch that is resumed gets a scope of its own.
	scope := unit{Name: fmt.Sprintf("%s-%s-%d.scope", d.stem, def.ID, pid), Properties: taskScope(req.Launch)}
	if err := d.bus.start(ctx, pid, scope, d.slicesFor(req)...); err != nil {
		return launchapi.Entry{}, fmt.Errorf("cannot start %s: %w", slice, err)
	}
	if !within(pid, slice) {
		return launchapi.Entry{}, fmt.Errorf("systemd did not put the task in %s for each of cpu, memory and pids", slice)
	}
	d.label(req.Workload, req.Launch.Description)
	group := d.root.Find(req.Workload)
	if err := checkEnforced(group, req.Launch.Limits); err != nil || group.CPUAcct == group.CPU {
		return launchapi.Entry{}, err
	}
	// systemd takes cpu and cpuacct for one mount, and ignores a cpuacct that is apart.
	return launchapi.Entry{Enter: []string{group.CPUAcct}}, os.MkdirAll(group.CPUAcct, 0o755)
}

// slicesFor lists the slices to make, outermost first. The parent must be in use in d.parents.
func (d *Driver) slicesFor(req driver.Request) []unit {
	var slices []unit
	if parent := path.Dir(req.Workload); d.isFramework(parent) && !cgroup.Exists(d.root.Home, path.Base(parent)) {
		slices = append(slices, unit{Name: path.Base(parent), Properties: standing(req.Launch.ParentDescription)})
	}
	return append(slices, unit{Name: path.Base(req.Workload), Properties: taskSlice(req.Launch)})
}

func (d *Driver) isFramework(name string) bool { return path.Dir(name) == d.root.Name }

// MakeForContainer implements driver.Driver.
func (d *Driver) MakeForContainer(ctx context.Context, req driver.Request) (driver.ContainerCgroup, error) {
	done, err := d.parents.use(ctx, path.Dir(req.Workload))
	if err != nil {
		return driver.ContainerCgroup{}, err
	}
	defer done()
	slice := path.Base(req.Workload)
	made := func() bool { return cgroup.Exists(d.root.Below(req.Workload).Home, ".") }
	slices := d.slicesFor(req)
	own := &slices[len(slices)-1]
	if !d.root.Unified && !req.Launch.Container.Security.Privileged {
		own.Properties = append(own.Properties, everyDevice())
	}
	if err := d.bus.startSlices(ctx, made, slices); err != nil {
		return driver.ContainerCgroup{}, fmt.Errorf("cannot start %s: %w", slice, err)
	}
	d.label(req.Workload, req.Launch.Description)
	id := string(req.ID)
	return driver.ContainerCgroup{CgroupsPath: slice + ":tasklet:" + id, Systemd: true, Leaf: path.Join(req.Workload, "tasklet-"+id+".scope")}, nil
}

// primeMigration moves the keeper to where it is. The first move of a process in
// a while waits 10 to 20 ms for an RCU grace period, and one soon after does not;
// so that wait runs beside systemd's own work, and not after it.
func (d *Driver) primeMigration(keeper int) {
	_ = cgroup.Write(path.Join(d.root.Home, d.keeperScope(keeper)), "cgroup.procs", strconv.Itoa(keeper))
}

func (d *Driver) keeperScope(pid int) string { return fmt.Sprintf("%s-keeper-%d.scope", d.stem, pid) }

func (d *Driver) isKeeperScope(name string) bool { return strings.HasPrefix(name, d.stem+"-keeper-") }

// label is for systemd-cgls, which shows a cgroup's attributes but no description.
func (d *Driver) label(workload, description string) {
	_ = unix.Setxattr(d.root.Below(workload).Home, "user.description", []byte(description), 0)
}

// Update implements driver.Driver. Written behind systemd's back, a limit would
// be undone by the next reload.
func (d *Driver) Update(ctx context.Context, workload string, limits runtime.Limits) error {
	return d.bus.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		if err := conn.SetUnitPropertiesContext(ctx, path.Base(workload), true, limitProperties(limits)...); err != nil {
			return err
		}
		// systemd writes the cgroup after it has answered, and before its next answer.
		_, err := conn.ListUnitsByNamesContext(ctx, []string{path.Base(workload)})
		return err
	})
}

// Remove implements driver.Driver. A framework's slice goes with its last task's.
func (d *Driver) Remove(ctx context.Context, workload string) error {
	if err := d.removeSlice(ctx, workload); err != nil {
		return err
	}
	parent := path.Dir(workload)
	if !d.isFramework(parent) || !cgroup.Childless(d.root.Below(parent).Home) {
		return nil
	}
	return d.parents.unlessUsed(ctx, parent, func() error {
		if !cgroup.Childless(d.root.Below(parent).Home) {
			return nil
		}
		return d.removeSlice(ctx, parent)
	})
}

func (d *Driver) removeSlice(ctx context.Context, name string) error {
	if err := d.bus.stop(ctx, path.Base(name)); err != nil {
		return err
	}
	// systemd tries once, and not at all for a unit that it has forgotten.
	return cgroup.Remove(cgroup.Everywhere(name)...)
}

// PlaceKeeper implements driver.Driver.
func (d *Driver) PlaceKeeper(ctx context.Context, pid int) error {
	defer d.stopEmptyKeeperScopes(ctx, pid)
	return d.bus.start(ctx, pid,
		unit{Name: d.keeperScope(pid), Properties: standing("tasklet's keeper, the parent of its tasks")},
		unit{Name: d.stem + sliceSuffix, Properties: standing("tasklet's tasks")})
}

// stopEmptyKeeperScopes is for a keeper that exited as its scope was made: systemd would keep that for good.
func (d *Driver) stopEmptyKeeperScopes(ctx context.Context, keeper int) {
	children, _ := cgroup.Children(d.root.Home)
	for _, child := range children {
		if !d.isKeeperScope(child) || child == d.keeperScope(keeper) {
			continue
		}
		if pids, err := d.root.Group.Child(child).Procs(); err != nil || len(pids) > 0 {
			continue
		}
		if err := d.bus.stop(ctx, child); err != nil {
			slog.Warn("cannot remove a former keeper's scope", "error", err)
		}
	}
}

// Purge implements driver.Driver.
func (d *Driver) Purge(ctx context.Context) error { return d.removeSlice(ctx, d.root.Name) }

// Close implements driver.Driver.
func (d *Driver) Close() { d.bus.close() }
