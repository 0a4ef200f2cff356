//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/backend"
	"tasklet/runtime"
	"tasklet/runtime/conformance/transcript"
)

const installDir = "/usr/local/bin"

func systemctl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("systemctl", args...).CombinedOutput()
	require.NoError(t, err, "systemctl %v: %s", args, output)
	return strings.TrimSpace(string(output))
}

func needGuest(t *testing.T) (units string) {
	if units = os.Getenv("TASKLET_TEST_UNITS"); units == "" || testbed.Driver() != "systemd" {
		t.Skip("needs the systemd driver, and changes systemd: make e2e-systemd runs it in a guest")
	}
	return units
}

// newService runs a node as the shipped service. These tests disturb systemd,
// so none is parallel.
func newService(t *testing.T) node {
	units := needGuest(t)
	n := node{testbed.NewNode(t, "systemd"), t}
	testbed.Install(t, testbed.Bin, installDir)
	for _, name := range []string{"tasklet.service", "tasklet.socket"} {
		text, err := os.ReadFile(filepath.Join(units, name))
		require.NoError(t, err)
		text = []byte(strings.Replace(string(text), "/run/tasklet/tasklet.sock", n.Socket, 1))
		require.NoError(t, os.WriteFile("/etc/systemd/system/"+name, text, 0o644))
	}
	config, err := n.Command("--print-config", "--resources", "cpus:100").Output()
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll("/etc/tasklet", 0o755))
	require.NoError(t, os.WriteFile("/etc/tasklet/config.toml", config, 0o644))
	systemctl(t, "daemon-reload")
	systemctl(t, "start", "tasklet.socket") // the first call starts the service
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := exec.Command("journalctl", "-n", "60", "-u", "tasklet.service").CombinedOutput()
			t.Logf("%s", journal)
		}
		systemctl(t, "stop", "tasklet.socket", "tasklet.service")
		require.NoError(t, os.RemoveAll("/etc/tasklet"))
	})
	require.Equal(t, "systemd", n.info().GetDriver())
	return n
}

// awaitNoUnits waits until systemd has only the root slice and the keeper.
func (n node) awaitNoUnits() {
	stem := strings.TrimSuffix(n.CgroupRoot, ".slice")
	n.until("no unit of a task is left", func() bool {
		units := systemctl(n.t, "list-units", "--all", "--plain", "--no-legend", stem+"-*")
		files, _ := filepath.Glob("/run/systemd/*/" + stem + "-*")
		return !strings.Contains(units, "\n") && strings.Contains(units, "keeper") && len(files) == 1
	})
	require.Empty(n.t, systemctl(n.t, "list-units", "--failed", "--plain", "--no-legend", "tasklet*"))
}

func TestSystemdChangesNothing(t *testing.T) {
	n := newService(t)
	n.register("f%n")
	task := n.get(n.launch(`a %i "b" $x`, gate+"exit 42", in("f%n"), asking("cpus:0.5;mem:32"), withLimits(&pb.Limits{Cpus: new(0.615), Processes: 20})))
	slice, limits, keeper := filepath.Base(task.GetWorkload()), readLimits(t, n.group(task)), n.KeeperPID(t)
	require.Regexp(t, "^33554432 (50|512) 62000 100000 20$", limits)

	for _, disturbance := range []string{"daemon-reload", "daemon-reexec", "restart dbus.service", "restart tasklet.service", "stop tasklet.service"} {
		systemctl(t, strings.Fields(disturbance)...)
		other := n.launch("other", "exit 3")
		require.EqualValues(t, 3, n.wait(other).GetExitCode(), disturbance)
		require.Equal(t, limits, readLimits(t, n.group(task)), disturbance)
		require.True(t, proto.Equal(task, n.get(task)), disturbance)
		require.Equal(t, keeper, n.KeeperPID(t), disturbance)
		require.Equal(t, `Task "a %i \"b\" $x" of framework "f%n"`, systemctl(t, "show", "--value", "-p", "Description", slice))
		require.Equal(t, `Tasks of framework "f%n"`, systemctl(t, "show", "--value", "-p", "Description", filepath.Base(filepath.Dir(task.GetWorkload()))))
	}
	tree, err := exec.Command("systemd-cgls", "--full", "--unit", n.CgroupRoot).CombinedOutput()
	require.NoError(t, err)
	require.Regexp(t, `description: Task .*a %i.* of framework .*f%n`, string(tree))
	n.open(task)
	require.EqualValues(t, 42, n.wait(task).GetExitCode())
	require.NoError(t, n.teardown("f%n"))
	n.awaitClean()
	n.awaitNoUnits()
}

