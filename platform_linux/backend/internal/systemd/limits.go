//go:build linux

package systemd

import (
	"fmt"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/docker/go-units"
	"github.com/godbus/dbus/v5"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

const infinity = math.MaxUint64

func orInfinity(limit int64) uint64 {
	if limit == 0 {
		return infinity
	}
	return uint64(limit)
}

// limitProperties names every limit, so that an update also lifts those it omits.
func limitProperties(limits runtime.Limits) []sd.Property {
	// systemd saves a quota as a whole percentage, and a reload would cut the rest off.
	const milliPerPercent, microsPerPercent = 10, 10_000
	quota := (limits.MilliCPULimit + milliPerPercent - 1) / milliPerPercent * microsPerPercent
	swap := uint64(infinity)
	if limits.MemoryLimitBytes > 0 {
		swap = 0
	}
	return []sd.Property{
		property("CPUWeight", driver.CPUWeight(limits)),
		property("CPUQuotaPerSecUSec", orInfinity(quota)),
		property("MemoryMin", protection(limits, "memory.min", 0)),
		property("MemoryLow", protection(limits, "memory.low", limits.MemoryRequestBytes)),
		property("MemoryMax", orInfinity(limits.MemoryLimitBytes)),
		property("MemorySwapMax", swap),
		property("TasksMax", orInfinity(limits.Processes)),
	}
}

// protection gives a slice what its container is given through a file of cgroup v2.
// The kernel protects a cgroup's memory no further than that of each one above it.
func protection(limits runtime.Limits, file string, otherwise int64) uint64 {
	if limits.Cgroup == nil || limits.Cgroup.Unified[file] == "" {
		return uint64(otherwise)
	}
	text := strings.TrimSpace(limits.Cgroup.Unified[file])
	if text == "max" {
		return infinity
	}
	bytes, _ := units.RAMInBytes(text) // The OCI runtime refuses what is no size.
	return uint64(max(bytes, 0))
}

func described(description string, accounting bool) []sd.Property {
	return []sd.Property{
		sd.PropDescription(description),
		property("CPUAccounting", accounting),
		property("MemoryAccounting", accounting),
		property("TasksAccounting", accounting),
	}
}

func taskSlice(launch runtime.Launch) []sd.Property {
	return append(described(launch.Description, true), limitProperties(launch.Limits)...)
}

// taskScope has no controller, so it is charged to its slice, which then counts
// OOM kills on v1 too. A scope's own counts vanish with its last process.
func taskScope(launch runtime.Launch) []sd.Property { return described(launch.Description, false) }

// standing asks for every controller that a task will. Otherwise systemd would
// move processes all over the tree as the first task came and the last went.
func standing(description string) []sd.Property {
	return append(described(description, true), property("CPUWeight", driver.CPUWeight(runtime.Limits{})))
}

// everyDevice gives a slice the v1 devices controller from its birth. If it got
// that only with its container's rules, systemd would then move the container's
// processes up into the slice, and out from under those rules.
func everyDevice() sd.Property {
	type rule struct{ Path, Access string }
	return sd.Property{Name: "DeviceAllow", Value: dbus.MakeVariant([]rule{{"char-*", "rwm"}, {"block-*", "rwm"}})}
}

// checkEnforced reads the caps back: systemd only logs one that it cannot set.
func checkEnforced(group cgroup.Group, limits runtime.Limits) error {
	memoryFile := "memory.limit_in_bytes"
	cpuFile := "cpu.cfs_quota_us"
	if group.Unified {
		memoryFile = "memory.max"
		cpuFile = "cpu.max"
	}
	for file, limit := range map[string]int64{
		path.Join(group.Memory, memoryFile): limits.MemoryLimitBytes,
		path.Join(group.CPU, cpuFile):       limits.MilliCPULimit,
		path.Join(group.Pids, "pids.max"):   limits.Processes,
	} {
		if limit == 0 {
			continue
		}
		text, _ := os.ReadFile(file)
		first, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
		if _, err := strconv.ParseUint(first, 10, 62); err != nil {
			return fmt.Errorf("systemd did not set the limit %s; check that the kernel has that controller", file)
		}
	}
	return nil
}
