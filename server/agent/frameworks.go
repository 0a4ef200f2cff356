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

// Frameworks holds the frameworks that own tasks. A change takes adminMu, decides
// under mu, writes the record with only adminMu held, and then shows the result under mu.
type Frameworks struct {
	*core
	node    *nodeRecord
	table   *taskTable
	workers *workers

	byID map[string]*framework
	// cri owns the CRI containers. It is not in byID, so no client can ask anything of it.
	cri *framework
}

// framework is a model.Framework at work. It is guarded by mu.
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
	view := &pb.Framework{Spec: f.Spec, State: pb.FrameworkState_FRAMEWORK_STATE_ACTIVE, Subscribers: uint32(f.schedulers())}
	if f.TearingDown {
		view.State = pb.FrameworkState_FRAMEWORK_STATE_TEARING_DOWN
	}
	for t := range f.tasks {
		if !t.Ended() && !t.Superseded {
			view.LiveTasks++
		}
	}
	return view
}

// active finds a framework that may be used. The caller must hold mu.
func (fw *Frameworks) active(id string) (*framework, error) {
	if err := model.CheckID("framework", id); err != nil {
		return nil, err
	}
	switch f := fw.byID[id]; {
	case f != nil && !f.TearingDown:
		return f, nil
	case f != nil || fw.tornDown(id):
		return nil, errTornDown(id)
	default:
		return nil, status.Errorf(codes.NotFound, "there is no framework %q; register it first (taskctl framework add)", id)
	}
}

// hasUnit reports whether id is the unit of a framework. The caller must hold mu.
func (fw *Frameworks) hasUnit(id runtime.ID) bool {
	for _, f := range fw.byID {
		if f.unit == id {
			return true
		}
	}
	return false
}

// ownerOf finds a recovered task's framework. The caller must hold mu.
func (fw *Frameworks) ownerOf(t *model.Task) *framework {
	if t.Framework == model.CRIFramework {
		return fw.cri
	}
	f := fw.byID[t.Framework]
	if f == nil {
		f = newFramework(model.Framework{Spec: &pb.FrameworkSpec{Id: t.Framework}})
		// A teardown settles every task before the framework goes. So a settled task
		// may well have outlived its framework, but any other has lost it to damage.
		if !t.Settled() {
			slog.Warn("a framework's record is lost; it has no capabilities until it registers again", "framework", t.Framework)
			f.placeholder = true
			fw.byID[t.Framework] = f
		}
	}
	return f
}

// disown takes a task that needs nothing more off its framework's list, which may
// let a teardown finish. The caller must hold mu.
func (fw *Frameworks) disown(t *task) {
	delete(t.owner.tasks, t)
	fw.advanceTeardown(t.owner)
}

// List returns the frameworks in the order of their IDs.
func (fw *Frameworks) List() []*pb.Framework {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	var views []*pb.Framework
	for _, f := range fw.byID {
		views = append(views, f.view())
	}
	slices.SortFunc(views, func(a, b *pb.Framework) int { return cmp.Compare(a.GetSpec().GetId(), b.GetSpec().GetId()) })
	return views
}

// Spec is nil if there is no such framework. It must not be changed.
func (fw *Frameworks) Spec(id string) *pb.FrameworkSpec {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	if f := fw.byID[id]; f != nil {
		return f.Spec
	}
	return nil
}

// Register adds a framework, or updates the one with its ID.
func (fw *Frameworks) Register(spec *pb.FrameworkSpec, reuseID bool) (*pb.Framework, error) {
	return fw.put(spec, func() (*pb.FrameworkSpec, error) {
		switch f := fw.byID[spec.GetId()]; {
		case f != nil && f.TearingDown, f == nil && !reuseID && fw.tornDown(spec.GetId()):
			return nil, errTornDown(spec.GetId())
		case f == nil && len(fw.byID) >= model.MaxFrameworks:
			return nil, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d frameworks; tear some down", model.MaxFrameworks)
		case f == nil || f.placeholder:
			return spec, nil
		default:
			next := f.Reregistered(spec)
			return next, f.CheckUpdate(next)
		}
	})
}

// Update replaces the spec of a framework that exists.
func (fw *Frameworks) Update(spec *pb.FrameworkSpec) (*pb.Framework, error) {
	return fw.put(spec, func() (*pb.FrameworkSpec, error) {
		f, err := fw.active(spec.GetId())
		if err == nil && !f.placeholder {
			err = f.CheckUpdate(spec)
		}
		return spec, err
	})
}

// put validates the given spec, and stores the one that decide, called under mu, makes of it.
func (fw *Frameworks) put(given *pb.FrameworkSpec, decide func() (*pb.FrameworkSpec, error)) (*pb.Framework, error) {
	if err := model.CheckFramework(given); err != nil {
		return nil, err
	}
	fw.adminMu.Lock()
	defer fw.adminMu.Unlock()
	fw.mu.Lock()
	spec, err := decide()
	fw.mu.Unlock()
	if err != nil {
		return nil, err
	}
	next := model.Framework{Spec: spec}
	if err := fw.save(fw.ctx, next); err != nil {
		return nil, unavailable("write the framework's record", err)
	}

	fw.mu.Lock()
	defer fw.mu.Unlock()
	f := fw.byID[next.ID()]
	if f == nil {
		f = newFramework(next)
		fw.byID[next.ID()] = f
	}
	f.Framework = next
	f.placeholder = false
	fw.armFailover(f, firstSubscribeTimeout)
	for t := range f.tasks { // Updates that wait are now sent as the new capabilities have them.
		fw.table.publish(t, t.Step())
	}
	return f.view(), nil
}

func (fw *Frameworks) file(unit runtime.ID) string {
	return filepath.Join(fw.config.DataDir, "frameworks", string(unit)+".json")
}

// save writes the record and, for what must outlive a reboot, a file.
func (fw *Frameworks) save(ctx context.Context, f model.Framework) error {
	unit := model.FrameworkUnit(f.ID())
	text, err := f.Encode()
	if err == nil {
		err = fw.putRecord(ctx, runtime.Definition{ID: unit, Kind: runtime.KindFramework, Notes: text})
	}
	if err != nil {
		return err
	}
	path := fw.file(unit)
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

// restore prefers a record to a file, and restores each from the other.
func (fw *Frameworks) restore(ctx context.Context, units []runtime.Unit) {
	take := func(source string, text []byte) {
		f, err := model.DecodeFramework(text)
		if err != nil {
			slog.Warn("a framework's record is damaged", "source", source, "error", err)
		} else if fw.byID[f.ID()] == nil {
			fw.byID[f.ID()] = newFramework(f)
			if err := fw.save(ctx, f); err != nil {
				slog.Warn("cannot write a framework's record", "framework", f.ID(), "error", err)
			}
		}
	}
	for _, unit := range units {
		if unit.Kind == runtime.KindFramework {
			take(string(unit.ID), unit.Notes)
		}
	}
	dir := filepath.Dir(fw.file(""))
	files, _ := fs.Glob(os.DirFS(dir), "[0-9a-f]*.json")
	for _, file := range files {
		text, _ := os.ReadFile(filepath.Join(dir, file))
		take(filepath.Join(dir, file), text)
	}
}
