package agent

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/fetcher"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// launchRequest is a launch that has been validated, of one task or of a group.
type launchRequest struct {
	framework string
	token     *pb.LaunchToken
	specs     []*pb.TaskSpec
	// requests has the resources of each spec.
	requests []resources.List
	// shared is nil for a task by itself.
	shared *model.Shared
	// assigned is true if the last spec is that of a task for a custom executor. The executor's
	// then comes before it, unless admission has found that one live.
	assigned bool
	noWait   bool
	// queue lets the tasks wait for room.
	queue bool
}

// Launch admits a task, or finds the one that has its token.
func (ts *Tasks) Launch(ctx context.Context, req *pb.LaunchTaskRequest) (*pb.LaunchTaskResponse, error) {
	if err := model.CheckAssignment(req.GetSpec(), req.GetExecutor()); err != nil {
		return nil, err
	}
	checked := launchRequest{
		framework: orDefault(req.GetFrameworkId()), token: req.GetToken(), noWait: req.GetNoWait(), queue: req.GetQueue(),
		specs: []*pb.TaskSpec{req.GetSpec()}, assigned: req.GetExecutor() != nil,
	}
	if checked.assigned {
		if _, err := ts.table.executors.endpoint(); err != nil {
			return nil, err
		}
		checked.specs = []*pb.TaskSpec{req.GetExecutor(), req.GetSpec()}
	}
	for _, spec := range checked.specs {
		request, err := model.CheckLaunch(spec, req.GetToken())
		if err != nil {
			return nil, err
		}
		checked.requests = append(checked.requests, request)
	}
	views, err := ts.launch(ctx, checked)
	if err != nil {
		return nil, err
	}
	view := views[len(views)-1]
	if !checked.assigned {
		return &pb.LaunchTaskResponse{Task: view}, nil
	}
	return &pb.LaunchTaskResponse{Task: view, Executor: ts.table.executors.viewOf(view)}, nil
}

// LaunchGroup is Launch for all of a group, or for none.
func (ts *Tasks) LaunchGroup(ctx context.Context, req *pb.LaunchTaskGroupRequest) ([]*pb.Task, error) {
	requests, err := model.CheckGroup(req.GetGroup(), req.GetToken())
	if err != nil {
		return nil, err
	}
	return ts.launch(ctx, launchRequest{
		framework: orDefault(req.GetFrameworkId()), token: req.GetToken(), noWait: req.GetNoWait(), queue: req.GetQueue(),
		specs: req.GetGroup().GetTasks(), requests: requests, shared: new(model.SharedBy(req.GetGroup())),
	})
}

// launch is the caller's half of a launch. It ends with the records, since from
// there on a launch must not depend on the caller, or on this daemon. The other
// half is workers.start, which runs in the same way after a restart.
func (ts *Tasks) launch(ctx context.Context, req launchRequest) ([]*pb.Task, error) {
	if err := model.CheckBoot(req.token, ts.rt.Info().BootID); err != nil {
		return nil, err
	}

	// Admission may need a dynamic user, and cannot read the disk under its lock.
	if err := ts.admission.users.Refresh(); err != nil {
		return nil, unavailable("find which dynamic users are free", err)
	}

	// From here on the tasks hold their IDs, resources, ports and user.
	tasks, isNew, err := ts.admission.admit(req)
	if err != nil {
		return nil, err
	}

	if isNew {
		// No member of a group may start until all have records. A daemon that finds
		// only some of them can then be sure that nothing ran, and removes them.
		if err := ts.table.createRecords(tasks...); err != nil {
			return nil, err
		}
		ts.workers.resume(tasks...)
	} else if !req.matches(tasks) {
		return nil, status.Errorf(codes.InvalidArgument, "the launch token was used for another spec, of the task %q; make a new token", tasks[0].Spec.GetId())
	}

	for _, t := range tasks {
		// A repeated call can get here while the first is still writing the record.
		// The first holds recordMu until then, so both give the same answer.
		t.recordMu.Lock()
		err := t.createErr
		t.recordMu.Unlock()
		if err != nil {
			return nil, err
		}
		ts.table.saved.update(t)
		ts.mu.Lock()
		waits := t.Queued() || t.Restarted()
		ts.mu.Unlock()
		if req.noWait || waits {
			continue
		}
		if err := ts.await(ctx, t.started); err != nil {
			return nil, err
		}
	}

	var views []*pb.Task
	for _, t := range tasks {
		views = append(views, ts.table.view(t))
	}
	return views, nil
}

