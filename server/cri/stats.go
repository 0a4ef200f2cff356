package cri

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/rpcerror"
)

// footprintAge is how old a measure of a container's files may be. Taking one reads every folder.
const footprintAge = 10 * time.Second

// footprintTimeout bounds the taking of one.
const footprintTimeout = 4 * time.Minute

// statsReaders share a listing, whose time is mostly the kernel's.
const statsReaders = 4

type footprint struct {
	runtime.DiskUsage
	at        time.Time
	measuring bool
}

// cpuSample is the reading that the next rate is taken from.
type cpuSample struct {
	at   time.Time
	used time.Duration
	rate *pb.UInt64Value
}

// observe gives billionths of a core, and nil the first time. Readings close
// together would give noise, so they repeat the last rate. The caller must hold s.mu.
func (s *cpuSample) observe(now time.Time, used time.Duration) *pb.UInt64Value {
	const shortestSpan = 500 * time.Millisecond
	if span := now.Sub(s.at); s.at.IsZero() || used < s.used {
		*s = cpuSample{at: now, used: used}
	} else if span >= shortestSpan {
		*s = cpuSample{at: now, used: used, rate: number(uint64(float64(used-s.used) / span.Seconds()))}
	}
	return s.rate
}

func number(value uint64) *pb.UInt64Value { return &pb.UInt64Value{Value: value} }

// reading is a running container, measured.
type reading struct {
	*container
	runtime.Stats
	at        time.Time
	rate      *pb.UInt64Value
	files     footprint
	resources *pb.LinuxContainerResources
	startedAt time.Time
}

// statsSource is the runtime's Stats, or its cheaper Usage.
type statsSource func(context.Context, runtime.ID) (runtime.Stats, error)

