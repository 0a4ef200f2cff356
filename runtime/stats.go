package runtime

import "time"

// Stats is what a workload uses. What the OS does not count is zero.
type Stats struct {
	CPUTime, CPUUserTime, CPUSystemTime time.Duration
	CPUThrottledTime                    time.Duration
	CPUPeriods, CPUThrottledPeriods     uint64

	MemoryBytes, MemoryPeakBytes uint64
	// WorkingSetBytes leaves out the file pages that are first to be reclaimed.
	WorkingSetBytes                         uint64
	AnonymousBytes, CacheBytes, MappedBytes uint64
	KernelBytes, SwapBytes                  uint64
	PageFaults, MajorPageFaults             uint64
	// MemoryLimitHits counts the times that use reached the limit.
	MemoryLimitHits, OOMKills uint64

	// Processes counts threads too.
	Processes, ProcessLimit uint64
	Disks                   []DiskTraffic
	// DroppedOutputBytes is what a Console could not write.
	DroppedOutputBytes uint64
	// Pressure is nil where the kernel does not report it.
	Pressure *Pressure
}

// DiskTraffic is a workload's use of one block device.
type DiskTraffic struct {
	Major, Minor                           uint64
	Reads, Writes, ReadBytes, WrittenBytes uint64
}

// Pressure is the time lost waiting for each resource.
type Pressure struct{ CPU, Memory, IO Stalls }

// Stalls tells the time when some processes waited from that when all did.
type Stalls struct{ Some, Full Stall }

// Stall is a total, and percentages of the last 10, 60 and 300 seconds.
type Stall struct {
	Total                time.Duration
	Avg10, Avg60, Avg300 float64
}

// PodStats is what a pod uses.
type PodStats struct {
	// Cgroup is nil if the pod has none.
	Cgroup     *Stats
	Interfaces []Interface
}

// Interface is a network interface's counters.
type Interface struct {
	Name           string
	Received, Sent Traffic
}

// Traffic is one direction of an Interface.
type Traffic struct{ Bytes, Packets, Errors, Dropped uint64 }

// DiskUsage is the room that a tree of files takes.
type DiskUsage struct {
	Bytes  uint64 `json:"bytes"`
	Inodes uint64 `json:"inodes"`
}

// Plus adds two usages.
func (u DiskUsage) Plus(other DiskUsage) DiskUsage {
	return DiskUsage{Bytes: u.Bytes + other.Bytes, Inodes: u.Inodes + other.Inodes}
}

// Volume is the size of a file system.
type Volume struct {
	// Path is a folder on it.
	Path                      string
	Bytes, Inodes, FreeInodes uint64
}

// Census counts a container's processes and what they have open.
type Census struct{ Processes, Descriptors, Sockets uint64 }
