package datadisk

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/server/collector"
)

// hasRoom returns a function that reports whether the disk has the policy's
// headroom of r. If the disk cannot be measured, nothing is to be removed.
func (c *garbageCollector) hasRoom(policy collector.Policy, r disk.Resource) func() bool {
	return func() bool {
		space, err := c.config.Disk.Space(c.config.DataDir)
		return err != nil || policy.Shortage(space, r, c.guard.reserved(r)) == 0
	}
}

// wouldHelp is collector.Helps for the disk as it is now.
func (c *garbageCollector) wouldHelp(policy collector.Policy, r disk.Resource, freed int64) bool {
	space, err := c.config.Disk.Space(c.config.DataDir)
	return err == nil && collector.Helps(freed, policy.Shortage(space, r, c.guard.reserved(r)), space, r)
}

// reclaim removes, ahead of its time, what can relieve a shortage of r: first what can
// be had again, and then what is large. It takes and returns the last list of idle sandboxes.
func (c *garbageCollector) reclaim(r disk.Resource, earlier []collector.Sandbox) ([]collector.Sandbox, error) {
	enough := c.hasRoom(c.config.GC, r)
	space, err := c.config.Disk.Space(c.config.DataDir)
	if err != nil {
		return earlier, err
	}
	cached := c.config.Fetcher.Evict(enough)
	if !enough() {
		c.config.Images.ExpirePartial(time.Now().Add(-collector.ImageFloor))
	}
	images, imagesErr := c.expireImages(collector.ImageFloor, enough)

	var trimmed, removed int
	idle := earlier
	if !enough() {
		sandboxes := c.collectable()
		idle, err = sandboxes.Idle(c.ctx, time.Now().Add(-collector.SandboxFloor), earlier)
		large := collector.LargeParts(idle, r, space.Margins(r).Small)
		var inLarge int64
		for _, part := range large {
			inLarge += r.Of(part.Usage)
		}
		if c.wouldHelp(c.config.GC, r, inLarge) {
			trimmed = sandboxes.Trim(c.ctx, large, enough)
		}
		removed = c.lastResort(r, idle)
	}
	if cached+images+trimmed+removed > 0 {
		slog.Info("collected garbage, as the disk is short", "of", r, "cached-files", cached, "images", images, "trimmed", trimmed, "removed", removed)
	}
	return idle, errors.Join(err, imagesErr)
}

// lastResort is for a disk that is filled by the sheer number of small sandboxes and results.
// It removes the oldest, not for the headroom but only so that tasks can still run.
func (c *garbageCollector) lastResort(r disk.Resource, idle []collector.Sandbox) (removed int) {
	noHeadroom := collector.Policy{}
	enough := c.hasRoom(noHeadroom, r)
	if enough() {
		return 0
	}
	var inAll int64
	for _, sandbox := range idle {
		inAll += r.Of(sandbox.Total())
	}
	if c.wouldHelp(noHeadroom, r, inAll) {
		removed = c.collectable().Evict(c.ctx, idle, enough)
	}
	if enough() {
		return removed
	}
	if results, _ := c.config.Disk.Usage(c.ctx, c.config.History.Dir); !c.wouldHelp(noHeadroom, r, r.Of(results)) {
		return removed
	}
	for age := c.config.GC.Delay / 2; age >= collector.HistoryFloor && !enough(); age /= 2 {
		expired, _ := c.expire(age) // the next collection by age meets any error again
		removed += expired
	}
	return removed
}

// trimOffender takes back the room of a task, or of a group's volumes, that has
// filled the disk. It cannot wait for a collection: the next flood would find no reserve.
func (c *garbageCollector) trimOffender(ctx context.Context, id runtime.ID, r disk.Resource) {
	space, err := c.config.Disk.Space(c.config.DataDir)
	if err != nil || c.allBorrowed()[id] || c.config.GC.Delay == 0 {
		return
	}
	sandboxes := c.collectable()
	sandbox := sandboxes.Measure(ctx, filepath.Join(c.config.SandboxDir, string(id)))
	large := collector.LargeParts([]collector.Sandbox{sandbox}, r, space.Margins(r).Small)
	if sandboxes.Trim(ctx, large, c.hasRoom(c.config.GC, r)) > 0 {
		slog.Info("trimmed a sandbox that had filled the disk", "sandbox", sandbox.Path)
		c.guard.expectWrites()
	}
}

// trimIfOffender is called once an ended task's processes are gone. A group's
// volumes are trimmed only after the last of its members.
func (c *garbageCollector) trimIfOffender(ctx context.Context, id runtime.ID) {
	t, ok := c.tasks.Get(id)
	if !ok || !t.FilledDisk() || t.Notes.Kill.Disk.InNamedVolume || t.Superseded {
		return
	}
	use := t.Notes.Kill.Disk
	if !use.InVolumes {
		c.trimOffender(ctx, t.Incarnation(), use.Filled)
		return
	}
	if !slices.ContainsFunc(c.tasks.Members(t.Group.ID), func(member Task) bool { return !member.Ended() }) {
		c.trimOffender(ctx, t.Group.ID, use.Filled)
	}
}
