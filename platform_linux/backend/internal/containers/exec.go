//go:build linux

package containers

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Running is a container that has started.
type Running struct {
	ID runtime.ID
	record.Container
	Group cgroup.Group
}

// PlanExec says how the OCI runtime is to start another process in the container.
func (r Running) PlanExec(launch runtime.Launch, terminal bool, size runtime.TerminalSize) (*sessionapi.ContainerExec, error) {
	process, err := r.describeProcess(launch, terminal, size)
	if err != nil {
		return nil, err
	}
	plan := &sessionapi.ContainerExec{
		ID: r.ID, Runtime: r.Runtime, Env: runtimeEnv, Process: process,
		Bundle: r.Bundle, Group: r.Group, RaiseOOMScore: !r.MainOnly,
	}
	if slices.Contains(r.Runtime, noCgroupsFlag) {
		plan.Enter = cgroup.Everywhere(r.Group.Name)
	}
	if r.pausesInUpdates() {
		plan.Flags = []string{"--ignore-paused"} // the exec then waits
	}
	return plan, nil
}

// pausesInUpdates is true of runc with systemd on cgroup v1, which freezes a container while it sets its limits.
func (r Running) pausesInUpdates() bool {
	return filepath.Base(r.Runtime[0]) == "runc" && slices.Contains(r.Runtime, systemdFlag) && cgroup.Mounted("freezer")
}

// describeProcess describes a process like the container's main one, in JSON.
func (r Running) describeProcess(launch runtime.Launch, terminal bool, size runtime.TerminalSize) ([]byte, error) {
	var spec struct{ Process specs.Process }
	text, err := os.ReadFile(filepath.Join(r.Bundle, specFile))
	if err == nil {
		err = json.Unmarshal(text, &spec)
	}
	if err != nil {
		return nil, runtime.Refuse("cannot read the container's spec: %w", err)
	}
	spec.Process.Args = oci.Command(launch)
	spec.Process.Terminal = terminal
	if terminal {
		spec.Process.ConsoleSize = &specs.Box{Width: uint(size.Width), Height: uint(size.Height)}
		spec.Process.Env = append([]string{"TERM=xterm"}, spec.Process.Env...)
	}
	spec.Process.Env = runtime.LastOfEach(append(spec.Process.Env, launch.Env...))
	return json.Marshal(spec.Process)
}

// EndOrphanedExecs kills the execs that a daemon of version 1 left running past their deadline.
// Those had no helper, but a folder in the bundle whose name says that they have a deadline.
func (r Running) EndOrphanedExecs() {
	entries, _ := os.ReadDir(r.Bundle)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "exec-timed-") {
			continue
		}
		dir := filepath.Join(r.Bundle, entry.Name())
		if pid, err := launchapi.ReadPID(filepath.Join(dir, launchapi.PIDFile)); err == nil {
			if err := r.Group.KillExec(cgroup.Exec{Leader: pid}); err != nil {
				slog.Warn("cannot kill an exec", "unit", r.ID, "error", err)
			}
		}
		_ = os.RemoveAll(dir)
	}
}
