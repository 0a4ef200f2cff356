package agent

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/history"
	"tasklet/server/model"
)

// Tasks is the calls of the Task API that launch, change and show tasks. Its
// state is the taskTable's.
type Tasks struct {
	*core
	admission *admission
	resizer   *resizer
	table     *taskTable
	workers   *workers
}

func orDefault(frameworkID string) string { return cmp.Or(frameworkID, model.DefaultFramework) }

// Get returns a task, live or ended.
func (ts *Tasks) Get(ref *pb.TaskRef) (*pb.Task, error) {
	t, view, err := ts.table.find(ref)
	if t != nil {
		view = ts.table.detail(t)
	}
	return view, err
}

// Wait returns a task once it has ended.
func (ts *Tasks) Wait(ctx context.Context, ref *pb.TaskRef) (*pb.Task, error) {
	t, view, err := ts.table.find(ref)
	if t == nil {
		return view, err
	}
	if err := ts.await(ctx, t.over); err != nil {
		return nil, err
	}
	view = ts.table.detail(t)
	view.Timeline = nil
	return view, t.createErr
}

// Kill returns once the kill is on record.
func (ts *Tasks) Kill(ref *pb.TaskRef, policy *pb.KillPolicy) (*pb.Task, error) {
	if err := model.CheckKillPolicy(policy); err != nil {
		return nil, err
	}
	t, view, err := ts.table.find(ref)
	if t == nil {
		return view, err
	}
	// An earlier attempt may still be stopping, and its grace period is the task's.
	ts.mu.Lock()
	for t.previous != nil {
		t = t.previous
	}
	ts.mu.Unlock()
	// No attempt follows one that has this kill on record. So once an attempt has it
	// and has no successor, the kill is final.
	for next := t; next != nil; {
		t = next
		if err := ts.table.updateNotes(t, func() model.Notes { return t.WithKill(time.Now(), policy, model.KillRequested, t.owner.Framework) }); err != nil {
			return nil, err
		}
		ts.mu.Lock()
		next = t.next
		ts.mu.Unlock()
	}
	if err := ts.table.saved.sync(t.key); err != nil {
		return nil, unavailable("keep the task from coming back after a reboot", err)
	}
	return ts.table.view(t), nil
}

// Signal notes the signal before it sends it, so that a death by it is not taken for a stranger's doing.
func (ts *Tasks) Signal(ctx context.Context, req *pb.SignalTaskRequest) error {
	t, err := ts.table.findLive(req.GetTask())
	if err != nil {
		return err
	}
	name, err := ts.rt.SignalName(req.GetSignal())
	if err == nil {
		err = ts.table.updateNotes(t, func() model.Notes {
			notes := t.Notes
			if t.Phase() == runtime.Running {
				notes.Signalled = name
			}
			return notes
		})
	}
	if err == nil {
		err = ts.rt.Signal(ctx, t.Unit, name, req.GetAll())
	}
	return sessionError(t, "signal", err)
}

// UpdateResources changes the requests and limits of a running task.
func (ts *Tasks) UpdateResources(req *pb.UpdateTaskResourcesRequest) (*pb.Task, error) {
	t, err := ts.table.findLive(req.GetTask())
	if err != nil {
		return nil, err
	}
	return ts.resizer.update(t, req)
}

// List returns one page of tasks, in the order of their keys.
func (ts *Tasks) List(req *pb.ListTasksRequest) (*pb.ListTasksResponse, error) {
	after := history.Key(req.GetPageToken())
	if after != "" && !after.Valid() {
		return nil, status.Error(codes.InvalidArgument, "the page token is not one that this node gave")
	}
	size := int(min(cmp.Or(req.GetPageSize(), model.MaxPageTasks), model.MaxPageTasks))
	wanted := func(frameworkID string) bool {
		return req.GetFrameworkId() == "" || req.GetFrameworkId() == frameworkID
	}

	// Memory is read first. A task is in history before it leaves memory, so one
	// that leaves meanwhile is found twice, where the other order could miss it.
	candidates := map[history.Key]*task{}
	ts.mu.Lock()
	for key, t := range ts.table.latest {
		if key > after && wanted(t.Framework) && (req.GetIncludeEnded() || !t.Ended()) {
			candidates[key] = t
		}
	}
	ts.mu.Unlock()
	keys := slices.Collect(maps.Keys(candidates))
	if req.GetIncludeEnded() {
		past, err := ts.history.KeysAfter(after, size+1)
		if err != nil {
			slog.Warn("cannot read the history", "error", err)
		}
		keys = append(keys, past...)
	}
	slices.Sort(keys)

	page := &pb.ListTasksResponse{}
	bytes := 0
	for i, key := range slices.Compact(keys) {
		if i == size || bytes > model.MaxPageBytes {
			page.NextPageToken = string(after)
			break
		}
		after = key
		if view := ts.table.viewOrHistory(candidates[key], key); view != nil && wanted(view.GetFrameworkId()) {
			page.Tasks = append(page.Tasks, view)
			bytes += proto.Size(view)
		}
	}
	return page, nil
}

// Stats measures a running task.
func (ts *Tasks) Stats(ctx context.Context, ref *pb.TaskRef) (*pb.TaskStats, error) {
	t, err := ts.table.findLive(ref)
	if err != nil {
		return nil, err
	}
	stats, err := ts.measure(ctx, t)
	return stats, sessionError(t, "measure", err)
}

// listStats measures the running tasks of a framework or, with no ID, of all.
func (ts *Tasks) listStats(ctx context.Context, frameworkID string) (entries []*pb.ListTaskStatsResponse_Entry) {
	for _, t := range ts.table.running(func(t *task) bool { return frameworkID == "" || t.Framework == frameworkID }) {
		if stats, err := ts.measure(ctx, t); err == nil {
			ref := &pb.TaskRef{FrameworkId: t.Framework, TaskId: t.Spec.GetId(), Incarnation: string(t.Incarnation())}
			entries = append(entries, &pb.ListTaskStatsResponse_Entry{Task: ref, Stats: stats})
		}
	}
	return entries
}

func (ts *Tasks) measure(ctx context.Context, t *task) (*pb.TaskStats, error) {
	stats, err := ts.rt.Stats(ctx, t.Unit)
	if err != nil {
		return nil, err
	}
	ts.mu.Lock()
	now := t.Task

	ts.mu.Unlock()
	limits := now.Allocation().Runtime()
	if t.isCRI() {
		launch, _ := ts.config.LaunchCRI(now) // A damaged container has no limits to show.
		limits = launch.Limits
	}
	cpus, memoryBytes := limits.Caps()
	return &pb.TaskStats{
		Time:                 timestamppb.Now(),
		CpuTime:              durationpb.New(stats.CPUTime),
		CpuThrottledTime:     durationpb.New(stats.CPUThrottledTime),
		MemoryBytes:          cmp.Or(stats.WorkingSetBytes, stats.MemoryBytes), // Without cgroups there is only the latter.
		MemoryWithCacheBytes: stats.MemoryBytes,
		MemoryPeakBytes:      stats.MemoryPeakBytes,
		Processes:            stats.Processes,
		OomKills:             stats.OOMKills,
		DiskBytes:            uint64(t.diskMeter.Bytes()),
		DroppedOutputBytes:   stats.DroppedOutputBytes,
		MemoryLimitBytes:     uint64(memoryBytes),
		CpuRequest:           float64(limits.MilliCPURequest) / 1000,
		CpuLimit:             cpus,
		DiskLimitBytes:       uint64(now.Allocation().DiskBytes()),
	}, nil
}
