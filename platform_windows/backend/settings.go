//go:build windows

package backend

import (
	"slices"

	"tasklet/platform_windows/backend/containers"
	"tasklet/runtime"
)

// checkSettings refuses by name each setting of a task that only Linux has.
func checkSettings(launch runtime.Launch) error {
	settings := launch.Settings
	c := launch.Container
	switch {
	case len(settings.Rlimits) > 0:
		return containers.Missing("ulimits")
	case settings.SurviveOOM:
		return containers.Missing("the OOM policy continue")
	case settings.StopSignal != "":
		return containers.Missing("stop signals")
	case len(settings.AddCapabilities)+len(settings.DropCapabilities) > 0:
		return containers.Missing("capabilities")
	case c == nil:
		return nil
	// An unprivileged task drops some unasked, and has none to drop here.
	case len(c.Security.AddCapabilities) > 0 || len(c.Security.DropCapabilities) > 0 && !launch.Unprivileged:
		return containers.Missing("capabilities")
	case c.Security.Privileged:
		return containers.Missing("privileged containers")
	case c.Security.ReadOnlyRoot:
		return containers.Missing("a read-only root")
	case len(c.Tmpfs) > 0:
		return containers.Missing("tmpfs mounts and a shm size")
	case slices.ContainsFunc(c.Mounts, func(m runtime.Mount) bool { return m.InSandbox }):
		return containers.Missing("a sandbox path as a volume")
	case c.Init:
		return containers.Missing("an init")
	}
	return nil
}
