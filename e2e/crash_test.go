//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/xattr"
)

func TestResultsWhileTheDaemonIsDown(t *testing.T) {
	n := newNode(t)
	n.register("f")
	type result struct {
		script string
		state  pb.TaskState
		reason pb.Reason
		code   *uint32
		signal string
	}
	cases := map[string]result{
		"ok":   {script: "exit 0", state: finished, code: new(uint32(0))},
		"42":   {script: "exit 42", state: failed, code: new(uint32(42))},
		"segv": {script: "ulimit -c 0; kill -SEGV $$", state: failed, signal: "SIGSEGV"},
	}
	if n.Driver != "none" {
		cases["oom"] = result{script: hog, state: failed, reason: pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, signal: "SIGKILL"}
	}
	tasks := map[string]*pb.Task{}
	for id, c := range cases {
		tasks[id] = n.launch(id, gate+"echo last words of "+id+"; "+c.script, in("f"), asking("mem:16"))
	}
	before := n.receive("f", len(cases), running)

	n.KillDaemon()
	down := time.Now()
	for _, task := range tasks {
		n.open(task)
		n.awaitOutcome(task)
	}
	if n.Driver == "none" {
		time.Sleep(50 * time.Millisecond) // The outcomes are out of sight, in the keeper.
	}
	up := time.Now()
	n.Start()

	listed := n.list(true)
	for id, want := range cases {
		got := listed[id].GetStatus()
		require.Equal(t, want, result{want.script, got.GetState(), got.GetReason(), got.ExitCode, got.GetSignal().GetName()}, id)
		require.WithinRange(t, listed[id].GetFinishTime().AsTime(), down, up, id)
		require.Equal(t, "last words of "+id+"\n", n.logs(tasks[id]))
	}
	after := n.receive("f", len(cases), finished, failed)
	n.Restart()
	again := n.receive("f", len(cases), finished, failed)
	for id, want := range cases {
		require.Equal(t, []pb.TaskState{running, want.state}, statesOf(after[id]))
		require.Equal(t, last(before[id]).GetUuid(), after[id][0].GetUuid())
		require.Len(t, again[id], 1)
		require.True(t, proto.Equal(last(after[id]), again[id][0]), "%v came again as %v", last(after[id]), again[id][0])
		require.NoError(t, n.Ack(n.Ctx, again[id][0]))
	}
	n.awaitClean()
}

func TestRecoveryNeedsNoFile(t *testing.T) {
	for name, crash := range map[string]func(node){"daemon and keeper": node.KillBoth, "daemon": func(n node) { n.KillDaemon() }} {
		t.Run(name, func(t *testing.T) {
			n := newCgroupNode(t)
			n.register("f", partitionAware)
			large := func(r *pb.LaunchTaskRequest) {
				r.Spec.Labels = map[string]string{"large": strings.Repeat("é", 200_000)}
			}
			tasks := []*pb.Task{
				n.launch("plain", forever),
				n.launch("a b:c", "setsid sleep 3600 & echo $!; wait", in("f"), asking("cpus:0.25;mem:32;ports:[31000]"), large),
			}
			detached, before := n.printedPID(tasks[1]), n.info()

			crash(n)
			n.until("the directories are deleted", func() bool { return n.DeleteRunDir() && os.RemoveAll(n.DataDir) == nil })
			n.Start()

			listed := n.list(false)
			require.Len(t, listed, len(tasks))
			require.Equal(t, before.GetId(), n.info().GetId())
			require.Equal(t, "0.25", n.amount(n.info().GetUsed(), "cpus"))
			require.Equal(t, []pb.Capability{partitionAware}, n.frameworks()["f"].GetSpec().GetCapabilities())
			for _, task := range tasks {
				require.True(t, proto.Equal(task, listed[task.GetSpec().GetId()]), "the task %q changed", task.GetSpec().GetId())
				n.kill(task, nil)
				require.Equal(t, killed, n.wait(task).GetState())
				require.False(t, testbed.Alive(int(task.GetPid())))
			}
			require.Equal(t, finished, n.wait(n.launch("new", "true")).GetState())
			require.NoError(t, n.teardown("f"))
			require.False(t, testbed.Alive(detached))
			n.awaitClean()
		})
	}
}

