package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
)

func TestADownloadInWhichDaemonsHaveDiedWaitsBeforeItsNextTry(t *testing.T) {
	now := time.Unix(1000, 0)
	task := Task{Accepted: Accepted{Spec: &pb.TaskSpec{Command: &pb.Command{Shell: "true"}}}}
	require.Zero(t, task.DownloadPause())

	task.Notes.DaemonDeaths = 2
	task.ResumeAt = now.Add(task.DownloadPause())
	action, at := task.Next(now, Default())
	require.Equal(t, Idle, action)
	require.Equal(t, now.Add(time.Second), at)
	action, _ = task.Next(at, Default())
	require.Equal(t, Start, action)
}
