//go:build linux

package mesos

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func (c *cluster) trySubscribe(info *mesos.FrameworkInfo) error {
	_, err := c.master().Subscribe(c.t.Context(), &mesos.Call_Subscribe{FrameworkInfo: info})
	return err
}

func TestFailover(t *testing.T) {
	c := newCluster(t, 1, "--heartbeat-interval", "100ms")
	n, old := c.nodes[0], c.subscribe("")
	old.start(n, "job", forever)
	stale := old.take(n, 3)
	testbed.Eventually(t, "heartbeats come", func() bool { return old.count(mesos.Event_HEARTBEAT) > 3 })

	next := c.subscribe(`id {value: "` + old.id() + `"} user: "another"`)
	require.Equal(t, "Framework failed over", old.lastError())
	requireRefused(t, old.try(`type: TEARDOWN`), http.StatusBadRequest, "Mesos-Stream-Id")
	require.Equal(t, running, next.reconcile("job", n.id).GetState())
	next.accept(stale, launchOf(task(n, "stale", "true", "")))
	require.Equal(t, mesos.TaskStatus_REASON_INVALID_OFFERS, next.await("stale", lost).GetReason())
	next.start(n, "as the first user", "true")

	require.NoError(t, next.Close())
	testbed.Eventually(t, "the shim has noticed", func() bool { return !c.state().Frameworks[0].Connected })
	requireRefused(t, next.try(`type: REVIVE`), http.StatusForbidden, "not subscribed")
	require.Equal(t, pb.TaskState_TASK_RUNNING, n.task(next, "job").GetStatus().GetState())
}

func TestFailoverTimeout(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(`failover_timeout: 0.5`)
	f.start(n, "job", forever)
	require.NoError(t, f.Close())
	n.awaitRidOf(f)
	require.ErrorContains(t, c.trySubscribe(f.info), "Framework has been removed")
}

func TestTasksOutliveTheShim(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(`failover_timeout: 0`)
	f.start(n, "service", forever)
	f.start(n, "job", gate)
	c.Stop()
	n.open(f, "job")
	c.Start()
	f.subscribe(c.master())
	f.call(`type: RECONCILE reconcile {}`)
	f.await("service", running)
	f.await("job", finished)

	c.Kill()
	c.Start()
	f.subscribe(c.master()).kill("service") // perhaps before the node has been listed
	f.await("service", killed)
}

func TestAFrameworkThatNeverReturnsIsTornDown(t *testing.T) {
	c := newCluster(t, 1)
	n, patient := c.nodes[0], c.subscribe("")
	patient.start(n, "job", forever)
	patient.decline(patient.take(n, 3), 3600)
	hasty := c.subscribe(`failover_timeout: 0`)
	hasty.start(n, "job", forever)
	c.Kill()
	c.Flags = append(c.Flags, "--recovery-timeout", "0.5secs")
	c.Start()
	n.awaitRidOf(hasty)
	require.Equal(t, pb.TaskState_TASK_RUNNING, n.task(patient, "job").GetStatus().GetState())
	testbed.Eventually(t, "the other's task is known again", func() bool {
		tasks := c.state().Frameworks[0].Tasks
		return len(tasks) == 1 && tasks[0].Name == "name of job" && tasks[0].Resources.CPUs == 1
	})
}

func TestARestartOfTheDaemonLosesNothing(t *testing.T) {
	c := newCluster(t, 1, "--node-timeout", "1h")
	n, f := c.nodes[0], c.subscribe("")
	f.start(n, "doomed", forever)
	f.start(n, "job", gate)
	f.awaitOffered(n, 2)
	n.KillDaemon()
	f.awaitOffered(n, 0)
	f.kill("doomed")
	n.Start()
	n.open(f, "job")
	f.await("doomed", killed)
	f.await("job", finished)
	require.Equal(t, []mesos.TaskState{starting, running, finished}, f.states("job"))
	f.awaitOffered(n, 4)
}

