//go:build linux

// Package driver says what a way of making workloads must do. Signalling and
// measuring them is the same for all, and is not its business.
//
// It runs in taskletd. It touches nothing by itself.
package driver

import (
	"context"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// Driver makes and removes workloads. Every call is safe to repeat.
type Driver interface {
	// Workload names the workload that a unit will have.
	Workload(def runtime.Definition) (string, error)
	// Workloads lists those that exist.
	Workloads(ctx context.Context) (map[runtime.ID]string, error)
	Make(ctx context.Context, req Request) (launchapi.Entry, error)
	// MakeForContainer is Make for a container, whose own cgroup the OCI runtime makes.
	MakeForContainer(ctx context.Context, req Request) (ContainerCgroup, error)
	// Update leaves a container's own cgroup to the OCI runtime.
	Update(ctx context.Context, workload string, limits runtime.Limits) error
	// Remove removes a workload that has no processes.
	Remove(ctx context.Context, workload string) error

	// PlaceKeeper moves a new keeper out of the daemon's cgroup.
	PlaceKeeper(ctx context.Context, pid int) error
	// PlaceSession does the same for the helper of a session.
	PlaceSession(ctx context.Context, pid int) error
	// Purge removes what is left once the workloads and the keeper have gone.
	Purge(ctx context.Context) error
	Close()
}

// KeeperStarter is a Driver that can run the keeper as a service, which starts again by itself when it dies.
type KeeperStarter interface {
	CanStartKeeper() bool
	// StartKeeper asks for program to be run with that standard input, and does not wait. Purge ends it.
	StartKeeper(ctx context.Context, program string, input []byte) error
}

// Request describes a workload to make.
type Request struct {
	ID        runtime.ID
	Workload  string
	Launch    runtime.Launch
	KeeperPID int
	// LauncherPID gives the process that will become the unit's, to a driver
	// that puts it in the workload itself.
	LauncherPID func(context.Context) (int, error)
}

// ContainerCgroup is where an OCI runtime is to put a container.
type ContainerCgroup struct {
	// CgroupsPath is for the OCI spec. With Systemd it names a scope.
	CgroupsPath string
	Systemd     bool
	// Leaf names the container's cgroup, unless that is the workload itself.
	Leaf string
	// Make, if it is set, can make the cgroup in place of the OCI runtime. It returns the way in for a launcher.
	Make func(specs.LinuxResources) (launchapi.Entry, error)
}

// CPUWeight is the cgroup v2 weight for a request: 100 a CPU, and the kernel's
// default without one.
func CPUWeight(limits runtime.Limits) uint64 {
	if limits.MilliCPURequest == 0 {
		return 100
	}
	return uint64(min(max(limits.MilliCPURequest/10, 1), 10_000))
}

// CPUShares is the cgroup v1 shares for a request: 1024 a CPU, and 0 without one.
func CPUShares(limits runtime.Limits) int64 {
	const perCPU, least, most = 1024, 2, 262_144
	if limits.MilliCPURequest == 0 {
		return 0
	}
	return min(max(limits.MilliCPURequest*perCPU/1000, least), most)
}

// CPUPeriodMicros is the kernel's default period for a CPU quota.
const CPUPeriodMicros = 100_000

// CPUQuotaMicros is no less than the kernel takes, and 0 without a limit.
func CPUQuotaMicros(limits runtime.Limits) int64 {
	if limits.MilliCPULimit == 0 {
		return 0
	}
	return max(limits.MilliCPULimit*(CPUPeriodMicros/1000), 1000)
}
