//go:build linux

package e2e

import (
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
)

// limitProcesses and limitMemory make a small node of the test's own cgroup root.
func (n node) limitProcesses(most int) {
	if n.Driver == "systemd" {
		systemctl(n.t, "set-property", "--runtime", n.CgroupRoot, fmt.Sprint("TasksMax=", most))
		return
	}
	require.NoError(n.t, cgroup.Write(n.Workloads.Pids, "pids.max", strconv.Itoa(most)))
}

func (n node) limitMemory(mib int) {
	switch bytes := strconv.Itoa(mib << 20); {
	case n.Driver == "systemd":
		systemctl(n.t, "set-property", "--runtime", n.CgroupRoot, "MemoryMax="+bytes)
	case n.Workloads.Unified:
		require.NoError(n.t, cgroup.Write(n.Workloads.Memory, "memory.max", bytes))
	default:
		require.NoError(n.t, cgroup.Write(n.Workloads.Memory, "memory.limit_in_bytes", bytes))
	}
}

func (n node) processLimit(task *pb.Task) uint64 {
	limit, err := os.ReadFile(n.group(task).Pids + "/pids.max")
	require.NoError(n.t, err)
	return cgroup.ParseNumber(string(limit))
}

func TestAForkLoopSparesItsNeighbours(t *testing.T) {
	n := newCgroupNode(t)
	n.limitProcesses(400)
	neighbour := n.launch("neighbour", gate+"/bin/true")
	keeper := n.KeeperPID(t)
	// The inner shell exits at the first fork that is refused.
	loop := n.launch("loop", `sh -c 'for i in $(seq 1000); do sleep 3600 & done'; echo done; `+forever, asking("cpus:0.1"))
	n.awaitOutput(loop, "done")
	require.EqualValues(t, 60, n.processLimit(loop))

	n.open(neighbour)
	require.Equal(t, finished, n.wait(neighbour).GetState())
	n.run("new", "/bin/true")
	require.Equal(t, keeper, n.KeeperPID(t))

	require.NoError(t, n.resize(loop, "cpus:0.2", nil))
	require.EqualValues(t, 60, n.processLimit(loop), "an update keeps the default")
	require.EqualValues(t, 300, n.processLimit(n.launch("own", forever, withLimits(&pb.Limits{Processes: 300}))))
	for limit, want := range map[string]uint64{"none": 0, "77": 77, "50%": 200} {
		n.Flags = []string{"--default-pids-limit", limit}
		n.Restart()
		require.Equal(t, want, n.processLimit(n.launch(limit, forever)))
	}
}

// holding is a command that keeps so many MiB in a process, and then says so.
func holding(mib int) string {
	return fmt.Sprintf("{ dd if=/dev/zero bs=%dM count=1 2>/dev/null | { head -c1 >/dev/null; echo holding; %s; }; }", mib, forever)
}

var unlimited = withLimits(&pb.Limits{Mem: new(math.Inf(1))})

func (n node) awaitOOMScore(task *pb.Task, want int) {
	n.t.Helper()
	n.until(fmt.Sprint("each of its processes has the OOM score ", want), func() bool {
		pids, err := n.group(task).Procs()
		require.NoError(n.t, err)
		for _, pid := range pids {
			if score, _ := proc.OOMScore(pid); score != want {
				return false
			}
		}
		return true
	})
}

func TestATaskWithinItsRequestIsTheLastVictim(t *testing.T) {
	n := newCgroupNode(t)
	n.limitMemory(300)
	within := []*pb.Task{
		n.launch("guaranteed", holding(100), asking("mem:110")),
		n.launch("modest", holding(60), asking("mem:70"), unlimited),
	}
	for _, task := range within {
		n.awaitOutput(task, "holding")
	}
	const hog = "exec dd if=/dev/zero of=/dev/null bs=400M count=1"
	for _, task := range []func() *pb.Task{
		func() *pb.Task { return n.launch("with no request", hog) },
		func() *pb.Task { return n.launch("beyond its request", hog, asking("mem:32"), unlimited) },
		func() *pb.Task {
			// None of its processes is near the request, but together they are beyond it.
			many := n.launch("in many processes", strings.Repeat(holding(8)+" & ", 7)+gate+strings.Repeat(holding(8)+" & ", 20)+"wait", asking("mem:48"), unlimited)
			n.awaitOOMScore(many, 1000)
			n.open(many)
			return many
		},
	} {
		victim := task()
		end := n.wait(victim)
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, end.GetReason(), victim.GetSpec().GetId())
		for _, task := range within {
			require.Equal(t, running, n.state(task), "%s died before a task %s", task.GetSpec().GetId(), victim.GetSpec().GetId())
		}
		n.until("its memory is free", func() bool { return !cgroup.Exists(n.group(victim).Memory, ".") })
	}
}

func TestTheOOMScoreFollowsAnUpdate(t *testing.T) {
	n := newCgroupNode(t)
	n.limitMemory(500)
	task := n.launch("a", holding(1))
	n.awaitOutput(task, "holding")
	n.awaitOOMScore(task, 1000)
	require.NoError(t, n.resize(task, "mem:100", nil))
	n.awaitOOMScore(task, 0)
	require.NoError(t, n.resize(task, "mem:100", &pb.Limits{Mem: new(200.0)}))
	n.awaitOOMScore(task, 800)
}

func TestAnExecOrACheckThatRunsOutOfMemorySparesTheService(t *testing.T) {
	n := newCgroupNode(t)
	const hog = "dd if=/dev/zero of=/dev/null bs=128M count=1"
	// The service is larger than the exec can grow, so by size alone the kernel would pick it.
	service := holding(40) + " & " + gate
	task := n.launch("a", service+"exit 0", asking("mem:64"), checkedBy(scriptCheck("[ ! -e greedy ] || "+hog)))
	n.awaitOutput(task, "holding")
	execute := func(task *pb.Task, script string) uint32 {
		code, err := n.Exec(n.Ctx, execOf(task, script), client.Streams{Stderr: io.Discard})
		require.NoError(t, err)
		return code
	}
	require.EqualValues(t, 137, execute(task, "exec "+hog))
	require.EqualValues(t, 0, execute(task, hog+"; "+hog+"; touch greedy"))
	n.awaitStatus(task, "the check has been killed", func(s *pb.Status) bool { return s.GetCheck().GetExitCode() == 137 })
	n.Restart()
	pids, err := n.group(task).Members()
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(pids), 3, "the service has all its processes")
	n.open(task)
	require.Equal(t, finished, n.wait(task).GetState())

	// The task's own OOM still counts, after an exec's too.
	greedy := n.launch("b", gate+hog+"; "+forever, asking("mem:64"))
	require.EqualValues(t, 137, execute(greedy, "exec "+hog))
	n.open(greedy)
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, n.wait(greedy).GetReason())
}
