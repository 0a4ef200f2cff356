//go:build linux

package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
)

// groupScenario has one member meet its fate, which dooms the others unless it succeeds.
func groupScenario(w *world, d dice) int {
	f, first := oneOf(d, standing...), d.script()
	first.Slots = d.IntN(2)
	members := []*task{w.newTask(f, first)}
	for range 1 + d.IntN(2) {
		members = append(members, w.newTask(f, stays))
	}
	if !w.launchGroup(members, oneOf(d, pb.Network_NETWORK_UNSPECIFIED, pb.Network_NETWORK_UNSPECIFIED, pb.Network_NETWORK_CNI)) {
		return 0
	}
	if first.Fate == checker.Stays {
		members[0].kill()
	}
	if members[0].finish(); members[0].view.GetStatus().GetState() == pb.TaskState_TASK_FINISHED {
		members[1].kill()
	}
	for _, t := range members[1:] {
		t.finish()
	}
	return len(members)
}

// launchGroup takes every member for accepted if the node knows any.
func (w *world) launchGroup(members []*task, network pb.Network) (accepted bool) {
	request := &pb.LaunchTaskGroupRequest{
		FrameworkId: members[0].framework.id, Token: w.newToken(),
		Group: &pb.TaskGroup{Network: network, Volumes: []*pb.SharedVolume{{Name: "shared"}}},
	}
	for _, t := range members {
		request.Group.Tasks = append(request.Group.Tasks, t.spec())
		w.mark(checker.Kill, t.name) // any member's failure may
	}
	answer, err := insist(w.t.Context(), w, members[0].name, w.tasks.LaunchTaskGroup, request, launchRefusals...)
	for i, t := range members {
		if err == nil {
			t.see(answer.GetTasks()[i])
		} else {
			t.settleLaunch(err)
		}
	}
	if accepted = slices.ContainsFunc(members, func(t *task) bool { return t.view != nil }); accepted {
		for _, t := range members {
			w.mark(checker.Accepted, t.name)
		}
	}
	return accepted
}

func healthCheck(program string, failures uint32) *pb.HealthCheck {
	return &pb.HealthCheck{GracePeriod: durationpb.New(0), ConsecutiveFailures: &failures, Check: &pb.Check{
		Probe: &pb.Check_Command{Command: &pb.Command{Argv: []string{program}}}, Delay: durationpb.New(0), Interval: durationpb.New(0),
	}}
}

// doomedScenario leaves it to the node to kill a task.
func doomedScenario(w *world, d dice) int {
	s := stays
	if d.percent(50) {
		s.MaxTime = 1 + d.upTo(200*time.Millisecond)
	}
	t := w.newTask(oneOf(d, standing...), s)
	if s.MaxTime == 0 {
		t.extras.HealthCheck = healthCheck("false", 1+d.Uint32N(2))
		w.mark(checker.Kill, t.name)
	}
	if !t.launch(false) {
		return 0
	}
	t.finish()
	return 1
}

// restartScenario has a task that fails until its restart policy gives up.
func restartScenario(w *world, d dice) int {
	s := script{Plan: checker.Plan{Fate: checker.Exits, Code: 1 + d.Uint32N(99), Restarts: 1 + d.IntN(2), Slots: d.IntN(2)}}
	s.Lines = oneOf(d, 0, d.IntN(3000))
	s.life = oneOf(d, 0, d.upTo(100*time.Millisecond))
	t := w.newTask(oneOf(d, standing...), s)
	if !t.launch(d.percent(30)) {
		return 0
	}
	t.finish()
	return 1
}

// queueScenario has a task that asks for so much that it often has to wait for room.
func queueScenario(w *world, d dice) int {
	s := d.script()
	s.Queued = true
	s.Slots = 1 + d.IntN(slots/3)
	return w.newTask(oneOf(d, standing...), s).live(d)
}

// furnishedScenario has a task with a download, or with rotated output.
func furnishedScenario(w *world, d dice) int {
	s := d.script()
	t := w.newTask(oneOf(d, standing...), s)
	if d.percent(50) {
		t.extras.OutputRotation = &pb.OutputRotation{MaxBytes: 1 << 20}
	} else {
		t.fetch(d.IntN(20))
	}
	return t.live(d)
}

func (t *task) fetch(file int) {
	t.extras.Uris = []*pb.Uri{{Value: fmt.Sprintf("http://%s/v2/?%d", t.Registry.Host, file), OutputFile: "download", Cache: true}}
}

// tendedScenario calls on a running task in each way there is, and ends it with a signal.
func tendedScenario(w *world, d dice) int {
	s := stays
	s.Slots, s.Signal = 1, uint32(unix.SIGUSR2)
	t := w.newTask(oneOf(d, standing...), s)
	if d.percent(50) {
		t.extras.HealthCheck = healthCheck("true", 0)
	}
	if !t.launch(false) {
		return 0
	}
	t.resize(1 + d.IntN(3))
	t.exec(d.upTo(300 * time.Millisecond))
	t.resize(1)
	t.signal()
	t.finish()
	return 1
}

var notRunning = []codes.Code{codes.FailedPrecondition, codes.NotFound, codes.DataLoss}

// resize never goes below the slots of the task's plan.
func (t *task) resize(slots int) {
	request := &pb.UpdateTaskResourcesRequest{Task: t.ref(), Resources: []*pb.Resource{scalar("slots", slots), scalar("mem", slots*memoryMiB)}}
	answer, err := insist(t.t.Context(), t.world, t.name, t.tasks.UpdateTaskResources, request, append(notRunning, codes.ResourceExhausted)...)
	if err == nil {
		t.see(answer.GetTask())
		t.log(checker.Event{Kind: checker.Usage, Slots: t.slotsInUse()})
	}
}

func (t *task) signal() {
	t.mark(checker.Signalled, t.name)
	_, _ = insist(t.t.Context(), t.world, t.name, t.tasks.SignalTask, &pb.SignalTaskRequest{Task: t.ref(), Signal: fmt.Sprint(t.Signal)}, notRunning...)
}

// exec runs a process that does not end, and leaves it: the node must end it.
func (t *task) exec(patience time.Duration) {
	ctx, leave := context.WithTimeout(t.t.Context(), patience)
	defer leave()
	stream, err := t.tasks.ExecTask(ctx)
	if err == nil {
		err = stream.Send(&pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Start{Start: &pb.ExecStart{Task: t.ref(), Command: &pb.Command{Shell: "echo; sleep 3600"}}}})
	}
	if err == nil {
		_, _ = stream.Recv()
	}
}

// drain empties the node of all but containers, with something done meanwhile.
func (w *world) drain(meanwhile func()) {
	ctx := w.t.Context()
	w.during(checker.Drain, "", func() {
		_, _ = insist(ctx, w, "", w.tasks.DrainNode, &pb.DrainNodeRequest{})
		meanwhile()
		if !w.await(ctx, func() bool {
			_, err := insist(ctx, w, "", w.tasks.ReactivateNode, &pb.ReactivateNodeRequest{}, codes.FailedPrecondition)
			return status.Code(err) != codes.FailedPrecondition
		}) {
			w.log(checker.Event{Kind: checker.Stuck, Text: "the drain never ended"})
		}
	})
}
