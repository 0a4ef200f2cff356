package fake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/runtime/volumes"
)

// Start implements runtime.Runtime.
func (r *Runtime) Start(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	return r.call(ctx, Start, id, func() error { return r.host.start(ctx, id, launch) })
}

func (h *Host) start(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	u, err := h.unstarted(id)
	if u == nil {
		return err
	}
	script, err := plan(ctx, launch)
	if err != nil && ctx.Err() != nil {
		return err
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case u.Phase() != runtime.Created: // Another Start, or a Stop, came first.
	case err != nil:
		h.finish(u, runtime.Outcome{NotStarted: err.Error()})
	default:
		h.run(u, launch, script)
	}
	return nil
}

// unstarted returns neither a unit nor an error if there is nothing left to start.
func (h *Host) unstarted(id runtime.ID) (*unit, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch u := h.units[id]; {
	case u == nil:
		return nil, runtime.ErrNotFound
	case !u.Kind.HasWorkload():
		return nil, fmt.Errorf("unit %s is not of a kind that runs", id)
	case u.Phase() != runtime.Created:
		return nil, nil
	default:
		return u, nil
	}
}

// plan goes through the stages of a launch, and returns what is to be run.
func plan(ctx context.Context, launch runtime.Launch) (script []string, err error) {
	if launch.Container == nil && !slices.Contains([]string{"", "root", "nobody"}, launch.User) { // An image has users of its own.
		return nil, fmt.Errorf("there is no user %q", launch.User)
	}
	if launch.Sandbox != "" {
		launch.Enter(runtime.StageSandbox)
		if err := makeSandbox(launch); err != nil {
			return nil, err
		}
	}
	if launch.Fill != nil {
		launch.Enter(runtime.StageFetch)
		if err := launch.Fill(ctx, account{}); err != nil {
			return nil, err
		}
	}
	if err := volumes.Link(ctx, launch); err != nil {
		return nil, err
	}
	launch.Enter(runtime.StageWorkload)
	launch.Enter(runtime.StageProcess)
	return scriptOf(launch)
}

func makeSandbox(launch runtime.Launch) error {
	if err := errors.Join(os.MkdirAll(launch.Sandbox, 0o755), os.MkdirAll(logs.Folder(launch.Sandbox), 0o755)); err != nil {
		return err
	}
	if err := logs.Show(launch.Sandbox, launch.Console != nil && launch.Console.Rotation.FileBytes > 0); err != nil {
		return err
	}
	if launch.Group == nil {
		return nil
	}
	for _, volume := range launch.Group.Volumes {
		source := launch.Group.Source(volume)
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		if err := os.Symlink(source, filepath.Join(launch.Sandbox, volume.Name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// run needs h.mu.
func (h *Host) run(u *unit, launch runtime.Launch, script []string) {
	if group := launch.Group; group != nil {
		// A group has no record, so a listing shows it as incomplete.
		if h.units[group.ID] == nil {
			shared := h.add(runtime.Unit{Definition: runtime.Definition{ID: group.ID}, Incomplete: true})
			shared.Addresses = h.newAddresses(group.Pod)
		}
		u.Addresses = h.units[group.ID].Addresses
	} else if container := launch.Container; container != nil && container.Pod == "" {
		u.Addresses = h.newAddresses(container.OwnPod)
	}
	u.launch = launch
	u.console = newConsole(launch)
	u.main = h.spawn(u, nil, script, u.console.environment(launch.Env))
	u.PID = u.main.pid
	u.StartedAt = time.Now()
	u.Claimed = true
	h.runs = append(h.runs, launch)
	h.limitTime(u)
}

// account is the owner of every sandbox: the user of the test.
type account struct{}

func (account) Name() string                       { return "fake" }
func (account) Open(path string) (*os.File, error) { return os.Open(path) }
func (account) Own(*os.Root, string) error         { return nil }
