package agent_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/fake"
	"tasklet/server/model"
	"tasklet/server/servertest"
)

// These are parts of a LaunchTaskRequest.
const (
	always    = `spec {restart_policy {mode: RESTART_MODE_ALWAYS}}`
	onFailure = `spec {restart_policy {mode: RESTART_MODE_ON_FAILURE}}`
	twice     = `spec {restart_policy {max_retries: 2}}`
	// checked is healthy while its sandbox has the file "well". It is asked each second.
	checked = `spec {health_check {check {command {shell: "show well"} delay {seconds: 1} interval {seconds: 1}} grace_period {}}}`
)

// crash ends the current attempt of a task.
func (n node) crash(task *pb.Task, code uint32) {
	n.t.Helper()
	pid := int(n.get(task).GetPid())
	for _, unit := range n.Host.Units() {
		if unit.PID == pid && unit.Phase() == runtime.Running {
			n.done(n.Host.End(unit.ID, runtime.Outcome{Exit: &runtime.Exit{Code: code}}))
			return
		}
	}
	n.t.Fatalf("%s does not run", task.GetSpec().GetId())
}

func (n node) restart(task *pb.Task) {
	n.t.Helper()
	_, err := n.RestartTask(n.Ctx, &pb.RestartTaskRequest{Task: client.Ref(task)})
	n.done(err)
}

func (n node) reboot() {
	n.Kill()
	n.Host.Reboot()
	n.Start()
}

func (n node) awaitFinalEnd(task *pb.Task) *pb.Task {
	n.t.Helper()
	n.awaitEnd(task)
	n.recover()
	return n.get(task)
}

func endsOf(task *pb.Task) (messages []string) {
	for _, attempt := range task.GetAttempts() {
		messages = append(messages, attempt.GetStatus().GetMessage())
	}
	return messages
}

func TestWhichEndsAPolicyRestarts(t *testing.T) {
	for name, c := range map[string]struct {
		script   string
		parts    []string
		restarts bool
	}{
		"no policy":            {"sleep 1s; exit 1", nil, false},
		"no":                   {"sleep 1s; exit 1", []string{`spec {restart_policy {mode: RESTART_MODE_NO}}`}, false},
		"a failure":            {"sleep 1s; exit 1", []string{onFailure}, true},
		"a success":            {"sleep 1s", []string{onFailure}, false},
		"always a success":     {"sleep 1s", []string{always}, true},
		"no memory":            {"sleep 1s; eat 64", []string{onFailure, `spec {resources {name: "mem" scalar: 32}}`}, true},
		"no time":              {"sleep", []string{onFailure, `spec {max_completion_time {seconds: 1}}`}, true},
		"unhealthy, exiting 0": {"trap 0; sleep", []string{onFailure, checked}, true},
		"it never started":     {"sleep", []string{always, `spec {command {user: "stranger"}}`}, false},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n node) {
				task := n.launch("a", c.script, c.parts...)
				pass(5 * time.Second)
				require.Equal(t, c.restarts, n.get(task).GetRestarts() > 0)
				require.Equal(t, c.restarts, n.get(task).GetFinishTime() == nil)
			})
		})
	}
}

func TestTheBackOffDoublesUpToAMinuteAndASteadyRunResetsIt(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", always)
		requirePause := func(pause time.Duration) {
			n.crash(task, 1)
			require.Equal(t, pause, time.Until(n.get(task).GetRestartTime().AsTime()))
			n.Restart() // It must neither renew the pause, nor count as a death during a launch.
			pass(pause - moment)
			require.Equal(t, pb.LaunchStage_LAUNCH_STAGE_BACKOFF, n.get(task).GetStage())
			pass(moment)
			n.is(running, task)
		}
		for doublings := range 12 {
			requirePause(min(100*time.Millisecond<<doublings, time.Minute))
		}
		pass(model.SteadyRun)
		requirePause(100 * time.Millisecond)
		require.EqualValues(t, 13, n.get(task).GetRestarts())
		require.Len(t, n.get(task).GetAttempts(), model.MaxPastAttempts)
		require.EqualValues(t, 13, n.get(task).GetAttempts()[model.MaxPastAttempts-1].GetNumber())
		require.Len(t, n.records(), 1)
	})
}

func TestATaskKeepsWhatItHasBetweenAttempts(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		source := filepath.Join(t.TempDir(), "input")
		require.NoError(t, os.WriteFile(source, nil, 0o644))
		req := request("a", "say up; sleep", always, oneCPU, reserving(31000))
		req.Spec.Uris = []*pb.Uri{{Value: source}}
		task, err := n.try(req)
		n.done(err)
		_, err = n.UpdateTaskResources(n.Ctx, servertest.Text(&pb.UpdateTaskResourcesRequest{Task: client.Ref(task)}, `resources {name: "cpus" scalar: 3}`))
		n.done(err)
		require.NoError(t, os.Remove(source)) // A restart does not fetch again.

		n.crash(task, 7)
		require.Equal(t, "restarting after attempt 1: it exited with status 7", n.is(staging, task).GetMessage())
		require.Equal(t, "3", n.used("cpus"))
		require.EqualValues(t, 1, n.info().GetLiveTasks())
		n.refuses(codes.AlreadyExists, request("a", "sleep"))
		n.refuses(codes.ResourceExhausted, request("b", "sleep", reserving(31000)))

		pass(time.Second)
		n.is(running, task)
		again := n.get(task)
		require.Equal(t, task.GetUser(), again.GetUser())
		require.Equal(t, task.GetSandbox(), again.GetSandbox())
		require.Equal(t, "up\nup\n", n.printed(again))
		require.EqualValues(t, 3000, n.Host.Runs()[1].Limits.MilliCPURequest, "it must start within the updated limits")
	})
}

