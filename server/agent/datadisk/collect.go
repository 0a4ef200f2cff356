package datadisk

import (
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/images"
	"tasklet/runtime/wait"
	"tasklet/server/collector"
	"tasklet/server/model"
)

// garbageCollector decides when to remove sandboxes, results, images and cached
// downloads. Package collector does the removing of sandboxes.
type garbageCollector struct {
	*env
	guard *guard
	// wake asks for a collection ahead of its time.
	wake chan struct{}
}

// run removes what is old now and then, and more whenever the disk is short.
func (c *garbageCollector) run() {
	var idle []collector.Sandbox
	// The first collection comes soon, or a daemon that restarts often would never collect.
	for pause := min(c.config.GCInterval, 5*time.Second); wait.Woken(c.ctx, c.wake, pause); pause = c.config.GCInterval {
		err := c.collect()
		short := slices.DeleteFunc(slices.Clone(disk.Resources), func(r disk.Resource) bool { return c.hasRoom(c.config.GC, r)() })
		if len(short) == 0 {
			idle = nil
		}
		for _, r := range short {
			var reclaimErr error
			idle, reclaimErr = c.reclaim(r, idle)
			err = errors.Join(err, reclaimErr)
		}
		if err != nil && c.ctx.Err() == nil {
			slog.Warn("cannot collect garbage", "error", err)
		}
	}
}

// collect removes all that has been unused for the whole delay.
func (c *garbageCollector) collect() error {
	c.config.Images.ExpirePartial(time.Now().Add(-min(c.config.GC.Delay, images.PartialLifetime)))
	removed, err := c.expire(c.config.GC.Delay)
	images, imagesErr := c.expireImages(c.config.GC.Delay, func() bool { return false })
	if removed+images > 0 {
		slog.Info("collected garbage", "sandboxes-and-results", removed, "images", images)
	}
	return errors.Join(err, imagesErr, c.sweepQuotas())
}

// expire removes the sandboxes and results of that age.
func (c *garbageCollector) expire(age time.Duration) (removed int, err error) {
	cutoff := time.Now().Add(-age)
	sandboxes, sandboxesErr := c.collectable().Expire(c.ctx, cutoff)
	results, err := c.config.History.Expire(c.ctx, cutoff, c.tasks.UsesResult)
	return sandboxes + results, errors.Join(sandboxesErr, err)
}

func (c *garbageCollector) expireImages(age time.Duration, enough func() bool) (removed int, err error) {
	if c.tasks.HasCRIPods() { // The images are then the kubelet's to collect.
		return 0, nil
	}
	var inUse []string
	for _, t := range c.tasks.Live(func(t *model.Task) bool { return t.Spec.GetContainer() != nil }) {
		inUse = append(inUse, t.Spec.GetContainer().GetImage())
	}
	return c.config.Images.Expire(time.Now().Add(-age), inUse, enough)
}

// collectable is good for one pass over the sandboxes, since it looks up the borrowed ones only once.
func (c *garbageCollector) collectable() collector.Sandboxes {
	borrowed := c.allBorrowed()
	return collector.Sandboxes{
		Dir: c.config.SandboxDir, Disk: c.config.Disk,
		InUse: func(id runtime.ID) bool { return borrowed[id] || c.tasks.UsesSandbox(id) },
	}
}

// allBorrowed finds the sandboxes that any live task borrows.
func (c *garbageCollector) allBorrowed() map[runtime.ID]bool {
	sandboxes := map[runtime.ID]bool{}
	mayBorrow := func(t *model.Task) bool { return len(t.Spec.GetContainer().GetVolumes())+len(t.Spec.GetUris()) > 0 }
	for _, t := range c.tasks.Live(mayBorrow) {
		for _, id := range c.borrowed(t.Spec, t.Phase()) {
			sandboxes[id] = true
		}
	}
	return sandboxes
}

// borrowed finds the sandboxes of others that a task mounts, or has yet to fetch from.
func (c *garbageCollector) borrowed(spec *pb.TaskSpec, phase runtime.Phase) (sandboxes []runtime.ID) {
	borrow := func(path string) {
		inside, err := filepath.Rel(c.config.SandboxDir, path) // which on Windows ignores letter case
		name, _, _ := strings.Cut(inside, string(filepath.Separator))
		if id := runtime.ID(strings.ToLower(name)); err == nil && id.Valid() {
			sandboxes = append(sandboxes, id)
		}
	}
	for _, volume := range spec.GetContainer().GetVolumes() {
		borrow(volume.GetHostPath())
	}
	if phase == runtime.Created {
		for _, uri := range model.URIs(spec) {
			borrow(uri.Local())
		}
	}
	return sandboxes
}

// touchBorrowed renews the time of the sandboxes that a new task borrows. A
// collection that is under way does not know of the task, but it looks at each
// sandbox's time just before it removes it.
func (c *garbageCollector) touchBorrowed(spec *pb.TaskSpec) {
	for _, id := range c.borrowed(spec, runtime.Created) {
		collector.Touch(filepath.Join(c.config.SandboxDir, string(id)))
	}
}
