package agent

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
	"tasklet/server/model"
)

// firstSubscribeTimeout is the least time that a framework has to subscribe
// after it registers or the daemon starts. Without it, a restart would kill the
// tasks of every framework with a short failover timeout.
const firstSubscribeTimeout = time.Minute

func errTornDown(id string) error {
	return status.Errorf(codes.FailedPrecondition, "the framework %q has been torn down; register a new one", id)
}

// tornDown reports whether the node remembers the framework's teardown. The caller must hold mu.
func (fw *Frameworks) tornDown(id string) bool {
	return slices.Contains(fw.node.notes.TornDown, model.FrameworkUnit(id))
}

// Teardown kills a framework's tasks, and returns when they and it are gone.
func (fw *Frameworks) Teardown(ctx context.Context, id string) error {
	if id == model.DefaultFramework {
		return status.Errorf(codes.InvalidArgument, "the framework %q is built in; kill its tasks one by one", id)
	}
	fw.mu.Lock()
	f := fw.byID[id]
	_, err := fw.active(id)
	fw.mu.Unlock()
	if f == nil && status.Code(err) == codes.FailedPrecondition {
		return nil
	} else if f == nil {
		return err
	}
	if err := fw.beginTeardown(f, func() bool { return true }); err != nil {
		return err
	}
	return fw.await(ctx, f.removed)
}

// beginTeardown marks the framework in its record, if wanted, which is called under
// mu, agrees. The model then kills its tasks, in this daemon or after a restart.
func (fw *Frameworks) beginTeardown(f *framework, wanted func() bool) error {
	fw.adminMu.Lock()
	defer fw.adminMu.Unlock()
	fw.mu.Lock()
	next := model.Framework{Spec: f.Spec, TearingDown: true}
	begin := !f.TearingDown && wanted()
	fw.mu.Unlock()
	if !begin {
		return nil
	}
	if err := fw.save(fw.ctx, next); err != nil {
		return unavailable("write the framework's record", err)
	}
	slog.Info("tearing down a framework", "framework", next.ID())

	fw.mu.Lock()
	defer fw.mu.Unlock()
	f.Framework = next
	for s := range f.subscribers {
		s.end(errTornDown(f.ID()))
	}
	for t := range f.tasks {
		t.interrupt()
		fw.workers.wake(t)
	}
	fw.advanceTeardown(f)
	return nil
}

// advanceTeardown removes a framework once nothing is left of its tasks. The caller must hold mu.
func (fw *Frameworks) advanceTeardown(f *framework) {
	if f.TearingDown && len(f.tasks) == 0 && !f.removing {
		f.removing = true
		fw.retryInBackground("remove a framework", func(ctx context.Context) error { return fw.remove(ctx, f) })
	}
}

// remove is the last step of a teardown. The node notes the framework as torn down
// before its record goes, so no crash leaves its ID free to be registered by mistake.
func (fw *Frameworks) remove(ctx context.Context, f *framework) error {
	fw.adminMu.Lock()
	defer fw.adminMu.Unlock()
	notes := fw.node.notes
	notes.TornDown = append(slices.DeleteFunc(slices.Clone(notes.TornDown), func(id runtime.ID) bool { return id == f.unit }), f.unit)
	notes.TornDown = notes.TornDown[max(len(notes.TornDown)-model.MaxRemembered, 0):]
	if err := fw.node.saveRecord(ctx, notes); err != nil {
		return err
	}
	if err := fw.rt.Destroy(ctx, f.unit); err != nil {
		return err
	}
	fw.mu.Lock()
	defer fw.mu.Unlock()
	delete(fw.byID, f.ID())
	close(f.removed)
	return nil
}

// armFailover starts the failover timeout afresh, if it applies. The caller must hold mu.
func (fw *Frameworks) armFailover(f *framework, atLeast time.Duration) {
	if f.failover != nil {
		f.failover.Stop()
		f.failover = nil
	}
	timeout := f.Spec.GetFailoverTimeout()
	if timeout == nil || f.TearingDown || f.schedulers() > 0 {
		return
	}
	// A timer that has fired cannot be stopped, and a scheduler may subscribe before
	// the teardown has its locks. So the teardown checks that its timer is still the current one.
	var timer *time.Timer
	timer = time.AfterFunc(max(timeout.AsDuration(), atLeast), func() {
		fw.mu.Lock()
		defer fw.mu.Unlock()
		fw.retryInBackground("tear down a framework that has timed out", func(context.Context) error {
			return fw.beginTeardown(f, func() bool { return f.failover == timer })
		})
	})
	f.failover = timer
}
