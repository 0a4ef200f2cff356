package runtime

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Launch says what a unit runs.
type Launch struct {
	// Description and ParentDescription are shown by the OS's own tools.
	Description       string
	ParentDescription string

	// Shell is a command line for the OS's shell. If it is empty, Program is
	// run with Argv, which includes argv[0].
	Shell   string
	Program string
	Argv    []string
	// Env holds NAME=VALUE entries; the last of a name counts.
	Env []string
	// User is in the OS's own notation. Empty means the daemon's.
	User string
	// DynamicUser, if set, takes the place of User for a process without an image.
	DynamicUser UserID
	// Unprivileged denies the unit any power over the host, whatever its User.
	Unprivileged bool
	// Grace is how long the unit's other processes have to end, if something
	// other than Stop terminates the main one.
	Grace time.Duration
	// MaxTime, if set, is how long after its start the unit is killed, with or without
	// a daemon. It does not cut short a grace period whose deadline is set by then.
	MaxTime time.Duration
	// Sandbox is made for User. It is the working directory, and shows the
	// output as the files Stdout and Stderr.
	Sandbox  string
	Limits   Limits
	Settings ProcessSettings
	// Console may be nil for a process that has no input, and whose output is not rotated.
	Console *Console
	// Container is nil for a process that runs on the host's own files.
	Container *Container
	// Group is nil for a unit that shares nothing.
	Group *Group
	// Volumes need a Sandbox.
	Volumes []NamedVolume

	// Fill, if set, is called when the sandbox is made. Its error is why the unit never ran.
	Fill func(ctx context.Context, owner Account) error
	// OnStage, if set, is told as each stage begins.
	OnStage func(Stage)
}

// The names of a unit's output files in its sandbox.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// ImageVolumesSuffix follows a sandbox's path in the name of the folder that has the VOLUMEs of the
// task's image. That folder lasts as long as the sandbox. It is not inside the sandbox, where the
// task could put a link in its place for the next run to mount.
const ImageVolumesSuffix = ".volumes"

// Stage is a part of a launch.
type Stage string

// The stages. A launch has only some, and not always in this order.
const (
	StageImage    Stage = "image"
	StageNetwork  Stage = "network"
	StageSandbox  Stage = "sandbox"
	StageFetch    Stage = "fetch"
	StageWorkload Stage = "workload"
	StageProcess  Stage = "process"
)

// Enter reports that a stage begins.
func (l Launch) Enter(stage Stage) {
	if l.OnStage != nil {
		l.OnStage(stage)
	}
}

// Account is the owner of a sandbox.
type Account interface {
	// Name keeps owners' cached files apart.
	Name() string
	// Open reads a file of the host with the owner's rights.
	Open(path string) (*os.File, error)
	// Own gives a file to the owner.
	Own(root *os.Root, name string) error
}

// Console is a unit's standard streams, when the keeper holds them.
type Console struct {
	// The output goes to Log, in CRI's format; or as it is to the log of
	// Sandbox. With neither it is dropped.
	Log      string   `json:"log,omitempty"`
	Sandbox  string   `json:"sandbox,omitempty"`
	Rotation Rotation `json:"rotation,omitzero"`
	Terminal bool     `json:"terminal,omitempty"`
	Stdin    bool     `json:"stdin,omitempty"`
}

// Rotation bounds each stream in a sandbox to Files files, at least two, of
// FileBytes each. Zero means no bound.
type Rotation struct {
	FileBytes int64 `json:"fileBytes"`
	Files     int   `json:"files"`
}

// Group is what several units share. The first to start makes it. It has no
// record: Destroy with its ID removes all but Dir, and List may show it as Incomplete.
type Group struct {
	ID ID
	// Pod takes the place of each container's OwnPod. A process without an image
	// joins only its network.
	Pod Pod
	// Dir holds a folder for each of Volumes, which is in every sandbox under its name.
	Dir     string
	Volumes []SharedVolume
	// GID, if set, is the group of users by which members without an image reach Dir.
	GID UserID
}

// SharedVolume is a folder of a Group.
type SharedVolume struct {
	Name string `json:"name"`
	// Target, if set, is where containers have it too.
	Target string `json:"target,omitempty"`
}

// Source is a volume's folder.
func (g Group) Source(v SharedVolume) string { return filepath.Join(g.Dir, v.Name) }

// SandboxMounts gives a container its sandbox at path, its named volumes and its group's.
func (l Launch) SandboxMounts(path string) (mounts []Mount) {
	if l.Sandbox != "" {
		mounts = append(mounts, Mount{Source: l.Sandbox, Target: path})
	}
	for _, volume := range l.Volumes {
		target := volume.Target
		if filepath.IsLocal(target) {
			target = filepath.Join(path, target)
		}
		mounts = append(mounts, Mount{Source: volume.Source, Target: target, ReadOnly: volume.ReadOnly})
	}
	if l.Group == nil {
		return mounts
	}
	for _, volume := range l.Group.Volumes {
		mounts = append(mounts, Mount{Source: l.Group.Source(volume), Target: filepath.Join(path, volume.Name)})
		if volume.Target != "" {
			mounts = append(mounts, Mount{Source: l.Group.Source(volume), Target: volume.Target})
		}
	}
	return mounts
}

// Limits are a workload's shares and caps. Zero means none.
type Limits struct {
	MilliCPURequest    int64
	MilliCPULimit      int64
	MemoryRequestBytes int64
	MemoryLimitBytes   int64
	Processes          int64
	// Cgroup, if set, is what a container gets instead.
	Cgroup *CgroupSettings
	// Windows, if set, is what a container on that OS gets instead.
	Windows *specs.WindowsResources `json:",omitempty"`
}

// MayExceedMemoryRequest is true if there is a request, and the limit is above it.
func (l Limits) MayExceedMemoryRequest() bool {
	return l.MemoryRequestBytes > 0 && l.MemoryLimitBytes != l.MemoryRequestBytes
}

// Caps gives the CPUs and the memory that may be used at most, however they were set.
func (l Limits) Caps() (cpus float64, memoryBytes int64) {
	const defaultPeriod = 100_000
	if l.Cgroup == nil {
		return float64(l.MilliCPULimit) / 1000, l.MemoryLimitBytes
	}
	if cpu := l.Cgroup.CPU; cpu != nil && cpu.Quota != nil {
		period := cmp.Or(*cmp.Or(cpu.Period, new(uint64)), defaultPeriod)
		cpus = float64(max(*cpu.Quota, 0)) / float64(period)
	}
	if memory := l.Cgroup.Memory; memory != nil && memory.Limit != nil {
		memoryBytes = max(*memory.Limit, 0)
	}
	return cpus, memoryBytes
}
