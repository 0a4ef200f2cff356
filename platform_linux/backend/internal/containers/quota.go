//go:build linux

package containers

import (
	"os"

	"tasklet/platform_linux/backend/internal/quota"
	"tasklet/runtime"
)

// AssignProject has all that a container will write count in a project. It comes before Prepare.
func (m *Manager) AssignProject(id runtime.ID, sandbox string, project quota.Project) error {
	for _, dir := range []string{m.scratch(id), sandbox + runtime.ImageVolumesSuffix} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if err := project.Add(dir); err != nil {
			return err
		}
	}
	return nil
}