// A stop of the service kills all that is in its cgroup.
func TestSystemdSparesSessionsWhenTheServiceRestarts(t *testing.T) {
	n := newService(t)
	task := n.launch("a", forever)
	input, keyboard := io.Pipe()
	var output transcript.Buffer
	result := make(chan string, 1)
	go func() {
		code, err := n.Exec(n.Ctx, execOf(task, "echo began; cat; exit 3"), client.Streams{Stdin: input, Stdout: &output})
		result <- fmt.Sprint(code, " ", err)
	}()
	n.until("the exec has begun", func() bool { return output.String() != "" })
	systemctl(t, "restart", "tasklet.service")
	go func() {
		_, _ = io.WriteString(keyboard, "after\n")
		_ = keyboard.Close()
	}()
	require.Equal(t, "3 <nil>", <-result)
	require.Equal(t, "began\nafter\n", output.String())
	n.kill(task, nil)
	n.awaitClean()
	n.awaitNoUnits()
}

func TestSystemdKeepsUpdatedLimits(t *testing.T) {
	needGuest(t)
	n := node{testbed.NewNode(t, "systemd").Start(), t}
	task := n.launch("a", forever, asking("mem:32"))
	n.StopDaemon()
	rt, err := backend.Open(n.Ctx, backend.Config{
		Driver: backend.Systemd, CgroupRoot: n.CgroupRoot, RunDir: n.RunDir, DataDir: n.DataDir, KeeperProgram: filepath.Join(n.Bin, "tasklet-keeper"),
	})
	require.NoError(t, err)
	defer rt.Close()
	require.NoError(t, rt.Update(n.Ctx, runtime.ID(task.GetIncarnation()),
		runtime.Limits{MilliCPURequest: 250, MilliCPULimit: 1250, MemoryLimitBytes: 64 << 20, Processes: 7}))
	for _, disturbance := range []string{"is-active " + filepath.Base(task.GetWorkload()), "daemon-reload", "daemon-reexec"} {
		systemctl(t, strings.Fields(disturbance)...)
		require.Regexp(t, "^67108864 (25|256) 125000 100000 7$", readLimits(t, n.group(task)), disturbance)
	}
	require.NoError(t, rt.Destroy(n.Ctx, runtime.ID(task.GetIncarnation())))
	n.awaitNoUnits()
}

func TestSystemdLaunchesSurviveReexecs(t *testing.T) {
	n := newService(t)
	stop := n.launchWithoutPause()
	for range 5 {
		systemctl(t, "daemon-reexec")
		systemctl(t, "daemon-reload")
	}
	stop()
	n.awaitNoUnits()
}

func TestSystemctlStopIsReportedTruthfully(t *testing.T) {
	n := newService(t)
	up, down, spared := n.launch("up", forever), n.launch("down", forever), n.launch("spared", forever)
	systemctl(t, "stop", filepath.Base(up.GetWorkload()))
	systemctl(t, "stop", "tasklet.service")
	systemctl(t, "stop", filepath.Base(down.GetWorkload()))
	for _, task := range []*pb.Task{up, down} {
		end := n.wait(task)
		require.Equal(t, failed, end.GetState())
		require.Equal(t, "it was ended by SIGTERM, which tasklet did not send", end.GetMessage())
	}
	require.Equal(t, running, n.state(spared))

	// The root slice takes the keeper with it, but not the records.
	systemctl(t, "stop", n.CgroupRoot)
	require.Contains(t, []pb.TaskState{failed, gone}, n.wait(spared).GetState())
	require.Equal(t, finished, n.wait(n.launch("after", "true")).GetState())
	n.awaitClean()
	n.awaitNoUnits()
}

