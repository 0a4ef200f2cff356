//go:build linux

package mesos

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/v1/executor"
	"tasklet/api/mesos/wire"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/relay"
	"tasklet/e2e/testbed"
)

// custom is a custom executor that the test speaks for. It asks for half a CPU and 64 MiB.
type custom struct {
	*relay.Executor
	f      *framework
	n      *node
	info   *mesos.ExecutorInfo
	stream *relay.Stream
}

// newExecutor takes more of its ExecutorInfo in the text form.
func (f *framework) newExecutor(n *node, id, more string) *custom {
	e := &custom{Executor: relay.New(f.id(), id), f: f, n: n}
	command, err := e.Shell()
	require.NoError(f.t, err)
	e.info = parse(&mesos.ExecutorInfo{
		ExecutorId: mesos.NewID(id), Command: &mesos.CommandInfo{Value: &command},
		Resources: []*mesos.Resource{mesos.NewScalar("cpus", 0.5), mesos.NewScalar("mem", 64)},
	}, more)
	return e
}

// task asks for one CPU and 64 MiB.
func (e *custom) task(id string) *mesos.TaskInfo {
	info := task(e.n, id, "", `data: "for `+id+`"`)
	info.Command = nil
	info.Executor = e.info
	return info
}

func (e *custom) launch(id string) { e.f.accept(e.f.take(e.n, 1.5), launchOf(e.task(id))) }

func (e *custom) subscribe(request *executor.Call_Subscribe) *executor.Event_Subscribed {
	t := e.f.t
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	t.Cleanup(cancel)
	testbed.Eventually(t, "the executor subscribes", func() bool {
		var err error
		e.stream, err = e.Subscribe(ctx, request)
		return err == nil
	})
	return e.expect(executor.Event_SUBSCRIBED).GetSubscribed()
}

func (e *custom) expect(kind executor.Event_Type) *executor.Event {
	e.f.t.Helper()
	event, err := e.stream.Next()
	require.NoError(e.f.t, err)
	require.Equal(e.f.t, kind, event.GetType(), event)
	return event
}

func (e *custom) report(id string, state mesos.TaskState) *executor.Call_Update {
	e.f.t.Helper()
	update := relay.NewUpdate(id, state)
	require.NoError(e.f.t, e.Update(e.f.t.Context(), update))
	require.Equal(e.f.t, update.GetStatus().GetUuid(), e.expect(executor.Event_ACKNOWLEDGED).GetAcknowledged().GetUuid())
	return update
}

// run launches a task, subscribes if need be, and reports that the task runs.
func (e *custom) run(id string) {
	e.f.t.Helper()
	if e.launch(id); e.stream == nil {
		e.subscribe(&executor.Call_Subscribe{})
	}
	require.Equal(e.f.t, id, e.expect(executor.Event_LAUNCH).GetLaunch().GetTask().GetTaskId().GetValue())
	e.report(id, running)
	e.f.await(id, running)
}

func (e *custom) onNode() *pb.Task { return e.n.task(e.f, "executor:"+e.ID) }

func (f *framework) awaitEvent(kind mesos.Event_Type) (event *mesos.Event) {
	f.t.Helper()
	f.eventually("an event is "+kind.String(), func() bool {
		at := slices.IndexFunc(f.events, func(e *mesos.Event) bool { return e.GetType() == kind })
		if at >= 0 {
			event = f.events[at]
			f.events = slices.Delete(f.events, at, at+1)
		}
		return at >= 0
	})
	return event
}

