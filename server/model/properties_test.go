package model

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
)

var anyOutcome = rapid.Custom(func(t *rapid.T) runtime.Outcome {
	outcome := runtime.Outcome{FinishedAt: at(rapid.IntRange(0, 9).Draw(t, "finish"))}
	outcome.Exit = rapid.SampledFrom([]*runtime.Exit{nil, {}, {Code: 137}, {Signal: 9, SignalName: "SIGKILL"}}).Draw(t, "exit")
	if rapid.Bool().Draw(t, "other") && outcome.Exit == nil {
		outcome.NotStarted = "why \xff"
	} else if rapid.IntRange(0, 4).Draw(t, "oom") == 0 {
		outcome.OOM = &runtime.OOM{}
	}
	return outcome
})

func TestAnEndIsNeverMadeUpOrRewritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		task, outcome, asked := newTask(), anyOutcome.Draw(t, "outcome"), rapid.Bool().Draw(t, "asked")
		if asked {
			task.Notes = task.WithKill(at(rapid.IntRange(0, 9).Draw(t, "kill")), nil, KillRequested, framework())
		}
		task.Observe(runtime.Unit{Progress: runtime.Progress{Outcome: &outcome}})
		end := task.Status()
		require.Equal(t, outcome.Exit != nil, end.ExitCode != nil || end.GetSignal() != nil)
		require.Equal(t, outcome.OOM != nil, end.GetReason() == pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY)
		require.True(t, asked || end.GetState() != pb.TaskState_TASK_KILLED)
		require.True(t, end.GetState() != pb.TaskState_TASK_FINISHED || *outcome.Exit == runtime.Exit{})
		_, err := proto.Marshal(end)
		require.NoError(t, err)

		task.Observe(runtime.Unit{Progress: runtime.Progress{StartedAt: at(1), Outcome: new(anyOutcome.Draw(t, "later"))}})
		task.Notes = task.WithKill(at(0), grace(0), KillTeardown, framework())
		require.True(t, proto.Equal(end, task.Status()), "%v became %v", end, task.Status())
	})
}

func TestOnlyTheHeadsUUIDAcknowledges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, task := framework(), newTask()
		task.StartedAt, task.Outcome = at(1), &runtime.Outcome{FinishedAt: at(2)}
		earlier := task
		earlier.Unit = runtime.HashID(runtime.KindTask, "an earlier incarnation")
		steps, acknowledged := []Step{StepStarting, StepRunning, StepEnded}, 0
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(steps)-1), 0, 12).Draw(t, "acks") {
			task.Notes = task.WithAck(earlier.Update(steps[i], f).GetUuid(), f)
			if task.Notes = task.WithAck(task.Update(steps[i], f).GetUuid(), f); i == acknowledged {
				acknowledged++
			}
			head, waiting := task.Head(f)
			require.Equal(t, acknowledged == len(steps), task.Settled())
			require.True(t, task.Settled() != waiting && (!waiting || head == steps[acknowledged]))
		}
	})
}

// Admission is checked against counting by hand, as tasks come and go.
func TestAdmissionIsExactAndNeverPassesTheTotal(t *testing.T) {
	const milliCPUs, ports = 1000, 6
	total, err := resources.Parse(fmt.Sprintf("cpus:%dm;ports:[1-%d]", milliCPUs, ports))
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		var live []resources.List
		for range 20 {
			if len(live) > 0 && rapid.IntRange(0, 2).Draw(t, "end") == 0 {
				live = live[1:]
			}
			cpus, port := rapid.Int64Range(1, 500).Draw(t, "cpus"), rapid.Uint64Range(1, ports+1).Draw(t, "port")
			request, err := resources.Parse(fmt.Sprintf("cpus:%dm;ports:[%d]", cpus, port))
			require.NoError(t, err)
			fits := port <= ports
			for _, other := range live {
				cpus += int64(other.Get(resources.CPUs).Scalar)
				fits = fits && other.Get(resources.Ports).Ranges[0].Begin != port
			}
			err = Node{Total: total}.Admit(&pb.TaskSpec{}, request, resources.Sum(slices.Values(live)))
			if require.Equal(t, fits && cpus <= milliCPUs, err == nil, "%v", err); err == nil {
				live = append(live, request)
			}
		}
	})
}

// FuzzTaskOf reads any bytes as a task's spec and notes. The task can be shown,
// is not stopped without a kill in its notes, and can be killed.
func FuzzTaskOf(f *testing.F) {
	task := newTask()
	task.Notes = task.WithKill(at(0), nil, KillRequested, framework())
	def, err := task.Definition()
	require.NoError(f, err)
	f.Add(def.Spec, def.Notes)
	f.Add([]byte(`{"version":1,"data":{"spec":"/w=="}}`), []byte(`{"version":2}`))
	f.Fuzz(func(t *testing.T, spec, notes []byte) {
		task := TaskOf(runtime.Unit{Definition: runtime.Definition{ID: def.ID, Spec: spec, Notes: notes}, Progress: runtime.Progress{StartedAt: at(1)}})
		_, err := proto.Marshal(task.View())
		require.NoError(t, err)
		if action, _ := task.Next(at(1), framework()); action == StopGracefully || action == StopForcibly {
			require.True(t, task.Notes.Kill.Wanted())
		}
		task.Notes = task.WithKill(at(2), grace(0), KillRequested, framework())
		action, _ := task.Next(task.Notes.Kill.Deadline, framework())
		require.Equal(t, StopForcibly, action)
	})
}