func (s *Service) measure(ctx context.Context, c *container, source statsSource) (reading, error) {
	stats, err := source(ctx, c.id)
	if err != nil {
		return reading{}, err
	}
	r := reading{container: c, Stats: stats, at: time.Now()}
	s.mu.Lock()
	first := c.footprint.at.IsZero()
	stale := !c.footprint.measuring && r.at.Sub(c.footprint.at) > footprintAge
	c.footprint.measuring = c.footprint.measuring || stale
	s.mu.Unlock()
	if stale {
		done := make(chan struct{})
		go s.measureFiles(c, done)
		if first { // a small one is worth the wait
			select {
			case <-done:
			case <-time.After(20 * time.Millisecond):
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.rate = c.cpu.observe(r.at, stats.CPUTime)
	r.files = c.footprint
	r.resources = c.resources(c.notes)
	r.startedAt = c.task.StartedAt
	return r, nil
}

func (s *Service) measureFiles(c *container, done chan<- struct{}) {
	defer close(done)
	ctx, cancel := context.WithTimeout(context.Background(), footprintTimeout)
	defer cancel()
	usage, err := s.rt.Footprint(ctx, c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.footprint.measuring = false
	if err == nil {
		c.footprint = footprint{DiskUsage: usage, at: time.Now()}
	}
}

// measureAll leaves out the containers that are not running.
func (s *Service) measureAll(ctx context.Context, filter *pb.ContainerFilter, source statsSource) (readings []reading) {
	filter.State = &pb.ContainerStateValue{State: pb.ContainerState_CONTAINER_RUNNING}
	s.mu.Lock()
	selected := s.selectContainers(filter)
	s.mu.Unlock()
	readings = make([]reading, len(selected))
	var readers sync.WaitGroup
	for first := range min(statsReaders, len(selected)) {
		readers.Go(func() {
			for i := first; i < len(selected); i += statsReaders {
				var err error
				if readings[i], err = s.measure(ctx, selected[i], source); err != nil && !errors.Is(err, runtime.ErrNotRunning) && !errors.Is(err, runtime.ErrNotFound) {
					slog.Warn("cannot measure a container", "container", selected[i].id, "error", err)
				}
			}
		})
	}
	readers.Wait()
	return slices.DeleteFunc(readings, func(r reading) bool { return r.container == nil })
}

func (c *container) attributes() *pb.ContainerAttributes {
	config := c.Config.Message
	return &pb.ContainerAttributes{Id: string(c.id), Metadata: config.GetMetadata(), Labels: config.GetLabels(), Annotations: config.GetAnnotations()}
}

func (r reading) stats(volume runtime.Volume) *pb.ContainerStats {
	stats := &pb.ContainerStats{Attributes: r.attributes(), Swap: &pb.SwapUsage{Timestamp: nanos(r.at), SwapUsageBytes: number(r.SwapBytes)}}
	stats.Cpu, stats.Memory, stats.Io = usage(r.Stats, r.at, r.rate)
	if limit := r.resources.GetMemoryLimitInBytes(); limit > 0 {
		stats.Memory.AvailableBytes = number(uint64(limit) - min(r.WorkingSetBytes, uint64(limit)))
	}
	if swap, limited := swapLimit(r.resources); limited {
		stats.Swap.SwapAvailableBytes = number(uint64(swap) - min(r.SwapBytes, uint64(swap)))
	}
	if !r.files.at.IsZero() {
		stats.WritableLayer = filesystemUsage(volume, r.files.DiskUsage, r.files.at)
	}
	return stats
}

func filesystemUsage(volume runtime.Volume, usage runtime.DiskUsage, at time.Time) *pb.FilesystemUsage {
	return &pb.FilesystemUsage{Timestamp: nanos(at), FsId: &pb.FilesystemIdentifier{Mountpoint: volume.Path}, UsedBytes: number(usage.Bytes), InodesUsed: number(usage.Inodes)}
}

func usage(stats runtime.Stats, at time.Time, rate *pb.UInt64Value) (cpu *pb.CpuUsage, memory *pb.MemoryUsage, io *pb.IoUsage) {
	cpu = &pb.CpuUsage{Timestamp: nanos(at), UsageCoreNanoSeconds: number(uint64(stats.CPUTime)), UsageNanoCores: rate}
	memory = &pb.MemoryUsage{
		Timestamp: nanos(at), WorkingSetBytes: number(stats.WorkingSetBytes), UsageBytes: number(stats.MemoryBytes),
		RssBytes: number(stats.AnonymousBytes), PageFaults: number(stats.PageFaults), MajorPageFaults: number(stats.MajorPageFaults),
	}
	if pressure := stats.Pressure; pressure != nil {
		cpu.Psi = psi(pressure.CPU)
		memory.Psi = psi(pressure.Memory)
		io = &pb.IoUsage{Timestamp: nanos(at), Psi: psi(pressure.IO)}
	}
	return cpu, memory, io
}

func psi(stalls runtime.Stalls) *pb.PsiStats {
	data := func(s runtime.Stall) *pb.PsiData {
		return &pb.PsiData{Total: uint64(s.Total), Avg10: s.Avg10, Avg60: s.Avg60, Avg300: s.Avg300}
	}
	return &pb.PsiStats{Some: data(stalls.Some), Full: data(stalls.Full)}
}

func (s *Service) statsOf(readings []reading) (list []*pb.ContainerStats) {
	volume, _ := s.rt.Volume() // only its path is needed
	for _, r := range readings {
		list = append(list, r.stats(volume))
	}
	return list
}

func (s *Service) listContainerStats(ctx context.Context, filter *pb.ContainerStatsFilter) []*pb.ContainerStats {
	containers := &pb.ContainerFilter{Id: filter.GetId(), PodSandboxId: filter.GetPodSandboxId(), LabelSelector: filter.GetLabelSelector()}
	return s.statsOf(s.measureAll(ctx, containers, s.rt.Usage))
}

// ContainerStats implements CRI. A container that is not running has only its attributes.
func (s *Service) ContainerStats(ctx context.Context, req *pb.ContainerStatsRequest) (*pb.ContainerStatsResponse, error) {
	c, err := s.container(req.GetContainerId())
	if err != nil {
		return nil, err
	}
	r, err := s.measure(ctx, c, s.rt.Usage)
	if errors.Is(err, runtime.ErrNotRunning) || c.pod.earlierBoot {
		return &pb.ContainerStatsResponse{Stats: &pb.ContainerStats{Attributes: c.attributes()}}, nil
	} else if err != nil {
		return nil, rpcerror.From(err)
	}
	return &pb.ContainerStatsResponse{Stats: s.statsOf([]reading{r})[0]}, nil
}

// ListContainerStats implements CRI.
func (s *Service) ListContainerStats(ctx context.Context, req *pb.ListContainerStatsRequest) (*pb.ListContainerStatsResponse, error) {
	return &pb.ListContainerStatsResponse{Stats: s.listContainerStats(ctx, req.GetFilter())}, nil
}

// StreamContainerStats implements CRI.
func (s *Service) StreamContainerStats(req *pb.StreamContainerStatsRequest, stream pb.RuntimeService_StreamContainerStatsServer) error {
	return inBatches(s.listContainerStats(stream.Context(), req.GetFilter()), func(batch []*pb.ContainerStats) error {
		return stream.Send(&pb.StreamContainerStatsResponse{ContainerStats: batch})
	})
}
