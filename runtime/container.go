package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// ErrRefused marks a setting that makes no sense, or that this host cannot honour.
var ErrRefused = errors.New("refused")

// Refuse is fmt.Errorf for an error that is ErrRefused.
func Refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

// Containers is what a runtime does for units that run from an image. Such a
// unit starts, stops and is removed like any other.
type Containers interface {
	Features() Features
	// CheckPlace refuses a handler or a cgroup parent that no container could have.
	CheckPlace(handler, cgroupParent string) error

	// OpenPod makes the namespaces of a unit of KindPod, and returns its
	// addresses. Release undoes it, however far it came.
	OpenPod(ctx context.Context, id ID, pod Pod) ([]string, error)
	// Dial connects to a TCP port on a pod's loopback interface.
	Dial(ctx context.Context, pod ID, shared Namespaces, port uint16) (net.Conn, error)
	// PodStats measures the pod's interfaces and, if it is given, its cgroup.
	PodStats(ctx context.Context, id ID, cgroup string) (PodStats, error)
	PauseStandIns
	// OCISpec is the spec of a container that has been prepared, or the namespaces
	// of an open pod in that form. It is nil for any other unit.
	OCISpec(id ID) *specs.Spec
	// EditOCISpec changes that of a container between Prepare and Start. Its limits are those of the Launch all the same.
	EditOCISpec(id ID, edit SpecEdit) error

	// Prepare does all that Start would but run the process.
	Prepare(ctx context.Context, id ID, launch Launch) (Prepared, error)
	// ReopenLog has a Console go on in a new file, once the old one is renamed.
	ReopenLog(ctx context.Context, id ID) error
	// Checkpoint saves the processes and the changed files of a running container, which then goes on.
	Checkpoint(ctx context.Context, id ID, checkpoint Checkpoint) error
	// Usage is Stats for the kubelet's frequent listings. It need only have the CPU time, the
	// memory in use with its parts, the page faults and the pressure.
	Usage(ctx context.Context, id ID) (Stats, error)
	// Footprint measures what a container has written. It reads every folder.
	Footprint(ctx context.Context, id ID) (DiskUsage, error)
	// Census reads the descriptor table of each of a container's processes.
	Census(ctx context.Context, id ID) (Census, error)
	// Volume is the file system of images, and of what containers write.
	Volume() (Volume, error)
}

// Checkpoint describes an archive to write.
type Checkpoint struct {
	// Path must not exist. It appears only when the archive is whole.
	Path string
	// Files are added to the archive, by their names.
	Files map[string][]byte
}

// SpecEdit changes an OCI spec, to which it can add CDI devices by their names.
type SpecEdit func(spec *specs.Spec, injectCDI func(*specs.Spec, []string) error) error

// PauseStandIns is what a pod, which has no process, shows to tools that would measure
// its pause container. Release of the pod undoes all of it.
type PauseStandIns interface {
	// MakePodCgroup gives an open pod an empty cgroup in parent, in place of any that it has.
	MakePodCgroup(ctx context.Context, id ID, parent string) error
	// PodsWithCgroups lists those for which any daemon has called MakePodCgroup.
	PodsWithCgroups() []ID
	// PodNetworkPID is a number under which /proc shows the pod's network, until this daemon ends.
	PodNetworkPID(ctx context.Context, id ID) (int, error)
}

// NoPauseStandIns is embedded by a runtime that has no cgroups or /proc.
type NoPauseStandIns struct{}

// MakePodCgroup does nothing.
func (NoPauseStandIns) MakePodCgroup(context.Context, ID, string) error { return nil }

// PodsWithCgroups is empty.
func (NoPauseStandIns) PodsWithCgroups() []ID { return nil }

// PodNetworkPID is 0.
func (NoPauseStandIns) PodNetworkPID(context.Context, ID) (int, error) { return 0, nil }

// Features says what containers can have on this host, as it is now.
type Features struct {
	// NoRuntime and NoNetwork say what is missing, if anything is.
	NoRuntime, NoNetwork error
	// Handlers names the OCI runtimes. The default one's name is empty.
	Handlers          []string
	RecursiveReadOnly bool
	// UserNamespaces names the handlers whose pods can have one.
	UserNamespaces []string
}

// Namespaces says what a pod shares with the host.
type Namespaces struct {
	HostNetwork, HostIPC bool
	// Users is zero for the host's user namespace.
	Users IDMappings `json:",omitzero"`
}

// IDMappings says which of the host's users and groups those of a user namespace or a mount are.
type IDMappings struct{ UIDs, GIDs IDRange }

// IDRange is a run of IDs, which begins with Inside for a container and with Outside for the host.
type IDRange struct{ Inside, Outside, Count uint32 }

// IsZero is true of no mapping at all.
func (m IDMappings) IsZero() bool { return m == IDMappings{} }

// Root is the host's user and group that are 0 in a user namespace.
func (m IDMappings) Root() (uid, gid int) { return int(m.UIDs.Outside), int(m.GIDs.Outside) }

// Pod is what containers share.
type Pod struct {
	Namespaces
	// Hostname is empty for the host's, which a pod on its network always has.
	Hostname string
	// DNS is nil for the host's.
	DNS     *DNS
	Ports   []PortMapping
	Sysctls map[string]string
	// HostProcess is true of a Windows pod whose containers are the host's own processes.
	HostProcess bool

	// The rest is only passed on to the network's plugins. Kubernetes has the
	// arguments that name a pod of that system.
	Kubernetes   [][2]string
	Annotations  map[string]string
	CgroupParent string
	Bandwidth    Bandwidth
}

// DNS is a resolver's configuration.
type DNS struct{ Servers, Searches, Options []string }

