//go:build linux

package backend

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/moby/sys/user"

	"tasklet/platform_linux/console"
	"tasklet/platform_linux/containers"
	"tasklet/platform_linux/driver"
	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/pod"
	"tasklet/runtime"
	"tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// Start implements runtime.Runtime.
func (b *Backend) Start(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	err := b.Core.Start(ctx, id, launch)
	if err == nil && launch.Container != nil {
		b.workshop.Started(id)
	}
	return err
}

func (h host) Plan(ctx context.Context, to *keeper.Peer, rec record.Record, launch runtime.Launch) (encoded json.RawMessage, reserved int, err error) {
	encoded, err = h.prepare(ctx, rec.ID, driver.Request{
		Workload:  rec.Workload,
		Launch:    launch,
		KeeperPID: to.PID,
		LauncherPID: func(ctx context.Context) (pid int, err error) {
			reserved, err = to.Reserve(ctx, rec.ID)
			return reserved, err
		},
	})
	if err == nil && h.mirror != nil {
		// The keeper's claim dies with it, and the next one must not launch again.
		_ = record.Book{Store: h.mirror}.SetProcess(rec.ID, record.Process{})
	}
	return encoded, reserved, err
}

// prepare makes the sandbox and the workload, and returns the launcher's plan.
func (b *Backend) prepare(ctx context.Context, id runtime.ID, req driver.Request) (encoded json.RawMessage, err error) {
	launch := req.Launch
	plan := launcher.Plan{
		Workload: req.Workload,
		Dir:      launch.Sandbox,
		Stdout:   filepath.Join(launch.Sandbox, runtime.Stdout),
		Stderr:   filepath.Join(launch.Sandbox, runtime.Stderr),
		OOMScore: oomScore(launch.Limits, b.info.MemoryBytes),
	}
	if launch.Group != nil {
		if err := makeVolumes(*launch.Group); err != nil {
			return nil, err
		}
	}
	if launch.Container != nil {
		plan, err = b.planContainer(ctx, id, req, plan)
	} else {
		plan, err = b.planProcess(ctx, id, req, plan)
	}
	if err != nil {
		return nil, err
	}
	b.handles.holdFIFOs(id, (&record.Process{Container: plan.Container, Console: plan.Console}).Streams())
	return json.Marshal(plan)
}

func (b *Backend) planProcess(ctx context.Context, id runtime.ID, req driver.Request, plan launcher.Plan) (_ launcher.Plan, err error) {
	launch := req.Launch
	if err := b.planCommand(&plan, launch, launch.Console != nil && launch.Console.Terminal); err != nil {
		return plan, err
	}
	if config := launch.Console; config != nil {
		dir := b.workshop.ConsoleDir(id)
		containers.UseConsole(&plan, dir, *config)
		if plan.Console, plan.Terminal = (&record.Console{Console: *config, Dir: dir}), config.Terminal; config.Terminal {
			link := console.Terminal.Path(dir)
			plan.Stdin, plan.Stdout, plan.Stderr = link, link, link
		}
	}
	if plan.Network != "" {
		launch.Enter(runtime.StageNetwork)
		if plan.Addresses, err = b.workshop.OpenShared(ctx, *launch.Group); err != nil {
			return plan, err
		}
	}
	if err := furnish(ctx, launch, plan.User); err != nil {
		return plan, err
	}
	launch.Enter(runtime.StageWorkload)
	plan.Entry, err = b.driver.Make(ctx, req)
	return plan, err
}

// planCommand fills in what a unit's main process and those that visit it have alike.
func (b *Backend) planCommand(plan *launcher.Plan, launch runtime.Launch, terminal bool) error {
	plan.Program, plan.Argv = launch.Program, launch.Argv
	if launch.Shell != "" {
		plan.Program, plan.Argv = "/bin/sh", []string{"sh", "-c", launch.Shell}
	}
	if group := launch.Group; group != nil && !group.Pod.HostNetwork {
		plan.Network = b.workshop.Pod(group.ID).Pin(pod.Network)
	}
	account, err := ownAccount()
	if launch.User != "" {
		account, err = lookUp(launch.User)
	}
	if err != nil {
		return err
	}
	if launch.User != "" && os.Geteuid() == 0 {
		plan.User = &launcher.User{UID: account.Uid, GID: account.Gid, Groups: account.Sgids}
	} else if account.Uid != os.Geteuid() {
		return fmt.Errorf("cannot run as the user %q: taskletd is not running as root", launch.User)
	}
	plan.Env = []string{"PATH=" + launcher.DefaultPath, "HOME=" + account.Home}
	if terminal {
		plan.Env = append(plan.Env, "TERM=xterm")
	}
	plan.Env = runtime.LastOfEach(append(plan.Env, launch.Env...))
	return nil
}

var ownAccount = sync.OnceValues(func() (*user.ExecUser, error) { return lookUp("") })

func lookUp(name string) (*user.ExecUser, error) {
	defaults := &user.ExecUser{Uid: os.Geteuid(), Gid: os.Getegid(), Home: "/"}
	if name != "" && os.Geteuid() == 0 {
		defaults.Gid = 65534 // a number that has no account must not get root's group
	}
	account, err := user.GetExecUserPath(name, defaults, "/etc/passwd", "/etc/group")
	if err != nil {
		return nil, fmt.Errorf("unknown user %q (%w); give names from /etc/passwd and /etc/group, or UID:GID", name, err)
	}
	account.Home = cmp.Or(account.Home, "/")
	return account, nil
}

// oomScore makes a task that may use more than it asked for the host's first
// victim, the more so the less it asked for.
func oomScore(limits runtime.Limits, hostBytes uint64) int {
	if limits.MemoryRequestBytes == 0 || limits.MemoryRequestBytes == limits.MemoryLimitBytes {
		return 0
	}
	return max(1000-int(1000*float64(limits.MemoryRequestBytes)/float64(hostBytes)), 0)
}
