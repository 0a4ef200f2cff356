//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// shell runs a script through taskctl, and returns its output.
func (n node) shell(script string, flags ...string) string {
	n.t.Helper()
	return n.ok(append(append([]string{"run"}, flags...), "--shell", script)...)
}

func TestOpenFilesDoNotDependOnHowTheKeeperWasStarted(t *testing.T) {
	t.Parallel()
	n := node{testbed.NewNode(t, testbed.Driver()), t}
	var own unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &own))
	// The soft limit is a service's under systemd.
	n.Bin = filepath.Join(n.Dir, "bin")
	testbed.Install(t, testbed.Bin, n.Bin)
	require.NoError(t, os.Rename(n.Bin+"/taskletd", n.Bin+"/real"))
	require.NoError(t, os.WriteFile(n.Bin+"/script", []byte("#!/bin/sh\nulimit -Sn 1024\nexec "+n.Bin+`/real "$@"`), 0o755))
	require.NoError(t, exec.Command("install", n.Bin+"/script", n.Bin+"/taskletd").Run()) // As in testbed.Install.
	n.Start()

	task := n.launch("service", "ulimit -Sn; ulimit -Hn; echo ready; "+forever)
	n.awaitOutput(task, "ready")
	var soft, hard uint64
	_, err := fmt.Sscan(printed(task), &soft, &hard)
	require.NoError(t, err)
	require.GreaterOrEqual(t, hard, min(own.Max, 524288))
	require.Equal(t, min(hard, 65536), soft)
	require.Equal(t, fmt.Sprintln(soft), n.ok("exec", "--shell", "service", "ulimit -Sn"))

	// The doctor looks at the keeper, and not at its own shell.
	require.Contains(t, n.taskctl("doctor").stdout, fmt.Sprintf("tasks get %d open files", soft))
	require.NoError(t, unix.Prlimit(n.KeeperPID(t), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 2048, Max: 2048}, nil))
	require.Regexp(t, `warning +limits +tasks get 2048 open files`, n.taskctl("doctor").stdout)
}

// launchers are the flags that make a launcher fork the task, or on cgroup v1 become it.
var launchers = [][]string{nil, {"--pids-limit", "20"}}

func TestUlimitsHoldForOneTaskAndItsExecs(t *testing.T) {
	n := newNode(t)
	const report = "echo $(ulimit -Sn) $(ulimit -Hn) $(ulimit -v) $(ulimit -t)"
	usual := n.shell(report)
	limits := []string{"--ulimit", "nofile=100:200", "--ulimit", "as=104857600", "--ulimit", "CPU=60"}
	require.Equal(t, "100 200 102400 60\n", n.shell(report, limits...))
	for range 3 { // Each spare launcher has its turn.
		require.Equal(t, usual, n.shell(report))
	}
	n.ok("run", "--ulimit", "nofile=4", "true") // A launcher has more open than that.
	n.ok(append(append([]string{"run", "-d", "--id", "limited"}, limits...), "sleep", "3600")...)
	require.Equal(t, "100 200 102400 60\n", n.ok("exec", "--shell", "limited", report))
	n.requireFails("nofile can be at most", "run", "--ulimit", "nofile=unlimited", "true")
	n.requireFails(`unknown ulimit "files"`, "run", "--ulimit", "files=1", "true")
}

func TestAnUnprivilegedTaskCannotRaiseAHardLimit(t *testing.T) {
	n := newRootNode(t)
	task := n.launch("greedy", "true", unprivileged, func(r *pb.LaunchTaskRequest) {
		r.Spec.Rlimits = []*pb.Rlimit{{Name: "nofile", Hard: 1 << 40}}
	})
	require.Contains(t, n.wait(task).GetMessage(), "an unprivileged task cannot raise a hard limit")
}

