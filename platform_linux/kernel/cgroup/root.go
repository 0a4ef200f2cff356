//go:build linux

package cgroup

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/moby/sys/mountinfo"
)

// Root is a cgroup path resolved in each hierarchy that tasklet uses.
type Root struct {
	Group
	// Home is the directory in the hierarchy where an empty cgroup costs least.
	Home string
	// Tracking has the directories in the hierarchies that have no controller,
	// by which systemd tells what belongs to a service.
	Tracking []string
}

// AllDirs returns the root's directory in each hierarchy.
func (r Root) AllDirs() []string { return append(r.Dirs(), r.Tracking...) }

// Below returns the cgroup that has the given Name, beneath r or elsewhere.
func (r Root) Below(name string) Root {
	if !r.holds(name) {
		r = Top()
	}
	relative := strings.TrimPrefix(name, r.Name)
	below := Root{Group: r.Child(relative), Home: path.Join(r.Home, relative)}
	for _, dir := range r.Tracking {
		below.Tracking = append(below.Tracking, path.Join(dir, relative))
	}
	return below
}

// hierarchy is a mounted cgroup hierarchy, and our place in it.
type hierarchy struct {
	mount *mountinfo.Info
	own   string
}

// unified stands for v2 among the names of v1 controllers, as in /proc/self/cgroup.
const unified = ""

// Resolve finds a cgroup, which need not exist. A relative name is beneath the
// caller's own cgroup; on pure v2, where a cgroup that has processes cannot
// hand down controllers, it is beside it.
func Resolve(name string) (Root, error) {
	if clean := path.Clean("/" + name); clean == "/" || slices.Contains(strings.Split(name, "/"), "..") {
		return Root{}, fmt.Errorf("%q does not name a cgroup for tasklet alone; give one such as /tasklet", name)
	}
	mounted, err := hierarchies()
	if err != nil {
		return Root{}, err
	}
	return resolve(mounted, name)
}

// host remembers the hierarchies, unless they could not be read.
var host atomic.Pointer[map[string]hierarchy]

func hostHierarchies() map[string]hierarchy {
	if known := host.Load(); known != nil {
		return *known
	}
	mounted, _ := hierarchies()
	return mounted
}

// Top is the topmost cgroup that is mounted here.
func Top() Root {
	top, _ := resolve(hostHierarchies(), "/")
	return top
}

// Path is a cgroup's Name as an OCI runtime takes it: from the top.
func Path(name string) string { return path.Join("/", strings.TrimPrefix(name, Top().Name)) }

// Mounted reports whether the host has a v1 controller.
func Mounted(controller string) bool {
	_, mounted := hostHierarchies()[controller]
	return mounted
}

// Everywhere lists the directories that an OCI runtime may have made of a cgroup.
func Everywhere(name string) []string {
	var dirs []string
	for _, h := range hostHierarchies() {
		dirs = append(dirs, h.dir(Path(name)))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Of lists the directories of the cgroups that a process is in.
func Of(pid int) ([]string, error) {
	names, err := membership(strconv.Itoa(pid))
	var dirs []string
	for controller, h := range hostHierarchies() {
		dirs = append(dirs, path.Join(h.mount.Mountpoint, strings.TrimPrefix(names[controller], h.mount.Root)))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs), err
}

func resolve(mounted map[string]hierarchy, name string) (Root, error) {
	_, hasV1Memory := mounted["memory"]
	if v2, ok := mounted[unified]; ok && !hasV1Memory {
		v2.own = path.Dir(v2.own)
		dir := v2.dir(name)
		group := Group{Name: v2.name(name), Unified: true, Memory: dir, CPU: dir, CPUAcct: dir, Pids: dir}
		return Root{Group: group, Home: dir}, nil
	}

	var root Root
	for controller, dir := range map[string]*string{
		"memory": &root.Memory, "cpu": &root.CPU, "cpuacct": &root.CPUAcct, "pids": &root.Pids,
	} {
		h, ok := mounted[controller]
		if !ok {
			return Root{}, fmt.Errorf("the cgroup controller %q is not mounted", controller)
		}
		*dir = h.dir(name)
	}
	root.Name = mounted["memory"].name(name)
	for _, tracker := range []string{unified, "name=systemd"} {
		if h, ok := mounted[tracker]; ok {
			root.Tracking = append(root.Tracking, h.dir(name))
			if tracker == unified {
				root.Home = h.dir(name)
			}
		}
	}
	root.Home = cmp.Or(root.Home, root.Pids)
	return root, nil
}

func (h hierarchy) name(name string) string {
	if path.IsAbs(name) {
		return path.Join(h.mount.Root, name)
	}
	return path.Join(h.own, name)
}

func (h hierarchy) dir(name string) string {
	return path.Join(h.mount.Mountpoint, strings.TrimPrefix(h.name(name), h.mount.Root))
}

// hierarchies maps each mounted controller to its hierarchy.
func hierarchies() (map[string]hierarchy, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	own, err := membership("self")
	found := map[string]hierarchy{}
	for controller, name := range own {
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			if !strings.HasPrefix(name, m.Root) {
				return false
			}
			if controller == unified {
				return m.FSType == "cgroup2"
			}
			return slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		})
		if i >= 0 {
			found[controller] = hierarchy{mount: mounts[i], own: name}
		}
	}
	if err == nil {
		host.Store(&found)
	}
	return found, err
}

// membership maps each controller to the cgroup that a process is in. The keeper
// needs it, and may not link containerd/cgroups, which has the same parser.
func membership(pid string) (map[string]string, error) {
	text, err := os.ReadFile("/proc/" + pid + "/cgroup")
	names := map[string]string{}
	for line := range strings.Lines(string(text)) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, name, _ := strings.Cut(rest, ":")
		for controller := range strings.SplitSeq(controllers, ",") {
			names[controller] = name
		}
	}
	return names, err
}

// Beside lists the cgroups that put a process beside one of the group's. It
// never has one outside the group, wherever that process has been moved.
func (g Group) Beside(pid int) []string {
	names, _ := membership(strconv.Itoa(pid))
	var dirs []string
	for controller, h := range hostHierarchies() {
		if name := names[controller]; strings.Contains(name+"/", "/"+path.Base(g.Name)+"/") {
			dirs = append(dirs, path.Join(h.mount.Mountpoint, strings.TrimPrefix(name, h.mount.Root)))
		}
	}
	for _, own := range g.Dirs() {
		if !slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(dir+"/", own+"/") }) {
			dirs = append(dirs, own)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// SlicePath is the cgroup of a systemd slice, given its name without ".slice". It follows systemd's rule
// that each dash in a name is a level.
func SlicePath(stem string) string {
	var parent string
	if dash := strings.LastIndexByte(stem, '-'); dash >= 0 {
		parent = SlicePath(stem[:dash])
	}
	return parent + "/" + stem + ".slice"
}
