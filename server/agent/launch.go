package agent

import (
	"context"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Launch admits a task, or finds the one that has its token.
func (a *Agent) Launch(ctx context.Context, req *pb.LaunchTaskRequest) (*pb.Task, error) {
	request, err := model.CheckLaunch(req.GetSpec(), req.GetToken())
	if err != nil {
		return nil, err
	}
	t, isNew, err := a.admit(req, request)
	switch {
	case err != nil:
		return nil, err
	case isNew:
		a.record(t)
		a.unbar(t)
	case !proto.Equal(t.Spec, req.GetSpec()):
		return nil, status.Errorf(codes.InvalidArgument, "the launch token was used for another spec, of the task %q; make a new token", t.Spec.GetId())
	}
	t.changing.Lock() // the first launch holds this until there is a record
	err = t.refusal
	t.changing.Unlock()
	if err == nil && !req.GetNoWait() {
		err = a.await(ctx, t.started)
	}
	if err != nil {
		return nil, err
	}
	return a.view(t), nil
}

// admit returns a new task as addBarred does.
func (a *Agent) admit(req *pb.LaunchTaskRequest, request resources.List) (t *task, isNew bool, err error) {
	frameworkID, spec, unit := orDefault(req.GetFrameworkId()), req.GetSpec(), runtime.NewID()
	a.mu.Lock()
	defer a.mu.Unlock()
	if t := a.tokens[tokenKey{frameworkID, req.GetToken().GetValue()}]; t != nil {
		return t, false, nil
	}
	f, err := a.activeFramework(frameworkID)
	if err != nil {
		return nil, false, err
	}
	accepted, err := f.Accept(spec, request, req.GetToken(), time.Now())
	if err == nil {
		err = a.checkRoom(frameworkID, spec.GetId())
	}
	if err == nil {
		err = a.node.Admit(spec, request, a.live.used())
	}
	if err != nil {
		return nil, false, err
	}
	accepted.Sandbox = filepath.Join(a.config.DataDir, "sandboxes", string(unit))
	return a.addBarred(model.Task{Unit: unit, Accepted: accepted}, f), true, nil
}

// addBarred adds a task with its lock held and its worker barred. It needs a.mu.
func (a *Agent) addBarred(m model.Task, owner *framework) *task {
	t := a.add(m, owner)
	t.changing.Lock()
	t.working = true
	return t
}

func (a *Agent) unbar(t *task) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t.working = false
	a.wake(t)
}

// checkRoom needs a.mu.
func (a *Agent) checkRoom(frameworkID, taskID string) error {
	switch old := a.latest[history.KeyOf(frameworkID, taskID)]; {
	case !a.serving:
		return errClosing
	case old != nil && !old.Ended():
		return status.Errorf(codes.AlreadyExists, "the task %q is still running; kill it or choose another ID", taskID)
	case old != nil && !old.Settled():
		return status.Errorf(codes.AlreadyExists, "the task %q has ended, but its last update is not acknowledged; acknowledge it or choose another ID", taskID)
	case len(a.live.tasks) >= model.MaxLiveTasks:
		return status.Errorf(codes.ResourceExhausted, "the node has its limit of %d live tasks; wait for some to end", model.MaxLiveTasks)
	case len(a.units)-len(a.live.tasks) >= model.MaxEndedRecords:
		return status.Errorf(codes.ResourceExhausted,
			"the node has its limit of %d ended tasks on record; acknowledge their updates, or wait for their launch tokens to expire", model.MaxEndedRecords)
	}
	return nil
}

// record writes a new task's record and releases its lock.
func (a *Agent) record(t *task) {
	defer t.changing.Unlock()
	def, err := t.Definition()
	if err == nil {
		err = a.rt.Create(a.ctx, def)
	}
	if err == nil {
		return
	}
	_ = a.rt.Destroy(a.ctx, t.Unit) // or else the next listing does
	a.mu.Lock()
	defer a.mu.Unlock()
	t.refusal = unavailable("write the task's record", err)
	a.drop(t)
	close(t.started)
	close(t.ended)
}
