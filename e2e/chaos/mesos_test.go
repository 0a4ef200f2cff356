//go:build linux

package chaos

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/v1/executor"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/relay"
)

// executorScenario has a custom executor take a few tasks, and report that each runs and finishes.
func executorScenario(w *world, d dice) (launched int) {
	f := oneOf(d, standing[1:]...)
	e := &customExecutor{
		world: w, Executor: relay.New(f.id, w.newName("executor")),
		unfinished: map[string]bool{}, tasks: map[string]*mesos.TaskInfo{}, updates: map[string]*executor.Call_Update{},
	}
	command, err := e.Shell()
	assert.NoError(w.t, err)
	info, _ := proto.Marshal(&mesos.ExecutorInfo{ExecutorId: mesos.NewID(e.ID)})
	spec := &pb.TaskSpec{
		Id: "executor:" + e.ID, Command: &pb.Command{Shell: command}, Mesos: &pb.MesosSettings{ExecutorInfo: info},
		KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(30 * time.Millisecond)},
	}
	e.ref = &pb.TaskRef{FrameworkId: f.id, TaskId: spec.GetId()}
	w.log(checker.Event{Kind: checker.Asked, Task: spec.GetId(), Plan: checker.Plan{Executor: true}})

	var tasks []*task
	for range 1 + d.IntN(3) {
		t := w.newTask(f, script{Plan: checker.Plan{AssignedTo: spec.GetId(), Slots: d.IntN(2)}})
		if t.executor = spec; t.launch(true) {
			tasks = append(tasks, t)
			e.unfinished[t.name] = true
		}
	}
	if !w.await(w.t.Context(), e.work) {
		w.log(checker.Event{Kind: checker.Stuck, Task: spec.GetId(), Text: "its tasks never came"})
	}
	_, _ = insist(w.t.Context(), w, spec.GetId(), w.tasks.KillTask, &pb.KillTaskRequest{Task: e.ref}, codes.NotFound, codes.DataLoss)
	for _, t := range tasks {
		t.finish()
	}
	return len(tasks)
}

// assignedSpec is the spec of a task that a custom executor runs.
func (t *task) assignedSpec() *pb.TaskSpec {
	info, _ := proto.Marshal(&mesos.TaskInfo{Name: &t.name, TaskId: mesos.NewID(t.name), AgentId: mesos.NewID("node")})
	return &pb.TaskSpec{Id: t.name, Resources: []*pb.Resource{scalar("slots", t.Slots)}, Mesos: &pb.MesosSettings{TaskInfo: info}}
}

// customExecutor keeps what is not acknowledged, as the protocol asks.
type customExecutor struct {
	*world
	*relay.Executor
	ref *pb.TaskRef

	unfinished map[string]bool
	tasks      map[string]*mesos.TaskInfo
	updates    map[string]*executor.Call_Update
}

// work subscribes once, and reports whether nothing is left to do.
func (e *customExecutor) work() (done bool) {
	// A task that a drain has killed never comes, so the subscription is ended now and then for a look at the tasks.
	ctx, hangUp := context.WithTimeout(e.t.Context(), 2*time.Second)
	defer hangUp()
	stream, err := e.Subscribe(ctx, &executor.Call_Subscribe{
		UnacknowledgedTasks: slices.Collect(maps.Values(e.tasks)), UnacknowledgedUpdates: slices.Collect(maps.Values(e.updates)),
	})
	for err == nil && len(e.unfinished) > 0 {
		var event *executor.Event
		if event, err = stream.Next(); err == nil {
			err = e.handle(ctx, event)
		}
	}
	maps.DeleteFunc(e.unfinished, func(name string, _ bool) bool {
		ref := &pb.TaskRef{FrameworkId: e.FrameworkID, TaskId: name}
		answer, err := insist(e.t.Context(), e.world, name, e.world.tasks.GetTask, &pb.GetTaskRequest{Task: ref}, codes.NotFound, codes.DataLoss)
		return err != nil || answer.GetTask().GetFinishTime() != nil
	})
	return len(e.unfinished) == 0
}

func (e *customExecutor) handle(ctx context.Context, event *executor.Event) error {
	if task := event.GetLaunch().GetTask(); task != nil {
		name := task.GetName()
		e.tasks[name] = task
		e.mark(checker.Ran, name)
		e.mark(checker.Ending, name)
		updates := []*executor.Call_Update{relay.NewUpdate(name, mesos.TaskState_TASK_RUNNING), relay.NewUpdate(name, mesos.TaskState_TASK_FINISHED)}
		for _, update := range updates {
			e.updates[string(update.GetStatus().GetUuid())] = update
		}
		for _, update := range updates {
			if err := e.Update(ctx, update); err != nil {
				return err
			}
		}
	}
	if update := e.updates[string(event.GetAcknowledged().GetUuid())]; update != nil {
		name := update.GetStatus().GetTaskId().GetValue()
		e.log(checker.Event{Kind: checker.Reported, Task: name, UUID: hex.EncodeToString(update.GetStatus().GetUuid())})
		delete(e.updates, string(update.GetStatus().GetUuid()))
		delete(e.tasks, name)
		if update.GetStatus().GetState() == mesos.TaskState_TASK_FINISHED {
			delete(e.unfinished, name)
		}
	}
	return nil
}

// reservedRole is a role of the framework that reserves.
const reservedRole = "db"

// reservationScenario reserves slots, runs a task on them, and unreserves them.
func reservationScenario(w *world, d dice) (launched int) {
	name := w.newName("reservation")
	count := 1 + d.IntN(3)
	plain := []*pb.ReservedResources{{Resources: []*pb.Resource{scalar("slots", count)}}}
	reserved := []*pb.ReservedResources{{Resources: plain[0].GetResources(), Reservation: &pb.Reservation{Role: reservedRole, Principal: name}}}
	convert := func(from, to []*pb.ReservedResources, final ...codes.Code) error {
		request := &pb.ConvertResourcesRequest{Token: client.NewToken(w.patience + time.Minute), From: from, To: to}
		_, err := insist(w.t.Context(), w, name, pb.NewMesosServiceClient(w.Conn).ConvertResources, request, final...)
		return err
	}
	w.log(checker.Event{Kind: checker.Asked, Task: name, Plan: checker.Plan{Reservation: true, Slots: count}})
	if convert(plain, reserved, codes.ResourceExhausted) != nil {
		return 0
	}
	w.mark(checker.Ran, name)

	// To the checker it is the reservation that holds the slots, and not the task.
	s := d.script()
	s.OnReserved = true
	t := w.newTask(standing[1], s)
	t.extras = pb.TaskSpec{Role: reservedRole, Mesos: &pb.MesosSettings{Reserved: reserved}}
	t.reservedSlots = count
	launched = t.live(d)

	// If the reservation had been lost, this would never succeed.
	w.mark(checker.Ending, name)
	_ = convert(reserved, plain)
	return launched
}
