//go:build windows

package containers

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"time"

	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
)

// shimTimeout bounds a call of a shim. The shim itself gives a container 30 s to go down.
const shimTimeout = 40 * time.Second

var errNoShim = runtime.Refuse("the container was started by an earlier release, or its files are damaged; restart it")

// List names each unit that has files or a compute system, with true if that runs.
func (m Manager) List() map[runtime.ID]bool {
	found := map[runtime.ID]bool{}
	for _, dir := range []string{m.Dir, m.networksDir()} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if id := runtime.ID(entry.Name()); id.Valid() {
				found[id] = false
			}
		}
	}
	for id := range m.systems() {
		found[id] = true
	}
	return found
}

// systems has the names of each unit's running compute systems. A shim gives its own name as
// the owner, whoever has started it, so such a system is ours if its unit has a directory.
func (m Manager) systems() map[runtime.ID][]string {
	if m.Service.Check() != nil {
		return nil
	}
	all, err := m.Service.List()
	if err != nil {
		slog.Warn("cannot list the containers of HCS", "error", err) // That must not keep other tasks from being found.
	}
	ours := map[runtime.ID][]string{}
	for _, system := range all {
		id := runtime.ID(strings.TrimSuffix(strings.TrimPrefix(system.ID, string(m.Instance)+"-"), "@vm"))
		if system.Stopped || !id.Valid() {
			continue
		}
		if _, err := os.Stat(m.dir(id)); err == nil || system.Owner == string(m.Instance) {
			ours[id] = append(ours[id], system.ID)
		}
	}
	return ours
}

func (m Manager) dial(ctx context.Context, id runtime.ID) (*shimapi.Client, stack, error) {
	s, _ := readStack(m.dir(id))
	if !s.Ready {
		return nil, s, errNoShim
	}
	shim, err := s.Shim.Dial(ctx)
	return shim, s, err
}

// withShim keeps no connection between calls.
func (m Manager) withShim(ctx context.Context, id runtime.ID, use func(context.Context, *shimapi.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, shimTimeout)
	defer cancel()
	shim, _, err := m.dial(ctx, id)
	if err != nil {
		return err
	}
	defer shim.Close()
	return use(ctx, shim)
}

// Signal sends a console event to a container's main process.
func (m Manager) Signal(ctx context.Context, id runtime.ID, signal shimapi.Signal) error {
	return m.withShim(ctx, id, func(ctx context.Context, shim *shimapi.Client) error {
		return shim.Signal(ctx, shimapi.Main, signal, false)
	})
}

// Shutdown tells a container that the system is going down. It may then take as long as it likes.
func (m Manager) Shutdown(ctx context.Context, id runtime.ID) error {
	if err := m.Signal(ctx, id, shimapi.Shutdown); !errors.Is(err, errNoShim) {
		return err
	}
	var err error
	for _, system := range m.systems()[id] {
		err = errors.Join(err, m.Service.Shutdown(system))
	}
	return err
}

// Terminate returns when a unit has no container that runs. It asks HCS only if the shim cannot do it.
func (m Manager) Terminate(ctx context.Context, id runtime.ID) error {
	if m.withShim(ctx, id, func(ctx context.Context, shim *shimapi.Client) error { return shim.Kill(ctx, shimapi.Main) }) == nil {
		return nil
	}
	var err error
	for _, system := range m.systems()[id] {
		err = errors.Join(err, m.Service.Terminate(ctx, system))
	}
	return err
}

// Has reports whether a unit has a container's files.
func (m Manager) Has(id runtime.ID) bool {
	_, err := os.Stat(m.dir(id))
	return err == nil
}

// Update leaves the shim alone if nothing of its own has changed, as after a change of the disk limit.
func (m Manager) Update(ctx context.Context, id runtime.ID, limits runtime.Limits) error {
	s, _ := readStack(m.dir(id))
	next := resourcesOf(limits)
	switch {
	case !s.Ready:
		return errNoShim
	case limits.Processes > 0:
		return Missing("a process limit in a container")
	case reflect.DeepEqual(s.Resources, next):
		return nil
	case next.Memory == nil && s.Resources.Memory != nil, next.CPU == nil && s.Resources.CPU != nil:
		return Missing("lifting a running container's limit")
	}
	if err := m.withShim(ctx, id, func(ctx context.Context, shim *shimapi.Client) error { return shim.Update(ctx, next) }); err != nil {
		return err
	}
	s.Resources = next
	return s.write(m.dir(id))
}

// Stats measures a running container.
func (m Manager) Stats(ctx context.Context, id runtime.ID) (stats runtime.Stats, err error) {
	err = m.withShim(ctx, id, func(ctx context.Context, shim *shimapi.Client) (err error) {
		stats, err = shim.Stats(ctx)
		return err
	})
	return stats, err
}