func TestAKillIsFinal(t *testing.T) {
	for name, prepare := range map[string]func(node, *pb.Task){
		"while it runs":                func(node, *pb.Task) {},
		"in its back-off":              func(n node, task *pb.Task) { n.crash(task, 1) },
		"while it is killed unhealthy": func(n node, task *pb.Task) { pass(4 * time.Second); n.is(killing, task) },
		"while it stops for a restart": node.restart,
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n node) {
				task := n.launch("a", stubborn, always, checked, oneCPU)
				prepare(n, task)
				n.kill(task, 0)
				n.is(killed, task)
				require.False(t, n.Host.Alive(int(task.GetPid())))
				require.DirExists(t, n.get(task).GetSandbox())
				n.reboot()
				pass(time.Hour / 2)
				n.is(killed, task)
				require.Len(t, n.Host.Runs(), 1)
				require.Equal(t, "0", n.used("cpus"))
			})
		})
	}
}

func TestADrainAndATeardownEndATaskThatRestarts(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		owned := n.launch("a", "sleep", always, inF)
		task := n.launch("b", "sleep", always)
		n.crash(owned, 1)
		_, err := n.TeardownFramework(n.Ctx, &pb.TeardownFrameworkRequest{FrameworkId: "f"})
		n.done(err)
		_, err = n.DrainNode(n.Ctx, &pb.DrainNodeRequest{})
		n.done(err)
		n.reboot()
		n.is(killed, owned)
		n.is(killed, task)
		require.Empty(t, n.records())
	})
}

func TestAFrameworkHearsOfRestartsAndOfOneEnd(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register()
		s := n.subscribe()
		task := n.launch("a", "sleep", onFailure, twice, inF)
		s.take(starting, running)
		n.crash(task, 1)
		first := s.next(staging)
		require.Equal(t, pb.Reason_REASON_TASK_RESTARTING, first.GetStatus().GetReason())
		require.Equal(t, task.GetIncarnation(), first.GetIncarnation())
		n.Restart()
		s = n.subscribe()
		require.Equal(t, first.GetUuid(), s.take(staging).GetUuid())

		// A scheduler that does not acknowledge holds up no restart.
		pass(time.Second)
		s.next(starting)
		n.crash(task, 2)
		pass(time.Second)
		n.crash(task, 3)
		require.Equal(t, []pb.TaskState{staging, starting, running, failed}, n.takeAll())
		require.Equal(t, []string{"it exited with status 1", "it exited with status 2"}, endsOf(n.get(task)))
	})
}

func TestARestartOnRequestStopsGentlyAndCanBeRepeated(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", stubborn, oneCPU)
		for range 2 {
			_, err := n.RestartTask(n.Ctx, &pb.RestartTaskRequest{Task: client.Ref(task), Restarts: new(uint32(0))})
			n.done(err)
			if n.get(task).GetStage() == pb.LaunchStage_LAUNCH_STAGE_STOP {
				require.Equal(t, "1", n.used("cpus"))
				pass(model.DefaultGrace - moment)
				require.Len(t, n.Host.Runs(), 1, "two attempts ran together")
				pass(moment)
			}
			n.is(running, task)
		}
		require.Equal(t, []string{"killed to be restarted; it was ended by SIGKILL"}, endsOf(n.get(task)))
		n.crash(task, 1)
		n.is(failed, task)
		_, err := n.RestartTask(n.Ctx, &pb.RestartTaskRequest{Task: client.Ref(task)})
		requireCode(t, codes.FailedPrecondition, err)

		looping := n.launch("b", "sleep", always)
		n.crash(looping, 1)
		n.restart(looping)
		n.is(running, looping)
		require.EqualValues(t, 1, n.get(looping).GetRestarts())
	})
}

func TestAMemberRestartsWithinItsGroup(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		req := groupOf("sleep", "sleep")
		req.Group.Network = pb.Network_NETWORK_CNI
		req.Group.Tasks[0].RestartPolicy = &pb.RestartPolicy{Mode: pb.RestartMode_RESTART_MODE_ON_FAILURE, MaxRetries: 1}
		members := n.launchGroup(req)
		n.crash(members[0], 1)
		n.Restart()
		pass(time.Second)
		n.is(running, members[1])
		require.Equal(t, members[1].GetAddresses(), n.get(members[0]).GetAddresses())
		n.crash(members[0], 1)
		n.is(killed, members[1])
		require.Empty(t, n.records())
	})
}

