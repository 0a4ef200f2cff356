package view

import pb "tasklet/api/tasklet/v1"

// Stats is what a running task uses. A limit of zero is none.
type Stats struct {
	ID                   string  `json:"id"`
	Framework            string  `json:"framework"`
	CPUSeconds           float64 `json:"cpuSeconds"`
	CPUThrottledSeconds  float64 `json:"cpuThrottledSeconds"`
	CPULimit             float64 `json:"cpuLimit,omitempty"`
	MemoryBytes          uint64  `json:"memoryBytes"`
	MemoryWithCacheBytes uint64  `json:"memoryWithCacheBytes"`
	MemoryPeakBytes      uint64  `json:"memoryPeakBytes"`
	MemoryLimitBytes     uint64  `json:"memoryLimitBytes,omitempty"`
	DiskBytes            uint64  `json:"diskBytes,omitempty"`
	DiskLimitBytes       uint64  `json:"diskLimitBytes,omitempty"`
	DroppedOutputBytes   uint64  `json:"droppedOutputBytes,omitempty"`
	OOMKills             uint64  `json:"oomKills,omitempty"`
	Processes            uint64  `json:"processes"`
}

// OfStats converts a measurement.
func OfStats(task *pb.TaskRef, s *pb.TaskStats) Stats {
	return Stats{
		ID: task.GetTaskId(), Framework: task.GetFrameworkId(),
		CPUSeconds: s.GetCpuTime().AsDuration().Seconds(), CPUThrottledSeconds: s.GetCpuThrottledTime().AsDuration().Seconds(), CPULimit: s.GetCpuLimit(),
		MemoryBytes: s.GetMemoryBytes(), MemoryPeakBytes: s.GetMemoryPeakBytes(), MemoryLimitBytes: s.GetMemoryLimitBytes(),
		DiskBytes: s.GetDiskBytes(), DiskLimitBytes: s.GetDiskLimitBytes(), DroppedOutputBytes: s.GetDroppedOutputBytes(), Processes: s.GetProcesses(),
		MemoryWithCacheBytes: s.GetMemoryWithCacheBytes(), OOMKills: s.GetOomKills(),
	}
}

// CPUsUsed is the mean between two measurements of a task. It is false without both.
func CPUsUsed(before, after *pb.TaskStats) (float64, bool) {
	elapsed := after.GetTime().AsTime().Sub(before.GetTime().AsTime())
	if before == nil || after == nil || elapsed <= 0 {
		return 0, false
	}
	return max(float64(after.GetCpuTime().AsDuration()-before.GetCpuTime().AsDuration())/float64(elapsed), 0), true
}
