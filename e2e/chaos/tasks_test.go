//go:build linux

package chaos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
)

type framework struct {
	id    string
	aware bool
}

// standing are the frameworks that are never torn down. All but the first have a scheduler.
var standing = []framework{{id: "default"}, {id: "new", aware: true}, {id: "old"}}

func (w *world) register(f framework) bool {
	spec := &pb.FrameworkSpec{Id: f.id}
	if f.aware {
		spec.Capabilities = []pb.Capability{pb.Capability_CAPABILITY_PARTITION_AWARE, pb.Capability_CAPABILITY_TASK_KILLING_STATE, pb.Capability_CAPABILITY_MULTI_ROLE}
		spec.Roles = []string{"*", reservedRole}
	}
	_, err := insist(w.t.Context(), w, "", w.tasks.RegisterFramework, &pb.RegisterFrameworkRequest{Spec: spec})
	return err == nil
}

func (w *world) teardown(f framework) {
	_, _ = insist(w.t.Context(), w, "", w.tasks.TeardownFramework, &pb.TeardownFrameworkRequest{FrameworkId: f.id}, codes.NotFound)
}

// schedule takes a framework's updates. Now and then it hangs up before it has acknowledged one.
func (w *world) schedule(ctx context.Context, f framework) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		ctx, hangUp := context.WithCancel(ctx)
		stream, err := w.tasks.Subscribe(ctx, &pb.SubscribeRequest{FrameworkId: f.id})
		for err == nil {
			var event *pb.SubscribeResponse
			if event, err = stream.Recv(); event.GetUpdate() != nil {
				err = w.take(ctx, event.GetUpdate())
			}
		}
		if status.Code(err) == codes.NotFound { // its file was damaged before a reboot
			w.register(f)
		}
		hangUp()
	}
}

func (w *world) take(ctx context.Context, u *pb.Update) error {
	name, id := u.GetTaskId(), hex.EncodeToString(u.GetUuid())
	w.log(checker.Event{Kind: checker.Update, Task: name, Incarnation: u.GetIncarnation(), UUID: id, Status: checker.StatusOf(u.GetStatus()), Text: u.GetStatus().GetMessage()})
	if rand.IntN(200) == 0 {
		return errors.New("the scheduler failed over")
	}
	w.log(checker.Event{Kind: checker.Ack, Task: name, UUID: id})
	_, err := w.tasks.Acknowledge(ctx, &pb.AcknowledgeRequest{FrameworkId: u.GetFrameworkId(), TaskId: name, Uuid: u.GetUuid()})
	return err
}

// task is a client's hold on one task.
type task struct {
	*world
	script
	name      string
	framework framework
	// extras are merged into its spec.
	extras pb.TaskSpec
	// executor is nil unless a custom one runs it. reservedSlots are those that it has of a reservation.
	executor      *pb.TaskSpec
	reservedSlots int
	// view is nil unless the node has accepted it.
	view *pb.Task
}

func (w *world) newTask(f framework, s script) *task {
	s.Acknowledges, s.PartitionAware = f != standing[0], f.aware
	s.Grace = cmp.Or(s.Grace, 30*time.Millisecond)
	t := &task{world: w, script: s, name: w.newName("task"), framework: f}
	w.log(checker.Event{Kind: checker.Asked, Task: t.name, Plan: s.Plan})
	return t
}

func scalar(name string, value int) *pb.Resource {
	return &pb.Resource{Name: name, Value: &pb.Resource_Scalar{Scalar: float64(value)}}
}

func (t *task) spec() *pb.TaskSpec {
	if t.executor != nil {
		return t.assignedSpec()
	}
	spec := &pb.TaskSpec{
		Id: t.name, Command: &pb.Command{Argv: t.argv(t.name, t.history.Name())}, Resources: []*pb.Resource{scalar("slots", t.Slots+t.reservedSlots)},
		KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(t.Grace)},
	}
	if t.Restarts > 0 {
		spec.RestartPolicy = &pb.RestartPolicy{Mode: pb.RestartMode_RESTART_MODE_ON_FAILURE, MaxRetries: uint32(t.Restarts)}
	}
	if t.MaxTime > 0 {
		spec.MaxCompletionTime = durationpb.New(t.MaxTime)
	}
	if t.Fate == checker.Overeats || t.Slots == 1 {
		spec.Resources = append(spec.Resources, scalar("mem", memoryMiB))
	}
	if t.Image {
		spec.Container = &pb.Container{
			Image: t.Busybox, Network: pb.Network_NETWORK_CNI, Volumes: []*pb.Volume{{HostPath: t.history.Name(), ContainerPath: t.history.Name()}},
		}
	}
	proto.Merge(spec, &t.extras)
	return spec
}

func (t *task) ref() *pb.TaskRef { return &pb.TaskRef{FrameworkId: t.framework.id, TaskId: t.name} }