func TestACustomExecutorRunsTasks(t *testing.T) {
	for _, encoding := range []wire.Encoding{wire.Protobuf, wire.JSON} {
		t.Run(string(encoding[len("application/"):]), func(t *testing.T) {
			c := newCluster(t, 1)
			n, f := c.nodes[0], c.subscribe("")
			e := f.newExecutor(n, "a", `data: "settings"`) // A task may have its executor's ID.
			e.Encoding = encoding
			e.launch("a")
			subscribed := e.subscribe(&executor.Call_Subscribe{})
			require.Equal(t, "settings", string(subscribed.GetExecutorInfo().GetData()))
			require.Equal(t, f.id(), subscribed.GetFrameworkInfo().GetId().GetValue())
			require.Equal(t, n.id, subscribed.GetAgentInfo().GetId().GetValue())
			require.Equal(t, "for a", string(e.expect(executor.Event_LAUNCH).GetLaunch().GetTask().GetData()))
			for _, variable := range []string{"MESOS_EXECUTOR_ID=a\n", "MESOS_CHECKPOINT=1\n", "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD=5000ms\n"} {
				testbed.Eventually(t, "it has "+variable, func() bool { return regexp.MustCompile("(?m)^" + variable).MatchString(n.stdout(f, "executor:a")) })
			}

			update := relay.NewUpdate("a", running)
			parse(update.GetStatus(), `data: "result" healthy: true message: "hello" labels {labels {key: "k" value: "v"}}`)
			require.NoError(t, e.Update(t.Context(), update))
			e.expect(executor.Event_ACKNOWLEDGED)
			got := f.await("a", running)
			require.Equal(t, update.GetStatus().GetUuid(), got.GetUuid())
			require.Equal(t, "result hello true v a SOURCE_EXECUTOR", fmt.Sprint(string(got.GetData()), " ", got.GetMessage(), " ", got.GetHealthy(), " ",
				got.GetLabels().GetLabels()[0].GetValue(), " ", got.GetExecutorId().GetValue(), " ", got.GetSource()))

			f.call(`type: MESSAGE message {agent_id {value: "` + n.id + `"} executor_id {value: "a"} data: "ping"}`)
			require.Equal(t, "ping", string(e.expect(executor.Event_MESSAGE).GetMessage().GetData()))
			require.NoError(t, e.Call(t.Context(), parse(&executor.Call{}, `type: MESSAGE message {data: "pong"}`)))
			require.Equal(t, "pong", string(f.awaitEvent(mesos.Event_MESSAGE).GetMessage().GetData()))

			e.run("b")
			offers := f.awaitOffered(n, 4-0.5-2) // The executor's own share counts once.
			require.Equal(t, "a", offers[0].GetExecutorIds()[0].GetValue())
			f.kill("b")
			require.Equal(t, "b", e.expect(executor.Event_KILL).GetKill().GetTaskId().GetValue())
			e.report("b", killed)
			f.await("b", killed)
			e.report("a", finished)
			f.await("a", finished)
			f.awaitOffered(n, 3.5)

			f.call(`type: SHUTDOWN shutdown {agent_id {value: "` + n.id + `"} executor_id {value: "a"}}`)
			e.expect(executor.Event_SHUTDOWN)
			require.NoError(t, e.Exit())
			failure := f.awaitEvent(mesos.Event_FAILURE).GetFailure()
			require.Equal(t, "a", failure.GetExecutorId().GetValue())
			require.EqualValues(t, relay.ExitCode<<8, failure.GetStatus())
			f.awaitOffered(n, 4)
			require.Equal(t, []mesos.TaskState{running, finished}, f.states("a"))
		})
	}
}

func TestAnExecutorsLimitsFollowItsTasks(t *testing.T) {
	testbed.NeedCgroups(t)
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	e := f.newExecutor(n, "e", "")
	limitMiB := func() int {
		group := n.Workloads.Below(e.onNode().GetWorkload())
		text, err := os.ReadFile(filepath.Join(group.Memory, map[bool]string{true: "memory.max", false: "memory.limit_in_bytes"}[group.Unified]))
		require.NoError(t, err)
		bytes, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return bytes >> 20
	}
	e.run("a")
	require.Equal(t, 128, limitMiB())
	e.run("b")
	require.Equal(t, 192, limitMiB(), "it has grown by the time of the LAUNCH")
	e.report("a", finished)
	e.report("b", failed)
	testbed.Eventually(t, "the limit has shrunk", func() bool { return limitMiB() == 64 })
}

func TestOnlyAnExecutorsOwnProcessesSpeakForIt(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	e, other := f.newExecutor(n, "e", ""), f.newExecutor(n, "other", "")
	e.run("a")
	other.run("b")
	forged := relay.NewUpdate("a", failed)

	stranger := *e.Executor
	stranger.HTTP = &http.Client{}
	stranger.URL = "http://" + regexp.MustCompile(`MESOS_AGENT_ENDPOINT=(.*)`).FindStringSubmatch(n.stdout(f, "executor:e"))[1]
	requireRefused(t, stranger.Update(t.Context(), forged), http.StatusForbidden, "not a process of")
	_, err := stranger.Subscribe(t.Context(), &executor.Call_Subscribe{})
	requireRefused(t, err, http.StatusForbidden, "not a process of")

	impostor := *other.Executor
	impostor.ID = "e"
	requireRefused(t, impostor.Update(t.Context(), forged), http.StatusForbidden, "not a process of")
	requireRefused(t, other.Update(t.Context(), forged), http.StatusForbidden, "not this executor's")
	require.Equal(t, running, f.reconcile("a", n.id).GetState())
}

func TestAnExecutorLosesNothingToAKillOfTheDaemonAndTheShim(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("capabilities {type: TASK_KILLING_STATE}")
	e := f.newExecutor(n, "e", "")
	e.run("a")
	e.launch("heard")
	heard := e.expect(executor.Event_LAUNCH).GetLaunch().GetTask()
	e.launch("unheard")
	e.expect(executor.Event_LAUNCH) // The executor is to act as if this had been lost on its way.

	c.Kill()
	recorded := e.report("a", killing)
	n.Restart()
	late, last := relay.NewUpdate("heard", running), relay.NewUpdate("heard", finished)
	e.subscribe(&executor.Call_Subscribe{
		UnacknowledgedTasks:   []*mesos.TaskInfo{heard},
		UnacknowledgedUpdates: []*executor.Call_Update{last, recorded, late},
	})
	var told []string
	for range 4 {
		event, err := e.stream.Next()
		require.NoError(t, err)
		told = append(told, event.GetType().String()+" "+event.GetAcknowledged().GetTaskId().GetValue()+event.GetLaunch().GetTask().GetTaskId().GetValue())
	}
	require.ElementsMatch(t, []string{"ACKNOWLEDGED a", "ACKNOWLEDGED heard", "ACKNOWLEDGED heard", "LAUNCH unheard"}, told)
	e.report("a", killed)

	c.Start()
	f.subscribe(c.master())
	f.await("heard", finished)
	f.await("a", killed)
	require.Equal(t, []mesos.TaskState{running, finished}, f.states("heard"))
	require.Equal(t, []mesos.TaskState{running, killing, killed}, f.states("a"))
	require.Equal(t, "e", f.awaitOffered(n, 4-0.5-1)[0].GetExecutorIds()[0].GetValue())
}

