package datadisk

import (
	"context"
	"errors"
	"slices"

	"tasklet/runtime"
	"tasklet/server/model"
)

// volumesUsage measures the named volumes that a task may write to.
func (e *env) volumesUsage(ctx context.Context, t Task) (sum runtime.DiskUsage, err error) {
	for _, volume := range t.WritableVolumes() {
		used, usageErr := e.config.Volumes.Usage(ctx, volume)
		sum = sum.Plus(used)
		err = errors.Join(err, usageErr)
	}
	return sum, err
}

// writersOf lists the live tasks that may write to a named volume.
func (e *env) writersOf(volume runtime.ID) []Task {
	return e.tasks.Live(func(t *model.Task) bool { return slices.Contains(t.WritableVolumes(), volume) })
}

// measureIdleVolumes adds to a baseline the named volumes that no task writes to. All
// that such a volume has would otherwise pass for the growth of the next task to mount it.
func (g *guard) measureIdleVolumes(holders map[runtime.ID]model.DiskHolder) {
	all, _ := g.config.Volumes.IDs()
	for _, volume := range all {
		if _, measured := holders[volume]; !measured {
			ctx, cancel := context.WithTimeout(g.ctx, workTimeout)
			used, _ := g.config.Volumes.Usage(ctx, volume)
			cancel()
			holders[volume] = model.DiskHolder{Used: used}
		}
	}
}

// keepIdleVolumes is measureIdleVolumes for a hurry. It takes the figures of the last baseline.
func (g *guard) keepIdleVolumes(holders, last map[runtime.ID]model.DiskHolder) {
	all, _ := g.config.Volumes.IDs()
	for _, volume := range all {
		if _, measured := holders[volume]; !measured {
			holders[volume] = last[volume]
		}
	}
}
