package agent_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

const threeCPUs = `spec {resources {name: "cpus" scalar: 3}}`

// tryReplace gives the task "a" another spec.
func (n node) tryReplace(script string, parts ...string) (*pb.ReplaceTaskResponse, error) {
	got, err := n.ReplaceTask(n.Ctx, &pb.ReplaceTaskRequest{Spec: request("a", script, parts...).GetSpec()})
	synctest.Wait()
	return got, err
}

func (n node) replace(script string, parts ...string) *pb.ReplaceTaskResponse {
	n.t.Helper()
	got, err := n.tryReplace(script, parts...)
	n.done(err)
	return got
}

func (n node) requireRuns(script string, task *pb.Task) {
	n.t.Helper()
	n.is(running, task)
	require.Equal(n.t, script, n.get(task).GetSpec().GetCommand().GetShell())
}

func TestOnlyASpecThatDiffersReplacesATask(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const a, b = `spec {command {environment {name: "A" value: "1" secret: true}}}`, `spec {command {environment {name: "B"}}}`
		task := n.launch("a", "sleep", a, b, oneCPU, reserving(31000))
		require.False(t, n.replace("sleep", b, a, reserving(31000), oneCPU, `spec {limits {} restart_policy {}}`).GetChanged())

		other := request("a", "sleep", `spec {command {environment {name: "A" value: "2" secret: true}}}`, b, oneCPU, reserving(31000)).GetSpec()
		got, err := n.ReplaceTask(n.Ctx, &pb.ReplaceTaskRequest{Spec: other, DryRun: true})
		n.done(err)
		require.True(t, got.GetChanged())
		require.Equal(t, task.GetPid(), n.get(task).GetPid())

		_, err = n.ReplaceTask(n.Ctx, &pb.ReplaceTaskRequest{Spec: other, Group: &pb.TaskGroup{}})
		requireCode(t, codes.FailedPrecondition, err)
		_, err = n.tryReplace("")
		requireCode(t, codes.InvalidArgument, err)
	})
}

func TestAReplacementIsAdmittedInThePlaceOfTheOldSpec(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", threeCPUs, reserving(31000))
		n.launch("b", "sleep", oneCPU, reserving(31001))
		for _, tooMuch := range []string{`spec {resources {name: "cpus" scalar: 4}}`, reserving(31001)} {
			_, err := n.tryReplace("sleep", tooMuch)
			requireCode(t, codes.ResourceExhausted, err)
		}
		require.Equal(t, task.GetPid(), n.get(task).GetPid())

		n.replace("say new; sleep", oneCPU, reserving(31002))
		n.requireRuns("say new; sleep", task)
		require.Equal(t, task.GetUser(), n.get(task).GetUser())
		// Until the trial is over, there must be room to go back.
		waiting := n.launch("c", "sleep", oneCPU, reserving(31000), queued)
		pass(model.TrialTime - moment)
		require.True(t, n.get(task).GetOnTrial())
		n.is(staging, waiting)
		pass(moment)
		require.False(t, n.get(task).GetOnTrial())
		n.is(running, waiting)
		n.crash(task, 1)
		n.is(failed, task)
	})
}

func TestAReplacementThatFailsItsTrialIsRolledBack(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		parts  []string
	}{
		"it cannot start":            {"say bad", []string{`spec {command {user: "stranger"}}`}},
		"it fails":                   {"sleep 4s; exit 1", []string{always}},
		"a service exits":            {"sleep 1s", []string{always}},
		"it is never healthy":        {"say bad; sleep", []string{checked}},
		"its check is never to kill": {"say bad; sleep", []string{checked, `spec {health_check {consecutive_failures: 0}}`}},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n node) {
				task := n.launch("a", "env KEY; sleep", threeCPUs, `spec {command {environment {name: "KEY" value: "hunter2" secret: true}}}`)
				n.replace(c.script, c.parts...)
				n.Restart()
				pass(time.Minute)
				n.requireRuns("env KEY; sleep", task)
				require.Equal(t, task.GetRevision(), n.get(task).GetRevision())
				require.EqualValues(t, 2, n.get(task).GetRestarts())
				require.Regexp(t, "(?s)^hunter2\n.*hunter2\n$", n.printed(task))
				require.Equal(t, "3", n.used("cpus"))
			})
		})
	}
}

func TestAReplacementThatHasBeenHealthyIsKept(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep")
		n.replace("write well; sleep", always, checked)
		pass(time.Second)
		n.reboot()
		require.NoError(t, os.Remove(filepath.Join(task.GetSandbox(), "well")))
		pass(4 * time.Second)
		n.requireRuns("write well; sleep", task)
		require.EqualValues(t, 3, n.get(task).GetRestarts())
	})
}

func TestReplacementsInARowGoBackToTheLastGoodSpecEvenAfterAReboot(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", stubborn, always, threeCPUs)
		n.replace("say second; sleep", threeCPUs)
		n.replace("say third; sleep", threeCPUs)
		require.Equal(t, "3", n.used("cpus"))
		n.Restart()
		pass(model.DefaultGrace)
		require.Len(t, n.Host.Runs(), 2, "the second was superseded before it ran")
		n.reboot()
		n.requireRuns("say third; sleep", task)
		n.crash(task, 1)
		n.requireRuns(stubborn, task)
		require.Len(t, n.records(), 1)
	})
}

func TestACrashAtAnyStepOfAReplacementAndItsRollbackRunsEachOnce(t *testing.T) {
	var task *pb.Task
	crashAtEachStep(t, func(n node) { task = n.launch("a", "say old; sleep", always, threeCPUs) }, func(t *testing.T, n node) {
		persist(n, func() (*pb.ReplaceTaskResponse, error) { return n.tryReplace("say new; sleep 1s; exit 1", always) })
		for range 2 {
			n.recover()
			require.Equal(t, "3", n.used("cpus"))
			pass(time.Second)
		}
		n.recover()
		n.requireRuns("say old; sleep", task)
		require.Equal(t, "old\nnew\nold\n", n.printed(task))
		persist(n, func() (*pb.KillTaskResponse, error) {
			return n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
		})
	})
}