func TestWhatAnExecutorCannotTake(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	e := f.newExecutor(n, "e", "")
	e.launch("early")
	f.kill("early")
	testbed.Eventually(t, "the kill is on record", func() bool {
		_, err := n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: &pb.TaskRef{FrameworkId: f.id(), TaskId: "early"}})
		return err == nil
	})
	e.subscribe(&executor.Call_Subscribe{})
	require.Equal(t, mesos.TaskStatus_REASON_TASK_KILLED_DURING_LAUNCH, f.await("early", killed).GetReason())

	e.run("a") // It is the first that the executor hears of.
	changed := f.newExecutor(n, "e", `data: "other"`)
	changed.launch("b")
	require.Contains(t, f.await("b", invalid).GetMessage(), "differs from the one that runs")

	large := relay.NewUpdate("a", running)
	large.Status.Data = make([]byte, 21<<10)
	requireRefused(t, e.Update(t.Context(), large), http.StatusBadRequest, "send large data in a MESSAGE")
	requireRefused(t, e.Update(t.Context(), relay.NewUpdate("a", mesos.TaskState_TASK_STAGING)), http.StatusBadRequest, "TASK_STAGING")

	// With a framework that acknowledges nothing, updates are refused in time, but never the last.
	f.locked(func() { f.silent = true })
	var err error
	for err == nil {
		update := relay.NewUpdate("a", running)
		update.Status.Data = make([]byte, 1<<10)
		err = e.Update(t.Context(), update)
	}
	requireRefused(t, err, http.StatusServiceUnavailable, "send this one again later")
	last := relay.NewUpdate("a", finished)
	last.Status.Data = make([]byte, 19<<10)
	require.NoError(t, e.Update(t.Context(), last))
	n.Restart()
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.task(f, "a").GetStatus().GetState())

	root := f.newExecutor(n, "root", `command {user: "root"}`)
	root.launch("c")
	require.Equal(t, mesos.TaskStatus_REASON_TASK_UNAUTHORIZED, f.await("c", invalid).GetReason())
}

// The agent crashed when a framework was torn down while its executor's shutdown timer was pending.
func TestMESOS303WithAnExecutor(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	e := f.newExecutor(n, "e", `shutdown_grace_period {nanoseconds: 1500000000}`)
	e.run("a")
	pid := int(e.onNode().GetPid())
	f.call(`type: SHUTDOWN shutdown {agent_id {value: "` + n.id + `"} executor_id {value: "e"}}`)
	e.expect(executor.Event_SHUTDOWN) // It takes no notice.
	f.call(`type: TEARDOWN`)
	n.awaitRidOf(f)
	require.False(t, testbed.Alive(pid))
	require.Equal(t, "SIGKILL", e.onNode().GetStatus().GetSignal().GetName())
	require.Equal(t, pb.TaskState_TASK_KILLED, n.task(f, "a").GetStatus().GetState())
	require.True(t, n.Running())
	c.subscribe("").awaitOffered(n, 4)
}

// The resources of a lost executor were freed twice, so that more was offered than the agent had.
func TestMESOS711WithAnExecutor(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	f.start(n, "neighbour", forever)
	e := f.newExecutor(n, "e", "")
	e.run("a")
	e.run("b")
	pid := int(e.onNode().GetPid())
	n.KillDaemon()
	testbed.Kill(t, pid)
	n.Start()
	for _, id := range []string{"a", "b"} {
		require.Equal(t, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED, f.await(id, failed).GetReason())
	}
	require.EqualValues(t, 9, f.awaitEvent(mesos.Event_FAILURE).GetFailure().GetStatus())
	f.awaitOffered(n, 3)

	n.Restart()
	again := f.newExecutor(n, "e", "")
	f.awaitEvent(mesos.Event_RESCIND)
	testbed.Eventually(t, "the node is back", func() bool { return c.state().Slaves[0].Offered.CPUs == 3 })
	f.settle()
	again.run("c")
	f.awaitOffered(n, 1.5)
	require.Zero(t, f.count(mesos.Event_FAILURE))
}

// The agent told of an executor's tasks in the terms of the capabilities that their framework had at their launch.
func TestMESOS7487WithAnExecutor(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	e := f.newExecutor(n, "e", "")
	e.run("before")
	e.run("after")
	e.report("before", gone)
	f.await("before", lost)
	require.NoError(t, f.update(aware))
	e.report("after", gone)
	f.await("after", gone)
}
