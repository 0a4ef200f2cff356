//go:build linux

package backend

import (
	"context"
	"fmt"

	"tasklet/platform_linux/kernel/files"
	"tasklet/runtime"
	"tasklet/runtime/disk"
)

var _ disk.OpenFiles = (*Backend)(nil)

// Unlinked implements disk.OpenFiles. Without cgroups it knows only the main process.
func (b *Backend) Unlinked(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return runtime.DiskUsage{}, err
	}
	pids := []int{rec.PID}
	if rec.Workload != "" {
		if pids, err = b.cgroups.Find(rec.Workload).Procs(); err != nil {
			return runtime.DiskUsage{}, err
		}
	}
	dirs := []string{b.dataDir}
	if rec.Container() != nil { // whose own files have the device number of its overlay
		dirs = append(dirs, fmt.Sprintf("/proc/%d/root", rec.PID))
	}
	return files.Unlinked(ctx, pids, dirs...)
}
