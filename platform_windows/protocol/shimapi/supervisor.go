//go:build windows

package shimapi

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_windows/kernel/object"
	"tasklet/runtime"
)

// SupervisorConfig is the input of a container's supervisor. The keeper passes it on unread.
type SupervisorConfig struct {
	Instance  object.Instance `json:"instance"`
	Container Container       `json:"container"`
	Spec      *specs.Spec     `json:"spec"`
	// Scratch is the writable layer, and Parents begins with the layer beneath it.
	Scratch string   `json:"scratch"`
	Parents []string `json:"parents"`
	// SandboxOf is set for a pod's sandbox container, which has no streams.
	SandboxOf runtime.ID      `json:"sandboxOf,omitempty"`
	Console   runtime.Console `json:"console"`
}