func TestSystemdWatchdogReplacesAHungDaemon(t *testing.T) {
	n := newService(t)
	const dropIn = "/etc/systemd/system/tasklet.service.d"
	require.NoError(t, os.MkdirAll(dropIn, 0o755))
	defer os.RemoveAll(dropIn)
	require.NoError(t, os.WriteFile(dropIn+"/test.conf", []byte("[Service]\nWatchdogSec=6s\n"), 0o644))
	systemctl(t, "daemon-reload")
	systemctl(t, "restart", "tasklet.service")
	task := n.launch("a", forever)
	mainPID := func() int {
		pid, err := strconv.Atoi(systemctl(t, "show", "--value", "-p", "MainPID", "tasklet.service"))
		require.NoError(t, err)
		return pid
	}
	first := mainPID()
	require.Positive(t, first)
	// systemd notes when it was last fed, and starts the time anew for a new daemon.
	lastFed := func() time.Duration {
		micros, err := strconv.ParseInt(systemctl(t, "show", "--value", "-p", "WatchdogTimestampMonotonic", "tasklet.service"), 10, 64)
		require.NoError(t, err)
		return time.Duration(micros) * time.Microsecond
	}
	began := lastFed()
	n.until("the watchdog has been fed for longer than its timeout", func() bool { return lastFed()-began > 6*time.Second })
	require.Equal(t, first, mainPID(), "the watchdog was not fed")
	require.NoError(t, syscall.Kill(first, syscall.SIGSTOP))
	n.until("the daemon is replaced", func() bool { return mainPID() != first })
	require.Equal(t, running, n.state(task))
}

// launchWithoutPause launches and lists until stop, which checks every result.
func (n node) launchWithoutPause() (stop func()) {
	var stopping atomic.Bool
	var clients sync.WaitGroup
	var tasks []*pb.Task
	clients.Go(func() {
		for i := 0; i < 20_000 && !stopping.Load(); i++ {
			got, err := n.LaunchTask(n.Ctx, request(fmt.Sprint("short", i), "echo once; exit 7"))
			if !assert.NoError(n.t, err) {
				return
			}
			tasks = append(tasks, got.GetTask())
			_, err = n.Tasks(n.Ctx, "", false)
			assert.NoError(n.t, err)
		}
	})
	n.t.Cleanup(func() {
		stopping.Store(true)
		clients.Wait()
	})
	return func() {
		stopping.Store(true)
		clients.Wait()
		require.NotEmpty(n.t, tasks)
		for _, task := range tasks {
			end := n.wait(task)
			require.EqualValues(n.t, 7, end.GetExitCode(), end.GetMessage())
			require.Equal(n.t, "once\n", printed(task))
		}
		n.t.Logf("%d launches and listings, none failed", len(tasks))
	}
}

func TestSystemdUpgradesGoUnnoticed(t *testing.T) {
	n := newService(t)
	const talkers, upgrades = 50, 20
	var tasks []*pb.Task
	var readers sync.WaitGroup
	followed := make([]strings.Builder, talkers)
	for i := range talkers {
		// bash's read can pause without a fork, which would swamp an emulated guest.
		task := n.launch(fmt.Sprint("talker", i), `mkfifo idle; exec bash -c 'until [ -e stop ]; do echo $((++i)); read -t 0.2 <>idle; done; echo $i >total'`)
		tasks = append(tasks, task)
		readers.Go(func() { assert.NoError(t, n.Logs(n.Ctx, client.Ref(task), true, &followed[i], &followed[i])) })
	}
	keeper, stop := n.KeeperPID(t), n.launchWithoutPause()
	for range upgrades {
		testbed.Install(t, testbed.Bin, installDir)
		systemctl(t, "restart", "tasklet.service")
		n.until("the same keeper runs the new program", func() bool { return testbed.RunsInstalled(keeper, installDir) })
		n.wait(n.launch("pace", "true")) // Each daemon gets as far as to serve.
	}
	stop()

	for _, task := range tasks {
		require.NoError(t, os.WriteFile(filepath.Join(task.GetSandbox(), "stop"), nil, 0o644))
	}
	readers.Wait()
	for i, task := range tasks {
		require.Equal(t, finished, n.wait(task).GetState())
		text, err := os.ReadFile(filepath.Join(task.GetSandbox(), "total"))
		require.NoError(t, err)
		total, err := strconv.Atoi(strings.TrimSpace(string(text)))
		require.NoError(t, err)
		requireNumbered(t, followed[i].String(), total)
	}
	n.awaitNoUnits()
}

