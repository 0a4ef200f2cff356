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

// firstSubscribePatience is the least time that a framework has to subscribe
// after it registers or the daemon starts. Without it, a restart would kill the
// tasks of every framework with a short failover timeout.
const firstSubscribePatience = time.Minute

func errTornDown(id string) error {
	return status.Errorf(codes.FailedPrecondition, "the framework %q has been torn down; register a new one", id)
}

// tornDown needs a.mu.
func (a *Agent) tornDown(id string) bool {
	return slices.Contains(a.nodeNotes.TornDown, model.FrameworkUnit(id))
}

// Teardown kills a framework's tasks, and returns when they and it are gone.
func (a *Agent) Teardown(ctx context.Context, id string) error {
	if id == model.DefaultFramework {
		return status.Errorf(codes.InvalidArgument, "the framework %q is built in; kill its tasks one by one", id)
	}
	a.mu.Lock()
	f := a.frameworks[id]
	_, err := a.activeFramework(id)
	a.mu.Unlock()
	if f == nil && status.Code(err) == codes.FailedPrecondition {
		return nil
	} else if f == nil {
		return err
	}
	if err := a.beginTeardown(f, func() bool { return true }); err != nil {
		return err
	}
	return a.await(ctx, f.removed)
}

// beginTeardown only marks the framework, if wanted, called under a.mu, agrees.
// The model does the rest, here or after a restart.
func (a *Agent) beginTeardown(f *framework, wanted func() bool) error {
	a.administering.Lock()
	defer a.administering.Unlock()
	a.mu.Lock()
	next, begin := model.Framework{Spec: f.Spec, TearingDown: true}, !f.TearingDown && wanted()
	a.mu.Unlock()
	if !begin {
		return nil
	}
	if err := a.saveFramework(a.ctx, next); err != nil {
		return unavailable("write the framework's record", err)
	}
	slog.Info("tearing down a framework", "framework", next.ID())

	a.mu.Lock()
	defer a.mu.Unlock()
	f.Framework = next
	for s := range f.subscribers {
		s.end(errTornDown(f.ID()))
	}
	for t := range f.tasks {
		if t.interrupt != nil {
			t.interrupt()
		}
		a.wake(t)
	}
	a.advanceTeardown(f)
	return nil
}

// advanceTeardown removes a framework once nothing is left of its tasks. It needs a.mu.
func (a *Agent) advanceTeardown(f *framework) {
	if f.TearingDown && len(f.tasks) == 0 && !f.removing {
		f.removing = true
		a.persevere("remove a framework", func(ctx context.Context) error { return a.removeFramework(ctx, f) })
	}
}

func (a *Agent) removeFramework(ctx context.Context, f *framework) error {
	a.administering.Lock()
	defer a.administering.Unlock()
	notes := a.nodeNotes
	notes.TornDown = append(slices.DeleteFunc(slices.Clone(notes.TornDown), func(id runtime.ID) bool { return id == f.unit }), f.unit)
	notes.TornDown = notes.TornDown[max(len(notes.TornDown)-model.MaxRemembered, 0):]
	if err := a.saveNodeNotes(ctx, notes); err != nil {
		return err
	}
	if err := a.rt.Destroy(ctx, f.unit); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.frameworks, f.ID())
	close(f.removed)
	return nil
}

// armFailover starts the failover timeout afresh, if it applies. It needs a.mu.
func (a *Agent) armFailover(f *framework, atLeast time.Duration) {
	if f.failover != nil {
		f.failover.Stop()
		f.failover = nil
	}
	timeout := f.Spec.GetFailoverTimeout()
	if timeout == nil || f.TearingDown || len(f.subscribers) > 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(max(timeout.AsDuration(), atLeast), func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.persevere("tear down a framework that has timed out", func(context.Context) error {
			return a.beginTeardown(f, func() bool { return f.failover == timer })
		})
	})
	f.failover = timer
}
