//go:build linux

package cgroupfs

import (
	"cmp"
	"errors"
	"math"
	"strconv"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/driver"
	"tasklet/runtime"
)

// unlimitedBytes is stored by the kernel as "no limit", on v1 and v2 alike.
const unlimitedBytes = math.MaxInt64

// setV1 denies swap where the kernel accounts for it, as does setV2: a task
// at its limit would otherwise crawl instead of ending.
func setV1(group cgroup.Group, limits runtime.Limits) error {
	const sharesPerCPU, minShares, maxShares = 1024, 2, 262_144
	shares := cmp.Or(limits.MilliCPURequest, 1000) * sharesPerCPU / 1000
	resources := &specs.LinuxResources{
		CPU: &specs.LinuxCPU{
			Shares: new(uint64(min(max(shares, minShares), maxShares))),
			Quota:  new(cmp.Or(driver.CPUQuotaMicros(limits), -1)), // the period's default is ours
		},
		Memory: &specs.LinuxMemory{
			Limit:       new(cmp.Or(limits.MemoryLimitBytes, unlimitedBytes)),
			Reservation: new(cmp.Or(limits.MemoryRequestBytes, unlimitedBytes)),
		},
	}
	if cgroup.Exists(group.Memory, "memory.memsw.limit_in_bytes") {
		resources.Memory.Swap = resources.Memory.Limit
	}
	processes := "max" // which the library cannot write
	if limits.Processes > 0 {
		processes = strconv.FormatInt(limits.Processes, 10)
	}
	memory, memoryPath := cgroup1.NewMemory("/"), cgroup.ForLibrary(group.Memory)
	err := memory.Create(memoryPath, resources)
	if errors.Is(err, unix.EINVAL) { // to raise the limit, that with swap must go first
		swapOnly := &specs.LinuxResources{Memory: &specs.LinuxMemory{Swap: resources.Memory.Swap}}
		err = cmp.Or(memory.Create(memoryPath, swapOnly), memory.Create(memoryPath, resources))
	}
	return errors.Join(
		err,
		cgroup1.NewCpu("/").Update(cgroup.ForLibrary(group.CPU), resources),
		cgroup.Write(group.Pids, "pids.max", processes),
	)
}

func setV2(group cgroup.Group, limits runtime.Limits) error {
	var quota *int64
	if micros := driver.CPUQuotaMicros(limits); micros > 0 {
		quota = &micros
	}
	resources := &cgroup2.Resources{
		CPU: &cgroup2.CPU{
			Weight: new(driver.CPUWeight(limits)),
			Max:    cgroup2.NewCPUMax(quota, new(uint64(driver.CPUPeriodMicros))),
		},
		Memory: &cgroup2.Memory{
			Max: new(cmp.Or(limits.MemoryLimitBytes, unlimitedBytes)),
			Low: &limits.MemoryRequestBytes,
		},
		Pids: &cgroup2.Pids{Max: cmp.Or(limits.Processes, -1)},
	}
	if cgroup.Exists(group.Memory, "memory.swap.max") {
		resources.Memory.Swap = new(int64(unlimitedBytes))
		if limits.MemoryLimitBytes > 0 {
			*resources.Memory.Swap = 0
		}
	}
	manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(group.Memory))
	if err != nil {
		return err
	}
	return manager.Update(resources)
}
