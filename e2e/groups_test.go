//go:build linux

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

func member(id, script string, options ...option) *pb.TaskSpec {
	return request(id, script, options...).GetSpec()
}

func groupOf(framework string, members ...*pb.TaskSpec) *pb.LaunchTaskGroupRequest {
	return &pb.LaunchTaskGroupRequest{FrameworkId: framework, Group: &pb.TaskGroup{Tasks: members}}
}

func runAs(user string) option { return func(r *pb.LaunchTaskRequest) { r.Spec.Command.User = user } }

func (n node) launchGroup(req *pb.LaunchTaskGroupRequest) []*pb.Task {
	n.t.Helper()
	got, err := n.Plain().LaunchTaskGroup(n.Ctx, req)
	require.NoError(n.t, err)
	return got.GetTasks()
}

func TestAGroupIsAdmittedAllOrNothing(t *testing.T) {
	n := newNode(t, "--resources", "cpus:2")
	n.launch("taken", forever)
	good := member("a", forever, asking("cpus:1.5"))
	for text, bad := range map[string]*pb.TaskSpec{
		"no room":                member("b", forever, asking("cpus:1")),
		"still running":          member("taken", forever),
		"has no command":         member("b", ""),
		"another member has its": member("a", forever),
	} {
		_, err := n.Plain().LaunchTaskGroup(n.Ctx, groupOf("", good, bad))
		require.ErrorContains(t, err, text)
		require.ErrorContains(t, err, strconv.Quote(bad.GetId())+" of the group")
		require.Len(t, n.list(true), 1)
	}

	req := groupOf("", good, member("b", "true", asking("cpus:0.5")))
	req.Token = client.NewToken(5 * time.Minute)
	first := n.launchGroup(req)
	require.Equal(t, finished, n.wait(first[1]).GetState())
	n.Restart()
	again := n.launchGroup(req)
	for i := range first {
		require.Equal(t, first[i].GetIncarnation(), again[i].GetIncarnation())
		require.Equal(t, first[0].GetGroup(), again[i].GetGroup())
	}
	require.Equal(t, running, n.state(first[0]), "a member that finishes kills nobody")
	require.Equal(t, "1.5", n.amount(n.info().GetUsed(), "cpus"))
	req.Group.Volumes = []*pb.SharedVolume{{Name: "v"}}
	_, err := n.LaunchTaskGroup(n.Ctx, req)
	requireCode(t, err, codes.InvalidArgument, "another spec")
}

func TestAGroupThatACrashCutShortNeverRuns(t *testing.T) {
	requireCutShortGroupIsDiscarded(t, nil)
}

func TestAGroupWhoseRemovalASecondCrashCutShortIsStillRemoved(t *testing.T) {
	requireCutShortGroupIsDiscarded(t, &runtime.Outcome{FinishedAt: time.Now(), NotStarted: "removed before it started"})
}

// requireCutShortGroupIsDiscarded leaves one record of two, with that outcome if any.
func requireCutShortGroupIsDiscarded(t *testing.T, outcome *runtime.Outcome) {
	n := newCgroupNode(t)
	trace := filepath.Join(n.Dir, "ran")
	req := groupOf("", member("a", "echo a >>"+trace), member("b", "echo b >>"+trace))
	req.Token = client.NewToken(5 * time.Minute)
	tasks := n.launchGroup(req)
	n.wait(tasks[0])
	n.wait(tasks[1])
	n.KillDaemon()
	// What there is between the writes of the first record and the second.
	require.NoError(t, n.Records().Remove(runtime.ID(tasks[1].GetIncarnation())))
	require.NoError(t, unix.Removexattr(n.recordDir(tasks[0]), "trusted.tasklet.process"))
	require.NoError(t, unix.Removexattr(n.recordDir(tasks[0]), "trusted.tasklet.outcome"))
	if outcome != nil {
		require.NoError(t, record.Table{Store: n.Records()}.SetOutcome(runtime.ID(tasks[0].GetIncarnation()), *outcome))
	}
	require.NoError(t, errors.Join(os.Remove(trace), os.RemoveAll(n.DataDir+"/history")))

	n.Start()
	require.Empty(t, n.list(true))
	n.awaitClean()
	require.NoFileExists(t, trace)
	for _, task := range n.launchGroup(req) {
		require.Equal(t, finished, n.wait(task).GetState())
	}
	ran, _ := os.ReadFile(trace)
	require.ElementsMatch(t, []string{"a", "b"}, strings.Fields(string(ran)))
}