func TestSystemdIsChosenOnlyOnPureV2(t *testing.T) {
	needGuest(t)
	n := node{testbed.NewNode(t, "systemd", "--cgroup-driver", "auto").Start(), t}
	require.Equal(t, map[bool]string{true: "systemd", false: "cgroupfs"}[n.Workloads.Unified], n.info().GetDriver())
}

func TestSystemdOnlyAnUnusedSliceBecomesTheRoot(t *testing.T) {
	needGuest(t)
	n := testbed.NewNode(t, "systemd")
	require.NoError(t, exec.Command("systemd-run", "--unit=stranger", "--slice="+n.CgroupRoot, "--service-type=exec", "sleep", "3600").Run())
	output, err := n.Command("--purge").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "not tasklet's")
	require.Equal(t, "active", systemctl(t, "is-active", "stranger.service"))
	systemctl(t, "stop", "stranger.service")
}

// A new keeper exits if its daemon dies. Should that be as its scope is made, systemd never sees the scope empty.
func TestTheScopeOfAKeeperThatNeverArrivedIsRemoved(t *testing.T) {
	n := newService(t)
	zombie := exec.Command("true")
	require.NoError(t, zombie.Start())
	pid := strconv.Itoa(zombie.Process.Pid)
	require.NoError(t, unix.Waitid(unix.P_PID, zombie.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	scope := strings.TrimSuffix(n.CgroupRoot, ".slice") + "-keeper-" + pid + ".scope"
	output, err := exec.Command("busctl", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "replace", "2", "PIDs", "au", "1", pid, "Slice", "s", n.CgroupRoot, "0").CombinedOutput()
	require.NoError(t, err, "%s", output)
	n.until("systemd has made the scope", func() bool { return systemctl(t, "list-jobs", "--no-legend", scope) == "" })
	require.NoError(t, zombie.Wait())

	_ = exec.Command("systemctl", "stop", n.KeeperService()).Run() // The daemon's new start can cancel the job.
	require.EqualValues(t, 3, n.wait(n.launch("a", "exit 3")).GetExitCode())
	n.until("the scope is gone", func() bool { return systemctl(t, "list-units", "--plain", "--no-legend", scope) == "" })
}

func TestSystemdStartsTheKeeperAgainWithItsDescriptors(t *testing.T) {
	n := newService(t)
	onTerminal := n.launch("terminal", "echo before; "+gate+"echo after", withTerminal)
	flood := n.launch("flood", gate+"seq 200000; exit 7", withStdin)
	stored := func() string { return systemctl(t, "show", "--value", "-p", "NFileDescriptorStore", n.KeeperService()) }
	n.until("systemd has a terminal and four FIFOs", func() bool { return stored() == "5" })
	keeper := n.KeeperPID(t)
	systemctl(t, "stop", "tasklet.socket", "tasklet.service")
	systemctl(t, "daemon-reexec")
	testbed.Kill(t, keeper)

	n.open(onTerminal)
	n.open(flood)
	n.awaitOutput(onTerminal, "before\r\nafter\r\n")
	n.awaitOutput(flood, "\n200000\n")
	testbed.RequireCounted(t, printed(flood), "what was written with no daemon")
	systemctl(t, "start", "tasklet.socket")
	require.EqualValues(t, 7, n.wait(flood).GetExitCode())
	require.Equal(t, finished, n.wait(onTerminal).GetState())
	n.until("systemd holds nothing", func() bool { return stored() == "0" })
	n.awaitNoUnits()
}
