//go:build linux

package containers

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"tasklet/platform_linux/backend/internal/cgroupfs"
	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/pod"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/capped"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/record"
)

const (
	systemdFlag = "--systemd-cgroup"
	// noCgroupsFlag is crun's, for a container whose cgroups are ours to make, enter and change.
	noCgroupsFlag = "--cgroup-manager=disabled"
)

var runtimeEnv = []string{"PATH=" + launchapi.DefaultPath}

var warnOfOOMScore = sync.OnceFunc(func() {
	slog.Warn("without CAP_SYS_RESOURCE, no container gets a lower OOM score than the daemon's")
})

// Plan finishes a bundle's spec, and turns plan, which has the workload, the OOM
// score and any output files, into one that runs the OCI runtime.
func (m *Manager) Plan(id runtime.ID, bundle Bundle, launch runtime.Launch, place driver.ContainerCgroup, plan launchapi.Plan) (launchapi.Plan, error) {
	c := launch.Container
	host := oci.ThisHost()
	dir := m.Bundle(id)
	spec := bundle.Spec
	resources, err := oci.Resources(launch.Limits, host)
	if err != nil {
		return plan, err
	}
	if c.OOMScore != nil {
		plan.OOMScore = *c.OOMScore
	}
	if plan.OOMScore < host.MinOOMScore {
		plan.OOMScore = host.MinOOMScore
		warnOfOOMScore()
	}
	resources.Devices = spec.Linux.Resources.Devices
	spec.Linux.Resources = &resources
	spec.Linux.CgroupsPath = place.CgroupsPath
	spec.Process.OOMScoreAdj = &plan.OOMScore

	launched := &record.Container{
		Bundle:  dir,
		Runtime: []string{bundle.Program, "--root", filepath.Join(m.stateRoot(), filepath.Base(bundle.Program))},
		Leaf:    place.Leaf, StopSignal: bundle.SignalCode, MainOnly: c.MainOnly, Console: launch.Console, Addresses: bundle.Addresses,
		Poststop: spec.Hooks != nil && len(spec.Hooks.Poststop) > 0,
		Init:     c.Init,
	}
	if place.Systemd {
		launched.Runtime = append(launched.Runtime, systemdFlag)
		// Or else a scope that fails stays loaded for good, and its slices with it.
		annotations := map[string]string{"org.systemd.property.CollectMode": "'inactive-or-failed'"}
		maps.Copy(annotations, spec.Annotations)
		spec.Annotations = annotations
	}
	if filepath.Base(bundle.Program) == "crun" && place.Make != nil && cgroupfs.SuitsRuntime(resources) {
		launched.Runtime = append(launched.Runtime, noCgroupsFlag)
		if plan.Entry, err = place.Make(resources); err != nil {
			return plan, err
		}
	}
	// One call, since "create" and then "start" take twice as long.
	plan.Argv = commandLine(*launched, dir, "run", "--detach", "--bundle", dir, "--pid-file", filepath.Join(dir, launchapi.PIDFile))
	plan.Container = launched
	plan.Dir = dir
	plan.Env = runtimeEnv
	if launch.Console != nil {
		UseConsole(&plan, dir, *launch.Console)
		if launch.Console.Terminal {
			// The runtime works in the bundle, whose own path can be too long for a socket's.
			plan.Argv = append(plan.Argv, "--console-socket", consoleapi.Terminal.Path("."))
		}
		if launch.Console.Log != "" {
			if err := os.MkdirAll(filepath.Dir(launch.Console.Log), 0o755); err != nil {
				return plan, err
			}
		}
	}
	plan.Argv = append(plan.Argv, string(id))
	defer crashpoint.Around(crashpoint.WriteFile, specFile)()
	text, err := json.Marshal(spec)
	if err != nil {
		return plan, err
	}
	return plan, os.WriteFile(filepath.Join(dir, specFile), text, 0o600)
}

// UseConsole has a plan's streams be the FIFOs in dir, if the console has any.
func UseConsole(plan *launchapi.Plan, dir string, config runtime.Console) {
	paths := map[consoleapi.Stream]*string{consoleapi.Stdin: &plan.Stdin, consoleapi.Stdout: &plan.Stdout, consoleapi.Stderr: &plan.Stderr}
	plan.Stdout = os.DevNull
	plan.Stderr = os.DevNull
	for _, stream := range consoleapi.FIFOs(config) {
		*paths[stream] = stream.Path(dir)
	}
}

// JoinPIDs pins, for the container id, the PID namespace of a process. The
// caller must check afterwards that the PID was still that process's.
func (m *Manager) JoinPIDs(id runtime.ID, pid int) error {
	return pod.Bind("/proc/"+strconv.Itoa(pid)+"/ns/pid", filepath.Join(m.Bundle(id), pidNamespace))
}

// commandLine has the runtime keep its log in dir.
func commandLine(c record.Container, dir string, args ...string) []string {
	return slices.Concat(c.Runtime, []string{"--log", filepath.Join(dir, launchapi.RuntimeLog), "--log-format", "json"}, args)
}

// Update sets the limits of a running container's own cgroup.
func (r Running) Update(ctx context.Context, limits runtime.Limits) error {
	resources, err := oci.Resources(limits, oci.ThisHost())
	if err != nil {
		return err
	}
	if slices.Contains(r.Runtime, noCgroupsFlag) {
		return cgroupfs.UpdateContainer(r.Group.Name, resources)
	}
	text, err := json.Marshal(resources)
	if err != nil {
		return err
	}
	update := runtimeCommand(ctx, r.Container, "update", "--resources", "/dev/stdin", string(r.ID))
	update.Stdin = bytes.NewReader(text)
	return update.run()
}

// command is a call of a container's OCI runtime.
type command struct {
	*exec.Cmd
	verb string
}

func runtimeCommand(ctx context.Context, c record.Container, args ...string) command {
	cmd := exec.CommandContext(ctx, c.Runtime[0], slices.Concat(c.Runtime[1:], args)...)
	cmd.Env = slices.Clone(runtimeEnv)
	cmd.WaitDelay = time.Second
	return command{Cmd: cmd, verb: args[0]}
}

func (c command) run() error {
	output := &capped.Buffer{Max: 4 << 10}
	c.Stdout = output
	c.Stderr = output
	if err := c.Run(); err != nil {
		return fmt.Errorf("%s %s: %w: %.1000s", filepath.Base(c.Args[0]), c.verb, err, bytes.TrimSpace(output.Bytes))
	}
	return nil
}