// PortMapping publishes a pod's port on the host. Its JSON is CNI's.
type PortMapping struct {
	HostPort      int32  `json:"hostPort"`
	ContainerPort int32  `json:"containerPort"`
	Protocol      string `json:"protocol"`
	HostIP        string `json:"hostIP,omitempty"`
}

// Bandwidth is in bits a second. Zero means no cap.
type Bandwidth struct{ Ingress, Egress int64 }

// PullPolicy says when a launch pulls its image.
type PullPolicy int

// The pull policies.
const (
	PullNever PullPolicy = iota
	PullIfAbsent
	PullAlways
)

// Container is the part of a Launch that runs it from an image. The Launch's
// command replaces the image's, and its User is looked up in the image.
type Container struct {
	// Image is a name or an ID. Without one the container is its pod's init. On Linux that holds a
	// PID namespace open for others, and reaps their orphans. On Windows it is the pod's sandbox container.
	Image string
	Pull  PullPolicy
	// Credentials are for that pull, and say which private images the container may use.
	Credentials Credentials
	Handler     string
	// Args follow the command, or else the image's entry point.
	Args    []string
	WorkDir string
	// KeepImageGroup gives a User that only repeats the image's the group that the image names with
	// it. The kubelet sends such a user for a pod that asks for none.
	KeepImageGroup bool

	// Pod is open already, with those Namespaces; or else it is empty, and the
	// container has OwnPod to itself.
	Pod        ID
	Namespaces Namespaces
	OwnPod     Pod
	// Without HostPIDs or the container named by PIDsOf, it has its own PID namespace.
	HostPIDs bool
	PIDsOf   ID

	Mounts  []Mount
	Tmpfs   []Tmpfs
	Devices []Device
	// CDIDevices have names such as vendor.example/gpu=0.
	CDIDevices []string
	// Annotations are for the OCI runtime and its hooks.
	Annotations map[string]string
	Security    Security
	// OOMScore is nil for one that follows from the limits.
	OOMScore *int
	// StopSignal is a name. Empty means the image's, or else SIGTERM.
	StopSignal string
	// Init runs the command beneath a PID 1 that passes signals on and reaps orphans.
	Init bool
	// MainOnly sends the stop signal to the main process alone, and lets it live
	// on when the kernel kills another for want of memory.
	MainOnly bool
	Windows  WindowsSettings
}

// WindowsSettings are what only a container on Windows has.
type WindowsSettings struct {
	// HostProcess runs it as the host's own processes, in a job object.
	HostProcess bool
	Hostname    string
	// CredentialSpec is the JSON that names a group managed service account.
	CredentialSpec string
	// RootBytes is the size of its system drive. Zero means the image's.
	RootBytes int64
}

// Propagation says which later mounts beneath a Mount are shared.
type Propagation int

// The kinds of propagation.
const (
	Private Propagation = iota
	FromHost
	BothWays
)

// Mount puts a path of the host, or of an Image, in a container.
type Mount struct {
	Source, Target string
	Image          string
	// InSandbox has Source begin at the sandbox, once that is filled. It implies Create and NoLinks.
	InSandbox bool
	// Create makes a Source that is missing a folder.
	Create                      bool
	ReadOnly, RecursiveReadOnly bool
	Propagation                 Propagation
	// NoLinks refuses a Source that has a symbolic link. It needs private propagation.
	NoLinks bool
	// IDs, if set, shifts the owners of its files. It needs private propagation.
	IDs IDMappings
	// Options may be noexec, nodev and nosuid.
	Options []string
	// Relabel gives all its files the container's SELinux label, if that has one.
	Relabel bool
}

// Device gives a container a device of the host, or a folder of them.
type Device struct {
	Source, Target string
	// Access has some of the letters r, w and m.
	Access string
}

// Security is what a container may do.
type Security struct {
	// Groups are added to those that the user has in the image, unless OnlyGroups.
	Groups     []uint32
	OnlyGroups bool

	Privileged, ReadOnlyRoot, NoNewPrivileges bool
	// Capabilities are named with or without "CAP_", or are "ALL".
	AddCapabilities, DropCapabilities, AmbientCapabilities []string
	// UsualMasks adds the parts of /proc and /sys that containers usually lack.
	UsualMasks                 bool
	MaskedPaths, ReadOnlyPaths []string
	Seccomp, AppArmor          Profile
	SELinux                    SELinuxLabel
}

// SELinuxLabel confines a container, unless it is zero. The policy has a default for each part that is empty.
type SELinuxLabel struct {
	User  string `json:"user,omitempty"`
	Role  string `json:"role,omitempty"`
	Type  string `json:"type,omitempty"`
	Level string `json:"level,omitempty"`
}

// IsZero is true of no label at all.
func (l SELinuxLabel) IsZero() bool { return l == SELinuxLabel{} }

// Profile selects a seccomp or AppArmor profile.
type Profile struct {
	Kind ProfileKind
	// Name is a seccomp profile's path, or an AppArmor profile's name.
	Name string
}

// ProfileKind says where a profile comes from.
type ProfileKind int

// The kinds of profile.
const (
	Unconfined ProfileKind = iota
	DefaultProfile
	// DefaultIfAny is Unconfined on a host that lacks the mechanism.
	DefaultIfAny
	NamedProfile
)

// CgroupSettings are limits in the kernel's own terms.
type CgroupSettings = specs.LinuxResources

// Prepared is what a container's image and settings came to.
type Prepared struct {
	UID        uint32   `json:"uid"`
	GID        uint32   `json:"gid"`
	Groups     []uint32 `json:"groups"`
	StopSignal string   `json:"stopSignal"`
}
