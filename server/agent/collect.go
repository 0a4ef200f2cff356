package agent

import (
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/collector"
	"tasklet/server/history"
	"tasklet/server/model"
)

// keepCollecting removes what is old, now and then.
func (a *Agent) keepCollecting() {
	// Soon after a start too, or a daemon that restarts often would never collect.
	for pause := min(a.config.GCInterval, 5*time.Second); wait.Sleep(a.ctx, pause); pause = a.config.GCInterval {
		if err := a.collect(); err != nil && a.ctx.Err() == nil {
			slog.Warn("cannot collect garbage", "error", err)
		}
	}
}

func (a *Agent) collect() error {
	fullness, err := a.config.Disk.Fullness(a.config.DataDir)
	if err != nil {
		return err
	}
	cutoff := func(floor time.Duration) time.Time { return time.Now().Add(-a.config.GC.Age(fullness, floor)) }
	lent, images, hasPods := a.wanted()
	sandboxes, err1 := collector.Sandboxes(a.ctx, a.sandboxes(), cutoff(collector.SandboxFloor), func(id runtime.ID) bool {
		return lent[id] || a.usesSandbox(id)
	}, a.config.Disk.RemoveTree)
	results, err2 := a.history.Expire(a.ctx, cutoff(collector.HistoryFloor), func(key history.Key) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.latest[key] != nil
	})
	var expired int
	if !hasPods { // or else the images are the kubelet's to collect
		expired, err = a.config.Images.Expire(cutoff(collector.ImageFloor), images)
	}
	if sandboxes+results+expired > 0 {
		slog.Info("collected garbage", "sandboxes", sandboxes, "results", results, "images", expired, "disk-fullness", fullness)
	}
	return errors.Join(err, err1, err2)
}

// wanted finds the sandboxes that live tasks borrow, and their images.
func (a *Agent) wanted() (sandboxes map[runtime.ID]bool, images []string, hasPods bool) {
	sandboxes = map[runtime.ID]bool{}
	a.mu.Lock()
	defer a.mu.Unlock()
	for t := range a.live.tasks {
		if c := t.Spec.GetContainer(); c != nil {
			images = append(images, c.GetImage())
		}
		for _, id := range a.borrowed(t.Spec, t.Phase()) {
			sandboxes[id] = true
		}
	}
	return sandboxes, images, len(a.pods) > 0
}

// borrowed finds the sandboxes of others that a task mounts, or has yet to fetch from.
func (a *Agent) borrowed(spec *pb.TaskSpec, phase runtime.Phase) (sandboxes []runtime.ID) {
	borrow := func(path string) {
		inside, err := filepath.Rel(a.sandboxes(), path) // which on Windows ignores letter case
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

// touchBorrowed keeps those of a new task from a collection that is under way, and so does not know of it.
func (a *Agent) touchBorrowed(spec *pb.TaskSpec) {
	for _, id := range a.borrowed(spec, runtime.Created) {
		collector.Touch(filepath.Join(a.sandboxes(), string(id)))
	}
}

// usesSandbox is true until the end of a task, or of all in a group, is acknowledged.
func (a *Agent) usesSandbox(id runtime.ID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	busy := func(t *task) bool { return !t.Settled() || !t.Done.Released }
	if g := a.groups[id]; g != nil {
		return slices.ContainsFunc(g.members, busy)
	}
	t := a.units[id]
	return t != nil && (busy(t) || t.group != nil && t.group.live())
}
