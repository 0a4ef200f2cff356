//go:build linux

// Package sessionapi is the protocol between taskletd and the helper that holds a
// session. The daemon starts the helper and sends it a Plan, and from then on the
// two exchange runtime.SessionMessages.
//
// A helper outlives an upgrade, so a daemon must understand the messages of earlier
// versions. A Plan is read only by a helper that has just been started.
package sessionapi

import (
	"fmt"
	"os"
	"time"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// The keeper's program is this helper if its argv[0] is one of these. They differ only for whoever reads ps.
const (
	ExecName  = "tasklet-exec"
	InputName = "tasklet-input"
)

// The descriptors that the helper inherits.
const (
	// DaemonFD brings the plan. It is the only connection of a session that cannot be resumed.
	DaemonFD = 3 + iota
	// ListenerFD listens at the plan's Socket, if it has one.
	ListenerFD
	// InputFD is the unit's input, if the plan has no command.
	InputFD
)

// Plan is what the helper is to do. With neither Host nor Container, it passes its input on to InputFD.
type Plan struct {
	// Host is for a launcher, in a unit without an image.
	Host      *launchapi.Plan `json:"host,omitempty"`
	Container *ContainerExec  `json:"container,omitempty"`

	// The streams that are not wanted are /dev/null.
	Stdin    bool                 `json:"stdin,omitempty"`
	Stdout   bool                 `json:"stdout,omitempty"`
	Stderr   bool                 `json:"stderr,omitempty"`
	Terminal bool                 `json:"terminal,omitempty"`
	Size     runtime.TerminalSize `json:"size"`

	// Socket is empty for a session that ends with its first connection. The helper removes it.
	Socket        string        `json:"socket,omitempty"`
	ResumeTimeout time.Duration `json:"resumeTimeout,omitempty"`
	Timeout       time.Duration `json:"timeout,omitempty"`
	// Reusable says that the daemon sends nothing after its SessionLeave, and would like to give the helper another plan.
	Reusable bool `json:"reusable,omitempty"`
}

// ContainerExec says how an OCI runtime is to start a process in a container.
type ContainerExec struct {
	ID runtime.ID `json:"id"`
	// Runtime is the program with its global flags, and Flags are more for its exec command.
	Runtime []string `json:"runtime"`
	Flags   []string `json:"flags,omitempty"`
	Env     []string `json:"env"`
	// Process is the OCI description of the process, in JSON.
	Process []byte `json:"process"`
	// Bundle is where the helper may make a folder for the runtime's files.
	Bundle string       `json:"bundle"`
	Group  cgroup.Group `json:"group"`
	// Enter has the v1 cgroups in which the runtime must be started, if it leaves cgroups alone.
	Enter []string `json:"enter,omitempty"`
	// RaiseOOMScore has the kernel kill the exec's processes before the container's own.
	RaiseOOMScore bool `json:"raiseOOMScore,omitempty"`
}

// SocketPath names a socket in a folder, in a way that fits a socket's address
// however long the folder's own path is. It is good for as long as dir is open.
func SocketPath(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), dir.Fd(), name)
}
