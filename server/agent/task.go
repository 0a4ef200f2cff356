package agent

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/server/agent/datadisk"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// task is a model.Task, and so one attempt, at work. The lock mu guards its fields unless their comments
// say otherwise. Unit and Accepted never change, and may be read without it.
type task struct {
	model.Task

	// These are set before the task is in the table, and never change.
	key   history.Key
	owner *framework
	// pod is the task's group or CRI pod. It is nil for a task by itself.
	pod *pod
	// container is nil unless the task was made through CRI.
	container *container

	// recordMu orders the changes to the task's record. Each is written before it
	// is shown, so no client sees a state that a crash could take back.
	recordMu sync.Mutex
	// started is closed when the task has left TASK_STAGING, ended when it has
	// an outcome, and gone when it has no record.
	started, ended, gone chan struct{}
	// createErr is why the record could not be made. It is set before those close.
	createErr error
	// over is shared by all attempts of a task, and is closed when the last has ended.
	over chan struct{}
	// previous is the attempt before this one, while that has a record, and next the one after it.
	previous, next *task
	// paused is true from addPaused until its record has been written.
	paused bool
	// removed is true once the task has left the table.
	removed bool

	worker workerState
	// stage is the part of the launch that is under way, since stageAt.
	stage   runtime.Stage
	stageAt time.Time

	// resizeMu orders the updates of the task's resources.
	resizeMu sync.Mutex
	// reserved is what the task holds during such an update, and otherwise nil.
	reserved resources.List

	// diskMeter needs no lock.
	diskMeter datadisk.Meter
	// marked is used only by Sessions.markOutput, without a lock.
	marked logs.Sizes
}

func newTask(m model.Task, owner *framework) *task {
	return &task{
		Task:    m,
		key:     history.KeyOf(m.Framework, m.Spec.GetId()),
		owner:   owner,
		started: make(chan struct{}),
		ended:   make(chan struct{}),
		gone:    make(chan struct{}),
		over:    make(chan struct{}),
	}
}

func (t *task) isCRI() bool { return t.Framework == model.CRIFramework }

// inGroup reports whether t.pod is a task group.
func (t *task) inGroup() bool { return t.Group != nil }

// groupIsLive reports whether the task is in a group of which any member has not
// ended. The caller must hold mu.
func (t *task) groupIsLive() bool { return t.inGroup() && t.pod.live() }

// networkOwner is the unit whose network has the task's published ports.
func (t *task) networkOwner() runtime.ID {
	if t.inGroup() {
		return t.Group.ID
	}
	return t.Unit
}

// interrupt cancels a start or a resize that is under way, so that the task's
// worker turns to a kill at once. The caller must hold mu.
func (t *task) interrupt() {
	if t.worker.cancelAction != nil {
		t.worker.cancelAction()
	}
}

// holds is what the task has of the node. The caller must hold mu.
func (t *task) holds() resources.List {
	held := t.needs()
	// An update that may yet be undone frees nothing.
	if previous := t.Notes.Previous; previous != nil && t.next == nil {
		return resources.Sum(slices.Values([]resources.List{held, previous.Request.Minus(held)}))
	}
	return held
}

func (t *task) needs() resources.List {
	switch {
	case t.Queued():
		return nil
	case t.reserved != nil:
		return t.reserved
	case t.next != nil:
		// The two never run together, so what both need is counted once.
		return t.Needs().Minus(t.next.Needs())
	default:
		return t.Needs()
	}
}

// latest is the task's current attempt. The caller must hold mu.
func (t *task) latest() *task {
	for t.next != nil {
		t = t.next
	}
	return t
}

var stages = map[runtime.Stage]pb.LaunchStage{
	runtime.StageImage:    pb.LaunchStage_LAUNCH_STAGE_IMAGE,
	runtime.StageNetwork:  pb.LaunchStage_LAUNCH_STAGE_NETWORK,
	runtime.StageSandbox:  pb.LaunchStage_LAUNCH_STAGE_SANDBOX,
	runtime.StageFetch:    pb.LaunchStage_LAUNCH_STAGE_FETCH,
	runtime.StageWorkload: pb.LaunchStage_LAUNCH_STAGE_WORKLOAD,
	runtime.StageProcess:  pb.LaunchStage_LAUNCH_STAGE_PROCESS,
}

// view is the task as the API shows it. The caller must hold mu.
func (t *task) view() *pb.Task {
	view := t.View()
	if t.stage != "" && t.Step().Staging() {
		view.Stage = stages[t.stage]
		view.StageTime = timestamppb.New(t.stageAt)
	}
	return view
}

// log names the unit too, which is all that the runtime and the keeper know a task by.
func (t *task) log() *slog.Logger {
	return slog.With("framework", t.Framework, "task", t.Spec.GetId(), "unit", t.Unit)
}
