//go:build linux

package backend

import (
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/capability"
	"github.com/moby/sys/signal"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// planSettings fills in the settings of a process without an image. For an exec, keeperPID is 0.
func planSettings(plan *launchapi.Plan, launch runtime.Launch, keeperPID int) error {
	settings := launch.Settings
	limits, err := rlimitsOf(launch, keeperPID)
	if err != nil {
		return err
	}
	plan.Rlimits = rlimitsForLauncher(limits)
	plan.WorkDir = settings.WorkDir
	if settings.StopSignal != "" {
		code, err := signal.ParseSignal(settings.StopSignal)
		if err != nil {
			return runtime.Refuse("the stop signal: %w", err)
		}
		plan.StopSignal = int(code)
	}
	return planCapabilities(plan, settings)
}

// planCapabilities does as systemd does with AmbientCapabilities and CapabilityBoundingSet.
// A process starts from all that its user has: for root every capability, and otherwise none.
func planCapabilities(plan *launchapi.Plan, settings runtime.ProcessSettings) error {
	if len(settings.AddCapabilities)+len(settings.DropCapabilities) == 0 {
		return nil
	}
	if os.Geteuid() != 0 {
		return runtime.Refuse("capabilities can be added and dropped only if taskletd runs as root; leave them out")
	}
	held := oci.ThisHost().Capabilities
	sets, err := oci.Capabilities(runtime.Security{
		AddCapabilities:     []string{"ALL"},
		AmbientCapabilities: settings.AddCapabilities,
		DropCapabilities:    settings.DropCapabilities,
	}, held)
	if err != nil {
		return err
	}
	for _, c := range capability.ListKnown() {
		name := "CAP_" + strings.ToUpper(c.String())
		if slices.Contains(sets.Ambient, name) {
			plan.AmbientCapabilities = append(plan.AmbientCapabilities, uintptr(c))
		} else if held[name] && !slices.Contains(sets.Bounding, name) {
			plan.DropCapabilities = append(plan.DropCapabilities, uintptr(c))
		}
	}
	return nil
}