func TestOnlyAlwaysComesBackAfterAReboot(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const secret = `spec {command {environment {name: "KEY" value: "hunter2" secret: true}}}`
		n.register(`failover_timeout {seconds: 600}`)
		service := n.launch("service", "env KEY; sleep", always, oneCPU, secret)
		n.launch("job", "sleep", onFailure)
		n.launch("scheduled", "sleep", always, inF)
		n.crash(service, 1)
		pass(time.Second)
		n.reboot()
		n.Restart()
		n.reboot()

		require.EqualValues(t, 1, n.info().GetLiveTasks())
		require.Equal(t, "1", n.used("cpus"))
		n.is(running, service)
		back := n.get(service)
		require.EqualValues(t, 3, back.GetRestarts())
		require.Equal(t, "the node was rebooted, so its exit status is unknown", endsOf(back)[2])
		require.Equal(t, service.GetUser(), back.GetUser())
		require.Equal(t, strings.Repeat("hunter2\n", 4), n.printed(back))
	})
}

func TestADamagedServiceIsNotStartedASecondTime(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Host.Damage(unitOf(n.launch("a", "sleep", always)))
		n.Restart()
		pass(time.Minute)
		require.Len(t, n.Host.Runs(), 1)
	})
}

func TestARestartWaitsForItsRecordAndAKillStillEndsIt(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		retried := n.launch("a", "sleep", always)
		abandoned := n.launch("b", "sleep", always)
		repair := n.Host.Fail(fake.Create, errors.New("no memory"))
		n.crash(retried, 1)
		n.crash(abandoned, 1)
		pass(time.Second)
		n.is(running, retried)
		n.kill(abandoned, 0)
		repair()
		pass(time.Minute)
		require.EqualValues(t, 1, n.get(retried).GetRestarts())
		require.NotNil(t, n.get(abandoned).GetFinishTime())
		require.Len(t, n.Host.Runs(), 3)
	})
}

func TestAnEndedTaskKeepsWhatAllItsAttemptsUsed(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "eat 48; spin", onFailure)
		pass(2 * time.Second)
		n.crash(task, 1)
		pass(model.FirstPause + 3*time.Second)
		unit := n.records()[0]
		n.Kill()
		require.NoError(t, n.Host.End(unit, runtime.Outcome{Exit: &runtime.Exit{}}))
		n.Start()
		n.reboot()
		usage := n.get(task).GetUsage()
		require.Equal(t, 5*time.Second, usage.GetCpuTime().AsDuration())
		require.EqualValues(t, 48<<20, usage.GetMemoryPeakBytes())
	})
}

func TestACrashAtAnyStepOfRestartsRunsEachAttemptOnce(t *testing.T) {
	crashAtEachStep(t, func(node) {}, func(t *testing.T, n node) {
		req := request("a", "eat 1; sleep 1s; exit 3", onFailure, twice)
		req.Token = client.NewToken(tokenLife)
		ended := n.awaitFinalEnd(persist(n, func() (*pb.Task, error) { return n.try(req) }))
		require.EqualValues(t, 3, ended.GetStatus().GetExitCode())
		require.Equal(t, []string{"it exited with status 3", "it exited with status 3"}, endsOf(ended))
		require.EqualValues(t, 1<<20, ended.GetAttempts()[1].GetUsage().GetMemoryPeakBytes())
		pass(tokenLife)
		require.Len(t, n.Host.Runs(), 3)
	})
}

func TestACrashAtAnyStepOfARestartAndAKillOfAServiceLeavesNothing(t *testing.T) {
	var task *pb.Task
	crashAtEachStep(t, func(n node) { task = n.launch("a", "sleep", always) }, func(t *testing.T, n node) {
		persist(n, func() (*pb.RestartTaskResponse, error) {
			return n.RestartTask(n.Ctx, &pb.RestartTaskRequest{Task: client.Ref(task), Restarts: new(uint32(0))})
		})
		n.recover()
		n.is(running, task)
		persist(n, func() (*pb.KillTaskResponse, error) {
			return n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
		})
		require.Len(t, n.awaitFinalEnd(task).GetAttempts(), 1)
		n.Host.Intercept(nil)
		n.reboot()
		require.Len(t, n.Host.Runs(), 2)
	})
}

func TestAServiceWhoseEndWasShownDoesNotComeBack(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Host.Hold(fake.Start)
		task := n.launch("a", "sleep", always, noWait, `spec {command {user: "stranger"}}`)
		dir := filepath.Join(filepath.Dir(task.GetSandbox()), "..", "tasks")
		before := t.TempDir()
		require.NoError(t, os.CopyFS(before, os.DirFS(dir)))
		n.Host.Intercept(nil)
		n.Restart()
		n.is(failed, task)

		// A power cut takes back the removal of its file.
		n.Kill()
		require.NoError(t, os.CopyFS(dir, os.DirFS(before)))
		n.reboot()
		require.Zero(t, n.get(task).GetRestarts())
	})
}
