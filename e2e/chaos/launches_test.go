//go:build linux

package chaos

import (
	"testing"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/testbed"
	"tasklet/runtime/crashpoint"
)

func TestALaunchOutlivesBothAtEachOfItsSteps(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	steps := []crashpoint.Point{
		{Effect: crashpoint.WriteRecord, Detail: "process"},              // The launcher has its plan, and there is no claim.
		{Effect: crashpoint.WriteRecord, Detail: "process", After: true}, // There is a claim, and no word to go ahead.
		{Effect: crashpoint.Launch, After: true},                         // The task runs, and the keeper has not written that.
	}
	exitsAtOnce := script{Plan: checker.Plan{Fate: checker.Exits, Code: 7}}
	for _, s := range []script{exitsAtOnce, {Plan: checker.Plan{Fate: checker.CannotStart}}} {
		for _, change := range []func(*task){
			func(*task) {},
			func(t *task) { t.extras.Limits = &pb.Limits{Processes: 8} }, // The launcher becomes this task.
			func(t *task) { t.Image = true },
		} {
			for _, step := range steps {
				task := w.newTask(standing[0], s)
				change(task)
				reached, resume := w.points.trap(func(p crashpoint.Point) bool {
					return p.Program == "tasklet-keeper" && p.Effect == step.Effect && p.Detail == step.Detail && p.After == step.After
				})
				require.True(t, task.launch(true))
				<-reached
				w.crash(checker.KillBoth, "", resume)
				task.finish()
			}
		}
	}
	w.awaitClean()
	requireNoViolation(t, w.judge())
}

func TestALaunchWithATerminalOutlivesBoth(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	for _, container := range []*pb.Container{nil, {Image: w.Busybox}} {
		steps := []crashpoint.Point{{Effect: crashpoint.WriteRecord, Detail: "process"}, {Effect: crashpoint.WriteRecord, Detail: "process", After: true}}
		if container != nil {
			// The keeper has the container's terminal in hand, and then the store has it too.
			steps = append(steps, crashpoint.Point{Effect: crashpoint.Launch, Detail: "terminal"}, crashpoint.Point{Effect: crashpoint.Launch, Detail: "terminal", After: true})
		}
		for _, step := range steps {
			reached, resume := w.points.trap(func(p crashpoint.Point) bool {
				return p.Effect == step.Effect && p.Detail == step.Detail && p.After == step.After
			})
			spec := &pb.TaskSpec{Id: w.newName("terminal"), Terminal: true, Container: container, Command: &pb.Command{Shell: "test -t 1 && echo hello; exit 7"}}
			_, err := w.tasks.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: spec, NoWait: true})
			require.NoError(t, err)
			<-reached
			w.crash(checker.KillBoth, "", resume)

			ref := &pb.TaskRef{TaskId: spec.GetId()}
			ended, err := insist(t.Context(), w, "", w.tasks.WaitTask, &pb.WaitTaskRequest{Task: ref})
			require.NoError(t, err)
			if end := ended.GetTask().GetStatus(); testbed.StatusOutlivesParent() {
				require.EqualValues(t, 7, end.GetExitCode(), end.GetMessage())
			}
			output, err := w.readLogs(t.Context(), &pb.ReadLogsRequest{Task: ref})
			require.NoError(t, err)
			require.Equal(t, "hello\r\n", output.stdout)
		}
	}
	require.True(t, w.awaitClean())
}

func TestAnExitThatHangsHoldsUpNoOther(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	first := running(w, standing[0])
	hanging, resume := w.points.hold(func(p crashpoint.Point) bool { return p.Effect == crashpoint.WriteRecord && p.Detail == "outcome" })
	defer resume()
	first.kill()
	<-hanging

	second := w.newTask(standing[0], exits)
	require.True(t, second.launch(false))
	second.finish()
	require.EqualValues(t, exits.Code, second.view.GetStatus().GetExitCode())
	resume()
	first.finish()
}
