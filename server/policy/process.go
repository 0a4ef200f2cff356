package policy

import (
	"fmt"
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

// harmlessInContainer are the capabilities that an unprivileged task's container has
// anyway, on any network. They are named by those who drop all the others.
var harmlessInContainer = strings.Fields("AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT")

// checkPowers refuses the settings that give a task power over the host. The node
// sees to ulimits, which an unprivileged task can only lower.
func (g Grant) checkPowers(spec *pb.TaskSpec) error {
	if g.AllowsRoot() {
		return nil
	}
	container := spec.GetContainer()
	if container.GetPrivileged() {
		return g.deny("run a privileged container", "leave that out, or add root to users")
	}
	for _, text := range spec.GetAddCapabilities() {
		name, _ := model.CapabilityName(text)
		if !g.grantsCapability(name) && (container == nil || !slices.Contains(harmlessInContainer, name)) {
			return g.deny(fmt.Sprintf("add the capability %.40q", name), "leave it out, or add it to capabilities")
		}
	}
	for _, device := range container.GetDevices() {
		if !covers(g.Devices, device.GetHostPath()) {
			return g.deny(fmt.Sprintf("use the device %.200q", device.GetHostPath()), "leave it out, or add it to devices")
		}
	}
	return nil
}

func (e Entry) grantsCapability(name string) bool {
	return slices.ContainsFunc(e.Capabilities, func(text string) bool {
		granted, _ := model.CapabilityName(text)
		return granted == name
	})
}

func (e Entry) checkCapabilities() error {
	for _, text := range e.Capabilities {
		if name, known := model.CapabilityName(text); !known || name == model.AllCapabilities {
			return fmt.Errorf("%+q is not a capability; name each as capabilities(7) does", text)
		}
	}
	return nil
}