func TestCapabilitiesWithoutAnImage(t *testing.T) {
	n := newRootNode(t)
	const report = "grep CapEff /proc/self/status | cut -f2"
	only := func(capability int) string { return fmt.Sprintf("%016x\n", 1<<capability) }
	ofRoot := n.shell(report, "--user", "root")
	for _, flags := range launchers {
		require.Equal(t, only(unix.CAP_NET_BIND_SERVICE), n.shell(report, append(flags, "--cap-add", "net_bind_service")...))
		require.Equal(t, only(unix.CAP_CHOWN), n.shell(report, append(flags, "--user", "root", "--cap-drop", "ALL", "--cap-add", "CAP_CHOWN")...))
		n.shell("! chown 1 . 2>&-", append(flags, "--user", "root", "--cap-drop", "CHOWN")...)
		require.Equal(t, ofRoot, n.shell(report, "--user", "root"))
		require.Equal(t, "0000000000000000\n", n.shell(report))
	}
	n.ok("run", "-d", "--id", "service", "--cap-add", "KILL", "sleep", "3600")
	require.Equal(t, only(unix.CAP_KILL), n.ok("exec", "--shell", "service", report))
}

func TestAWorkingFolderIsEnteredAsTheTasksUser(t *testing.T) {
	n := newRootNode(t)
	hidden := filepath.Join(n.Dir, "private", "open")
	require.NoError(t, os.Mkdir(filepath.Dir(hidden), 0o700))
	require.NoError(t, os.Mkdir(hidden, 0o755))
	for _, flags := range launchers {
		require.Equal(t, "/usr\n", n.ok(append(append([]string{"run"}, flags...), "-w", "/usr", "bin/pwd")...))
		n.shell("touch file; test -e $MESOS_SANDBOX/db/file", append(flags, "-v", "db", "-w", "db")...)
		n.requireFails("permission denied", append(append([]string{"run"}, flags...), "-w", hidden, "--user", "nobody", "true")...)
	}
	n.requireFails(`cannot enter the working directory "/absent"`, "run", "-w", "/absent", "true")
}

func TestAStopSignalOutlivesTheDaemonAndTheKeeper(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("nginx", "trap 'echo quit; exit 0' USR1; echo ready; sleep 3600 & wait", func(r *pb.LaunchTaskRequest) { r.Spec.StopSignal = "usr1" })
	n.awaitOutput(task, "ready")
	n.KillBoth()
	n.Start()
	n.ok("kill", "--wait", "--grace", "1h", "nginx")
	require.Equal(t, "ready\nquit\n", printed(task))
}

func TestATaskCanOutliveTheOOMKillOfAWorker(t *testing.T) {
	n := newCgroupNode(t)
	survives := func(r *pb.LaunchTaskRequest) { r.Spec.OomPolicy = pb.OomPolicy_OOM_POLICY_CONTINUE }
	master := n.launch("master", "("+hog+"); echo worker died; "+gate+"("+hog+"); sleep 0.2; echo again", asking("mem:32"), survives)
	n.awaitOutput(master, "worker died")
	require.EqualValues(t, 1, decode[object](t, n.ok("stats", "-o", "json", "master"))["oomKills"])
	n.KillBoth()
	n.Start()
	n.open(master)
	n.awaitOutput(master, "again")
	require.Equal(t, finished, n.wait(n.launch("batch", "("+hog+"); true", asking("mem:32"), survives)).GetState())

	stopped := n.launch("stopped", stubborn+"("+hog+"); echo worker died; "+forever, asking("mem:32"), survives)
	n.awaitOutput(stopped, "worker died")
	n.kill(stopped, graceOf(0))
	require.Equal(t, killed, n.wait(stopped).GetState())
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, n.wait(n.launch("main", hog, asking("mem:32"), survives)).GetReason())
}

func TestFlagsWinOverEnvFiles(t *testing.T) {
	n := newNode(t)
	write := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(n.Dir, name), []byte(text), 0o600))
		return filepath.Join(n.Dir, name)
	}
	write("base.env", "\ufeffexport A=\"base file\"\r\n\r\nB=base\r\nC=base\r\nD=base\r\n")
	task := write("task.yaml", "command: echo $A,$B,$C,$D\nenv_file: base.env\nenv: {B: task, C: task}")
	require.Equal(t, "base file,task,more,flag\n", n.ok("run", "-f", task, "-e", "D=flag", "--env-file", write("more.env", "C=more\nD=more")))
}
