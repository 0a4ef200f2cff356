package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
)

// framework is a model.Framework at work. Agent.mu guards it.
type framework struct {
	model.Framework
	unit runtime.ID
	// tasks has those that are live, unacknowledged or not yet cleaned up.
	tasks       map[*task]bool
	subscribers map[*Subscription]bool
	failover    *time.Timer
	// placeholder marks a framework known only from its tasks.
	placeholder bool
	removing    bool
	removed     chan struct{}
}

func newFramework(m model.Framework) *framework {
	return &framework{
		Framework: m, unit: model.FrameworkUnit(m.ID()),
		tasks: map[*task]bool{}, subscribers: map[*Subscription]bool{}, removed: make(chan struct{}),
	}
}

func (f *framework) view() *pb.Framework {
	view := &pb.Framework{Spec: f.Spec, State: pb.FrameworkState_FRAMEWORK_STATE_ACTIVE, Subscribers: uint32(len(f.subscribers))}
	if f.TearingDown {
		view.State = pb.FrameworkState_FRAMEWORK_STATE_TEARING_DOWN
	}
	for t := range f.tasks {
		if !t.Ended() {
			view.LiveTasks++
		}
	}
	return view
}

// activeFramework needs a.mu.
func (a *Agent) activeFramework(id string) (*framework, error) {
	if err := model.CheckID("framework", id); err != nil {
		return nil, err
	}
	switch f := a.frameworks[id]; {
	case f != nil && !f.TearingDown:
		return f, nil
	case f != nil || a.tornDown(id):
		return nil, errTornDown(id)
	default:
		return nil, status.Errorf(codes.NotFound, "there is no framework %q; register it first (taskctl framework add)", id)
	}
}

// isFrameworkUnit needs a.mu.
func (a *Agent) isFrameworkUnit(id runtime.ID) bool {
	for _, f := range a.frameworks {
		if f.unit == id {
			return true
		}
	}
	return false
}

// ownerOf finds a recovered task's framework. It needs a.mu.
func (a *Agent) ownerOf(t *model.Task) *framework {
	if t.Framework == model.CRIFramework {
		return a.cri
	}
	f := a.frameworks[t.Framework]
	if f == nil {
		f = newFramework(model.Framework{Spec: &pb.FrameworkSpec{Id: t.Framework}})
		// Teardown settles every task before the framework goes.
		if !t.Settled() {
			slog.Warn("a framework's record is lost; it has no capabilities until it registers again", "framework", t.Framework)
			f.placeholder, a.frameworks[t.Framework] = true, f
		}
	}
	return f
}

// Frameworks lists the frameworks by ID.
func (a *Agent) Frameworks() []*pb.Framework {
	a.mu.Lock()
	defer a.mu.Unlock()
	var views []*pb.Framework
	for _, f := range a.frameworks {
		views = append(views, f.view())
	}
	slices.SortFunc(views, func(a, b *pb.Framework) int { return cmp.Compare(a.GetSpec().GetId(), b.GetSpec().GetId()) })
	return views
}

// Register adds a framework, or updates the one with its ID.
func (a *Agent) Register(spec *pb.FrameworkSpec, reuseID bool) (*pb.Framework, error) {
	return a.putFramework(spec, func() (*pb.FrameworkSpec, error) {
		switch f := a.frameworks[spec.GetId()]; {
		case f != nil && f.TearingDown, f == nil && !reuseID && a.tornDown(spec.GetId()):
			return nil, errTornDown(spec.GetId())
		case f == nil && len(a.frameworks) >= model.MaxFrameworks:
			return nil, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d frameworks; tear some down", model.MaxFrameworks)
		case f == nil || f.placeholder:
			return spec, nil
		default:
			next := f.Reregistered(spec)
			return next, f.CheckUpdate(next)
		}
	})
}

// UpdateFramework replaces the spec of a framework that exists.
func (a *Agent) UpdateFramework(spec *pb.FrameworkSpec) (*pb.Framework, error) {
	return a.putFramework(spec, func() (*pb.FrameworkSpec, error) {
		f, err := a.activeFramework(spec.GetId())
		if err == nil && !f.placeholder {
			err = f.CheckUpdate(spec)
		}
		return spec, err
	})
}

// putFramework stores the spec that decide, called under a.mu, makes of given.
func (a *Agent) putFramework(given *pb.FrameworkSpec, decide func() (*pb.FrameworkSpec, error)) (*pb.Framework, error) {
	if err := model.CheckFramework(given); err != nil {
		return nil, err
	}
	a.administering.Lock()
	defer a.administering.Unlock()
	a.mu.Lock()
	spec, err := decide()
	a.mu.Unlock()
	if err != nil {
		return nil, err
	}
	next := model.Framework{Spec: spec}
	if err := a.saveFramework(a.ctx, next); err != nil {
		return nil, unavailable("write the framework's record", err)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	f := a.frameworks[next.ID()]
	if f == nil {
		f = newFramework(next)
		a.frameworks[next.ID()] = f
	}
	f.Framework, f.placeholder = next, false
	a.armFailover(f, firstSubscribePatience)
	for t := range f.tasks { // what waits is now delivered in the new terms
		a.publish(t, t.Step())
	}
	return f.view(), nil
}

func (a *Agent) frameworkFile(unit runtime.ID) string {
	return filepath.Join(a.config.DataDir, "frameworks", string(unit)+".json")
}

// saveFramework writes the record and, for what must outlive a reboot, a file.
func (a *Agent) saveFramework(ctx context.Context, f model.Framework) error {
	unit := model.FrameworkUnit(f.ID())
	text, err := f.Encode()
	if err == nil {
		err = a.putGroup(ctx, runtime.Definition{ID: unit, Kind: runtime.KindFramework, Notes: text})
	}
	if err != nil {
		return err
	}
	path := a.frameworkFile(unit)
	if !f.Permanent() {
		err = os.Remove(path)
	} else if saved, _ := os.ReadFile(path); !slices.Equal(saved, text) {
		err = writeFile(path, text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("a change to a framework will not outlive a reboot", "framework", f.ID(), "error", err)
	}
	return nil
}

// recoverFrameworks prefers a record to a file, and restores each from the other.
func (a *Agent) recoverFrameworks(ctx context.Context, units []runtime.Unit) {
	take := func(source string, text []byte) {
		f, err := model.DecodeFramework(text)
		if err != nil {
			slog.Warn("a framework's record is damaged", "source", source, "error", err)
		} else if a.frameworks[f.ID()] == nil {
			a.frameworks[f.ID()] = newFramework(f)
			if err := a.saveFramework(ctx, f); err != nil {
				slog.Warn("cannot write a framework's record", "framework", f.ID(), "error", err)
			}
		}
	}
	for _, unit := range units {
		if unit.Kind == runtime.KindFramework {
			take(string(unit.ID), unit.Notes)
		}
	}
	dir := filepath.Dir(a.frameworkFile(""))
	files, _ := fs.Glob(os.DirFS(dir), "[0-9a-f]*.json")
	for _, file := range files {
		text, _ := os.ReadFile(filepath.Join(dir, file))
		take(filepath.Join(dir, file), text)
	}
}
