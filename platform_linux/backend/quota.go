//go:build linux

package backend

import (
	"tasklet/platform_linux/backend/internal/quota"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/logs"
)

var _ disk.Quotas = (*Backend)(nil)

// OpenQuota implements disk.Quotas.
func (b *Backend) OpenQuota(id runtime.ID, launch runtime.Launch) error {
	if b.quotas == nil {
		return nil
	}
	if err := makeUnlistedDir(launch.Sandbox, 0o750); err != nil {
		return err
	}
	project, err := b.quotas.Claim(launch.Sandbox)
	if err != nil {
		return err
	}
	if err := makeUnlistedDir(logs.Folder(launch.Sandbox), 0o750); err != nil {
		return err
	}
	if err := project.Add(logs.Folder(launch.Sandbox)); err != nil || launch.Container == nil {
		return err
	}
	return b.containers.AssignProject(id, launch.Sandbox, project)
}

// projectOf is zero for a sandbox that has no quota.
func (b *Backend) projectOf(sandbox string) (quota.Project, error) {
	if b.quotas == nil {
		return 0, nil
	}
	return quota.Of(sandbox)
}

// SetQuota implements disk.Quotas.
func (b *Backend) SetQuota(sandbox string, limitBytes int64) error {
	project, err := b.projectOf(sandbox)
	if project == 0 {
		return err
	}
	return b.quotas.SetLimit(project, limitBytes)
}

// OverQuota implements disk.Quotas.
func (b *Backend) OverQuota(sandbox string) (int64, error) {
	project, err := b.projectOf(sandbox)
	if project == 0 {
		return 0, err
	}
	return b.quotas.Over(project)
}

// SweepQuotas implements disk.Quotas.
func (b *Backend) SweepQuotas() error {
	if b.quotas == nil {
		return nil
	}
	return b.quotas.Sweep()
}
