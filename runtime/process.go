package runtime

import "math"

// ProcessSettings are what a unit's processes get beyond the defaults, with an image or without.
type ProcessSettings struct {
	Rlimits []Rlimit
	// SurviveOOM lets the unit go on when the kernel kills any process but its main one for want of memory.
	SurviveOOM bool

	// The rest is only for a unit without an image. A Container has its own fields for these.

	// WorkDir is absolute, or begins at the sandbox. Empty means the sandbox.
	WorkDir string
	// StopSignal is a name. Empty means SIGTERM.
	StopSignal string
	// Capabilities are named as in Security. Those that are added last through a change of user.
	AddCapabilities, DropCapabilities []string
}

// Rlimit is a limit of setrlimit(2).
type Rlimit struct {
	// Name is one of RlimitNames.
	Name       string
	Soft, Hard uint64
}

// Unlimited is the Rlimit that is none.
const Unlimited uint64 = math.MaxUint64

// RlimitNames are those of Linux, as Docker spells them.
var RlimitNames = []string{
	"as", "core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rtprio", "rttime", "sigpending", "stack",
}

// Tmpfs is a folder of a container that is kept in memory.
type Tmpfs struct {
	Target string
	// SizeBytes is zero for the kernel's default, which is half of the host's memory.
	SizeBytes  uint64
	Mode       uint32
	UID, GID   uint32
	Executable bool
}