func TestLaunchesRunOnceThroughDaemonCrashes(t *testing.T) {
	n := newNode(t)
	for id, got := range n.launchThrough(n.Restart) {
		require.EqualValues(t, 7, got.end.GetExitCode(), id)
		require.Equal(t, 1, got.runs, id)
	}
}

func TestLaunchesOutliveTheKeeper(t *testing.T) {
	t.Parallel()
	for _, driver := range slices.Compact([]string{testbed.Driver(), "none"}) {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			n := node{testbed.NewNode(t, driver).Start(), t}
			for id, got := range n.launchThrough(func() { testbed.Kill(t, n.KeeperPID(t)) }) {
				require.Equal(t, 1, got.runs, "%s: %v", id, got.end)
				if got.end.GetState() == gone && !testbed.StatusOutlivesParent() { // the status was lost, and none is made up
					require.Nil(t, got.end.ExitCode, id)
				} else {
					require.EqualValues(t, 7, got.end.GetExitCode(), "%s: %v", id, got.end)
				}
			}
		})
	}
}

func TestAStatusOutlivesBoth(t *testing.T) {
	if !testbed.StatusOutlivesParent() {
		t.Skip("needs Linux 6.15")
	}
	n := newCgroupNode(t)
	exits := n.launch("exits", gate+"exit 0")
	crashes := n.launch("crashes", gate+"kill -USR1 $$")
	require.Len(t, n.Pins(t), 2)
	n.KillBoth()
	for _, task := range []*pb.Task{exits, crashes} {
		n.open(task)
		n.awaitReaped(task)
	}
	n.Start()
	require.Equal(t, finished, n.wait(exits).GetState())
	require.Equal(t, "SIGUSR1", n.wait(crashes).GetSignal().GetName())
	n.until("the pins are gone", func() bool { return len(n.Pins(t)) == 0 })
}

// So it is with the tasks of version 1.
func TestAKeeperPinsATaskThatItAdoptsUnpinned(t *testing.T) {
	if !testbed.StatusOutlivesParent() {
		t.Skip("needs Linux 6.15")
	}
	n := newCgroupNode(t)
	task := n.launch("a", gate+"exit 42")
	n.KillBoth()
	n.LosePins(t)
	n.Start()
	n.KillBoth()
	n.open(task)
	n.awaitReaped(task)
	n.Start()
	require.EqualValues(t, 42, n.wait(task).GetExitCode())
}

func TestATimeLimitHoldsWithoutTheDaemon(t *testing.T) {
	n := newNode(t)
	task := n.launch("late", forever, func(r *pb.LaunchTaskRequest) { r.Spec.MaxCompletionTime = durationpb.New(time.Second) })
	n.KillDaemon()
	n.awaitReaped(task)
	n.Start()
	end := n.wait(task)
	require.Equal(t, pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED, end.GetReason())
	require.Equal(t, failed, end.GetState())
	require.Equal(t, "SIGKILL", end.GetSignal().GetName())
}

func TestAGracePeriodEndsWithoutTheDaemon(t *testing.T) {
	n := newNode(t)
	task := n.launch("deaf", "trap 'echo told' TERM; echo ready; while :; do sleep 0.05; done")
	n.until("it is ready", func() bool { return n.logs(task) != "" })
	n.kill(task, graceOf(time.Second))
	n.until("it has been told", func() bool { return strings.Contains(n.logs(task), "told") || !testbed.Alive(int(task.GetPid())) })
	n.KillDaemon()
	n.awaitReaped(task)
	n.Start()
	end := n.wait(task)
	require.Equal(t, killed, end.GetState())
	require.Equal(t, "SIGKILL", end.GetSignal().GetName())
}

type fate struct {
	end  *pb.Status
	runs int
}

