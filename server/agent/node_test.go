package agent_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
	"tasklet/server/servertest"
)

const (
	staging  = pb.TaskState_TASK_STAGING
	starting = pb.TaskState_TASK_STARTING
	running  = pb.TaskState_TASK_RUNNING
	killing  = pb.TaskState_TASK_KILLING
	finished = pb.TaskState_TASK_FINISHED
	failed   = pb.TaskState_TASK_FAILED
	killed   = pb.TaskState_TASK_KILLED
	lost     = pb.TaskState_TASK_LOST
	gone     = pb.TaskState_TASK_GONE
	unknown  = pb.TaskState_TASK_UNKNOWN

	// stubborn is a script that only SIGKILL ends.
	stubborn = "trap -1; sleep"

	// These are parts of a LaunchTaskRequest.
	inF    = `framework_id: "f"`
	noWait = `no_wait: true`
	oneCPU = `spec {resources {name: "cpus" scalar: 1}}`

	// moment is the step by which a test goes from just before a deadline to it.
	moment = time.Millisecond
)

var pass = servertest.Pass

// node has helpers that fail the test on an error, and return when the daemon is at rest.
type node struct {
	*servertest.Node
	t *testing.T
}

// onNode runs a test in a bubble, on a node that has started.
func onNode(t *testing.T, test func(t *testing.T, n node)) {
	synctest.Test(t, func(t *testing.T) { test(t, node{servertest.NewNode(t).Start(), t}) })
}

func requireCode(t *testing.T, want codes.Code, err error) {
	t.Helper()
	require.Equal(t, want, status.Code(err), "%v", err)
}

func (n node) done(err error) {
	n.t.Helper()
	require.NoError(n.t, err)
	synctest.Wait()
}

func request(id, script string, parts ...string) *pb.LaunchTaskRequest {
	return servertest.Text(&pb.LaunchTaskRequest{Spec: &pb.TaskSpec{Id: id, Command: &pb.Command{Shell: script}}}, parts...)
}

func (n node) try(req *pb.LaunchTaskRequest) (*pb.Task, error) {
	got, err := n.LaunchTask(n.Ctx, req)
	synctest.Wait()
	return got.GetTask(), err
}

func (n node) launch(id, script string, parts ...string) *pb.Task {
	n.t.Helper()
	task, err := n.try(request(id, script, parts...))
	n.done(err)
	return task
}

func (n node) refuses(want codes.Code, req *pb.LaunchTaskRequest) {
	n.t.Helper()
	_, err := n.try(req)
	requireCode(n.t, want, err)
}

func unitOf(task *pb.Task) runtime.ID { return runtime.ID(task.GetIncarnation()) }

func (n node) get(task *pb.Task) *pb.Task {
	n.t.Helper()
	got, err := n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: client.Ref(task)})
	n.done(err)
	return got.GetTask()
}

func (n node) is(want pb.TaskState, task *pb.Task) *pb.Status {
	n.t.Helper()
	got := n.get(task).GetStatus()
	require.Equal(n.t, want, got.GetState(), "%s: %v", task.GetSpec().GetId(), got)
	return got
}

func (n node) exit(task *pb.Task, code uint32) {
	n.t.Helper()
	n.done(n.Host.End(unitOf(task), runtime.Outcome{Exit: &runtime.Exit{Code: code}}))
}

func (n node) kill(task *pb.Task, grace time.Duration) {
	n.t.Helper()
	_, err := n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task), KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(grace)}})
	n.done(err)
}

func (n node) info() *pb.Node {
	n.t.Helper()
	got, err := n.GetNode(n.Ctx, &pb.GetNodeRequest{})
	n.done(err)
	return got.GetNode()
}

func (n node) used(name string) string {
	n.t.Helper()
	used, err := resources.FromProto(n.info().GetUsed())
	require.NoError(n.t, err)
	return used.Get(name).Value()
}