// matches reports whether the tasks that have the request's token were launched by the same request.
func (req launchRequest) matches(tasks []*task) bool {
	if req.assigned { // Only the task has the token, and not its executor.
		req.specs = req.specs[1:]
	}
	var shared *model.Shared
	if group := tasks[0].Group; group != nil {
		shared = &group.Shared
	}
	return reflect.DeepEqual(req.shared, shared) &&
		slices.EqualFunc(req.specs, tasks, func(spec *pb.TaskSpec, t *task) bool { return proto.Equal(spec, t.Spec) })
}

// start is the worker's half of a launch. It may be called again for the same
// task, after an error or a restart; the runtime runs the process at most once.
func (w *workers) start(ctx context.Context, t *task) error {
	// Translate the record for the runtime.
	w.mu.Lock()
	current := t.Task
	w.mu.Unlock()
	var launch runtime.Launch
	if t.isCRI() {
		var err error
		if launch, err = w.config.LaunchCRI(current); err != nil {
			return err
		}
	} else {
		launch = w.node.launchOf(t)
		w.allowClaims(t, &launch)
		if launch.Container != nil {
			launch.Container.CDIDevices = current.OwnGPUs()
		}
	}
	if t.IsExecutor() {
		endpoint, err := w.table.executors.endpoint()
		if err != nil {
			return err
		}
		launch.Env = append(launch.Env, model.ExecutorEnvironment(endpoint)...)
		launch.Limits = current.Allocation().Runtime()
	}

	// The runtime calls these back: Fill once it has made the sandbox, and OnStage
	// as it goes from the image to the network, the sandbox and the process.
	if uris := model.URIs(t.Spec); len(uris) > 0 && current.NeedsFetch() {
		launch.Fill = func(ctx context.Context, owner runtime.Account) error {
			return w.fetch(ctx, t, owner, uris)
		}
	}
	launch.OnStage = func(stage runtime.Stage) { w.enterStage(t, stage) }

	// Make room on the disk, and set the quota before anything is written.
	w.disk.BeforeStart(ctx, t.Unit, &launch)
	defer w.disk.AfterStart()
	defer w.enterStage(t, "")

	// The task may have been given the ports of one that has just ended. Until that
	// one's network has been removed, it would get this task's traffic.
	wanted := t.Published().Ports
	w.mu.Lock()
	removals := w.admission.ports.PendingRemovals(wanted, t.Request)
	w.mu.Unlock()
	for _, removed := range removals {
		w.enterStage(t, runtime.StageNetwork)
		if err := w.await(ctx, removed); err != nil {
			return err
		}
	}

	// The worker inspects the unit next, which makes the task TASK_RUNNING or ends it.
	return w.rt.Start(ctx, t.Unit, launch)
}

// fetch fills a task's sandbox. If the files pass its disk limit, it notes a kill
// for that before the launch fails, so that the status has the true reason.
func (w *workers) fetch(ctx context.Context, t *task, owner runtime.Account, uris []fetcher.URI) error {
	w.mu.Lock()
	limit := fetcher.DiskLimit{Bytes: t.Allocation().DiskBytes()}
	w.mu.Unlock()
	limit.Measure = func() (int64, error) {
		usage, err := w.config.Disk.Usage(ctx, t.Sandbox)
		return int64(usage.Bytes), err
	}
	err := w.config.Fetcher.Fetch(ctx, t.Sandbox, owner, uris, limit)
	over, isOver := errors.AsType[*fetcher.DiskLimitError](err)
	if !isOver {
		return err
	}
	return errors.Join(err, w.table.updateNotes(t, func() model.Notes {
		return t.WithFetchOverLimit(time.Now(), model.DiskUse{UsedBytes: over.UsedBytes, LimitBytes: over.LimitBytes})
	}))
}

// enterStage shows the stage of a launch, and tells the observer how long the
// last one took. An empty stage ends the launch.
func (w *workers) enterStage(t *task, stage runtime.Stage) {
	now := time.Now()
	w.mu.Lock()
	before := t.stage
	since := t.stageAt
	t.stage = stage
	t.stageAt = now
	w.mu.Unlock()
	if downloads := model.Downloads(stage); downloads != model.Downloads(before) && !t.isCRI() {
		w.table.noteDownloading(t, downloads)
	}
	if before != "" && w.config.Observer != nil {
		w.config.Observer.Stage(string(before), now.Sub(since))
	}
}
