//go:build linux

package oci

import (
	"cmp"
	"slices"
	"strings"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/runtime"
)

// What images expect of a container, since Docker gave them this.
var (
	usualCapabilities = strings.Fields(`CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD
		CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT`)
	usualMasked = strings.Fields(`/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug
		/proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware`)
	usualReadOnly = strings.Fields(`/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger`)
)

func setSecurity(spec *specs.Spec, in Input) (err error) {
	security := in.Launch.Container.Security
	spec.Process.NoNewPrivileges = security.NoNewPrivileges
	spec.Process.ApparmorProfile = in.AppArmor
	spec.Process.SelinuxLabel = in.Labels.Process
	spec.Linux.MountLabel = in.Labels.File
	if spec.Process.Capabilities, err = Capabilities(security, in.Host.Capabilities); err != nil || security.Privileged {
		return err
	}
	spec.Linux.MaskedPaths = security.MaskedPaths
	spec.Linux.ReadonlyPaths = security.ReadOnlyPaths
	if security.UsualMasks {
		spec.Linux.MaskedPaths = slices.Concat(usualMasked, security.MaskedPaths)
		spec.Linux.ReadonlyPaths = slices.Concat(usualReadOnly, security.ReadOnlyPaths)
	}
	// Last, for a profile allows more to a container with more capabilities.
	switch security.Seccomp.Kind {
	case runtime.DefaultProfile, runtime.DefaultIfAny:
		spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec)
	case runtime.NamedProfile:
		if spec.Linux.Seccomp, err = seccomp.LoadProfile(in.Seccomp, spec); err != nil {
			return runtime.Refuse("correct the seccomp profile %s: %w", security.Seccomp.Name, err)
		} else if spec.Linux.Seccomp == nil {
			return runtime.Refuse("the seccomp profile %s has no defaultAction", security.Seccomp.Name)
		}
	}
	return err
}

const allCapabilities = "CAP_ALL"

// Capabilities applies "ALL" before single names, and drops after adds. host
// tells, for each that exists, whether the daemon may hand it on.
func Capabilities(security runtime.Security, host map[string]bool) (*specs.LinuxCapabilities, error) {
	add, err1 := capabilityNames(slices.Concat(security.AddCapabilities, security.AmbientCapabilities), host)
	drop, err2 := capabilityNames(security.DropCapabilities, host)
	ambient, err3 := capabilityNames(security.AmbientCapabilities, host)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	set := []string{}
	for name, held := range host {
		wanted := slices.Contains(usualCapabilities, name) || slices.Contains(add, allCapabilities)
		wanted = (wanted && !slices.Contains(drop, allCapabilities) || slices.Contains(add, name)) && !slices.Contains(drop, name)
		if !held && wanted && slices.Contains(add, name) && !security.Privileged {
			return nil, runtime.Refuse("taskletd lacks %s, so no task can have it; leave it out", name)
		} else if held && (wanted || security.Privileged) {
			set = append(set, name)
		}
	}
	slices.Sort(set)
	if slices.Contains(ambient, allCapabilities) {
		ambient = set
	}
	ambient = slices.DeleteFunc(slices.Clone(ambient), func(name string) bool { return !slices.Contains(set, name) })
	return &specs.LinuxCapabilities{Bounding: set, Effective: set, Permitted: set, Inheritable: ambient, Ambient: ambient}, nil
}

func capabilityNames(given []string, host map[string]bool) (names []string, err error) {
	for _, text := range given {
		name := "CAP_" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "CAP_")
		if _, exists := host[name]; !exists && name != allCapabilities {
			return nil, runtime.Refuse("unknown capability %.40q; see capabilities(7)", text)
		}
		names = append(names, name)
	}
	return names, nil
}
