package cri

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

func sharedWithHost(options *pb.NamespaceOption) runtime.Namespaces {
	return runtime.Namespaces{
		HostNetwork: options.GetNetwork() == pb.NamespaceMode_NODE,
		HostIPC:     options.GetIpc() == pb.NamespaceMode_NODE,
		Users:       usersOf(options),
	}
}

func translatePod(config *pb.PodSandboxConfig) (runtime.Pod, error) {
	metadata := config.GetMetadata()
	pod := runtime.Pod{
		Namespaces:   sharedWithHost(namespacesOf(config)),
		Hostname:     config.GetHostname(),
		Ports:        portsOf(config),
		Sysctls:      map[string]string{},
		HostProcess:  isHostProcess(config),
		Kubernetes:   [][2]string{{"K8S_POD_NAMESPACE", metadata.GetNamespace()}, {"K8S_POD_NAME", metadata.GetName()}, {"K8S_POD_UID", metadata.GetUid()}},
		Annotations:  config.GetAnnotations(),
		CgroupParent: config.GetLinux().GetCgroupParent(),
	}
	if !pod.HostNetwork {
		// Images expect to ping and to listen on port 80 without root, as under Docker and containerd.
		pod.Sysctls["net.ipv4.ip_unprivileged_port_start"] = "0"
		pod.Sysctls["net.ipv4.ping_group_range"] = "0 2147483647"
	}
	maps.Copy(pod.Sysctls, config.GetLinux().GetSysctls())
	if dns := config.GetDnsConfig(); dns != nil {
		pod.DNS = &runtime.DNS{Servers: dns.GetServers(), Searches: dns.GetSearches(), Options: dns.GetOptions()}
	}
	var ingressErr, egressErr error
	pod.Bandwidth.Ingress, ingressErr = bandwidth(config, "kubernetes.io/ingress-bandwidth")
	pod.Bandwidth.Egress, egressErr = bandwidth(config, "kubernetes.io/egress-bandwidth")
	return pod, cmp.Or(checkPod(config), ingressErr, egressErr)
}

// portsOf leaves out the ports that the pod only declares, and does not publish.
func portsOf(config *pb.PodSandboxConfig) (ports []runtime.PortMapping) {
	for _, port := range config.GetPortMappings() {
		if port.GetHostPort() > 0 {
			ports = append(ports, runtime.PortMapping{
				HostPort: port.GetHostPort(), ContainerPort: port.GetContainerPort(), HostIP: port.GetHostIp(), Protocol: strings.ToLower(port.GetProtocol().String()),
			})
		}
	}
	return ports
}

func bandwidth(config *pb.PodSandboxConfig, annotation string) (int64, error) {
	text, given := config.GetAnnotations()[annotation]
	if !given {
		return 0, nil
	}
	parse := units.FromHumanSize
	if strings.HasSuffix(text, "i") {
		parse = units.RAMInBytes
		text += "B"
	}
	rate, err := parse(text)
	if err != nil {
		return 0, invalid("the annotation %s must be bits a second, such as 10M", annotation)
	}
	return rate, nil
}

// Launch is the agent's LaunchCRI.
func Launch(t model.Task) (runtime.Launch, error) {
	spec, err := versioned.Decode[containerSpec](t.CRISpec)
	notes, _ := versioned.Decode[containerNotes]([]byte(t.Notes.CRINotes)) // there are none before it is prepared
	return spec.launch(t.Unit, t.Pod, notes), err
}

