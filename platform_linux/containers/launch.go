//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"tasklet/platform_linux/console"
	"tasklet/platform_linux/driver"
	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/oci"
	"tasklet/platform_linux/pod"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/record"
)

const systemdFlag = "--systemd-cgroup"

var runtimeEnv = []string{"PATH=" + launcher.DefaultPath}

var warnOfOOMScore = sync.OnceFunc(func() {
	slog.Warn("without CAP_SYS_RESOURCE, no container gets a lower OOM score than the daemon's")
})

// Plan finishes a bundle's spec, and turns plan, which has the workload, the OOM
// score and any output files, into one that runs the OCI runtime.
func (s *Workshop) Plan(id runtime.ID, bundle Bundle, launch runtime.Launch, place driver.Enclosure, plan launcher.Plan) (launcher.Plan, error) {
	c, host, dir, spec := launch.Container, oci.ThisHost(), s.Bundle(id), bundle.Spec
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
	spec.Linux.Resources, spec.Linux.CgroupsPath, spec.Process.OOMScoreAdj = &resources, place.CgroupsPath, &plan.OOMScore

	launched := &record.Container{
		Bundle:  dir,
		Runtime: []string{bundle.Program, "--root", filepath.Join(s.stateRoot(), filepath.Base(bundle.Program))},
		Leaf:    place.Leaf, StopSignal: bundle.SignalCode, MainOnly: c.MainOnly, Console: launch.Console, Addresses: bundle.Addresses,
	}
	if place.Systemd {
		launched.Runtime = append(launched.Runtime, systemdFlag)
		// Or else a scope that fails stays loaded for good, and its slices with it.
		spec.Annotations = map[string]string{"org.systemd.property.CollectMode": "'inactive-or-failed'"}
	}
	// One call, since "create" and then "start" take twice as long.
	plan.Argv = commandLine(*launched, dir, "run", "--detach", "--bundle", dir, "--pid-file", filepath.Join(dir, launcher.PIDFile))
	plan.Container, plan.Dir, plan.Env = launched, dir, runtimeEnv
	if launch.Console != nil {
		UseConsole(&plan, dir, *launch.Console)
		if launch.Console.Terminal {
			plan.Argv = append(plan.Argv, "--console-socket", console.Terminal.Path(dir))
		}
		if launch.Console.Log != "" {
			err = os.MkdirAll(filepath.Dir(launch.Console.Log), 0o755)
		}
	}
	plan.Argv = append(plan.Argv, string(id))
	defer crashpoint.Around(crashpoint.WriteFile, specFile)()
	text, encodeErr := json.Marshal(spec)
	return plan, cmp.Or(err, encodeErr, os.WriteFile(filepath.Join(dir, specFile), text, 0o600))
}

// UseConsole has a plan's streams be the FIFOs in dir, if the console has any.
func UseConsole(plan *launcher.Plan, dir string, config runtime.Console) {
	paths := map[console.Stream]*string{console.Stdin: &plan.Stdin, console.Stdout: &plan.Stdout, console.Stderr: &plan.Stderr}
	plan.Stdout, plan.Stderr = os.DevNull, os.DevNull
	for _, stream := range console.FIFOs(config) {
		*paths[stream] = stream.Path(dir)
	}
}

// JoinPIDs pins, for the container id, the PID namespace of a process. The
// caller must check afterwards that the PID was still that process's.
func (s *Workshop) JoinPIDs(id runtime.ID, pid int) error {
	return pod.Bind("/proc/"+strconv.Itoa(pid)+"/ns/pid", filepath.Join(s.Bundle(id), pidNamespace))
}

// commandLine has the runtime keep its log in dir.
func commandLine(c record.Container, dir string, args ...string) []string {
	return slices.Concat(c.Runtime, []string{"--log", filepath.Join(dir, launcher.RuntimeLog), "--log-format", "json"}, args)
}

// Update sets the limits of a running container's own cgroup.
func Update(ctx context.Context, id runtime.ID, c record.Container, limits runtime.Limits) error {
	resources, err := oci.Resources(limits, oci.ThisHost())
	if err != nil {
		return err
	}
	text, err := json.Marshal(resources)
	return cmp.Or(err, call(ctx, c, text, "update", "--resources", "/dev/stdin", string(id)))
}

func call(ctx context.Context, c record.Container, input []byte, args ...string) error {
	command := exec.CommandContext(ctx, c.Runtime[0], slices.Concat(c.Runtime[1:], args)...)
	command.Env, command.Stdin, command.WaitDelay = runtimeEnv, bytes.NewReader(input), time.Second
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %.1000s", filepath.Base(c.Runtime[0]), args[0], err, bytes.TrimSpace(output))
	}
	return nil
}
