//go:build linux

package mesos

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/server/mesos/translate"
	"tasklet/server/resources"
)

// audit checks, whenever offers come, that those held and what the node itself
// says is used fit in its total, with no port in both.
func (f *framework) audit(nodes []*node) (audits *int) {
	audits = new(int)
	f.locked(func() {
		f.onOffers = func() {
			for _, n := range nodes {
				got, err := n.GetNode(n.Ctx, &pb.GetNodeRequest{})
				if err != nil {
					return // the test is over
				}
				left, _ := resources.FromProto(got.GetNode().GetFree())
				offers, _ := f.offersOf(n)
				for _, offer := range offers {
					offered, err := translate.Request(offer.GetResources(), translate.AnyRole)
					_, tooMuch := left.Lacks(offered)
					assert.NoError(f.t, err)
					assert.False(f.t, tooMuch, "%v is offered, but only %v is neither used nor offered", offered, left)
					left = left.Minus(offered)
					*audits++
				}
			}
		}
	})
	return audits
}

func TestMESOS711(t *testing.T) {
	c, hosts := newHosts(t)
	steady, parted, rebooted := hosts[0], hosts[1], hosts[2]
	f := c.subscribe(aware)
	audits := f.audit(c.nodes)
	for i, n := range c.nodes {
		f.start(n, fmt.Sprint("service", i), forever)
		f.start(n, fmt.Sprint("job", i), gate)
	}

	// A partition, into which a launch and a kill are sent, and in which a task ends.
	offers := f.take(parted.node, 2)
	runs := filepath.Join(parted.Dir, "runs")
	parted.cut()
	rebooted.cut()
	f.accept(offers, launchOf(task(parted.node, "late", "echo once >>"+runs+"; "+forever, "")))
	away := f.await("service1", unreachable)
	require.Equal(t, mesos.TaskStatus_REASON_AGENT_REMOVED, away.GetReason())
	require.NotZero(t, away.GetUnreachableTime().GetNanoseconds())
	f.await("late", unreachable)
	require.Equal(t, unreachable, f.reconcile("job1", "").GetState())
	f.kill("service1")
	parted.open(f, "job1")
	f.start(steady.node, "meanwhile", forever)
	parted.heal()
	f.await("job1", finished)
	f.await("service1", killed)
	f.await("late", running)
	f.awaitOffered(parted.node, 3)

	// A reboot, before which one task had ended unseen.
	f.await("service2", unreachable)
	rebooted.open(f, "job2")
	testbed.Eventually(t, "its end is in the history", func() bool {
		results, _ := filepath.Glob(rebooted.DataDir + "/history/*/*/result.json")
		return len(results) == 1
	})
	rebooted.reboot()
	rebooted.heal()
	require.Equal(t, mesos.TaskStatus_REASON_AGENT_RESTARTED, f.await("service2", gone).GetReason())
	require.Contains(t, f.await("job2", finished).GetMessage(), "status 0")
	f.awaitOffered(rebooted.node, 4)
	f.start(rebooted.node, "service2 again", forever)

	// SIGKILL of the shim in the middle of a launch, and an end while it is down.
	f.launch(rebooted.node, task(rebooted.node, "in doubt", "true", ""))
	c.Kill()
	steady.open(f, "job0")
	c.Start()
	f.subscribe(c.master())
	f.await("job0", finished)
	f.reconcile("in doubt", rebooted.id)
	f.awaitOffered(steady.node, 2)
	f.awaitOffered(parted.node, 3)
	f.awaitOffered(rebooted.node, 3)

	for _, id := range []string{"service0", "meanwhile", "late", "service2 again"} {
		f.kill(id)
		f.await(id, killed)
	}
	testbed.Eventually(t, "the task in doubt has an end", func() bool {
		return slices.ContainsFunc(f.states("in doubt"), func(s mesos.TaskState) bool { return s == finished || s == gone })
	})
	for _, n := range c.nodes {
		f.awaitOffered(n, 4)
	}
	testbed.Eventually(t, "every end is acknowledged", func() bool { return len(c.state().Frameworks[0].Tasks) == 0 })
	ran, err := os.ReadFile(runs)
	require.NoError(t, err)
	require.Equal(t, "once\n", string(ran))
	f.locked(func() { require.Greater(t, *audits, 20) })
}

