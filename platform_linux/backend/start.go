//go:build linux

package backend

import (
	"context"
	"encoding/json"
	"os"
	"sync"

	"tasklet/platform_linux/backend/internal/containers"
	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/backend/internal/pod"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/keeperlink"
	"tasklet/runtime/record"
)

// Start implements runtime.Runtime.
func (b *Backend) Start(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	err := b.Core.Start(ctx, id, launch)
	if err == nil && launch.Container != nil {
		b.containers.Started(id)
	}
	return err
}

// Plan is the daemon's part of a launch. It makes everything that the process
// will need, and returns the plan that the keeper passes on to a launcher. Each
// step is safe to repeat, since a daemon that dies here is followed by one that begins again.
func (h host) Plan(ctx context.Context, to *keeperlink.Peer, rec record.Record, launch runtime.Launch) (encoded json.RawMessage, reserved int, err error) {
	launch.Limits = h.withDefaults(launch.Limits)
	if launch.Console == nil && launch.Sandbox != "" { // All output passes through the keeper.
		launch.Console = &runtime.Console{Sandbox: launch.Sandbox}
	}
	req := driver.Request{
		ID:        rec.ID,
		Workload:  rec.Workload,
		Launch:    launch,
		KeeperPID: to.PID,
		LauncherPID: func(ctx context.Context) (pid int, err error) {
			reserved, err = to.Reserve(ctx, rec.ID)
			return reserved, err
		},
	}
	plan := launchapi.Plan{
		Workload: rec.Workload,
		Dir:      launch.Sandbox,
		Stdout:   os.DevNull,
		Stderr:   os.DevNull,
		OOMScore: h.oomScore(launch.Limits, 0),
		Grace:    launch.Grace,
		MaxTime:  launch.MaxTime,

		SurviveOOM: launch.Settings.SurviveOOM,
	}

	if launch.Group != nil {
		if err := makeVolumes(*launch.Group); err != nil {
			return nil, 0, err
		}
	}

	// Either way this makes the network, the sandbox and the workload.
	if launch.Container != nil {
		plan, err = h.planContainer(ctx, rec.ID, req, plan)
	} else {
		plan, err = h.planProcess(ctx, rec.ID, req, plan)
	}
	if err != nil {
		return nil, reserved, err
	}

	process := record.Process{Container: plan.Container, Console: plan.Console}
	h.handles.holdFIFOs(rec.ID, process.Streams())

	if encoded, err = json.Marshal(plan); err != nil {
		return nil, reserved, err
	}
	if h.mirror != nil {
		// Without cgroups there are no pins, and the keeper may die and the task end before
		// we hear of its start. The launcher becomes the task, so its handle has the status.
		if _, err := req.LauncherPID(ctx); err != nil {
			return nil, 0, err
		}
		h.handles.holdLauncher(rec.ID, reserved)
	}
	return encoded, reserved, nil
}

// planProcess completes the plan of a task without an image, and makes what that needs.
func (b *Backend) planProcess(ctx context.Context, id runtime.ID, req driver.Request, plan launchapi.Plan) (_ launchapi.Plan, err error) {
	launch := req.Launch
	if err := b.planCommand(&plan, launch, launch.Console != nil && launch.Console.Terminal); err != nil {
		return plan, err
	}
	if err := planSettings(&plan, launch, req.KeeperPID); err != nil {
		return plan, err
	}
	if config := launch.Console; config != nil {
		dir := b.containers.ConsoleDir(id)
		containers.UseConsole(&plan, dir, *config)
		plan.Console = (&record.Console{Console: *config, Dir: dir})
		plan.Terminal = config.Terminal
		if config.Terminal {
			link := consoleapi.Terminal.Path(dir)
			plan.Stdin = link
			plan.Stdout = link
			plan.Stderr = link
		}
	}
	if plan.Network != "" {
		launch.Enter(runtime.StageNetwork)
		if plan.Addresses, err = b.containers.OpenShared(ctx, *launch.Group); err != nil {
			return plan, err
		}
	}
	// The workload is made beside the files, unless those may take long: under systemd a launcher waits in it.
	makeWorkload := sync.OnceValues(func() (launchapi.Entry, error) { return b.driver.Make(ctx, req) })
	if launch.Fill == nil && len(plan.Binds) == 0 {
		var aside sync.WaitGroup
		defer aside.Wait()
		aside.Go(func() { _, _ = makeWorkload() })
	}
	if err := setUpSandbox(ctx, launch, plan.User); err != nil {
		return plan, err
	}
	if err := b.setUpVolumes(ctx, launch, plan.User, ""); err != nil {
		return plan, err
	}
	if err := b.nameDynamicUser(&plan, id, launch); err != nil {
		return plan, err
	}
	launch.Enter(runtime.StageWorkload)
	plan.Entry, err = makeWorkload()
	if len(launch.Settings.Rlimits) > 0 {
		// They hold for the whole launcher, which could not serve again, and might not even live to report a fork.
		plan.Entry = plan.Entry.WithoutFork()
	}
	return plan, err
}

// planCommand fills in what a unit's main process and its execs have alike.
func (b *Backend) planCommand(plan *launchapi.Plan, launch runtime.Launch, terminal bool) error {
	plan.Program = launch.Program
	plan.Argv = launch.Argv
	if launch.Shell != "" {
		plan.Program = "/bin/sh"
		plan.Argv = []string{"sh", "-c", launch.Shell}
	}
	if group := launch.Group; group != nil && !group.Pod.HostNetwork {
		plan.Network = b.containers.Pod(group.ID).Pin(pod.Network)
	}
	plan.Binds = volumeBinds(launch)
	home, err := b.planUser(plan, launch)
	if err != nil {
		return err
	}
	plan.Env = []string{"PATH=" + launchapi.DefaultPath, "HOME=" + home}
	if terminal {
		plan.Env = append(plan.Env, "TERM=xterm")
	}
	plan.Env = runtime.LastOfEach(append(plan.Env, launch.Env...))
	return nil
}
