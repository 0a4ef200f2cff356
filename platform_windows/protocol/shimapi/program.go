//go:build windows

// Package shimapi is a client of Microsoft's containerd-shim-runhcs-v1, which runs an OCI
// spec through the Host Compute Service. It speaks containerd's task API, version 2.
//
// A container's supervisor uses it to start the container and to wait for it. taskletd uses it for all else.
package shimapi

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/Microsoft/hcsshim/cmd/containerd-shim-runhcs-v1/options"
	"golang.org/x/sys/windows"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"tasklet/runtime"
)

// ProgramName is that of the shim's file.
const ProgramName = "containerd-shim-runhcs-v1.exe"

// SpecFile is where a shim looks for the OCI spec in a bundle.
const SpecFile = "config.json"

// addressFile is where a shim notes its pipe in a bundle.
const addressFile = "address"

// Container is what a shim needs to know to find a container.
type Container struct {
	// Program is the shim's path.
	Program string `json:"program"`
	// Namespace keeps the pipes of one instance's shims apart from those of other runtimes.
	Namespace string     `json:"namespace"`
	ID        runtime.ID `json:"id"`
	Bundle    string     `json:"bundle"`
	HyperV    bool       `json:"hyperV,omitempty"`
}

// options are those that containerd's default configuration gives, but for the last two.
func (c Container) options() (*anypb.Any, error) {
	given := &options.Options{
		ScrubLogs: new(true),
		// Otherwise the shim logs to a file that nothing rotates, until someone opens its log pipe.
		DebugType: options.Options_ETW,
		// A reader that has died never comes back, and by default the shim would dial it for ever.
		IoRetryTimeoutInSec: 1,
	}
	if c.HyperV {
		given.SandboxIsolation = options.Options_HYPERVISOR
		given.ScaleCpuLimitsToSandbox = true
	}
	value, err := proto.Marshal(given)
	return &anypb.Any{TypeUrl: string(proto.MessageName(given)), Value: value}, err
}

// StartShim starts a shim for the spec in the bundle. For a container of a pod it only finds
// the shim of the pod's sandbox. A new shim sends its events to the pipe that is given.
func (c Container) StartShim(ctx context.Context, events string) error {
	given, err := c.options()
	if err != nil {
		return err
	}
	input, err := proto.Marshal(given)
	if err != nil {
		return err
	}
	command := c.command(ctx, "start")
	command.Dir = c.Bundle
	command.Stdin = bytes.NewReader(input)
	command.Env = append(os.Environ(), "TTRPC_ADDRESS="+events)
	return run(command)
}

// CleanUp removes what a shim may have left of a container, such as the user of a HostProcess container.
func (c Container) CleanUp(ctx context.Context) error {
	return run(c.command(ctx, "-bundle", c.Bundle, "delete"))
}

// command has two flags that the shim requires, and no longer uses.
func (c Container) command(ctx context.Context, args ...string) *exec.Cmd {
	flags := []string{"-namespace", c.Namespace, "-address", "none", "-publish-binary", "none", "-id", string(c.ID)}
	command := exec.CommandContext(ctx, c.Program, append(flags, args...)...)
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
	return command
}

func run(command *exec.Cmd) error {
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.500s", filepath.Base(command.Path), err, bytes.TrimSpace(output))
	}
	return nil
}
