//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// Each job appends a line to one file as it begins, and another as it ends.
func TestAThousandQueuedJobsRunOnceEachThroughKillsOfTheDaemon(t *testing.T) {
	const jobs, room, jobsPerKill = 1000, 8, 100
	n := testbed.NewNode(t, testbed.Driver(), "--resources", fmt.Sprint("cpus:", room)).Start()
	log := n.Dir + "/log"
	require.NoError(t, os.WriteFile(log, nil, 0o666))
	require.NoError(t, os.Chmod(log, 0o666))
	launch := func(id, script string, cpus float64) *pb.Task {
		spec := &pb.TaskSpec{Id: id, Command: &pb.Command{Shell: script}, Resources: []*pb.Resource{{Name: "cpus", Value: &pb.Resource_Scalar{Scalar: cpus}}}}
		got, err := n.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: spec, Queue: true})
		require.NoError(t, err)
		return got.GetTask()
	}

	blocker := launch("blocker", forever, room)
	var tasks []*pb.Task
	for i := range jobs {
		tasks = append(tasks, launch(fmt.Sprint(i), fmt.Sprintf("echo + %d >>%s; echo - %[1]d >>%[2]s", i, log), 1))
		require.EqualValues(t, i+1, tasks[i].GetQueue().GetPosition())
	}
	n.Restart()
	_, err := n.KillTask(t.Context(), &pb.KillTaskRequest{Task: client.Ref(blocker)})
	require.NoError(t, err)
	for i, task := range tasks {
		got, err := n.WaitTask(t.Context(), &pb.WaitTaskRequest{Task: client.Ref(task)})
		require.NoError(t, err)
		require.Equal(t, finished, got.GetTask().GetStatus().GetState(), "%v", got)
		if i%jobsPerKill == 0 {
			n.Restart()
		}
	}

	text, err := os.ReadFile(log)
	require.NoError(t, err)
	begun := map[int]bool{}
	ended := 0
	for line := range strings.Lines(string(text)) {
		var sign string
		var job int
		_, err := fmt.Sscan(line, &sign, &job)
		require.NoError(t, err)
		if sign == "-" {
			ended++
			continue
		}
		require.False(t, begun[job], "job %d ran twice", job)
		begun[job] = true
		require.LessOrEqual(t, len(begun)-ended, room, "too many ran at once")
		require.Less(t, job, ended+room, "job %d started before its turn", job)
	}
	require.Len(t, begun, jobs)
}
