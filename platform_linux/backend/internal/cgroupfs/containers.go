//go:build linux

package cgroupfs

import (
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/lifecycle"
)

// This file makes a container's v1 cgroups in place of its OCI runtime.
//
// A runtime moves the container's process by its PID, and the kernel then waits 10 to 20 ms for an RCU
// grace period. A thread that moves itself does not wait. So a launcher's thread enters the
// cgroups, and the runtime that it starts there is told to leave cgroups alone.

// SuitsRuntime reports whether an OCI runtime can work inside a cgroup with these settings,
// and whether makeContainer knows all of them. Tight limits would slow the runtime down, or kill it.
func SuitsRuntime(r specs.LinuxResources) bool {
	const leastMemory, leastQuotaMicros = 16 << 20, 25_000
	below := func(limit *int64, least int64) bool { return limit != nil && *limit > 0 && *limit < least }
	switch {
	case r.BlockIO != nil, r.Network != nil, r.Rdma != nil:
		return false
	case r.Memory != nil && below(r.Memory.Limit, leastMemory):
		return false
	case r.CPU != nil && below(r.CPU.Quota, leastQuotaMicros):
		return false
	default:
		return r.Pids == nil || !below(r.Pids.Limit, fewProcesses)
	}
}

// makeContainer makes a container's cgroup in every hierarchy.
func makeContainer(req driver.Request, resources specs.LinuxResources) (entry launchapi.Entry, err error) {
	defer crashpoint.Around(crashpoint.WriteCgroup, "limits")()
	if entry.Return, err = cgroup.Of(req.KeeperPID); err != nil {
		// The keeper has died, and the launch begins again with the next.
		return entry, fmt.Errorf("%w: %w", lifecycle.ErrUnavailable, err)
	}
	resources.Devices = slices.Concat(resources.Devices, standardDevices())
	if _, err := cgroup1.New(cgroup1.StaticPath(cgroup.Path(req.Workload)), &resources, cgroup1.WithHierarchy(controllers)); err != nil {
		return entry, fmt.Errorf("cannot make its cgroups: %w", err)
	}
	entry.Enter = cgroup.Everywhere(req.Workload)
	return entry, makeDirs(entry.Enter)
}

// UpdateContainer changes the limits of a cgroup that makeContainer has made. Its device rules stay.
func UpdateContainer(workload string, resources specs.LinuxResources) error {
	group, err := cgroup1.Load(cgroup1.StaticPath(cgroup.Path(workload)), cgroup1.WithHierarchy(controllers))
	if err == nil {
		err = makeRoom(cgroup.Top().Find(workload), resources)
	}
	if err == nil {
		err = group.Update(&resources)
	}
	if err != nil {
		return fmt.Errorf("cannot set a limit: %w", err)
	}
	return nil
}

// makeRoom does what the library leaves out.
func makeRoom(g cgroup.Group, r specs.LinuxResources) error {
	// The kernel keeps the limit with swap at or above the memory limit, so to raise both, it must go first.
	// If both are lowered, the kernel refuses this write, and the library repeats it in its turn.
	if r.Memory != nil && r.Memory.Swap != nil {
		_ = cgroup.Write(g.Memory, "memory.memsw.limit_in_bytes", strconv.FormatInt(*r.Memory.Swap, 10))
	}
	if r.Pids != nil && r.Pids.Limit != nil && *r.Pids.Limit < 0 {
		return cgroup.Write(g.Pids, "pids.max", "max")
	}
	return nil
}

// controllers are those that have settings. The library's own list is read anew from the
// mount table each time, and has systemd itself.
func controllers() ([]cgroup1.Subsystem, error) {
	root := path.Dir(cgroup.Top().Memory)
	all := []cgroup1.Subsystem{cgroup1.NewCpuset(root), cgroup1.NewCpu(root), cgroup1.NewMemory(root), cgroup1.NewPids(root), cgroup1.NewDevices(root)}
	if cgroup.Mounted(string(cgroup1.Hugetlb)) {
		hugePages, err := cgroup1.NewHugetlb(root)
		if err != nil {
			return nil, err
		}
		all = append(all, hugePages)
	}
	return slices.DeleteFunc(all, func(s cgroup1.Subsystem) bool { return !cgroup.Mounted(string(s.Name())) }), nil
}

// standardDevices are the rules that an OCI runtime adds for the devices that every container has.
func standardDevices() []specs.LinuxDeviceCgroup {
	const anyMinor = -1
	character := func(major, minor int64) specs.LinuxDeviceCgroup {
		return specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rwm"}
	}
	return []specs.LinuxDeviceCgroup{
		// Any node can be made. Only those below can be opened.
		{Allow: true, Type: "c", Access: "m"},
		{Allow: true, Type: "b", Access: "m"},
		character(1, 3),          // null
		character(1, 5),          // zero
		character(1, 7),          // full
		character(1, 8),          // random
		character(1, 9),          // urandom
		character(5, 0),          // tty
		character(5, 2),          // ptmx
		character(136, anyMinor), // pts
		character(10, 200),       // net/tun
	}
}