func TestATeardownOnOneNodeEndsTheFramework(t *testing.T) {
	c := newCluster(t, 2)
	f := c.subscribe("")
	f.start(c.nodes[0], "a", forever)
	f.start(c.nodes[1], "b", forever)
	_, err := c.nodes[0].TeardownFramework(t.Context(), &pb.TeardownFrameworkRequest{FrameworkId: f.id()})
	require.NoError(t, err)
	require.Equal(t, "Framework has been removed", f.lastError())
	c.nodes[1].awaitRidOf(f)
}

func TestOtherFrameworksOfANodeAreLeftAlone(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], newFramework(t, `id {value: "local"}`)
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "local", Name: "the operator's"}})
	require.NoError(t, err)
	if session, err := c.master().Subscribe(t.Context(), &mesos.Call_Subscribe{FrameworkInfo: f.info}); err == nil { // before the shim's next listing
		testbed.Eventually(t, "the node refuses", func() bool { return c.logged("a node refuses a framework") })
		require.NoError(t, session.Call(t.Context(), parse(&mesos.Call{}, `type: TEARDOWN`)))
	}
	c.Kill()
	c.Start()
	require.ErrorContains(t, c.trySubscribe(f.info), "not registered through the shim")
	require.Error(t, c.trySubscribe(newFramework(t, `id {value: "default"}`).info))
	require.Equal(t, "the operator's", n.spec(f).GetName())
	require.Empty(t, c.state().Frameworks)
}

func TestAnIDIsNotTakenOnTrustWhileNoNodeAnswers(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	f.start(n, "job", forever)
	c.Kill()
	n.KillDaemon()
	c.Start()
	requireRefused(t, c.trySubscribe(f.info), http.StatusServiceUnavailable, "try again")
	n.Start()
	testbed.Eventually(t, "the framework is found", func() bool { return len(c.state().Frameworks) == 1 })
	require.Equal(t, running, f.subscribe(c.master()).reconcile("job", "").GetState())
}

func TestAnEndThatWaitsIsKnownToANewShim(t *testing.T) {
	c := newCluster(t, 2, "--node-timeout", "1h")
	n, f := c.nodes[0], c.subscribe("")
	f.start(n, "job", gate)
	f.settle()
	f.locked(func() { f.silent = true })
	n.open(f, "job")
	f.await("job", finished)
	c.Kill()
	n.KillDaemon()
	c.Start()
	f.subscribe(c.master()).call(`type: RECONCILE reconcile {tasks {task_id {value: "job"}}}`)
	n.Start()
	require.Equal(t, mesos.TaskStatus_REASON_RECONCILIATION, f.await("job", finished).GetReason())
	require.NotNil(t, f.await("job", finished).GetUuid())
	require.NotContains(t, f.states("job"), lost)
}

func TestAKillThatWaitsSparesALaterNamesake(t *testing.T) {
	c := newCluster(t, 2, "--node-timeout", "1h")
	n, away := c.nodes[0], c.nodes[1]
	away.KillDaemon()
	f := c.subscribe("")
	f.kill("job")
	f.start(n, "job", gate)
	away.Start()
	f.awaitOffered(away, 4)
	f.start(n, "after any kill", "true")
	require.Equal(t, pb.TaskState_TASK_RUNNING, n.task(f, "job").GetStatus().GetState())
}

func TestTheLatestInfoOnAnyNodeWins(t *testing.T) {
	c := newCluster(t, 2)
	current, stale, f := c.nodes[0], c.nodes[1], c.subscribe("")
	f.awaitOffered(stale, 4)
	stale.KillDaemon()
	require.NoError(t, f.update(`name: "renamed"`))
	testbed.Eventually(t, "one node has it", func() bool { return current.spec(f).GetName() == "renamed" })
	c.Kill()
	current.KillDaemon()
	stale.Start()
	c.Start()
	testbed.Eventually(t, "the framework is found", func() bool { return len(c.state().Frameworks) == 1 })
	current.Start()
	testbed.Eventually(t, "the other has it", func() bool { return stale.spec(f).GetName() == "renamed" })
	require.Equal(t, "renamed", current.spec(f).GetName())
}
