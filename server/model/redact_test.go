package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

func TestAViewHasNoCredentials(t *testing.T) {
	check := &pb.Check{Probe: &pb.Check_Http{Http: &pb.HttpProbe{Port: 80, Path: "/health?token=canary"}}}
	task := &Task{}
	task.Spec = &pb.TaskSpec{
		Id: "a", Container: &pb.Container{Image: "me:canary@host/app"}, Check: check, HealthCheck: &pb.HealthCheck{Check: check},
		Uris: []*pb.Uri{{Value: "https://me:canary@host/a?sig=canary"}, {Value: "/srv/what?no#1"}},
	}
	task.Outcome = &runtime.Outcome{NotStarted: "GET request to https://host/a?sig=canary: 403"}
	view := task.View()
	require.NotContains(t, view.String(), "canary")
	require.Equal(t, "https://REDACTED@host/a?REDACTED", view.GetSpec().GetUris()[0].GetValue())
	require.Equal(t, "/srv/what?no#1", view.GetSpec().GetUris()[1].GetValue())

	require.Contains(t, task.Spec.GetUris()[0].GetValue(), "canary", "the launch needs them")
	require.NoError(t, checkNotRedacted(task.Spec))
	require.ErrorContains(t, checkNotRedacted(view.GetSpec()), "put them back")
}
