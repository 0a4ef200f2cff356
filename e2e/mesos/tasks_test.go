//go:build linux

package mesos

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
	"tasklet/e2e/testbed"
)

func TestATaskRunsInBothEncodings(t *testing.T) {
	c := newCluster(t, 1)
	n := c.nodes[0]
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		master := c.master()
		master.Encoding = encoding
		f := newFramework(t, `role: "web"`).subscribe(master)
		offer := f.awaitOffered(n, 4)[0]
		require.Nil(t, offer.GetResources()[0].GetAllocationInfo(), "it has only one role")
		require.Equal(t, "127.0.0.1", offer.GetUrl().GetAddress().GetIp())
		require.InDelta(t, 1024, offer.Scalar("mem"), 0)
		require.Len(t, offer.GetAttributes(), 2)

		f.launch(n,
			task(n, "shell é", `echo "$A $MESOS_ALLOCATION_ROLE"`, `command {environment {variables {name: "A" value: "b\"ü"}}}
				resources {name: "ports" type: RANGES ranges {range {begin: 31000 end: 31001}}} limits {key: "cpus" value {value: inf}}`),
			task(n, "argv", "/bin/sh", `command {shell: false arguments: ["zero", "-c", "echo $0; exit 3"]}`))
		end := f.await("shell é", finished)
		require.Equal(t, []mesos.TaskState{starting, running, finished}, f.states("shell é"))
		require.Equal(t, n.id, end.GetAgentId().GetValue())
		require.Equal(t, "shell é", end.GetExecutorId().GetValue())
		require.Equal(t, mesos.TaskStatus_SOURCE_EXECUTOR, end.GetSource())
		require.Nil(t, end.Reason)
		require.Equal(t, "b\"ü web\n", n.stdout(f, "shell é"))
		require.Contains(t, f.await("argv", failed).GetMessage(), "status 3")
		require.Equal(t, "zero\n", n.stdout(f, "argv"))

		f.awaitOffered(n, 4)
		f.call(`type: TEARDOWN`)
		f.awaitClosed()
		n.awaitRidOf(f)
	}
}

func TestKill(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(`capabilities {type: TASK_KILLING_STATE}`)
	f.launch(n, task(n, "stubborn", "trap '' TERM; echo ready; "+forever, `kill_policy {grace_period {nanoseconds: 3600000000000}}`))
	f.await("stubborn", running)
	testbed.Eventually(t, "it ignores SIGTERM", func() bool { return n.stdout(f, "stubborn") != "" })
	f.kill("stubborn")
	f.await("stubborn", killing)
	requireRefused(t, f.try(`type: KILL kill {task_id {value: "stubborn"} kill_policy {grace_period {nanoseconds: -1}}}`), http.StatusBadRequest, "negative")
	f.call(`type: KILL kill {task_id {value: "stubborn"} kill_policy {grace_period {nanoseconds: 0}}}`)
	require.Contains(t, f.await("stubborn", killed).GetMessage(), "SIGKILL")

	f.launch(n, task(n, "at once", forever, ""))
	f.kill("at once")
	f.await("at once", killed)

	f.start(n, "by executor", forever)
	f.call(`type: SHUTDOWN shutdown {executor_id {value: "by executor"} agent_id {value: "` + n.id + `"}}`)
	f.await("by executor", killed)

	f.kill("never launched")
	require.Equal(t, mesos.TaskStatus_REASON_RECONCILIATION, f.await("never launched", lost).GetReason())
}

func TestUpdatesWaitForAcknowledgements(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(aware)
	f.locked(func() { f.silent = true })
	f.launch(n, task(n, "job", gate, ""))
	first := f.await("job", starting)
	n.open(f, "job")
	f.awaitOffered(n, 4) // its resources are free before its end is acknowledged

	f.call(`type: ACKNOWLEDGE acknowledge {agent_id {value: "` + n.id + `"} task_id {value: "job"} uuid: "0123456789abcdef"}`)
	answer := f.reconcile("job", "")
	require.Equal(t, starting, answer.GetState(), "an answer never overtakes the updates")
	require.Nil(t, answer.GetUuid())
	f.launch(n, task(n, "job", "true", ""))
	require.Contains(t, f.await("job", invalid).GetMessage(), "in use")

	require.NoError(t, f.Close())
	f.subscribe(c.master())
	require.Equal(t, first.GetUuid(), f.await("job", starting).GetUuid(), "sent again to the next subscription")
	f.locked(func() { f.silent = false })
	require.NoError(t, f.Acknowledge(t.Context(), first))
	f.await("job", finished)

	for range 5 { // the ID is free as soon as its end is acknowledged
		f.settle()
		f.start(n, "job", "true")
		f.await("job", finished)
	}
}

