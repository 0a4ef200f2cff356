package agent_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/servertest"
)

// queued is part of a LaunchTaskRequest.
const queued = `queue: true`

func TestQueuedTasksStartInOrderAndSayWhatTheyWaitFor(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		first := n.launch("first", "sleep", threeCPUs, queued)
		n.is(running, first)
		large := n.launch("large", "sleep", threeCPUs, queued)
		small := n.launch("small", "sleep", oneCPU, queued)
		for range model.MaxDaemonDeaths + 1 {
			n.Restart()
		}
		require.Equal(t, "number 1 in the queue; it waits for cpus: it needs 3, and 1 of 4 is free", n.is(staging, large).GetMessage())
		require.Equal(t, "cpus", n.get(large).GetQueue().GetLacks())
		require.Equal(t, "number 2 in the queue; it waits for its turn", n.is(staging, small).GetMessage())
		require.Equal(t, "3", n.used("cpus"))
		n.refuses(codes.AlreadyExists, request("large", "sleep", queued))
		n.refuses(codes.ResourceExhausted, request("huge", "sleep", queued, `spec {resources {name: "cpus" scalar: 5}}`))
		n.is(finished, n.launch("unqueued", "exit 0", oneCPU))

		n.exit(first, 0)
		n.is(running, large)
		n.is(running, small)
		require.Nil(t, n.get(large).GetQueue())
	})
}

func TestTheQueueMovesWhateverMakesRoom(t *testing.T) {
	for name, makeRoom := range map[string]func(n node, holder, head *pb.Task){
		"the first is killed": func(n node, _, head *pb.Task) { n.kill(head, 0); n.is(killed, head) },
		"a task shrinks": func(n node, holder, _ *pb.Task) {
			_, err := n.UpdateTaskResources(n.Ctx, servertest.Text(&pb.UpdateTaskResourcesRequest{Task: client.Ref(holder)}, `resources {name: "cpus" scalar: 1}`))
			n.done(err)
		},
		"the first is replaced by a smaller": func(n node, _, _ *pb.Task) { n.replace("sleep") },
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(_ *testing.T, n node) {
				holder := n.launch("holder", "sleep", threeCPUs)
				head := n.launch("a", "sleep", `spec {resources {name: "cpus" scalar: 2}}`, queued)
				last := n.launch("last", "sleep", oneCPU, queued)
				n.is(staging, last)
				makeRoom(n, holder, head)
				n.is(running, last)
			})
		})
	}
}

func TestAQueuedTaskWaitsForAPublishedPort(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const publishing = `spec {container {image: "app" network: NETWORK_CNI port_mappings {host_port: 80 container_port: 80}}}`
		n.AddImage("app")
		holder := n.launch("holder", "sleep", publishing)
		waiting := n.launch("waiting", "sleep", publishing, queued)
		require.Contains(t, n.is(staging, waiting).GetMessage(), `80/tcp is published by the task "holder"`)
		n.exit(holder, 0)
		n.is(running, waiting)
		n.refuses(codes.ResourceExhausted, request("third", "sleep", publishing))
	})
}

func TestAQueuedServiceStaysBehindThoseThatRanAfterAReboot(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		holder := n.launch("holder", "sleep", threeCPUs)
		waiting := n.launch("waiting", "sleep", `spec {resources {name: "cpus" scalar: 4}}`, always, queued)
		service := n.launch("service", "sleep", oneCPU, always)
		n.exit(holder, 0)
		n.reboot()
		n.is(running, service)
		n.is(staging, waiting)
	})
}

func TestACrashAtAnyStepOfAQueueRunsEachTaskOnceAndInOrder(t *testing.T) {
	crashAtEachStep(t, func(node) {}, func(t *testing.T, n node) {
		var tasks []*pb.Task
		enqueue := func(id string) {
			req := request(id, "sleep 1s; say "+id, threeCPUs, queued)
			req.Token = client.NewToken(tokenLife)
			tasks = append(tasks, persist(n, func() (*pb.Task, error) { return n.try(req) }))
		}
		enqueue("first")
		group := groupOf("sleep 1s", "sleep 1s")
		group.Queue = true
		group.Token = client.NewToken(tokenLife)
		tasks = append(tasks, persist(n, func() (*pb.LaunchTaskGroupResponse, error) { return n.LaunchTaskGroup(n.Ctx, group) }).GetTasks()...)
		enqueue("last")

		var starts []string
		began := time.Now()
		for _, task := range tasks {
			ended := n.awaitFinalEnd(task)
			require.Equal(t, finished, ended.GetStatus().GetState())
			starts = append(starts, fmt.Sprint(ended.GetStartTime().AsTime().Sub(began)))
		}
		require.Equal(t, []string{"0s", "1s", "1s", "2s"}, starts)
		pass(tokenLife)
		require.Len(t, n.Host.Runs(), 4)
	})
}

func TestGPUsGoToQueuedTasksAndStayThroughRestartsAndReplacements(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const withGPU = `spec {container {image: "app"} resources {name: "gpus" scalar: 1}}`
		n.GPUs = []string{"x/gpu=0", "x/gpu=1"}
		n.Restart()
		n.AddImage("app")
		n.launch("first", "sleep", withGPU)
		second := n.launch("second", "sleep", withGPU)
		task := n.launch("a", "sleep", withGPU, always, queued)
		n.refuses(codes.InvalidArgument, request("imageless", "sleep", queued, `spec {resources {name: "gpus" scalar: 1}}`))
		n.exit(second, 0)
		n.Restart()
		n.restart(task)
		n.replace("say new; sleep", withGPU, always)
		n.crash(task, 1)
		n.requireRuns("sleep", task)
		var devices []string
		for _, run := range n.Host.Runs() {
			devices = append(devices, run.Container.CDIDevices...)
		}
		require.Equal(t, []string{"x/gpu=0", "x/gpu=1", "x/gpu=1", "x/gpu=1", "x/gpu=1", "x/gpu=1"}, devices)
	})
}
