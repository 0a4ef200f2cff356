//go:build windows

package launchapi

import (
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/process"
	"tasklet/runtime"
)

// SupervisorRole is the first argument that makes the keeper's program the supervisor of a unit with a console.
const SupervisorRole = "console"

// SupervisorConfig is the input of a supervisor of a unit without an image.
type SupervisorConfig struct {
	Instance object.Instance `json:"instance"`
	Unit     runtime.ID      `json:"unit"`
	Command  process.Command `json:"command"`
	Console  runtime.Console `json:"console"`
}

// Report is its answer. The keeper sends it back once it has a handle to the process.
type Report struct {
	PID   int    `json:"pid"`
	Birth uint64 `json:"birth"`
	Error string `json:"error,omitempty"`
}

// HCSSupervisorRole is the argument of tasklet-hcs.exe, the supervisor of a container.
const HCSSupervisorRole = "supervise"

// InterruptRole is the first argument that makes the keeper's program send Ctrl-C or Ctrl-Break. A PID and the event follow.
const InterruptRole = "interrupt"