func TestReconcile(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(aware)
	f.start(n, "live", forever)
	f.start(n, "done", "true")
	f.await("done", finished)
	f.settle()

	f.call(`type: RECONCILE reconcile {}`)
	answer := f.await("live", running)
	require.Equal(t, mesos.TaskStatus_REASON_RECONCILIATION, answer.GetReason())
	require.Equal(t, mesos.TaskStatus_SOURCE_MASTER, answer.GetSource())
	f.settle()
	f.locked(func() { require.Len(t, f.updates["done"], 3, "an acknowledged end is not on record") })

	require.Equal(t, finished, f.reconcile("done", n.id).GetState(), "from the node's history")
	require.Equal(t, gone, f.reconcile("other", n.id).GetState())
	require.Equal(t, unknown, f.reconcile("other", "").GetState())
	require.Equal(t, unknown, f.reconcile("other", "no such agent").GetState())
	require.Equal(t, lost, c.subscribe("").reconcile("live", n.id).GetState(), "another framework's task is not its own")
}

func TestWhatCannotRunIsAnError(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(aware)
	for more, want := range map[string]string{
		`executor {executor_id {value: "e"} command {value: "./executor"}}`:                                   "either a command or an executor",
		`resources {name: "disk" type: SCALAR scalar {value: 1} role: "web"}`:                                 "reservation is not supported",
		`resources {name: "disk" type: SCALAR scalar {value: 1} disk {persistence {id: "v"}}}`:                "must be made of reserved disk",
		`resources {name: "cpus" type: SCALAR scalar {value: 3.001}}`:                                         "asks for cpus 4.001",
		`resources {name: "ports" type: RANGES ranges {range {begin: 80 end: 80}}}`:                           "asks for ports [80-80]",
		`agent_id {value: "elsewhere"}`:                                                                       "another agent",
		`command {environment {variables {name: "A=B" value: ""}}}`:                                           "invalid environment variable name",
		`command {value: "echo \xff"}`:                                                                        "not UTF-8",
		`container {type: DOCKER docker {image: "registry.invalid/a" parameters {key: "ipc" value: "host"}}}`: `parameter "ipc" is not supported`,
	} {
		f.awaitOffered(n, 4)
		f.launch(n, task(n, "bad", "true", more))
		status := f.await("bad", invalid)
		require.Contains(t, status.GetMessage(), want)
		require.Equal(t, mesos.TaskStatus_REASON_TASK_INVALID, status.GetReason())
		f.settle()
	}

	offers := f.take(n, 4)
	grow := &mesos.Offer_Operation{Type: mesos.Offer_Operation_GROW_VOLUME.Enum()}
	requireRefused(t, f.tryAccept(offers, grow, launchOf(task(n, "reserved", "true", ""))), http.StatusBadRequest, "GROW_VOLUME is not supported")
	require.Contains(t, f.await("reserved", invalid).GetMessage(), "GROW_VOLUME is not supported")
	requireRefused(t, f.try(`type: ACCEPT_INVERSE_OFFERS`), http.StatusBadRequest, "ACCEPT_INVERSE_OFFERS is not supported")

	f.accept(offers, launchOf(task(n, "reused offer", "true", "")))
	require.Equal(t, mesos.TaskStatus_REASON_INVALID_OFFERS, f.await("reused offer", dropped).GetReason())
	f.awaitOffered(n, 4)
	tasks, err := n.Tasks(n.Ctx, "", true)
	require.NoError(t, err)
	require.Empty(t, tasks)
}

func TestOutOfMemory(t *testing.T) {
	testbed.NeedCgroups(t)
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	f.launch(n, task(n, "hog", "exec dd if=/dev/zero of=/dev/null bs=128M count=1", ""))
	status := f.await("hog", failed)
	require.Equal(t, mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY, status.GetReason())
	require.InDelta(t, 64, status.GetLimitation().GetResources()[0].GetScalar().GetValue(), 0)
}

func TestTheExampleFramework(t *testing.T) {
	c := newCluster(t, 2)
	example := filepath.Join(t.TempDir(), "example")
	run(t, "go", "build", "-o", example, "tasklet/hack/mesos-example")
	require.Equal(t, 40, strings.Count(run(t, example, "-master", c.master().URL, "-tasks", "40", "true"), "TASK_FINISHED"))
	output, err := exec.Command(example, "-master", c.master().URL, "-tasks", "2", "false").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "2 tasks failed")
	require.Empty(t, c.state().Frameworks)
}