// launch translates a configuration that has been checked.
func (c containerSpec) launch(id, pod runtime.ID, notes containerNotes) runtime.Launch {
	config := c.Config.Message
	resources := c.resources(notes)
	security := config.GetLinux().GetSecurityContext()
	launch := runtime.Launch{
		Description:       fmt.Sprintf("Container %q (%s) of pod %s", config.GetMetadata().GetName(), id, pod),
		ParentDescription: "CRI containers",
		Argv:              config.GetCommand(),
		User:              user(security),
		Limits:            limits(resources),
		Console:           &runtime.Console{Log: c.Log, Terminal: config.GetTty(), Stdin: config.GetStdin()},
		Container: &runtime.Container{
			Image:      c.Image.ID,
			Handler:    c.Handler,
			Args:       config.GetArgs(),
			WorkDir:    config.GetWorkingDir(),
			Pod:        pod,
			Namespaces: sharedWithHost(c.Namespaces.Message),
			HostPIDs:   c.pidMode() == pb.NamespaceMode_NODE,
			PIDsOf:     c.pidsOf(pod),
			Mounts:     c.mounts(),
			Security:   translateSecurity(security),
			MainOnly:   true,

			KeepImageGroup: true,
			Annotations:    c.ociAnnotations(pod),
			CDIDevices:     cdiDevices(config),
		},
	}
	launch.Container.Security.SELinux = c.SELinux
	if c.Windows {
		c.translateWindows(&launch, notes)
	} else if resources != nil {
		launch.Container.OOMScore = new(int(min(max(resources.GetOomScoreAdj(), -1000), 1000)))
	}
	if signal := config.GetStopSignal(); signal != pb.Signal_SIGNAL_RUNTIME_DEFAULT {
		launch.Container.StopSignal = strings.NewReplacer("SIGNAL_", "", "PLUS", "+", "MINUS", "-").Replace(signal.String())
	}
	for _, variable := range config.GetEnvs() {
		launch.Env = append(launch.Env, variable.GetKey()+"="+string(variable.GetValue()))
	}
	for _, device := range config.GetDevices() {
		launch.Container.Devices = append(launch.Container.Devices, runtime.Device{
			Source: device.GetHostPath(), Target: cmp.Or(device.GetContainerPath(), device.GetHostPath()), Access: cmp.Or(device.GetPermissions(), "rwm"),
		})
	}
	return launch
}

