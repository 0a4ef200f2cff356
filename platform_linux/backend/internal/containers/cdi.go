//go:build linux

package containers

import (
	"errors"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"tasklet/runtime"
)

// injectCDI adds to a spec what the vendors' files say that those devices need. The files are
// read for each container that has such a device, so no other pays for them, or for a watch on them.
func (m *Manager) injectCDI(spec *specs.Spec, devices []string) error {
	if len(devices) == 0 {
		return nil
	}
	known, err := cdi.NewCache(cdi.WithSpecDirs(m.CDIDirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	unknown, err := known.InjectDevices(spec, devices...)
	if len(unknown) == 0 {
		return err
	}
	// A file that cannot be read matters only now: it may be the one that has the device.
	var damage error
	for _, errs := range known.GetErrors() {
		damage = errors.Join(damage, errors.Join(errs...))
	}
	if damage != nil {
		return runtime.Refuse("the CDI devices %.300q are not known, and some files cannot be read: %.500s", unknown, damage.Error())
	}
	return runtime.Refuse("no file in %s describes the CDI devices %.300q; generate a CDI file with their vendor's tool", strings.Join(m.CDIDirs, " or "), unknown)
}

// EditSpec changes the spec of a container that is prepared and has not started, and then adds CDI devices.
func (m *Manager) EditSpec(id runtime.ID, edit runtime.SpecEdit) error {
	bundle, ok := m.readPrepared(id)
	if !ok {
		return runtime.ErrNotFound
	}
	if err := edit(bundle.Spec, m.injectCDI); err != nil {
		return err
	}
	return m.writePrepared(id, bundle)
}
