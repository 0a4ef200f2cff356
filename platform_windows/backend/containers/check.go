//go:build windows

package containers

import (
	"reflect"
	"slices"

	"tasklet/runtime"
)

// The runtime handlers have the names of containerd's, so a RuntimeClass works with both.
const (
	processHandler = "runhcs-wcow-process"
	hyperVHandler  = "runhcs-wcow-hypervisor"
)

// Handlers begins with the default one, which isolates processes.
func Handlers() []string { return []string{"", processHandler, hyperVHandler} }

// Missing refuses a feature by name.
func Missing(feature string) error { return runtime.Refuse("%s: not supported on Windows", feature) }

// CheckHandler refuses a name that is not among Handlers.
func CheckHandler(name string) error {
	if !slices.Contains(Handlers(), name) {
		return runtime.Refuse("Windows has no runtime handler %.80q; use %s or %s", name, processHandler, hyperVHandler)
	}
	return nil
}

func checkLaunch(launch runtime.Launch) error {
	c := launch.Container
	// What is left after the defaults, which mean nothing here, is Linux's.
	security := c.Security
	security.UsualMasks = false
	if launch.Unprivileged {
		security.DropCapabilities = nil
	}
	for _, profile := range []*runtime.Profile{&security.Seccomp, &security.AppArmor} {
		if profile.Kind == runtime.DefaultIfAny {
			*profile = runtime.Profile{}
		}
	}
	switch {
	case !reflect.ValueOf(security).IsZero():
		return Missing("a Linux security context")
	case c.HostPIDs:
		return Missing("shared PID namespaces")
	case c.StopSignal != "":
		return Missing("stop signals")
	case launch.Limits.Processes > 0:
		return Missing("a process limit in a container")
	case slices.ContainsFunc(c.Mounts, func(m runtime.Mount) bool {
		return m.Image != "" || m.RecursiveReadOnly || m.NoLinks || m.Propagation != runtime.Private || len(m.Options) > 0
	}):
		return Missing("image volumes, mount options and mount propagation")
	}
	return CheckHandler(c.Handler)
}
