package datadisk

import (
	"context"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/logs"
)

// diskReaders is how many tasks are measured at once.
const diskReaders = 4

// unlinkedUsage measures the deleted files that a task has open. One that does not run has none.
func (e *env) unlinkedUsage(ctx context.Context, t Task) (used runtime.DiskUsage) {
	if open, ok := e.rt.(disk.OpenFiles); ok {
		used, _ = open.Unlinked(ctx, t.Unit)
	}
	return used
}

// filesUsage measures a task's sandbox, log and container. With an error, the task has at least that.
func (e *env) filesUsage(ctx context.Context, t Task) (used runtime.DiskUsage, err error) {
	if t.Spec.GetContainer() != nil && e.config.Containers != nil {
		used, _ = e.config.Containers.Footprint(ctx, t.Unit)                         // This fails if it has just ended.
		volumes, _ := e.config.Disk.Usage(ctx, t.Sandbox+runtime.ImageVolumesSuffix) // Most images have none.
		used = used.Plus(volumes)
	}
	sandbox, err := e.config.Disk.Usage(ctx, logs.WithFolder(t.Sandbox)...)
	return used.Plus(sandbox), err
}

// filesOf names what filesUsage measures, for a message.
func filesOf(t Task) string {
	if t.Spec.GetContainer() != nil {
		return "its sandbox and container"
	}
	return "its sandbox"
}
