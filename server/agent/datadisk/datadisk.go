// Package datadisk looks after the disk that has the data folder. It runs in
// taskletd. It may remove anything in that folder that no task uses, but for named
// volumes, and it ends a task by noting a kill in its record.
//
// It has three parts, which a Manager calls at the steps of a task's life:
//
//   - limiter holds each task to its own limit, by a quota and by measuring.
//   - guard keeps any one task from filling the disk, whatever its limit.
//   - garbageCollector removes what ended tasks have left.
package datadisk

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/images"
	"tasklet/runtime/volumes"
	"tasklet/server/collector"
	"tasklet/server/history"
	"tasklet/server/model"
)

// Config describes the disk and what uses it.
type Config struct {
	Runtime runtime.Runtime
	// Containers is nil on a node that runs none.
	Containers runtime.Containers
	Images     *images.Store
	Fetcher    *fetcher.Fetcher
	History    history.Store
	// Volumes are measured, and never collected.
	Volumes *volumes.Store
	Disk    disk.Disk
	DataDir string
	// SandboxDir has the tasks' sandboxes and the groups' volumes.
	SandboxDir string
	// MeasureInterval is the pause between two measurements of a task, and zero
	// for none. GCInterval is that between two collections.
	MeasureInterval, GCInterval time.Duration
	GC                          collector.Policy
}

// Tasks is what this package needs of the agent. The functions that are passed
// to it are called under the agent's lock, so they must not block or call it.
type Tasks interface {
	// Get is false if the task is no longer on record.
	Get(id runtime.ID) (Task, bool)
	// Live selects among the tasks that have not ended, and All among all on record.
	Live(wanted func(*model.Task) bool) []Task
	All(wanted func(*model.Task) bool) []Task
	// Members lists the tasks of a group.
	Members(group runtime.ID) []Task
	// UpdateNotes writes the notes that decide returns. It does nothing for a
	// task that is no longer on record.
	UpdateNotes(id runtime.ID, decide func(*model.Task) model.Notes) error
	// UpdateMemberNotes is UpdateNotes for a decision that rests on the task's whole group.
	UpdateMemberNotes(id runtime.ID, decide func(t *model.Task, group []Task) model.Notes) error
	// UsesSandbox reports whether the sandbox of a task, or the volumes of a group, must stay.
	UsesSandbox(id runtime.ID) bool
	// UsesResult reports whether a task on record has that key in the history.
	UsesResult(key history.Key) bool
	// HasCRIPods reports whether a kubelet uses the node.
	HasCRIPods() bool
}

// Task is a copy of a task as it was at one moment.
type Task struct {
	model.Task
	// Meter is shared by all copies.
	Meter *Meter
}

// Meter holds the last measurement of one task. The zero value is ready.
type Meter struct {
	bytes atomic.Int64
	// searchedAt and hasUnlinked are of the last search for deleted files. Only
	// limiter.run uses them, and its rounds do not overlap.
	searchedAt  time.Time
	hasUnlinked bool
}

// Bytes is zero until the task has been measured.
func (m *Meter) Bytes() int64 { return m.bytes.Load() }

// workTimeout bounds one measurement.
const workTimeout = time.Minute

// env is what the three parts share. It never changes.
type env struct {
	// ctx ends when the daemon stops.
	ctx    context.Context
	rt     runtime.Runtime
	config Config
	tasks  Tasks
}

// Manager looks after the data disk.
type Manager struct {
	*env
	limiter *limiter
	guard   *guard
	gc      *garbageCollector
}

// Open fills the disk's reserve and reads the last survey. It must come before
// any task is worked on, since the first to be released may have filled the disk.
func Open(ctx context.Context, config Config, tasks Tasks) *Manager {
	shared := &env{ctx: ctx, rt: config.Runtime, config: config, tasks: tasks}
	gc := &garbageCollector{env: shared, wake: make(chan struct{}, 1)}
	g := &guard{
		env:        shared,
		gc:         gc,
		reserve:    disk.Reserve{Disk: config.Disk, Dir: filepath.Join(config.DataDir, "reserve")},
		turn:       make(chan struct{}, 1),
		poll:       make(chan struct{}, 1),
		survey:     make(chan struct{}, 1),
		thresholds: map[disk.Resource]int64{},
		held:       map[disk.Resource]int64{},
	}
	gc.guard = g
	g.refillReserve()
	g.setBaseline(g.loadSurvey())
	return &Manager{env: shared, limiter: &limiter{shared}, guard: g, gc: gc}
}

// Run does the periodic work, and returns once the context of Open has ended.
func (m *Manager) Run() {
	var loops sync.WaitGroup
	loops.Go(m.guard.runPolls)
	loops.Go(m.guard.runSurveys)
	if m.config.MeasureInterval > 0 {
		loops.Go(m.limiter.run)
	}
	if m.config.GC.Delay > 0 {
		loops.Go(m.gc.run)
	}
	loops.Wait()
}

// BeforeStart sees that a launch finds room and has its quota, and that its first writes are watched.
func (m *Manager) BeforeStart(ctx context.Context, id runtime.ID, launch *runtime.Launch) {
	t, ok := m.tasks.Get(id)
	if !ok {
		return
	}
	m.gc.touchBorrowed(t.Spec)
	m.guard.relieve(ctx)
	m.limiter.openQuota(t, *launch)
	if fill := launch.Fill; fill != nil {
		launch.Fill = func(ctx context.Context, owner runtime.Account) error {
			m.guard.expectWrites()
			err := fill(ctx, owner)
			m.limiter.noteRefusedFetch(id, err)
			return err
		}
	}
}

// AfterStart has the disk watched closely, since a task that has just started may flood it.
func (m *Manager) AfterStart() { m.guard.expectWrites() }

// SetQuota gives the file system the limit that is in the task's record.
func (m *Manager) SetQuota(id runtime.ID) error { return m.limiter.setQuota(id) }

// BeforeEnd is called when a task has exited and no client knows yet. A flood of
// writes can be over before any poll sees it. The disk is then still the cause
// of the task's end, and this is the last moment at which that can be noted.
func (m *Manager) BeforeEnd(ctx context.Context, id runtime.ID) error {
	m.guard.relieve(ctx)
	return m.limiter.checkQuota(id)
}

// BeforeAdopt is BeforeEnd for a unit of the first listing, which may have ended
// while no daemon ran. If it writes notes, it puts them in unit too.
func (m *Manager) BeforeAdopt(ctx context.Context, unit *runtime.Unit) {
	m.limiter.noteUnseenQuotaHit(ctx, unit)
}

// AfterRelease lifts an ended task's quota and, if it has filled the disk, takes the room back.
func (m *Manager) AfterRelease(ctx context.Context, id runtime.ID) error {
	m.guard.relieve(ctx)
	m.gc.trimIfOffender(ctx, id)
	return m.limiter.setQuota(id)
}

func (t Task) log() *slog.Logger {
	return slog.With("framework", t.Framework, "task", t.Spec.GetId(), "unit", t.Unit)
}
