//go:build linux

package oci

import (
	"cmp"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/runtime"
)

// Resources is the cgroup settings for limits, without device rules. It drops a
// setting that the host has no means for only where that changes nothing.
func Resources(limits runtime.Limits, host Host) (specs.LinuxResources, error) {
	settings := fromLimits(limits)
	if limits.Cgroup != nil {
		settings = *limits.Cgroup
	}
	if len(settings.Unified) > 0 && !host.Unified {
		return settings, runtime.Refuse("settings for cgroup v2 were given, but this host has v1")
	}
	if !host.HugePages {
		// The kubelet sends a limit of 0 for each size that a pod does not ask for.
		if slices.ContainsFunc(settings.HugepageLimits, func(l specs.LinuxHugepageLimit) bool { return l.Limit > 0 }) {
			return settings, runtime.Refuse("huge pages cannot be limited: this host has no hugetlb cgroup controller")
		}
		settings.HugepageLimits = nil
	}
	if memory := settings.Memory; memory != nil && memory.Swap != nil && !host.SwapLimits {
		if host.HasSwap && *memory.Swap > 0 && memory.Limit != nil && *memory.Swap != *memory.Limit {
			return settings, runtime.Refuse("swap cannot be limited: boot this host with swapaccount=1")
		}
		settings.Memory = &specs.LinuxMemory{Limit: memory.Limit, Reservation: memory.Reservation}
	}
	return settings, nil
}

// fromLimits names every limit, so that an update also lifts those it omits.
func fromLimits(limits runtime.Limits) specs.LinuxResources {
	const defaultShares = 1024
	orNone := func(limit int64) *int64 {
		if limit == 0 {
			return new(int64(-1))
		}
		return &limit
	}
	shares := cmp.Or(driver.CPUShares(limits), defaultShares)
	quota := driver.CPUQuotaMicros(limits)
	settings := specs.LinuxResources{
		CPU:    &specs.LinuxCPU{Shares: new(uint64(shares)), Period: new(uint64(driver.CPUPeriodMicros)), Quota: orNone(quota)},
		Memory: &specs.LinuxMemory{Limit: orNone(limits.MemoryLimitBytes), Swap: orNone(limits.MemoryLimitBytes)},
		Pids:   &specs.LinuxPids{Limit: orNone(limits.Processes)},
	}
	if limits.MemoryRequestBytes > 0 {
		settings.Memory.Reservation = &limits.MemoryRequestBytes
	}
	return settings
}