func (t *task) see(view *pb.Task) {
	if t.view == nil {
		t.mark(checker.Accepted, t.name)
	}
	t.view = view
	t.log(checker.Event{Kind: checker.Seen, Task: t.name, Incarnation: view.GetIncarnation(), Status: checker.StatusOf(view.GetStatus()), Text: view.GetStatus().GetMessage()})
}

var launchRefusals = []codes.Code{codes.ResourceExhausted, codes.FailedPrecondition, codes.NotFound}

// launch reports whether the task was accepted. The call is repeated across a reboot too.
func (t *task) launch(noWait bool) bool {
	request := &pb.LaunchTaskRequest{FrameworkId: t.framework.id, Spec: t.spec(), NoWait: noWait, Queue: t.Queued, Executor: t.executor}
	if t.tokenLife > 0 {
		request.Token = t.newToken()
	}
	answer, err := insist(t.t.Context(), t.world, t.name, t.tasks.LaunchTask, request, launchRefusals...)
	if err == nil {
		t.see(answer.GetTask())
		return true
	}
	return t.settleLaunch(err)
}

// settleLaunch finds out what came of a launch that failed: an earlier try may have got through.
func (t *task) settleLaunch(err error) (accepted bool) {
	if status.Code(err) == codes.ResourceExhausted {
		t.mark(checker.Refused, t.name)
		return false
	}
	time.Sleep(10 * time.Millisecond) // a drained node would be asked without pause
	return t.get()
}

// known notes a task that the node says it does not know.
func (t *task) known(view *pb.Task, err error) bool {
	if err == nil {
		t.see(view)
	} else if code := status.Code(err); code == codes.NotFound || code == codes.DataLoss {
		t.mark(checker.Forgotten, t.name)
	}
	return err == nil
}

func (t *task) get() bool {
	answer, err := insist(t.t.Context(), t.world, t.name, t.tasks.GetTask, &pb.GetTaskRequest{Task: t.ref()}, codes.NotFound, codes.DataLoss)
	return t.known(answer.GetTask(), err)
}

func (t *task) kill() {
	t.mark(checker.Kill, t.name)
	answer, err := insist(t.t.Context(), t.world, t.name, t.tasks.KillTask, &pb.KillTaskRequest{Task: t.ref()}, codes.NotFound, codes.DataLoss)
	t.known(answer.GetTask(), err)
}

// finish waits for the task's end, reads its output, and waits until its updates are through.
func (t *task) finish() {
	ctx := t.t.Context()
	answer, err := insist(ctx, t.world, t.name, t.tasks.WaitTask, &pb.WaitTaskRequest{Task: t.ref()}, codes.NotFound, codes.DataLoss)
	if t.known(answer.GetTask(), err) && t.view.GetSandbox() != "" {
		if output, err := insist(ctx, t.world, t.name, t.readLogs, &pb.ReadLogsRequest{Task: t.ref()}, codes.NotFound, codes.DataLoss); err == nil {
			t.log(checker.Event{Kind: checker.Output, Task: t.name, Text: output.stdout, Stderr: output.stderr})
		}
	}
	if t.Acknowledges && t.await(ctx, t.drained) {
		t.mark(checker.Drained, t.name)
	}
	if sandbox := t.view.GetSandbox(); sandbox != "" { // or they would fill the memory that stands for the disk
		_ = os.RemoveAll(sandbox)
		_ = os.RemoveAll(sandbox + ".log")
	}
}

func (t *task) drained() bool {
	answer, err := insist(t.t.Context(), t.world, t.name, t.tasks.Reconcile, &pb.ReconcileRequest{FrameworkId: t.framework.id}, codes.FailedPrecondition, codes.NotFound)
	for _, update := range answer.GetUpdates() {
		if update.GetTaskId() == t.name {
			return false
		}
	}
	return status.Code(err) != codes.DeadlineExceeded
}

type output struct{ stdout, stderr string }

func (w *world) readLogs(ctx context.Context, request *pb.ReadLogsRequest, _ ...grpc.CallOption) (output, error) {
	var stdout, stderr bytes.Buffer
	stream, err := w.tasks.ReadLogs(ctx, request)
	for err == nil {
		var chunk *pb.ReadLogsResponse
		if chunk, err = stream.Recv(); chunk.GetStream() == pb.OutputStream_OUTPUT_STREAM_STDOUT {
			stdout.Write(chunk.GetData())
		} else {
			stderr.Write(chunk.GetData())
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return output{stdout.String(), stderr.String()}, err
}

func (w *world) slotsInUse() (used int) {
	answer, _ := insist(w.t.Context(), w, "", w.tasks.GetNode, &pb.GetNodeRequest{})
	for _, resource := range answer.GetNode().GetUsed() {
		if resource.GetName() == "slots" {
			used = int(resource.GetScalar())
		}
	}
	return used
}
