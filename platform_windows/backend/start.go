//go:build windows

package backend

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/backend/containers"
	"tasklet/platform_windows/kernel/account"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/keeperlink"
	"tasklet/runtime/record"
)

func (h host) Plan(ctx context.Context, _ *keeperlink.Peer, rec record.Record, launch runtime.Launch) (json.RawMessage, int, error) {
	plan, err := h.plan(ctx, rec.ID, launch)
	if err != nil {
		return nil, 0, err
	}
	plan.MaxTime = launch.MaxTime
	encoded, err := json.Marshal(plan)
	return encoded, 0, err
}

func (b *Backend) plan(ctx context.Context, id runtime.ID, launch runtime.Launch) (plan launchapi.Plan, err error) {
	if err := checkSettings(launch); err != nil {
		return plan, err
	}
	if launch.Group != nil && !launch.Group.Pod.HostNetwork {
		return plan, runtime.Refuse("a group cannot have a network of its own on Windows; use the host's network")
	}
	if launch.Container != nil {
		return b.planContainer(ctx, id, launch)
	}
	user, err := account.Parse(launch.User, launch.Unprivileged)
	if err != nil {
		return plan, err
	}
	if err := setUpSandbox(ctx, launch, func(dir string) error { return grant(dir, user) }); err != nil {
		return plan, err
	}
	plan.Stdout = filepath.Join(launch.Sandbox, runtime.Stdout)
	plan.Stderr = filepath.Join(launch.Sandbox, runtime.Stderr)
	if launch.Console != nil {
		plan.Console = &record.Console{Console: *launch.Console}
	}
	launch.Enter(runtime.StageWorkload)
	plan.Limits = b.enforceable(launch.Limits)
	plan.Command, err = process.CommandOf(launch)
	plan.Account = user
	return plan, err
}

func grant(dir string, to account.Account) error {
	if to == account.Daemon {
		return nil
	}
	user, err := to.SID()
	if err != nil {
		return err
	}
	return account.Grant(dir, user)
}

func (b *Backend) planContainer(ctx context.Context, id runtime.ID, launch runtime.Launch) (plan launchapi.Plan, err error) {
	if err := b.containers.Prepare(ctx, id, launch); err != nil {
		return plan, err
	} else if b.noSupervisor != nil {
		return plan, b.noSupervisor
	}
	if launch.Console != nil && launch.Console.Log != "" {
		if err := os.MkdirAll(filepath.Dir(launch.Console.Log), 0o755); err != nil {
			return plan, err
		}
	}
	if err := setUpSandbox(ctx, launch, containers.Share); err != nil {
		return plan, err
	}
	config, addresses, err := b.containers.Plan(ctx, id, launch)
	if err != nil {
		return plan, err
	}
	env, err := process.SystemEnvironment()
	if err != nil {
		return plan, err
	}
	plan.Command = process.Command{
		Program: b.supervisor, Line: windows.ComposeCommandLine([]string{b.supervisor, launchapi.HCSSupervisorRole}), Env: env.Entries(), Dir: env.Get("SYSTEMROOT"),
	}
	plan.Container = &record.Container{Console: launch.Console, Addresses: addresses}
	plan.Supervised, err = json.Marshal(config)
	return plan, err
}