// launchThrough launches tasks that exit 7, without pause, through a number of crashes.
func (n node) launchThrough(crash func()) map[string]fate {
	t := n.t
	ledger := filepath.Join(n.Dir, "ledger")
	require.NoError(t, errors.Join(os.WriteFile(ledger, nil, 0o666), os.Chmod(ledger, 0o666)))
	stop := make(chan struct{})
	var clients sync.WaitGroup
	var launched sync.Map
	for worker := range 3 {
		clients.Go(func() {
			for i := 0; i < 2000; i++ {
				id := fmt.Sprintf("t%d-%d", worker, i)
				req := request(id, fmt.Sprintf("echo %s >>%s; exit 7", id, ledger))
				req.Token = client.NewToken(testbed.Patience)
				got, err := n.LaunchTask(n.Ctx, req)
				if !assert.NoError(t, err) {
					return
				}
				launched.Store(id, got.GetTask())
				select {
				case <-stop:
					return
				default:
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		n.wait(n.launch("pace", "true"))
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		crash()
	}
	close(stop)
	clients.Wait()

	fates := map[string]fate{}
	for id, task := range launched.Range {
		fates[id.(string)] = fate{end: n.wait(task.(*pb.Task))}
	}
	n.awaitNoWorkloads()
	ran, err := os.ReadFile(ledger)
	require.NoError(t, err)
	for id := range strings.FieldsSeq(string(ran)) {
		fates[id] = fate{fates[id].end, fates[id].runs + 1}
	}
	return fates
}

func TestAKillResumesAndSignalsOnce(t *testing.T) {
	n := newNode(t)
	task := n.launch("slow", "trap 'echo term' TERM; echo ready; while :; do sleep 1 & wait; done", withGrace(time.Hour))
	n.awaitOutput(task, "ready")
	n.kill(task, nil)
	n.awaitOutput(task, "term")
	n.awaitNotes(task, "delivered")
	n.Restart()
	require.Equal(t, killing, n.state(task))

	n.kill(task, graceOf(time.Since(task.GetCreateTime().AsTime())+time.Second))
	n.Restart()
	end := n.wait(task)
	require.Equal(t, killed, end.GetState())
	require.Equal(t, "SIGKILL", end.GetSignal().GetName())
	require.Equal(t, "ready\nterm\n", printed(task))
}

func TestOutputFlowsWhileTheDaemonIsDown(t *testing.T) {
	n := newNode(t)
	task := n.launch("talker", "seq 1 1000; "+gate+"seq 1001 200000")
	var followed strings.Builder
	done := make(chan error, 1)
	go func() { done <- n.Logs(n.Ctx, client.Ref(task), true, &followed, &followed) }()
	n.awaitOutput(task, "1000\n")
	n.KillDaemon()
	n.open(task)
	n.awaitReaped(task)
	n.Start()
	require.NoError(t, <-done)
	requireNumbered(t, followed.String(), 200_000)
}

func requireNumbered(t *testing.T, output string, lines int) {
	t.Helper()
	number := 0
	for line := range strings.Lines(output) {
		if number++; line != fmt.Sprintln(number) {
			t.Fatalf("line %d is %q", number, line)
		}
	}
	require.Equal(t, lines, number)
}

func TestAnExitBetweenKeepersKeepsItsStatus(t *testing.T) {
	n := newNode(t)
	if !testbed.StatusOutlivesParent() {
		t.Log("before Linux 6.15 the status is lost, and must be reported so")
	}
	task := n.launch("a", gate+"exit 42")
	keeper := n.KeeperPID(t)
	require.NoError(t, syscall.Kill(n.DaemonPID(), syscall.SIGSTOP))
	testbed.Kill(t, keeper)
	n.open(task)
	n.awaitReaped(task)
	require.NoError(t, syscall.Kill(n.DaemonPID(), syscall.SIGCONT))
	if end := n.wait(task); testbed.StatusOutlivesParent() {
		require.EqualValues(t, 42, end.GetExitCode())
	} else {
		require.Equal(t, gone, end.GetState())
		require.Nil(t, end.ExitCode)
	}
}

func TestAStoppedKeeperBlocksNothing(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	require.NoError(t, syscall.Kill(n.KeeperPID(t), syscall.SIGSTOP))
	n.Restart()
	require.Equal(t, running, n.state(task))
	require.NoError(t, syscall.Kill(n.KeeperPID(t), syscall.SIGSTOP))
	n.kill(task, nil)
	require.Equal(t, "SIGTERM", n.wait(task).GetSignal().GetName())
}

func TestAnIdleKeeperLeaves(t *testing.T) {
	n := newCgroupNode(t)
	task, keeper := n.launch("a", gate+"exit 3"), n.KeeperPID(t)
	n.StopDaemon()
	require.True(t, testbed.Alive(int(task.GetPid())))
	n.open(task)
	n.until("the keeper has left", func() bool { return !testbed.Alive(keeper) })
	n.Start()
	require.EqualValues(t, 3, n.wait(task).GetExitCode())
}

func TestARebootKeepsIdentityFrameworksAndHistory(t *testing.T) {
	n := newNode(t)
	n.register("f", partitionAware)
	ended := n.launch("ended", "echo bye; exit 3")
	n.wait(ended)
	n.launch("live", forever, in("f"))
	before := n.info()
	n.awaitHistory(1)
	n.KillDaemon()
	n.Purge()
	n.Start()
	require.Equal(t, before.GetId(), n.info().GetId())
	require.Empty(t, n.list(false))
	require.EqualValues(t, 3, n.wait(ended).GetExitCode())
	require.Equal(t, "bye\n", n.logs(ended))
	require.Equal(t, map[string]pb.TaskState{"ended": failed}, n.reconcile("", "ended"))
	require.Equal(t, map[string]pb.TaskState{"live": gone}, n.reconcile("f", "live"))
}

func TestASecondDaemonIsRefused(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", forever)
	refused := func(text string, flags ...string) {
		output, err := n.Command(flags...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), text)
	}
	refused("another taskletd")
	require.Equal(t, running, n.state(task))
	n.KillDaemon()
	// This is what version 1 stamps, and every later release must heed it.
	stamp := fmt.Sprintf(`{"version":1,"driver":%q,"runDir":%q,"dataDir":%q}`, n.Driver, n.RunDir, n.DataDir)
	require.NoError(t, xattr.Put(n.Home.Home, "stamp", []byte(stamp)))
	refused("--data-dir "+n.DataDir, "--data-dir", n.Dir+"/other")
	n.Start()
	require.Equal(t, running, n.state(task))
}

func TestOnlyAnUnusedCgroupBecomesTheRoot(t *testing.T) {
	testbed.NeedCgroups(t)
	t.Parallel()
	n := testbed.NewNode(t, testbed.Driver())
	stranger := filepath.Join(n.Home.Home, "stranger")
	require.NoError(t, os.MkdirAll(stranger, 0o755))
	output, err := n.Command("--purge").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "not tasklet's")
	require.NoError(t, os.Remove(stranger))

	// A start that fails does not bind the root to its folders.
	require.Error(t, n.Command("--data-dir", "/dev/null/data").Run())
	n.Start()
}

func TestManyOOMsAreAllReported(t *testing.T) {
	n := newCgroupNode(t, "--resources", "mem:2000")
	n.register("f")
	const count = 100
	var tasks []*pb.Task
	for i := range count {
		tasks = append(tasks, n.launch(fmt.Sprint("hog", i), gate+"exec dd if=/dev/zero of=/dev/null bs=20M count=1", in("f"), asking("mem:15")))
	}
	for _, task := range tasks[:count/2] {
		n.open(task)
	}
	n.wait(tasks[0])
	n.KillDaemon()
	for _, task := range tasks[count/2:] {
		n.open(task)
	}
	for _, task := range tasks {
		n.awaitReaped(task)
	}
	n.Start()
	for id, updates := range n.receive("f", count, finished, failed, killed, lost) {
		end := last(updates).GetStatus()
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, end.GetReason(), id)
		require.True(t, end.GetOutOfMemory().GetOwnLimit(), id)
		require.NoError(t, n.Ack(n.Ctx, last(updates)))
	}
	n.awaitClean()
}
