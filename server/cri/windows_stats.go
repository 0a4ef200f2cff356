package cri

import (
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

// windowsPodStats is what a kubelet on Windows reads in place of the section for Linux.
func (s *Service) windowsPodStats(r podReading, rate *pb.UInt64Value) *pb.WindowsPodSandboxStats {
	total := r.total()
	stats := &pb.WindowsPodSandboxStats{Process: &pb.WindowsProcessUsage{Timestamp: nanos(r.at), ProcessCount: number(total.Processes)}}
	stats.Cpu, stats.Memory = windowsUsage(total, r.at, rate)
	for _, i := range r.Interfaces {
		traffic := &pb.WindowsNetworkInterfaceUsage{
			Name: i.Name, RxBytes: number(i.Received.Bytes), RxPacketsDropped: number(i.Received.Dropped), TxBytes: number(i.Sent.Bytes), TxPacketsDropped: number(i.Sent.Dropped),
		}
		if stats.Network == nil {
			stats.Network = &pb.WindowsNetworkUsage{Timestamp: nanos(r.at), DefaultInterface: traffic}
		}
		stats.Network.Interfaces = append(stats.Network.Interfaces, traffic)
	}
	volume, _ := s.rt.Volume() // Only its path is needed.
	for _, c := range r.readings {
		container := &pb.WindowsContainerStats{Attributes: c.attributes()}
		container.Cpu, container.Memory = windowsUsage(c.Stats, c.at, c.rate)
		if !c.files.at.IsZero() {
			container.WritableLayer = &pb.WindowsFilesystemUsage{
				Timestamp: nanos(c.files.at), FsId: &pb.FilesystemIdentifier{Mountpoint: volume.Path}, UsedBytes: number(c.files.Bytes),
			}
		}
		stats.Containers = append(stats.Containers, container)
	}
	return stats
}

func windowsUsage(stats runtime.Stats, at time.Time, rate *pb.UInt64Value) (*pb.WindowsCpuUsage, *pb.WindowsMemoryUsage) {
	return &pb.WindowsCpuUsage{Timestamp: nanos(at), UsageCoreNanoSeconds: number(uint64(stats.CPUTime)), UsageNanoCores: rate},
		&pb.WindowsMemoryUsage{Timestamp: nanos(at), WorkingSetBytes: number(stats.WorkingSetBytes), CommitMemoryBytes: number(stats.MemoryBytes)}
}
