package cri

import (
	"context"
	"slices"
	"strconv"
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

// The metrics have cAdvisor's names and labels, which dashboards expect.
var baseLabels = []string{"container", "id", "image", "name", "namespace", "pod"}

// subject is a container, with all that its metrics are read from.
type subject struct {
	reading
	census runtime.Census
	volume runtime.Volume
}

// family is one metric of a T.
type family[T any] struct {
	name, help string
	kind       pb.MetricType
	// labels follow baseLabels.
	labels []string
	read   func(of T, emit func(value uint64, labels ...string))
}

const counter, gauge = pb.MetricType_COUNTER, pb.MetricType_GAUGE

func plain(kind pb.MetricType, name, help string, read func(subject) uint64) family[subject] {
	return family[subject]{name: name, help: help, kind: kind, read: func(s subject, emit func(uint64, ...string)) { emit(read(s)) }}
}

func perDisk(name, help string, read func(runtime.DiskTraffic) uint64) family[subject] {
	return family[subject]{name: name, help: help, kind: counter, labels: []string{"device"}, read: func(s subject, emit func(uint64, ...string)) {
		for _, disk := range s.Disks {
			emit(read(disk), decimal(disk.Major)+":"+decimal(disk.Minor))
		}
	}}
}

func perInterface(name, help string, read func(runtime.Interface) uint64) family[podReading] {
	return family[podReading]{name: name, help: help, kind: counter, labels: []string{"interface"}, read: func(p podReading, emit func(uint64, ...string)) {
		for _, i := range p.Interfaces {
			emit(read(i), i.Name)
		}
	}}
}

func decimal(n uint64) string { return strconv.FormatUint(n, 10) }

// whole is for CRI's metrics being integers.
func whole(d time.Duration) uint64 { return uint64(d / time.Second) }

func limit(n int64) uint64 { return uint64(max(n, 0)) }

func memoryAndSwapLimit(r *pb.LinuxContainerResources) uint64 {
	swap, limited := swapLimit(r)
	if !limited || r.GetMemoryLimitInBytes() <= 0 {
		return 0
	}
	return limit(r.GetMemoryLimitInBytes() + swap)
}

var containerFamilies = []family[subject]{
	plain(counter, "cpu_usage_seconds_total", "CPU time used.", func(s subject) uint64 { return whole(s.CPUTime) }),
	plain(counter, "cpu_user_seconds_total", "CPU time used outside the kernel.", func(s subject) uint64 { return whole(s.CPUUserTime) }),
	plain(counter, "cpu_system_seconds_total", "CPU time used in the kernel.", func(s subject) uint64 { return whole(s.CPUSystemTime) }),
	plain(counter, "cpu_cfs_periods_total", "Periods in which the CPU limit applied.", func(s subject) uint64 { return s.CPUPeriods }),
	plain(counter, "cpu_cfs_throttled_periods_total", "Periods in which the CPU limit was reached.", func(s subject) uint64 { return s.CPUThrottledPeriods }),
	plain(counter, "cpu_cfs_throttled_seconds_total", "Time held back by the CPU limit.", func(s subject) uint64 { return whole(s.CPUThrottledTime) }),

	plain(gauge, "memory_usage_bytes", "Memory in use, caches included.", func(s subject) uint64 { return s.MemoryBytes }),
	plain(gauge, "memory_max_usage_bytes", "The most memory that was in use.", func(s subject) uint64 { return s.MemoryPeakBytes }),
	plain(gauge, "memory_working_set_bytes", "Memory in use, less inactive file pages.", func(s subject) uint64 { return s.WorkingSetBytes }),
	plain(gauge, "memory_rss", "Bytes of anonymous memory.", func(s subject) uint64 { return s.AnonymousBytes }),
	plain(gauge, "memory_cache", "Bytes of cached files.", func(s subject) uint64 { return s.CacheBytes }),
	plain(gauge, "memory_mapped_file", "Bytes of mapped files.", func(s subject) uint64 { return s.MappedBytes }),
	plain(gauge, "memory_kernel_usage", "Bytes of the kernel's memory.", func(s subject) uint64 { return s.KernelBytes }),
	plain(gauge, "memory_swap", "Bytes of swap.", func(s subject) uint64 { return s.SwapBytes }),
	plain(counter, "memory_failcnt", "Times that memory use reached the limit.", func(s subject) uint64 { return s.MemoryLimitHits }),
	plain(counter, "oom_events_total", "Processes killed for want of memory.", func(s subject) uint64 { return s.OOMKills }),
	{"memory_failures_total", "Page faults.", counter, []string{"failure_type", "scope"}, func(s subject, emit func(uint64, ...string)) {
		emit(s.PageFaults, "pgfault", "container")
		emit(s.MajorPageFaults, "pgmajfault", "container")
	}},

	plain(gauge, "fs_usage_bytes", "Room taken by the files written.", func(s subject) uint64 { return s.files.Bytes }),
	plain(gauge, "fs_limit_bytes", "The size of the file system written to.", func(s subject) uint64 { return s.volume.Bytes }),
	plain(gauge, "fs_inodes_total", "Inodes of the file system written to.", func(s subject) uint64 { return s.volume.Inodes }),
	plain(gauge, "fs_inodes_free", "Free inodes of the file system written to.", func(s subject) uint64 { return s.volume.FreeInodes }),
	perDisk("fs_reads_total", "Reads from a disk.", func(d runtime.DiskTraffic) uint64 { return d.Reads }),
	perDisk("fs_writes_total", "Writes to a disk.", func(d runtime.DiskTraffic) uint64 { return d.Writes }),
	perDisk("fs_reads_bytes_total", "Bytes read from a disk.", func(d runtime.DiskTraffic) uint64 { return d.ReadBytes }),
	perDisk("fs_writes_bytes_total", "Bytes written to a disk.", func(d runtime.DiskTraffic) uint64 { return d.WrittenBytes }),
	{"blkio_device_usage_total", "Bytes moved to or from a disk.", counter, []string{"major", "minor", "operation"}, func(s subject, emit func(uint64, ...string)) {
		for _, disk := range s.Disks {
			emit(disk.ReadBytes, decimal(disk.Major), decimal(disk.Minor), "Read")
			emit(disk.WrittenBytes, decimal(disk.Major), decimal(disk.Minor), "Write")
		}
	}},

	plain(gauge, "processes", "Processes.", func(s subject) uint64 { return s.census.Processes }),
	plain(gauge, "file_descriptors", "Open descriptors.", func(s subject) uint64 { return s.census.Descriptors }),
	plain(gauge, "sockets", "Open sockets.", func(s subject) uint64 { return s.census.Sockets }),
	plain(gauge, "threads", "Threads.", func(s subject) uint64 { return s.Processes }),
	plain(gauge, "threads_max", "The limit on threads, or 0.", func(s subject) uint64 { return s.ProcessLimit }),

	plain(gauge, "spec_cpu_period", "The CPU limit's period in microseconds.", func(s subject) uint64 { return limit(s.resources.GetCpuPeriod()) }),
	plain(gauge, "spec_cpu_quota", "Microseconds of CPU for each period, or 0.", func(s subject) uint64 { return limit(s.resources.GetCpuQuota()) }),
	plain(gauge, "spec_cpu_shares", "CPU shares.", func(s subject) uint64 { return limit(s.resources.GetCpuShares()) }),
	plain(gauge, "spec_memory_limit_bytes", "The memory limit, or 0.", func(s subject) uint64 { return limit(s.resources.GetMemoryLimitInBytes()) }),
	plain(gauge, "spec_memory_swap_limit_bytes", "The limit on memory and swap, or 0.", func(s subject) uint64 { return memoryAndSwapLimit(s.resources) }),
	plain(gauge, "start_time_seconds", "When the container started, in Unix time.", func(s subject) uint64 { return limit(s.startedAt.Unix()) }),
	plain(gauge, "last_seen", "When the container was measured, in Unix time.", func(s subject) uint64 { return limit(s.at.Unix()) }),
}

var podFamilies = []family[podReading]{
	perInterface("network_receive_bytes_total", "Bytes received.", func(i runtime.Interface) uint64 { return i.Received.Bytes }),
	perInterface("network_receive_packets_total", "Packets received.", func(i runtime.Interface) uint64 { return i.Received.Packets }),
	perInterface("network_receive_errors_total", "Errors in receiving.", func(i runtime.Interface) uint64 { return i.Received.Errors }),
	perInterface("network_receive_packets_dropped_total", "Incoming packets dropped.", func(i runtime.Interface) uint64 { return i.Received.Dropped }),
	perInterface("network_transmit_bytes_total", "Bytes sent.", func(i runtime.Interface) uint64 { return i.Sent.Bytes }),
	perInterface("network_transmit_packets_total", "Packets sent.", func(i runtime.Interface) uint64 { return i.Sent.Packets }),
	perInterface("network_transmit_errors_total", "Errors in sending.", func(i runtime.Interface) uint64 { return i.Sent.Errors }),
	perInterface("network_transmit_packets_dropped_total", "Outgoing packets dropped.", func(i runtime.Interface) uint64 { return i.Sent.Dropped }),
}

const metricPrefix = "container_"

func describe[T any](families []family[T]) (descriptors []*pb.MetricDescriptor) {
	for _, f := range families {
		descriptors = append(descriptors, &pb.MetricDescriptor{Name: metricPrefix + f.name, Help: f.help, LabelKeys: slices.Concat(baseLabels, f.labels)})
	}
	return descriptors
}

// collect leaves each timestamp at 0, which says that the value is not from a cache.
func collect[T any](families []family[T], of T, base ...string) (metrics []*pb.Metric) {
	for _, f := range families {
		f.read(of, func(value uint64, labels ...string) {
			metrics = append(metrics, &pb.Metric{Name: metricPrefix + f.name, MetricType: f.kind, LabelValues: slices.Concat(base, labels), Value: number(value)})
		})
	}
	return metrics
}

func (s *Service) listMetrics(ctx context.Context) (list []*pb.PodSandboxMetrics) {
	volume, _ := s.rt.Volume()
	for _, p := range s.measurePods(ctx, nil) {
		id := string(p.id)
		pod := p.Config.Message.GetMetadata()
		metrics := &pb.PodSandboxMetrics{PodSandboxId: id, Metrics: collect(podFamilies, p, "", id, podImage, id, pod.GetNamespace(), pod.GetName())}
		for _, r := range p.readings {
			census, err := s.rt.Census(ctx, r.id)
			if err != nil {
				continue // it has just ended
			}
			id := string(r.id)
			metrics.ContainerMetrics = append(metrics.ContainerMetrics, &pb.ContainerMetrics{
				ContainerId: id,
				Metrics: collect(containerFamilies, subject{r, census, volume},
					r.Config.Message.GetMetadata().GetName(), id, r.Image.Name, id, pod.GetNamespace(), pod.GetName()),
			})
		}
		list = append(list, metrics)
	}
	return list
}

// ListMetricDescriptors implements CRI.
func (*Service) ListMetricDescriptors(context.Context, *pb.ListMetricDescriptorsRequest) (*pb.ListMetricDescriptorsResponse, error) {
	return &pb.ListMetricDescriptorsResponse{Descriptors: append(describe(containerFamilies), describe(podFamilies)...)}, nil
}

// ListPodSandboxMetrics implements CRI.
func (s *Service) ListPodSandboxMetrics(ctx context.Context, _ *pb.ListPodSandboxMetricsRequest) (*pb.ListPodSandboxMetricsResponse, error) {
	return &pb.ListPodSandboxMetricsResponse{PodMetrics: s.listMetrics(ctx)}, nil
}

// StreamPodSandboxMetrics implements CRI.
func (s *Service) StreamPodSandboxMetrics(_ *pb.StreamPodSandboxMetricsRequest, stream pb.RuntimeService_StreamPodSandboxMetricsServer) error {
	return inBatches(s.listMetrics(stream.Context()), func(batch []*pb.PodSandboxMetrics) error {
		return stream.Send(&pb.StreamPodSandboxMetricsResponse{PodSandboxMetrics: batch})
	})
}
