//go:build windows

package windows

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/runtime"
)

func TestAnExitWithTheDaemonDownIsKept(t *testing.T) {
	n := newNode(t).start()
	// 259 is also what Windows says of a process that still runs, and the last is a crash's.
	codes := map[string]uint32{"0": 0, "42": 42, "259": 259, "3221225477": 0xC0000005}
	tasks := map[string]*pb.Task{}
	for code := range codes {
		tasks[code] = n.launch("", puppet(code, "await go", "say last words", "exit "+code))
	}
	n.killDaemon()
	for _, task := range tasks {
		n.release(task)
	}
	n.start()
	for code, task := range tasks {
		end := n.get(task).GetStatus()
		require.Equal(t, new(codes[code]), end.ExitCode)
		require.Equal(t, code == "0", end.GetState() == pb.TaskState_TASK_FINISHED)
	}
	require.Equal(t, "last words\n", succeeds(t, n.taskctl("logs", "42")))
}

func TestADetachedGrandchildSurvivesARestartButNotAKill(t *testing.T) {
	n := newNode(t).start()
	spec := puppet("tree", "trap -1", "detach sleep", "sleep")
	spec.KillPolicy = &pb.KillPolicy{GracePeriod: durationpb.New(time.Hour)}
	task := n.launch("", spec)
	grandchild := n.childOf(task)
	n.killDaemon()
	n.start()
	stats, err := n.GetTaskStats(n.ctx, &pb.GetTaskStatsRequest{Task: client.Ref(task)})
	require.NoError(t, err)
	require.GreaterOrEqual(t, stats.GetStats().GetProcesses(), uint64(2))

	succeeds(t, n.taskctl("kill", "tree"))
	eventually(t, "it has had Ctrl-C", func() bool { return strings.Contains(output(task), "trapped") })
	require.True(t, alive(grandchild))
	succeeds(t, n.taskctl("kill", "--grace", "0", "--wait", "tree"))
	require.Equal(t, pb.TaskState_TASK_KILLED, n.wait(task).GetState())
	eventually(t, "the grandchild is dead", func() bool { return !alive(grandchild) })
}

func TestTeardownResumesAfterARestart(t *testing.T) {
	n := newNode(t).start()
	succeeds(t, n.taskctl("framework", "add", "batch"))
	stubborn, spared := n.launch("batch", puppet("stubborn", "trap -1", "detach sleep", "sleep")), n.launch("", puppet("spared", "sleep"))
	grandchild := n.childOf(stubborn)
	teardown := n.taskctl("framework", "teardown", "batch")
	require.NoError(t, teardown.Start())
	eventually(t, "the teardown has begun", func() bool { return strings.Contains(output(stubborn), "trapped") || !alive(int(stubborn.GetPid())) })
	n.killDaemon()
	n.start()
	require.NoError(t, teardown.Wait())
	require.Equal(t, pb.Reason_REASON_FRAMEWORK_REMOVED, n.wait(stubborn).GetReason())
	require.False(t, alive(grandchild) || alive(int(stubborn.GetPid())))
	require.NotContains(t, succeeds(t, n.taskctl("framework", "ls")), "batch")
	require.Equal(t, pb.TaskState_TASK_RUNNING, n.get(spared).GetStatus().GetState())
}

func TestRecoveryWithDaemonAndKeeperKilled(t *testing.T) {
	n := newNode(t).start()
	before := succeeds(t, n.taskctl("node", "-o", "json"))
	succeeds(t, n.taskctl("framework", "add", "web"))
	exits, killed := n.launch("web", puppet("exits", "await go", "exit 42")), n.launch("web", puppet("killed", "detach sleep", "sleep"))
	grandchild := n.childOf(killed)
	n.killDaemon()
	kill(t, n.keeperPID(t))
	require.NoError(t, os.RemoveAll(n.dir+`\data\history`))
	n.start()

	require.Equal(t, exits.GetPid(), n.get(exits).GetPid())
	n.release(exits)
	require.EqualValues(t, 42, n.wait(exits).GetExitCode())
	require.Equal(t, pb.TaskState_TASK_KILLED, n.kill(killed).GetState())
	eventually(t, "the grandchild is dead", func() bool { return !alive(grandchild) })
	require.Equal(t, before, succeeds(t, n.taskctl("node", "-o", "json")), "the node and boot IDs stay")
}

// handleInfo is the beginning of PUBLIC_OBJECT_BASIC_INFORMATION.
type handleInfo struct {
	_, access, handles uint32
	_                  [11]uint32
}

func describeHandle(handle windows.Handle) (info handleInfo, err error) {
	status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtQueryObject").Call(uintptr(handle), 0, uintptr(unsafe.Pointer(&info)), unsafe.Sizeof(info), 0)
	if status != 0 {
		err = windows.NTStatus(status)
	}
	return info, err
}

func handleCount(t *testing.T, handle windows.Handle) uint32 {
	info, err := describeHandle(handle)
	require.NoError(t, err)
	return info.handles
}

