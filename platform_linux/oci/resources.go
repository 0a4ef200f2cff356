//go:build linux

package oci

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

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
	const period, sharesPerCPU, minShares, maxShares, minQuota = 100_000, 1024, 2, 262_144, 1000
	orNone := func(limit int64) *int64 {
		if limit == 0 {
			return new(int64(-1))
		}
		return &limit
	}
	shares, quota := int64(sharesPerCPU), int64(0)
	if limits.MilliCPURequest > 0 {
		shares = min(max(limits.MilliCPURequest*sharesPerCPU/1000, minShares), maxShares)
	}
	if limits.MilliCPULimit > 0 {
		quota = max(limits.MilliCPULimit*period/1000, minQuota)
	}
	settings := specs.LinuxResources{
		CPU:    &specs.LinuxCPU{Shares: new(uint64(shares)), Period: new(uint64(period)), Quota: orNone(quota)},
		Memory: &specs.LinuxMemory{Limit: orNone(limits.MemoryLimitBytes), Swap: orNone(limits.MemoryLimitBytes)},
		Pids:   &specs.LinuxPids{Limit: orNone(limits.Processes)},
	}
	if limits.MemoryRequestBytes > 0 {
		settings.Memory.Reservation = &limits.MemoryRequestBytes
	}
	return settings
}
