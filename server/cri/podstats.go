package cri

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/rpcerror"
)

// podReading is a ready pod, measured.
type podReading struct {
	*pod
	runtime.PodStats
	at       time.Time
	readings []reading
}

func (s *Service) measurePod(ctx context.Context, p *pod) (podReading, error) {
	stats, err := s.rt.PodStats(ctx, p.id, p.cgroupParent())
	return podReading{pod: p, PodStats: stats, at: time.Now(), readings: s.measureAll(ctx, &pb.ContainerFilter{PodSandboxId: string(p.id)}, s.rt.Stats)}, err
}

func (s *Service) measurePods(ctx context.Context, filter *pb.PodSandboxStatsFilter) (readings []podReading) {
	s.mu.Lock()
	selected := s.selectPods(&pb.PodSandboxFilter{
		Id: filter.GetId(), LabelSelector: filter.GetLabelSelector(), State: &pb.PodSandboxStateValue{State: pb.PodSandboxState_SANDBOX_READY},
	})
	s.mu.Unlock()
	for _, p := range selected {
		if r, err := s.measurePod(ctx, p); err == nil {
			readings = append(readings, r)
		} else if !errors.Is(err, runtime.ErrNotRunning) {
			slog.Warn("cannot measure a pod", "pod", p.id, "error", err)
		}
	}
	return readings
}

// total is the pod's cgroup or, if it has none, the sum of its running containers.
func (r podReading) total() (sum runtime.Stats) {
	if r.Cgroup != nil {
		return *r.Cgroup
	}
	for _, c := range r.readings {
		sum.CPUTime += c.CPUTime
		sum.MemoryBytes += c.MemoryBytes
		sum.WorkingSetBytes += c.WorkingSetBytes
		sum.AnonymousBytes += c.AnonymousBytes
		sum.PageFaults += c.PageFaults
		sum.MajorPageFaults += c.MajorPageFaults
		sum.Processes += c.Processes
	}
	return sum
}

// network is nil for a pod without interfaces of its own. Any other has a default
// interface, since the kubelet panics on a network that has none.
func (r podReading) network() *pb.NetworkUsage {
	if len(r.Interfaces) == 0 {
		return nil
	}
	usage := &pb.NetworkUsage{Timestamp: nanos(r.at)}
	first := max(slices.IndexFunc(r.Interfaces, func(i runtime.Interface) bool { return i.Name == "eth0" }), 0)
	for index, i := range r.Interfaces {
		traffic := &pb.NetworkInterfaceUsage{
			Name: i.Name, RxBytes: number(i.Received.Bytes), RxErrors: number(i.Received.Errors), TxBytes: number(i.Sent.Bytes), TxErrors: number(i.Sent.Errors),
		}
		if index == first {
			usage.DefaultInterface = traffic
		} else {
			usage.Interfaces = append(usage.Interfaces, traffic)
		}
	}
	return usage
}

func (s *Service) podStats(r podReading) *pb.PodSandboxStats {
	total := r.total()
	config := r.Config.Message
	s.mu.Lock()
	rate := r.cpu.observe(r.at, total.CPUTime)
	s.mu.Unlock()
	stats := &pb.PodSandboxStats{
		Attributes: &pb.PodSandboxAttributes{Id: string(r.id), Metadata: config.GetMetadata(), Labels: config.GetLabels(), Annotations: config.GetAnnotations()},
	}
	if s.onWindows() {
		stats.Windows = s.windowsPodStats(r, rate)
		return stats
	}
	stats.Linux = &pb.LinuxPodSandboxStats{
		Process:    &pb.ProcessUsage{Timestamp: nanos(r.at), ProcessCount: number(total.Processes)},
		Network:    r.network(),
		Containers: s.statsOf(r.readings),
	}
	stats.Linux.Cpu, stats.Linux.Memory, stats.Linux.Io = usage(total, r.at, rate)
	return stats
}

func (s *Service) listPodStats(ctx context.Context, filter *pb.PodSandboxStatsFilter) (list []*pb.PodSandboxStats) {
	for _, r := range s.measurePods(ctx, filter) {
		list = append(list, s.podStats(r))
	}
	return list
}

// PodSandboxStats implements CRI.
func (s *Service) PodSandboxStats(ctx context.Context, req *pb.PodSandboxStatsRequest) (*pb.PodSandboxStatsResponse, error) {
	p, err := s.readyPod(req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	r, err := s.measurePod(ctx, p)
	return &pb.PodSandboxStatsResponse{Stats: s.podStats(r)}, rpcerror.From(err)
}

// ListPodSandboxStats implements CRI.
func (s *Service) ListPodSandboxStats(ctx context.Context, req *pb.ListPodSandboxStatsRequest) (*pb.ListPodSandboxStatsResponse, error) {
	return &pb.ListPodSandboxStatsResponse{Stats: s.listPodStats(ctx, req.GetFilter())}, nil
}

// StreamPodSandboxStats implements CRI.
func (s *Service) StreamPodSandboxStats(req *pb.StreamPodSandboxStatsRequest, stream pb.RuntimeService_StreamPodSandboxStatsServer) error {
	return inBatches(s.listPodStats(stream.Context(), req.GetFilter()), func(batch []*pb.PodSandboxStats) error {
		return stream.Send(&pb.StreamPodSandboxStatsResponse{PodSandboxStats: batch})
	})
}