// TestMESOS8519: a job lost its name when the agent, which had its only handle,
// died. Wine keeps the name regardless, so the test counts the handles.
func TestMESOS8519(t *testing.T) {
	n := newNode(t).start()
	task := n.launch("", puppet("holder", "sleep"))
	n.killDaemon()
	kill(t, n.keeperPID(t))

	j, err := job.Open(task.GetWorkload())
	require.NoError(t, err)
	defer j.Close()
	require.EqualValues(t, 2, handleCount(t, windows.Handle(j)), "the task's handle to its job, and ours")
	record, err := object.OpenSection(n.objects().Name(object.Record, runtime.ID(task.GetIncarnation())))
	require.NoError(t, err)
	defer windows.Close(record)
	require.EqualValues(t, 2, handleCount(t, record), "the task's handle to its record, and ours")
}

func TestANewKeeperTakesOver(t *testing.T) {
	n := newNode(t).start()
	succeeds(t, n.taskctl("framework", "add", "web"))
	runs, ends := n.launch("web", puppet("runs", "await go", "exit 7")), n.launch("web", puppet("ends", "await go", "exit 8"))
	old := n.keeperPID(t)
	n.killDaemon()
	n.release(ends)
	next := n.dir + `\next.exe`
	require.NoError(t, os.WriteFile(next, []byte(contents(filepath.Join(bin, "tasklet-keeper.exe"))+"another build"), 0o755))
	n.flags = append(n.flags, "--keeper", next)
	n.start()
	require.False(t, alive(old))
	require.NoError(t, os.Remove(next), "the installed program must stay free to be replaced")
	n.flags = n.flags[:len(n.flags)-2]
	require.EqualValues(t, 8, n.wait(ends).GetExitCode())
	n.release(runs)
	require.EqualValues(t, 7, n.wait(runs).GetExitCode())
}

func TestCommandsFollowWindowsRules(t *testing.T) {
	n := newNode(t).start()
	run := func(args ...string) string { return succeeds(t, n.taskctl(append([]string{"run"}, args...)...)) }
	for _, id := range []string{"CON", `a:b*c?"<>|`, "ends with a dot.", strings.Repeat("é", 127)} {
		require.Equal(t, id+"\n", run("--id", id, self, "-puppet", "env MESOS_EXECUTOR_ID"))
		require.Contains(t, succeeds(t, n.taskctl("inspect", id)), "TASK_FINISHED")
	}
	args := []string{"", "two words", `quo"te`, `back\`, `\\"`, "%PATH%", "a&b|c", "tab\t", "日本語"}
	var got []string
	require.NoError(t, json.Unmarshal([]byte(run(append([]string{"--", self, echoRole}, args...)...)), &got))
	require.Equal(t, args, got)

	require.Equal(t, "one \"two  words\"\r\nlast\r\n", run("-e", "word=first", "-e", "WORD=last", "--shell", `echo one "two  words"&&echo %Word%`))
	require.Equal(t, "\n", run(self, "-puppet", "env DAEMON_SECRET"))
	require.NotEqual(t, "\n", run(self, "-puppet", "env SystemRoot"))
	require.Equal(t, "found\r\n", run("--cpus", "0.5", "--mem", "256Mi", "cmd", "/c", "echo", "found"))
	exit, _ := errors.AsType[*exec.ExitError](n.taskctl("run", "--shell", "exit 300").Run())
	require.Equal(t, 300, exit.ExitCode())

	script := n.dir + `\my script.cmd`
	require.NoError(t, os.WriteFile(script, []byte("@echo [%1] [%2]\r\n"), 0o755))
	require.Equal(t, "[plain] [\"a&echo b\"]\r\n", run(script, "plain", "a&echo b"))
	require.Contains(t, fails(t, n.taskctl("run", script, `"&echo injected`)), "cannot safely")
	require.Contains(t, fails(t, n.taskctl("run", "dir")), "use the shell")
}

func TestASecondDaemonIsRefused(t *testing.T) {
	n := newNode(t).start()
	require.Contains(t, fails(t, n.taskletd()), "another taskletd")
	require.Contains(t, fails(t, n.taskletd("--socket", n.dir+`\file.sock`)), "not a named pipe")
}

func TestAHostWithoutHCSSaysSo(t *testing.T) {
	if windows.NewLazySystemDLL("vmcompute.dll").Load() == nil {
		t.Skip("this host has HCS")
	}
	n := newNode(t).start()
	require.Contains(t, fails(t, n.taskctl("run", "--image", "nanoserver", "--pull", "never")), "install the Windows feature Containers")
	require.Equal(t, "[]\n", succeeds(t, n.taskctl("images", "-o", "json")))
	succeeds(t, n.taskctl("run", "--shell", "exit 0"))
}

func TestTheServiceLeavesTasksRunning(t *testing.T) {
	n := newNode(t)
	service := func(action string) *exec.Cmd { return n.taskletd("--service", action, "--service-name", n.name) }
	defer func() { succeeds(t, service("uninstall")) }()
	succeeds(t, service("install"))
	require.Contains(t, fails(t, service("install")), "installed already")
	task := n.launch("", puppet("steady", "await go", "exit 42"))
	succeeds(t, service("uninstall"))
	require.Contains(t, contents(n.dir+`\run\taskletd.log`), "stopping; tasks go on")
	require.True(t, alive(int(task.GetPid())))
	n.release(task)
	n.start()
	require.EqualValues(t, 42, n.wait(task).GetExitCode())
}
