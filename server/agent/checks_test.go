package agent_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/fake"
)

// healthyWithFile is tried every 10 s from 10 s on, and passes while the sandbox has the file ok.
const healthyWithFile = `spec {health_check {
	check {command {shell: "show ok"} delay {seconds: 10} interval {seconds: 10}}
	grace_period {seconds: 25} consecutive_failures: 3}}`

func TestFailuresCountAfterTheGracePeriodAndThroughARestart(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", healthyWithFile)
		pass(29 * time.Second)
		require.Nil(t, n.is(running, task).Healthy)
		pass(time.Second)
		require.Equal(t, new(false), n.is(running, task).Healthy)
		n.Restart() // The second failure comes at once, since the delay is over.
		pass(10*time.Second - moment)
		n.is(running, task)
		pass(moment)
		require.Contains(t, n.is(killed, task).GetMessage(), "unhealthy")
	})
}

func TestOnlyFailuresInARowKill(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", healthyWithFile)
		ok := filepath.Join(task.GetSandbox(), "ok")
		for range 3 {
			require.NoError(t, os.WriteFile(ok, nil, 0o644))
			pass(10 * time.Second)
			require.Equal(t, new(true), n.is(running, task).Healthy)
			require.NoError(t, os.Remove(ok))
			pass(20 * time.Second)
			require.Equal(t, new(false), n.is(running, task).Healthy)
		}
	})
}

func TestATryThatTheNodeFailsDoesNotCount(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Host.Fail(fake.Exec, errHost)
		task := n.launch("a", "sleep", healthyWithFile)
		pass(2 * time.Minute)
		require.Nil(t, n.is(running, task).Healthy)
	})
}

func TestACheckThatHangsTimesOut(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", `spec {health_check {check {command {shell: "sleep"} delay {} timeout {seconds: 5}} grace_period {} consecutive_failures: 1}}`)
		pass(5*time.Second - moment)
		n.is(running, task)
		pass(moment)
		require.Contains(t, n.is(killed, task).GetMessage(), "timed out after 5s")
	})
}

func TestAChecksResultIsSentOnlyWhenItChanges(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		n.launch("a", "sleep 5500ms; greet 80; sleep", inF, `spec {check {tcp {port: 80} delay {seconds: 1} interval {seconds: 1}}}`)
		s.take(starting, running)
		for _, connected := range []bool{false, true} {
			pass(5 * time.Second)
			status := s.take(running).GetStatus()
			require.Equal(t, pb.Reason_REASON_TASK_CHECK_STATUS_UPDATED, status.GetReason())
			require.Equal(t, connected, status.GetCheck().GetConnected())
			require.Empty(t, s.updates)
		}
	})
}
