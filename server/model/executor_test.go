package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

func TestAnExecutorThatDoesNotSubscribeIsKilledAndFailsItsTasks(t *testing.T) {
	began := time.Unix(1000, 0)
	f := Default()
	executor := Task{Accepted: Accepted{Spec: &pb.TaskSpec{Command: &pb.Command{Shell: "x"}, Mesos: &pb.MesosSettings{ExecutorInfo: []byte{1}}}}}
	executor.Done.Limits = &runtime.Limits{}
	executor.External.UnsubscribedSince = began.Add(-time.Hour) // Its image took that long, which does not count.
	executor.StartedAt = began

	action, at := executor.Next(began, f)
	require.Equal(t, Idle, action)
	require.Equal(t, began.Add(SubscribeTimeout), at)
	action, _ = executor.Next(at, f)
	require.Equal(t, NoteKill, action)

	executor.Notes.Kill = executor.DueKill(at, f)
	executor.Outcome = &runtime.Outcome{FinishedAt: at, Exit: &runtime.Exit{Signal: 9}}
	end := (&Task{}).EndWithExecutor(&executor)
	require.Equal(t, pb.TaskState_TASK_FAILED, end.GetState())
	require.Equal(t, pb.Reason_REASON_EXECUTOR_REGISTRATION_TIMEOUT, end.GetReason())
}

func TestVersion1OfTheReservationsOpens(t *testing.T) {
	const stored = `{"version":1,"data":{"reserved":{"total":[
		{"reservation":{"role":"db","principal":"ann","labels":{"k":"v"},"volume":{"id":"a#1","path":"data","readOnly":true}},"resources":[{"name":"disk","scalar":64}]},
		{"reservation":{"role":"db"},"resources":[{"name":"ports","ranges":{"ranges":[{"begin":"31000","end":"31001"}]}}]}]},
		"operations":[{"token":"t","tokenExpiry":"2026-01-01T00:00:00Z","framework":"f","id":"op"}]}}`
	got, err := DecodeReservations([]byte(stored))
	require.NoError(t, err)
	require.Equal(t, "disk:64;ports:[31000-31001]", got.Reserved.Plain().String())
	require.Equal(t, "op", got.View(nil).GetOperations()[0].GetId())

	// A later release must find the same folder for a volume.
	mount := VolumesIn(got.Reserved)[0]
	require.Equal(t, "role:db persistent-51f6ec6cfc982ba88d7c5bc711ee88f0 data", mount.GetOwner()+" "+mount.GetName()+" "+mount.GetPath())
}
