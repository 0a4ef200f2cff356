package cri

import (
	"cmp"
	"slices"
	"strings"

	nri "github.com/containerd/nri/pkg/api"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

// This file translates between CRI's messages and NRI's. Its methods read files, so s.mu must not be held.

func (s *Service) describePod(p *pod) *nri.PodSandbox {
	config := p.Config.Message
	linux := &nri.LinuxPodSandbox{
		CgroupParent: p.cgroupParent(),
		PodOverhead:  toNRIResources(config.GetLinux().GetOverhead()),
		PodResources: toNRIResources(config.GetLinux().GetResources()),
	}
	if spec := s.rt.OCISpec(p.id); spec != nil {
		linux.Namespaces = nri.FromOCILinuxNamespaces(spec.Linux.Namespaces)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return &nri.PodSandbox{
		Id: string(p.id), Name: config.GetMetadata().GetName(), Namespace: config.GetMetadata().GetNamespace(), Uid: config.GetMetadata().GetUid(),
		Labels: config.GetLabels(), Annotations: config.GetAnnotations(), RuntimeHandler: p.Handler, Linux: linux, Ips: p.notes.Addresses,
	}
}

var nriStates = map[runtime.Phase]nri.ContainerState{
	runtime.Created: nri.ContainerState_CONTAINER_CREATED,
	runtime.Running: nri.ContainerState_CONTAINER_RUNNING,
	runtime.Exited:  nri.ContainerState_CONTAINER_STOPPED,
}

// describe leaves out what only the OCI spec has, once the container has exited and that is gone.
func (s *Service) describe(c *container) *nri.Container {
	spec := s.rt.OCISpec(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	status := c.status()
	resources := c.resources(c.notes)
	described := &nri.Container{
		Id: string(c.id), PodSandboxId: string(c.pod.id), Name: status.GetMetadata().GetName(), State: nriStates[c.task.Phase()],
		Labels: nri.DupStringMap(status.GetLabels()), Annotations: nri.DupStringMap(status.GetAnnotations()),
		CreatedAt: status.GetCreatedAt(), StartedAt: status.GetStartedAt(), FinishedAt: status.GetFinishedAt(),
		ExitCode: status.GetExitCode(), StatusReason: status.GetReason(), StatusMessage: status.GetMessage(),
		Image: &nri.Image{Name: c.Image.Name, Digest: c.Image.Digest[strings.IndexByte(c.Image.Digest, '@')+1:], ConfigDigest: c.Image.ID},
		Linux: &nri.LinuxContainer{Resources: toNRIResources(resources), OomScoreAdj: nri.Int(int(resources.GetOomScoreAdj()))},
	}
	if c.task.Phase() == runtime.Running {
		described.Pid = uint32(c.task.PID)
	}
	for _, name := range cdiDevices(c.Config.Message) {
		described.CDIDevices = append(described.CDIDevices, &nri.CDIDevice{Name: name})
	}
	if spec != nil {
		addSpec(described, spec)
	}
	return described
}

func addSpec(c *nri.Container, spec *specs.Spec) {
	process := spec.Process
	c.Args = process.Args
	c.Env = process.Env
	c.User = &nri.User{Uid: process.User.UID, Gid: process.User.GID, AdditionalGids: process.User.AdditionalGids}
	for _, limit := range process.Rlimits {
		c.Rlimits = append(c.Rlimits, &nri.POSIXRlimit{Type: limit.Type, Hard: limit.Hard, Soft: limit.Soft})
	}
	c.Mounts = nri.FromOCIMounts(spec.Mounts)
	c.Hooks = nri.FromOCIHooks(spec.Hooks)
	c.Linux.Namespaces = nri.FromOCILinuxNamespaces(spec.Linux.Namespaces)
	c.Linux.Devices = nri.FromOCILinuxDevices(spec.Linux.Devices)
	c.Linux.CgroupsPath = spec.Linux.CgroupsPath
	c.Linux.Sysctl = spec.Linux.Sysctl
}

func toNRIResources(r *pb.LinuxContainerResources) *nri.LinuxResources {
	settings := limits(r).Cgroup
	if r.GetMemorySwapLimitInBytes() == 0 { // That default is ours, and a plugin would hand it back as a wish.
		settings.Memory.Swap = nil
	}
	return nri.FromOCILinuxResources(settings, nil)
}

// fromNRIResources refuses the limits that CRI cannot express, and which a container's record therefore cannot hold.
func fromNRIResources(r *nri.LinuxResources) (*pb.LinuxContainerResources, error) {
	cpu := r.GetCpu()
	memory := r.GetMemory()
	beyondCRI := []proto.Message{
		cpu.GetRealtimeRuntime(), cpu.GetRealtimePeriod(), r.GetBlockioClass(), r.GetRdtClass(), r.GetPids(),
		memory.GetReservation(), memory.GetKernel(), memory.GetKernelTcp(), memory.GetSwappiness(), memory.GetDisableOomKiller(), memory.GetUseHierarchy(),
	}
	if slices.ContainsFunc(beyondCRI, func(m proto.Message) bool { return proto.Size(m) > 0 }) {
		return nil, runtime.Refuse("an NRI plugin may set CPU shares, quota and sets, the limits on memory, swap and huge pages, and `unified`, but no other resource")
	}
	resources := &pb.LinuxContainerResources{
		CpuShares: int64(cpu.GetShares().GetValue()), CpuQuota: cpu.GetQuota().GetValue(), CpuPeriod: int64(cpu.GetPeriod().GetValue()),
		CpusetCpus: cpu.GetCpus(), CpusetMems: cpu.GetMems(),
		MemoryLimitInBytes: memory.GetLimit().GetValue(), MemorySwapLimitInBytes: memory.GetSwap().GetValue(), Unified: r.GetUnified(),
	}
	for _, limit := range r.GetHugepageLimits() {
		resources.HugepageLimits = append(resources.HugepageLimits, &pb.HugepageLimit{PageSize: limit.GetPageSize(), Limit: limit.GetLimit()})
	}
	return resources, nil
}

// adjusted is updated for a container that has not started, and so can still get other huge pages and another OOM score.
func adjusted(now, change *pb.LinuxContainerResources, oomScore *nri.OptionalInt) *pb.LinuxContainerResources {
	next := updated(now, change)
	kept := slices.DeleteFunc(slices.Clone(now.GetHugepageLimits()), func(old *pb.HugepageLimit) bool {
		return slices.ContainsFunc(change.GetHugepageLimits(), func(given *pb.HugepageLimit) bool { return given.GetPageSize() == old.GetPageSize() })
	})
	next.HugepageLimits = slices.Concat(kept, change.GetHugepageLimits())
	next.OomScoreAdj = cmp.Or(oomScore, nri.Int(int(now.GetOomScoreAdj()))).GetValue()
	return next
}