func TestMESOS8391(t *testing.T) {
	n := newNode(t)
	bystander := n.launchGroup(groupOf("", member("other", forever)))[0]
	tasks := n.launchGroup(groupOf("", member("a", gate+"exit 3"), member("b", forever), member("c", stubborn+forever, withGrace(300*time.Millisecond))))
	n.awaitOutput(tasks[2], "ready")
	n.Restart()
	n.open(tasks[0])
	require.Equal(t, failed, n.wait(tasks[0]).GetState())
	require.EqualValues(t, 3, n.wait(tasks[0]).GetExitCode())
	for i, signal := range []string{"SIGTERM", "SIGKILL"} {
		end := n.wait(tasks[i+1])
		require.Equal(t, killed, end.GetState())
		require.Equal(t, signal, end.GetSignal().GetName())
		require.Contains(t, end.GetMessage(), `"a" ended as TASK_FAILED`)
	}
	require.Equal(t, running, n.state(bystander))
}

func TestAGroupsFailureIsActedOnAfterARestart(t *testing.T) {
	n := newNode(t)
	tasks := n.launchGroup(groupOf("", member("a", forever), member("b", gate+"exit 1")))
	n.KillDaemon()
	n.open(tasks[1])
	n.awaitOutcome(tasks[1])
	n.Start()
	require.Equal(t, killed, n.wait(tasks[0]).GetState())

	unfit := member("d", "")
	unfit.Command.Argv = []string{"/absent"}
	tasks = n.launchGroup(groupOf("", member("c", forever), unfit))
	require.Equal(t, killed, n.wait(tasks[0]).GetState())
	require.Equal(t, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, n.wait(tasks[1]).GetReason())
	n.awaitClean()
}

func TestMESOS8051(t *testing.T) {
	n := newNode(t, "--resources", "cpus:3")
	n.register("f")
	one := asking("cpus:1")
	tasks := n.launchGroup(groupOf("f", member("a", forever, one), member("b", forever, one), member("c", stubborn+forever, one, withGrace(time.Second))))
	n.awaitOutput(tasks[2], "ready")
	var kills sync.WaitGroup
	for _, task := range tasks {
		kills.Go(func() { _, _ = n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task)}) })
	}
	kills.Wait()
	n.Restart()
	for _, updates := range n.receive("f", 3, killed) {
		require.Equal(t, []pb.TaskState{starting, running, killed}, statesOf(updates))
		require.NoError(t, n.Ack(n.Ctx, last(updates)))
	}
	require.Equal(t, "3", n.amount(n.info().GetFree(), "cpus"))
	n.awaitClean()
}

func TestAGroupSharesVolumes(t *testing.T) {
	n := newCgroupNode(t)
	req := groupOf("", member("writer", gate+"echo hello >data/draft; mv data/draft data/file", runAs("nobody")),
		member("reader", "until cat data/file; do sleep 0.02; done 2>/dev/null"))
	req.Group.Volumes = []*pb.SharedVolume{{Name: "data"}}
	tasks := n.launchGroup(req)
	n.Restart()
	n.open(tasks[0])
	require.Equal(t, finished, n.wait(tasks[1]).GetState())
	require.Equal(t, "hello\n", printed(tasks[1]))

	volume, err := os.Readlink(tasks[0].GetSandbox() + "/data")
	require.NoError(t, err)
	require.Equal(t, failed, n.wait(n.launch("stranger", "cat "+volume+"/file", runAs("1234:1234"))).GetState())

	require.Equal(t, failed, n.wait(n.launch("dynamic stranger", "cat "+volume+"/file")).GetState())

	const takeTurn = "touch data/turns; echo $MESOS_EXECUTOR_ID >>data/turns; until [ $(wc -l <data/turns) = 4 ]; do sleep 0.02; done"
	req.Group.Tasks = []*pb.TaskSpec{member("a", takeTurn), member("b", takeTurn), member("c", takeTurn, runAs("nobody")), member("d", takeTurn, runAs("daemon"))}
	for _, task := range n.launchGroup(req) {
		require.Equal(t, finished, n.wait(task).GetState())
	}
	req.Group.Tasks = []*pb.TaskSpec{member("rival", "true", fetching(&pb.Uri{Value: "/etc/passwd", OutputFile: "data"}))}
	requireLaunchFailed(t, n.wait(n.launchGroup(req)[0]), "the name of one of the group's volumes")
	for _, name := range []string{"", "..", "a/b", "STDOUT"} {
		req.Group.Volumes[0].Name = name
		_, err = n.LaunchTaskGroup(n.Ctx, req)
		requireCode(t, err, codes.InvalidArgument, "volume name")
	}
}