func TestMESOS7487(t *testing.T) {
	c, hosts := newHosts(t)
	parted, rebooted := hosts[0], hosts[1]
	f := c.subscribe("")
	f.start(parted.node, "survivor", forever)
	f.start(parted.node, "orphan", forever)
	f.start(rebooted.node, "casualty", forever)
	parted.cut()
	rebooted.cut()
	for _, id := range []string{"survivor", "orphan", "casualty"} {
		f.await(id, lost)
	}
	require.Equal(t, lost, f.reconcile("survivor", parted.id).GetState())

	require.NoError(t, f.update(aware+`name: "now aware"`))
	f.settle()
	var before int
	f.locked(func() { before = len(f.events) })
	require.Equal(t, unreachable, f.reconcile("survivor", parted.id).GetState())

	// The node, which has not heard of the change, loses a task's status.
	orphan, keeper := int(parted.task(f, "orphan").GetPid()), parted.KeeperPID(t)
	parted.KillDaemon()
	testbed.Kill(t, keeper)
	parted.LosePins(t)
	testbed.Kill(t, orphan)
	testbed.Eventually(t, "its status is lost", func() bool { _, err := os.Stat(fmt.Sprint("/proc/", orphan)); return err != nil })
	parted.Start()
	require.Equal(t, "test", parted.spec(f).GetName())

	rebooted.reboot()
	rebooted.heal()
	f.await("casualty", gone)

	// Nor does the old info come back when a new shim finds it on that node.
	c.Kill()
	c.Start()
	f.subscribe(c.master())
	require.Equal(t, unreachable, f.reconcile("survivor", parted.id).GetState())
	parted.heal()
	require.Equal(t, mesos.TaskStatus_REASON_AGENT_REREGISTERED, f.await("survivor", running).GetReason())
	require.Equal(t, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED, f.await("orphan", gone).GetReason())
	require.Equal(t, "now aware", parted.spec(f).GetName())
	f.locked(func() {
		for _, event := range f.events[before:] {
			require.NotEqual(t, lost, event.GetUpdate().GetStatus().GetState(), "%v", event)
		}
	})
}

func TestMESOS303(t *testing.T) {
	c, hosts := newHosts(t)
	away := hosts[2]
	stubborn := func(n *node, id string) *mesos.TaskInfo {
		info := task(n, id, "trap '' TERM; sleep 3600 & wait", `kill_policy {grace_period {nanoseconds: 500000000}}`)
		info.Resources = []*mesos.Resource{mesos.NewScalar("cpus", 0.1)}
		return info
	}
	// Each teardown comes while launches are under way, and one with a grace period pending.
	tearDown := func(f *framework, nodes ...*node) {
		for _, n := range nodes {
			f.launch(n, stubborn(n, "first on "+n.id))
			f.await("first on "+n.id, running)
			f.awaitOffered(n, 3.9)
		}
		f.kill("first on " + nodes[0].id)
		for _, n := range nodes {
			var tasks []*mesos.TaskInfo
			for i := range 10 {
				tasks = append(tasks, stubborn(n, fmt.Sprint(i, " on ", n.id)))
			}
			if n == away.node {
				away.cut()
			}
			f.accept(f.take(n, 3), launchOf(tasks...))
		}
		f.call(`type: TEARDOWN`)
	}
	requireNothingOf := func(f *framework, nodes ...*node) {
		for _, n := range nodes {
			n.awaitRidOf(f)
			require.Zero(t, n.info().GetLiveTasks())
			for _, dir := range cgroup.Everywhere(n.Workloads.Name) {
				lists, _ := filepath.Glob(dir + "/*/cgroup.procs")
				deeper, _ := filepath.Glob(dir + "/*/*/cgroup.procs")
				for _, list := range append(lists, deeper...) {
					pids, _ := os.ReadFile(list)
					for pid := range strings.FieldsSeq(string(pids)) {
						command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
						require.NotContains(t, string(command), "sleep", list)
					}
				}
			}
		}
	}

	f := c.subscribe("")
	tearDown(f, c.nodes...)
	requireNothingOf(f, c.nodes[:2]...)
	require.NotNil(t, away.spec(f))
	away.heal()
	requireNothingOf(f, away.node)

	// The same, but the shim that was told is killed before the node is back.
	f = c.subscribe("")
	tearDown(f, c.nodes...)
	c.Kill()
	requireNothingOf(f, c.nodes[:2]...)
	c.Start()
	away.heal()
	requireNothingOf(f, away.node)
	require.ErrorContains(t, c.trySubscribe(f.info), "Framework has been removed")
	next := c.subscribe("")
	for _, n := range c.nodes {
		next.awaitOffered(n, 4)
	}
}