// records lists the host's units, but for those of the node and of frameworks.
func (n node) records() (ids []runtime.ID) {
	for _, unit := range n.Host.Units() {
		if unit.Kind != runtime.KindNode && unit.Kind != runtime.KindFramework {
			ids = append(ids, unit.ID)
		}
	}
	return ids
}

func (n node) printed(task *pb.Task) string {
	n.t.Helper()
	text, err := os.ReadFile(filepath.Join(task.GetSandbox(), runtime.Stdout))
	require.NoError(n.t, err)
	return string(text)
}

// register adds or updates the framework f.
func (n node) register(parts ...string) {
	n.t.Helper()
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: servertest.Text(&pb.FrameworkSpec{Id: "f"}, parts...)})
	n.done(err)
}

// framework is f, or nil.
func (n node) framework() *pb.Framework {
	n.t.Helper()
	got, err := n.ListFrameworks(n.Ctx, &pb.ListFrameworksRequest{})
	n.done(err)
	for _, f := range got.GetFrameworks() {
		if f.GetSpec().GetId() == "f" {
			return f
		}
	}
	return nil
}

// subscription reads the updates of the framework f.
type subscription struct {
	node
	updates chan *pb.Update
	ended   chan error
	cancel  context.CancelFunc
}

func (n node) subscribe(parts ...string) subscription {
	n.t.Helper()
	ctx, cancel := context.WithCancel(n.Ctx)
	s := subscription{n, make(chan *pb.Update, 100), make(chan error, 1), cancel}
	stream, err := n.Subscribe(ctx, servertest.Text(&pb.SubscribeRequest{FrameworkId: "f"}, parts...))
	require.NoError(n.t, err)
	go func() {
		event, err := stream.Recv()
		for ; err == nil; event, err = stream.Recv() {
			s.updates <- event.GetUpdate()
		}
		s.ended <- err
	}()
	synctest.Wait()
	return s
}

// next expects one update to be waiting, and no more.
func (s subscription) next(want pb.TaskState) *pb.Update {
	s.t.Helper()
	require.Equal(s.t, 1, len(s.updates), "updates that are waiting")
	update := <-s.updates
	require.Equal(s.t, want, update.GetStatus().GetState(), "%v", update)
	return update
}

// take acknowledges one update in each of the states, and returns the last.
func (s subscription) take(states ...pb.TaskState) (last *pb.Update) {
	s.t.Helper()
	for _, state := range states {
		last = s.next(state)
		s.acknowledge(last)
	}
	return last
}

func (n node) acknowledge(update *pb.Update) {
	n.t.Helper()
	_, err := n.Acknowledge(n.Ctx, &pb.AcknowledgeRequest{FrameworkId: "f", TaskId: update.GetTaskId(), Uuid: update.GetUuid()})
	n.done(err)
}

func (n node) reconcile(ids ...string) map[string]pb.TaskState {
	n.t.Helper()
	got, err := n.Reconcile(n.Ctx, &pb.ReconcileRequest{FrameworkId: "f", TaskIds: ids})
	n.done(err)
	states := map[string]pb.TaskState{}
	for _, update := range got.GetUpdates() {
		states[update.GetTaskId()] = update.GetStatus().GetState()
	}
	return states
}

// groupOf has a member with one CPU for each script. Their IDs are m0, m1 and so on.
func groupOf(scripts ...string) *pb.LaunchTaskGroupRequest {
	group := &pb.TaskGroup{}
	for i, script := range scripts {
		group.Tasks = append(group.Tasks, request(fmt.Sprint("m", i), script, oneCPU).GetSpec())
	}
	return &pb.LaunchTaskGroupRequest{Group: group}
}

func (n node) launchGroup(req *pb.LaunchTaskGroupRequest) []*pb.Task {
	n.t.Helper()
	got, err := n.LaunchTaskGroup(n.Ctx, req)
	n.done(err)
	return got.GetTasks()
}