// cdiDevices also reads the annotations by which older device plugins name theirs.
func cdiDevices(config *pb.ContainerConfig) (names []string) {
	for _, device := range config.GetCDIDevices() {
		names = append(names, device.GetName())
	}
	for key, list := range config.GetAnnotations() {
		if strings.HasPrefix(key, "cdi.k8s.io/") {
			names = append(names, strings.Split(list, ",")...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ociAnnotations are those that containerd gives, by which OCI runtimes, hooks and security
// tools learn whose container it is. The user's own are left out, since some have power over the host.
func (c containerSpec) ociAnnotations(podID runtime.ID) map[string]string {
	pod := c.Pod.Message
	if pod == nil { // It is an init on Linux, or was made by the first release.
		return nil
	}
	const prefix = "io.kubernetes.cri."
	annotations := map[string]string{
		prefix + "container-type":    "sandbox",
		prefix + "sandbox-id":        string(podID),
		prefix + "sandbox-name":      pod.GetName(),
		prefix + "sandbox-namespace": pod.GetNamespace(),
		prefix + "sandbox-uid":       pod.GetUid(),
	}
	if !c.Init {
		annotations[prefix+"container-type"] = "container"
		annotations[prefix+"container-name"] = c.Config.Message.GetMetadata().GetName()
		annotations[prefix+"image-name"] = c.Image.Name
	}
	return annotations
}

// criSignal undoes launch's translation.
func criSignal(name string) pb.Signal {
	return pb.Signal(pb.Signal_value["SIGNAL_"+strings.NewReplacer("+", "PLUS", "-", "MINUS").Replace(name)])
}

func (c containerSpec) pidMode() pb.NamespaceMode {
	mode := c.Config.Message.GetLinux().GetSecurityContext().GetNamespaceOptions().GetPid()
	switch {
	case c.Windows && c.Init:
		return pb.NamespaceMode_CONTAINER
	case c.Windows && mode == pb.NamespaceMode_CONTAINER: // It shares no PIDs there, but it joins its pod's init all the same.
		return pb.NamespaceMode_POD
	case mode == pb.NamespaceMode_POD && c.Namespaces.Message.GetPid() == pb.NamespaceMode_NODE:
		return pb.NamespaceMode_NODE
	}
	return mode
}

func (c containerSpec) pidsOf(pod runtime.ID) runtime.ID {
	if c.pidMode() == pb.NamespaceMode_POD {
		return model.PodInitID(pod)
	}
	return c.Target
}

var propagations = map[pb.MountPropagation]runtime.Propagation{
	pb.MountPropagation_PROPAGATION_HOST_TO_CONTAINER: runtime.FromHost,
	pb.MountPropagation_PROPAGATION_BIDIRECTIONAL:     runtime.BothWays,
}

func (c containerSpec) mounts() (all []runtime.Mount) {
	for i, mount := range c.Config.Message.GetMounts() {
		translated := runtime.Mount{
			Source: mount.GetHostPath(), Target: mount.GetContainerPath(),
			Create:   true, // a hostPath volume without a type counts on the runtime for that
			ReadOnly: mount.GetReadonly(), RecursiveReadOnly: mount.GetRecursiveReadOnly(),
			Propagation: propagations[mount.GetPropagation()], Options: mount.GetMountOptions(), IDs: idsOf(mount),
			Relabel: mount.GetSelinuxRelabel(),
		}
		if image, ok := c.Volumes[i]; ok {
			translated.Image = image.ID
			translated.Source = mount.GetImageSubPath()
		}
		all = append(all, translated)
	}
	return all
}

func user(security *pb.LinuxContainerSecurityContext) string {
	name := security.GetRunAsUsername()
	if uid := security.GetRunAsUser(); uid != nil {
		name = strconv.FormatInt(uid.GetValue(), 10)
	}
	if gid := security.GetRunAsGroup(); gid != nil {
		name += ":" + strconv.FormatInt(gid.GetValue(), 10)
	}
	return name
}

func translateSecurity(given *pb.LinuxContainerSecurityContext) runtime.Security {
	security := runtime.Security{
		OnlyGroups:          given.GetSupplementalGroupsPolicy() == pb.SupplementalGroupsPolicy_Strict,
		Privileged:          given.GetPrivileged(),
		ReadOnlyRoot:        given.GetReadonlyRootfs(),
		NoNewPrivileges:     given.GetNoNewPrivs(),
		AddCapabilities:     given.GetCapabilities().GetAddCapabilities(),
		DropCapabilities:    given.GetCapabilities().GetDropCapabilities(),
		AmbientCapabilities: given.GetCapabilities().GetAddAmbientCapabilities(),
		MaskedPaths:         given.GetMaskedPaths(),
		ReadOnlyPaths:       given.GetReadonlyPaths(),
	}
	security.Seccomp, security.AppArmor, _ = profiles(given)
	for _, gid := range given.GetSupplementalGroups() {
		security.Groups = append(security.Groups, uint32(gid))
	}
	return security
}

func profiles(security *pb.LinuxContainerSecurityContext) (seccomp, appArmor runtime.Profile, err error) {
	oldSeccomp := security.GetSeccompProfilePath() //nolint:staticcheck // older clients send only this
	oldAppArmor := security.GetApparmorProfile()   //nolint:staticcheck // likewise
	seccomp, err1 := profile(security.GetSeccomp(), oldSeccomp, runtime.Unconfined)
	appArmor, err2 := profile(security.GetApparmor(), oldAppArmor, runtime.DefaultIfAny)
	if seccomp.Kind == runtime.NamedProfile && !filepath.IsAbs(seccomp.Name) {
		err = invalid("the seccomp profile %.200q must be an absolute path", seccomp.Name)
	}
	return seccomp, appArmor, cmp.Or(err1, err2, err)
}

func profile(given *pb.SecurityProfile, old string, unset runtime.ProfileKind) (runtime.Profile, error) {
	name, isLocal := strings.CutPrefix(old, "localhost/")
	switch kind := given.GetProfileType(); {
	case given != nil && kind == pb.SecurityProfile_Localhost && given.GetLocalhostRef() != "":
		return runtime.Profile{Kind: runtime.NamedProfile, Name: strings.TrimPrefix(given.GetLocalhostRef(), "localhost/")}, nil
	case given == nil && isLocal && name != "":
		return runtime.Profile{Kind: runtime.NamedProfile, Name: name}, nil
	case given != nil && kind == pb.SecurityProfile_RuntimeDefault, given == nil && (old == "runtime/default" || old == "docker/default"):
		return runtime.Profile{Kind: runtime.DefaultProfile}, nil
	case given != nil && kind == pb.SecurityProfile_Unconfined, given == nil && old == "unconfined":
		return runtime.Profile{Kind: runtime.Unconfined}, nil
	case given == nil && old == "":
		return runtime.Profile{Kind: unset}, nil
	}
	return runtime.Profile{}, invalid("a security profile is RuntimeDefault, Unconfined, or Localhost with a name")
}

func (c containerSpec) resources(notes containerNotes) *pb.LinuxContainerResources {
	return cmp.Or(notes.Resources.Message, c.Config.Message.GetLinux().GetResources())
}

// updated keeps what only the start can set.
func updated(now, change *pb.LinuxContainerResources) *pb.LinuxContainerResources {
	next := &pb.LinuxContainerResources{}
	proto.Merge(next, now)
	if change.GetMemoryLimitInBytes() != 0 && now.GetMemorySwapLimitInBytes() == now.GetMemoryLimitInBytes() {
		next.MemorySwapLimitInBytes = change.GetMemoryLimitInBytes() // no swap, as before
	}
	proto.Merge(next, change)
	next.OomScoreAdj = now.GetOomScoreAdj()
	next.HugepageLimits = now.GetHugepageLimits()
	return next
}

func unlessZero[N int64 | uint64](value N) *N {
	if value == 0 {
		return nil
	}
	return &value
}

// swapFile is the setting of cgroup v2 by which the kubelet grants swap.
const swapFile = "memory.swap.max"

// swapLimit is how much swap a container may use, if it has a limit on that.
func swapLimit(r *pb.LinuxContainerResources) (bytes int64, limited bool) {
	if text, given := r.GetUnified()[swapFile]; given {
		bytes, err := units.RAMInBytes(strings.TrimSpace(text))
		return bytes, err == nil // "max" is none.
	}
	memory := r.GetMemoryLimitInBytes()
	withSwap := r.GetMemorySwapLimitInBytes()
	return max(withSwap-memory, 0), memory > 0 && withSwap >= 0
}

// limits gives no swap to a container with a memory limit, unless some is asked for.
func limits(r *pb.LinuxContainerResources) runtime.Limits {
	const sharesPerCPU = 1024
	shares := max(r.GetCpuShares(), 0)
	settings := &runtime.CgroupSettings{
		CPU: &specs.LinuxCPU{
			Shares: unlessZero(uint64(shares)), Quota: unlessZero(r.GetCpuQuota()), Period: unlessZero(uint64(r.GetCpuPeriod())),
			Cpus: r.GetCpusetCpus(), Mems: r.GetCpusetMems(),
		},
		Memory:  &specs.LinuxMemory{Limit: unlessZero(r.GetMemoryLimitInBytes()), Swap: unlessZero(cmp.Or(r.GetMemorySwapLimitInBytes(), r.GetMemoryLimitInBytes()))},
		Unified: r.GetUnified(),
	}
	if _, given := r.GetUnified()[swapFile]; given {
		settings.Memory.Swap = nil
	}
	for _, limit := range r.GetHugepageLimits() {
		settings.HugepageLimits = append(settings.HugepageLimits, specs.LinuxHugepageLimit{Pagesize: limit.GetPageSize(), Limit: limit.GetLimit()})
	}
	// The request is for the slice around it, which is what competes with its siblings.
	return runtime.Limits{MilliCPURequest: shares * 1000 / sharesPerCPU, Cgroup: settings}
}
