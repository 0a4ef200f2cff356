//go:build windows

package backend

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/hcs"
	"tasklet/platform_windows/process"
	"tasklet/platform_windows/watcher"
	"tasklet/runtime"
	"tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

func (h host) Plan(ctx context.Context, _ *keeper.Peer, rec record.Record, launch runtime.Launch) (json.RawMessage, int, error) {
	plan, err := h.plan(ctx, rec.ID, launch)
	if err != nil {
		return nil, 0, err
	}
	encoded, err := json.Marshal(plan)
	return encoded, 0, err
}

func (b *Backend) plan(ctx context.Context, id runtime.ID, launch runtime.Launch) (plan watcher.Plan, err error) {
	if launch.Group != nil {
		if err := hcs.CheckPod(launch.Group.Pod); err != nil {
			return plan, err
		}
	}
	if launch.Container != nil {
		return b.planContainer(ctx, id, launch)
	} else if launch.User != "" {
		return plan, fmt.Errorf("cannot run as the user %q: on Windows a task without an image runs as the daemon's user; leave the user out", launch.User)
	}
	if err := furnish(ctx, launch); err != nil {
		return plan, err
	}
	plan.Stdout, plan.Stderr = filepath.Join(launch.Sandbox, runtime.Stdout), filepath.Join(launch.Sandbox, runtime.Stderr)
	if launch.Console != nil {
		plan.Console = &record.Console{Console: *launch.Console}
	}
	launch.Enter(runtime.StageWorkload)
	plan.Limits = b.enforceable(launch.Limits)
	plan.Command, err = process.CommandOf(launch)
	return plan, err
}

func (b *Backend) planContainer(ctx context.Context, id runtime.ID, launch runtime.Launch) (plan watcher.Plan, err error) {
	orders := hcs.Orders{
		Instance: b.instance, Unit: id, System: b.workshop.System(id), Env: launch.Env,
		Console: *cmp.Or(launch.Console, &runtime.Console{Sandbox: launch.Sandbox}), MemoryLimitBytes: uint64(launch.Limits.MemoryLimitBytes),
	}
	env, err := process.SystemEnvironment()
	if err == nil && orders.Console.Log != "" {
		err = os.MkdirAll(filepath.Dir(orders.Console.Log), 0o755)
	}
	if err == nil {
		err = b.workshop.Prepare(ctx, id, launch)
	}
	if err == nil {
		err = furnish(ctx, launch)
	}
	if err == nil {
		launch.Enter(runtime.StageWorkload)
		orders.Process, err = b.workshop.Boot(ctx, id, launch)
	}
	if err != nil {
		return plan, err
	}
	plan.Command = process.Command{Program: b.supervisor, Line: windows.ComposeCommandLine([]string{b.supervisor, hcs.SupervisorRole}), Env: env.Entries(), Dir: env.Get("SYSTEMROOT")}
	plan.Container = &record.Container{Console: launch.Console}
	plan.Supervised, err = json.Marshal(orders)
	return plan, err
}
