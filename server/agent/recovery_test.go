package agent_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/fake"
	"tasklet/server/model"
	"tasklet/server/servertest"
)

// crashAtEachStep runs a scenario again and again. The daemon dies before the
// first of its calls of the runtime, then after it, then before the second, and so on.
// The scenario calls the daemon through persist, and must leave no record.
func crashAtEachStep(t *testing.T, prepare func(node), scenario func(*testing.T, node)) {
	for step, crashed := int32(1), true; crashed; step++ {
		crashed = false
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			onNode(t, func(t *testing.T, n node) {
				prepare(n)
				var steps atomic.Int32
				n.Host.Intercept(func(_ context.Context, call fake.Call) error {
					if steps.Add(1) == step {
						t.Logf("crashing at %+v", call)
						n.Crash()
					}
					return nil
				})
				scenario(t, n)
				n.recover()
				require.Empty(t, n.records())
				crashed = steps.Load() >= step
				require.True(t, crashed || step > 10, "the scenario has hardly any steps")
			})
		})
	}
}

// recover restarts the daemon if it has crashed.
func (n node) recover() (crashed bool) {
	pass(0)
	if n.Ctx.Err() == nil {
		return false
	}
	n.Host.Intercept(nil)
	n.Restart()
	return true
}

// persist repeats a call if the daemon crashes meanwhile, as a client does.
func persist[Response any](n node, call func() (Response, error)) Response {
	n.t.Helper()
	n.recover()
	response, err := call()
	if n.recover() && err != nil {
		response, err = call()
	}
	n.done(err)
	return response
}

func (n node) awaitEnd(task *pb.Task) *pb.Status {
	n.t.Helper()
	return persist(n, func() (*pb.WaitTaskResponse, error) {
		return n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
	}).GetTask().GetStatus()
}

// takeAll acknowledges each update of f's one task, and returns the states without repetitions.
func (n node) takeAll() (states []pb.TaskState) {
	n.t.Helper()
	seen := map[string]bool{}
	for n.recover(); len(n.reconcile()) > 0; n.recover() {
		s := n.subscribe()
		update := <-s.updates
		s.cancel()
		require.False(n.t, seen[string(update.GetUuid())], "an update came again after its acknowledgement")
		seen[string(update.GetUuid())] = true
		states = append(states, update.GetStatus().GetState())
		persist(n, func() (*pb.AcknowledgeResponse, error) {
			return n.Acknowledge(n.Ctx, &pb.AcknowledgeRequest{FrameworkId: "f", TaskId: update.GetTaskId(), Uuid: update.GetUuid()})
		})
	}
	return states
}

const tokenLife = 10 * time.Second

func TestACrashAtAnyStepOfATaskLosesNothing(t *testing.T) {
	crashAtEachStep(t, func(n node) { n.register() }, func(t *testing.T, n node) {
		req := request("a", "trap 5; sleep", inF, `spec {resources {name: "mem" scalar: 64}}`)
		req.Token = client.NewToken(tokenLife)
		task := persist(n, func() (*pb.Task, error) { return n.try(req) })

		resize := servertest.Text(&pb.UpdateTaskResourcesRequest{Task: client.Ref(task)}, `resources {name: "mem" scalar: 128}`)
		persist(n, func() (*pb.UpdateTaskResourcesResponse, error) { return n.UpdateTaskResources(n.Ctx, resize) })
		require.EqualValues(t, 128<<20, n.Host.Limits(unitOf(task)).MemoryLimitBytes)

		persist(n, func() (*pb.KillTaskResponse, error) {
			return n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
		})
		require.EqualValues(t, 5, n.awaitEnd(task).GetExitCode())
		require.Equal(t, []pb.TaskState{starting, running, killed}, n.takeAll())
		pass(tokenLife)
		require.Len(t, n.Host.Runs(), 1)
	})
}

func TestACrashAtAnyStepOfAGroupRunsEachMemberOnce(t *testing.T) {
	crashAtEachStep(t, func(node) {}, func(t *testing.T, n node) {
		req := groupOf("sleep 1s; exit 3", "sleep")
		req.Token = client.NewToken(tokenLife)
		members := persist(n, func() (*pb.LaunchTaskGroupResponse, error) { return n.LaunchTaskGroup(n.Ctx, req) }).GetTasks()
		require.Len(t, members, 2)
		require.Equal(t, failed, n.awaitEnd(members[0]).GetState())
		require.Equal(t, killed, n.awaitEnd(members[1]).GetState())
		pass(tokenLife)
		require.Len(t, n.Host.Runs(), 2)
	})
}

