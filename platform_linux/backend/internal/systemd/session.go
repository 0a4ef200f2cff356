//go:build linux

package systemd

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
)

func (d *Driver) sessionScopePrefix() string { return d.stem + "-session-" }

func (d *Driver) isSessionScope(name string) bool {
	return strings.HasPrefix(name, d.sessionScopePrefix())
}

// PlaceSession implements driver.Driver. systemd removes the scope when the helper exits.
func (d *Driver) PlaceSession(ctx context.Context, pid int) error {
	defer d.stopEmptySessionScopes(ctx)
	return d.bus.start(ctx, pid,
		unit{Name: d.sessionScopePrefix() + strconv.Itoa(pid) + ".scope", Properties: standing("tasklet's helper of an exec, or of a task's input")},
		unit{Name: d.stem + sliceSuffix, Properties: standing("tasklet's tasks")})
}

// stopEmptySessionScopes is for a helper that exited as its scope was made, because
// its daemon died then: systemd would keep that scope for good.
func (d *Driver) stopEmptySessionScopes(ctx context.Context) {
	children, _ := cgroup.Children(d.root.Home)
	for _, child := range children {
		pid, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(child, d.sessionScopePrefix()), ".scope"))
		if err != nil {
			continue
		}
		if _, err := proc.ReadStat(pid); !errors.Is(err, proc.ErrGone) {
			continue
		}
		if err := d.bus.stop(ctx, child); err != nil {
			slog.Warn("cannot remove a former session's scope", "error", err)
		}
	}
}