func TestACrashAtAnyStepOfATeardownLeavesNothing(t *testing.T) {
	var task *pb.Task
	prepare := func(n node) {
		n.register()
		task = n.launch("a", stubborn, inF)
	}
	crashAtEachStep(t, prepare, func(t *testing.T, n node) {
		persist(n, func() (*pb.TeardownFrameworkResponse, error) {
			return n.TeardownFramework(n.Ctx, &pb.TeardownFrameworkRequest{FrameworkId: "f"})
		})
		require.Equal(t, pb.Reason_REASON_FRAMEWORK_REMOVED, n.awaitEnd(task).GetReason())
		require.Nil(t, n.framework())
		require.Len(t, n.Host.Units(), 1, "only the node's is to be left")
	})
}

func TestACrashAtAnyStepOfAPodLeavesNothing(t *testing.T) {
	crashAtEachStep(t, func(n node) { n.AddImage("app") }, func(t *testing.T, n node) {
		pod := persist(n, func() (*cri.RunPodSandboxResponse, error) {
			return n.CRI.RunPodSandbox(n.Ctx, podRequest("web", sharedPIDs))
		}).GetPodSandboxId()
		id := persist(n, func() (*cri.CreateContainerResponse, error) {
			return n.CRI.CreateContainer(n.Ctx, containerRequest(pod, "c", "sleep", sharedPIDs))
		}).GetContainerId()
		persist(n, func() (*cri.StartContainerResponse, error) { return nil, n.startContainer(id) })
		require.NotNil(t, n.containerIs(containerRunning, id).GetUser(), "it has never been prepared")
		require.Len(t, n.records(), 3, "the pod, its init and the container")

		persist(n, func() (*cri.StopPodSandboxResponse, error) { return nil, n.stopPod(pod) })
		require.EqualValues(t, 137, n.containerIs(containerExited, id).GetExitCode())
		persist(n, func() (*cri.RemovePodSandboxResponse, error) { return nil, n.removePod(pod) })
		require.Empty(t, n.pods())
		require.Len(t, n.Host.Runs(), 2)
		n.Host.Intercept(nil)
		n.is(finished, n.launch("next", "exit 0", reserving(31000)))
	})
}

// The tests in e2e have one that is given up, since the daemon dies in its fetch.
func TestALaunchThatIsNotDownloadingOutlivesAnyDeathsOfTheDaemon(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		n.Host.Hold(fake.Start)
		plain := n.launch("plain", "sleep", noWait)
		task := n.launch("a", "sleep", noWait, `spec {uris {value: "/archive.tar"}}`)
		for range model.MaxDaemonDeaths + 1 {
			n.Restart()
		}
		n.is(staging, task)
		n.is(staging, plain)
	})
}

func TestAfterARebootTasksAreGoneAndPermanentFrameworksStay(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register(partitionAware)
		n.launch("ended", "exit 0", inF)
		n.launch("live", "sleep", inF, oneCPU)
		before := n.info()
		n.Kill()
		n.Host.Reboot()
		n.Start()
		require.Equal(t, before.GetId(), n.info().GetId())
		require.NotEqual(t, before.GetBootId(), n.info().GetBootId())
		require.Equal(t, "0", n.used("cpus"))
		require.Equal(t, map[string]pb.TaskState{"ended": finished, "live": gone}, n.reconcile("ended", "live"))
	})
}

func TestADamagedTaskIsLeftAloneUntilItIsKilled(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.register(partitionAware)
		task := n.launch("a", "sleep", inF)
		n.Host.Damage(unitOf(task))
		n.Restart()
		pass(time.Minute)
		require.True(t, n.Host.Alive(int(task.GetPid())))
		require.Equal(t, map[string]pb.TaskState{"a": unknown}, n.reconcile("a"))

		listed, err := n.ListTasks(n.Ctx, &pb.ListTasksRequest{})
		n.done(err)
		require.Len(t, listed.GetTasks(), 1)
		n.kill(listed.GetTasks()[0], 0)
		require.False(t, n.Host.Alive(int(task.GetPid())))
		require.Equal(t, map[string]pb.TaskState{"a": gone}, n.reconcile("a"))
	})
}

func TestATaskWhoseUnitVanishesIsGone(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", oneCPU)
		n.Host.Intercept(func(_ context.Context, call fake.Call) error {
			if call.Method == fake.Inspect {
				return runtime.ErrNotFound
			}
			return nil
		})
		n.exit(task, 0)
		require.Nil(t, n.is(gone, task).ExitCode)
		require.Equal(t, "0", n.used("cpus"))
	})
}
