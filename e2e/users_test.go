//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func newRootNode(t *testing.T, flags ...string) node {
	if os.Geteuid() != 0 {
		t.Skip("only root can run tasks as other users")
	}
	return newNode(t, flags...)
}

// run returns the output of a task that must finish.
func (n node) run(id, script string, options ...option) string {
	n.t.Helper()
	task := n.launch(id, script, options...)
	require.Equal(n.t, finished, n.wait(task).GetState(), "%s: %s", id, n.logs(task))
	return printed(task)
}

func unprivileged(r *pb.LaunchTaskRequest) { r.Spec.Unprivileged = true }

func TestADefaultTaskIsConfined(t *testing.T) {
	n := newRootNode(t)
	testbed.Install(t, testbed.Bin, n.Dir+"/bin")
	// A set-user-ID program is what no_new_privs is for.
	require.NoError(t, exec.Command("install", "-m", "4755", "/usr/bin/id", n.Dir+"/setuid-id").Run())
	for i, user := range []string{"", "nobody"} {
		req := request("other"+user, "echo private >note; echo ready; "+forever, runAs(user))
		req.Spec.Command.Environment = []*pb.EnvironmentVariable{{Name: "TOKEN", Value: "canary", Secret: true}}
		other, err := n.try(req)
		require.NoError(t, err)
		n.awaitOutput(other, "ready")
		for what, script := range map[string]string{
			"is root":                     "test $(id -u) = 0",
			"becomes root":                "test $(" + n.Dir + "/setuid-id -u) = 0",
			"reads a secret":              fmt.Sprintf("grep -qa canary /proc/%d/environ", other.GetPid()),
			"reads a sandbox":             "cat " + other.GetSandbox() + "/note",
			"forges output":               "echo forged >>" + other.GetSandbox() + "/stdout",
			"writes to the data folder":   "touch " + n.DataDir + "/canary",
			"signals a task":              fmt.Sprint("kill -0 ", other.GetPid()),
			"signals the keeper":          fmt.Sprint("kill -0 ", n.KeeperPID(t)),
			"reaches the daemon's socket": n.Dir + "/bin/taskctl --endpoint " + n.Socket + " ps",
		} {
			require.Equal(t, failed, n.wait(n.launch(fmt.Sprint(what, i), script)).GetState(), "a task with no user %s", what)
			// The same launcher serves both, so this also shows that it keeps nothing of a confinement.
			n.run(fmt.Sprint("root ", what, i), script, runAs("root"))
		}
	}
	require.Equal(t, "NoNewPrivs:\t0\n", n.run("sudo", "grep NoNewPrivs /proc/self/status", runAs("root")))
}

func TestADynamicUserHasANameAndOutlivesTheDaemon(t *testing.T) {
	n := newRootNode(t)
	const who = `echo $(id -u):$(id -G) $(id -un) $(id -gn) $HOME $(grep NoNewPrivs /proc/self/status)`
	task := n.launch("a", who+"; "+forever)
	id, _, _ := strings.Cut(task.GetUser(), ":")
	want := fmt.Sprintf("%s tasklet-%s tasklet-%s %s NoNewPrivs: 1\n", task.GetUser(), id, id, task.GetSandbox())
	n.awaitOutput(task, "\n")
	require.Equal(t, want, printed(task))
	require.True(t, task.GetDynamicUser())
	passwd, err := os.ReadFile("/etc/passwd")
	require.NoError(t, err)
	require.NotContains(t, string(passwd), id)

	n.Flags = []string{"--default-user", "root"}
	n.Restart()
	var output bytes.Buffer
	_, err = n.Exec(n.Ctx, execOf(task, who), client.Streams{Stdout: &output})
	require.NoError(t, err)
	require.Equal(t, want, output.String())
	require.Equal(t, "0\n", n.run("b", "id -u"))
	require.NotEqual(t, "0\n", n.run("c", "id -u", unprivileged))

	n.kill(task, nil)
	n.until("its account files are removed", func() bool { return len(globbed(n.RunDir+"/*/accounts/*")) == 0 })
}

func TestADynamicUserIsNotReusedWhileAnythingOfItIsKept(t *testing.T) {
	const first = 2147400000
	n := newRootNode(t, "--dynamic-users", fmt.Sprintf("%d-%d", first+os.Getpid()%10000*2, first+os.Getpid()%10000*2+1))
	live := n.launch("live", forever)
	ended := n.launch("ended", "true")
	n.wait(ended)
	require.NotEqual(t, live.GetUser(), ended.GetUser())
	n.awaitHistory(1)
	require.NoError(t, os.RemoveAll(live.GetSandbox()), "so that only its record holds its user")
	for range 2 {
		_, err := n.try(request("third", "true"))
		requireCode(t, err, codes.ResourceExhausted, "wider dynamic-users")
		n.Restart()
	}
	n.run("named", "true", runAs("nobody"))

	require.NoError(t, os.RemoveAll(ended.GetSandbox()))
	var third *pb.Task
	n.until("the user is free", func() bool {
		third, _ = n.try(request("third", "true"))
		return third != nil
	})
	require.Equal(t, ended.GetUser(), third.GetUser())
}

func TestWhatADynamicUserLeavesInMemoryGoesWithIt(t *testing.T) {
	n := newRootNode(t)
	name := "/dev/shm/" + filepath.Base(n.Dir)
	t.Cleanup(func() { _ = os.Remove(name + "-kept") })
	n.run("named", "touch "+name+"-kept", runAs("nobody"))
	tasks := n.launchGroup(groupOf("",
		member("first", "mkdir "+name+" && touch "+name+"/file && ipcmk -M 4096 && ipcmk -S 1 && ipcmk -Q"),
		member("last", gate+"cat "+name+"/file")))
	require.Equal(t, finished, n.wait(tasks[0]).GetState())
	n.awaitHistory(2)
	id, _, _ := strings.Cut(tasks[0].GetUser(), ":")
	objects := func() (count int) {
		for _, table := range globbed("/proc/sysvipc/*") {
			text, _ := os.ReadFile(table)
			if strings.Contains(string(text), id) {
				count++
			}
		}
		return count
	}
	require.Equal(t, 3, objects())

	n.KillDaemon()
	n.open(tasks[1])
	n.Start()
	require.Equal(t, finished, n.wait(tasks[1]).GetState(), "a group keeps it until its last member has ended")
	n.until("it is all removed", func() bool { return len(globbed(name)) == 0 && objects() == 0 })
	require.FileExists(t, name+"-kept")
}

func TestADeniedLaunchNamesTheRemedy(t *testing.T) {
	n := newRootNode(t)
	private := n.Dir + "/private"
	require.NoError(t, exec.Command("install", "-m", "700", "/bin/true", private).Run())
	asList := func(r *pb.LaunchTaskRequest) { r.Spec.Command = &pb.Command{Argv: []string{private}} }
	requireLaunchFailed(t, n.wait(n.launch("list", "", asList)), "--user root")
	requireLaunchFailed(t, n.wait(n.launch("fetch", "true", fetching(&pb.Uri{Value: private}))), "--user root")
	require.Contains(t, n.wait(n.launch("string", private)).GetMessage(), "--user root")
	require.Contains(t, n.taskctl("run", "--shell", private).stderr, "--user root")
	n.wait(n.launch("later", "cat "+private))
	require.Contains(t, n.ok("describe", "later"), "--user root")
	n.run("root", "./private && "+private, runAs("root"), fetching(&pb.Uri{Value: private, Executable: true}))
}

// As with a data folder in root's home.
func TestADynamicUserReachesItsSandboxBeneathAPrivateFolder(t *testing.T) {
	n := newRootNode(t)
	require.NoError(t, exec.Command("install", "/bin/true", n.Dir+"/private").Run())
	require.NoError(t, os.Chmod(n.Dir, 0o700))
	req := groupOf("", member("a", `echo a >$HOME/data/file && cat $MESOS_SANDBOX/data/file && ! cat `+n.Dir+"/private"))
	req.Group.Volumes = []*pb.SharedVolume{{Name: "data"}}
	task := n.launchGroup(req)[0]
	require.Equal(t, finished, n.wait(task).GetState(), n.logs(task))
	require.Equal(t, "a\n", printed(task))

	asList := func(r *pb.LaunchTaskRequest) { r.Spec.Command = &pb.Command{Argv: []string{n.Dir + "/private"}} }
	requireLaunchFailed(t, n.wait(n.launch("b", "", asList)), "permission denied; the task runs as an unprivileged user")
}

func TestAnUnprivilegedTaskCannotNameItsWayToPower(t *testing.T) {
	n := newRootNode(t)
	neighbour := n.launch("neighbour", forever).GetUser()
	for i, user := range []string{"root", "0", "00:1", "nobody:root", "nobody:0", neighbour, "nobody:" + neighbour[strings.Index(neighbour, ":")+1:]} {
		requireLaunchFailed(t, n.wait(n.launch(strconv.Itoa(i), "true", runAs(user), unprivileged)), "this task may not run as")
	}
	require.Equal(t, "NoNewPrivs:\t1\n", n.run("nobody", "grep NoNewPrivs /proc/self/status", runAs("nobody"), unprivileged))
}

func TestSettingsForTasksAreChecked(t *testing.T) {
	n := newRootNode(t)
	for _, flag := range []string{
		"--dynamic-users=0-100", "--dynamic-users=60000-70000", "--dynamic-users=90000-80000", "--dynamic-users=70000", "--dynamic-users=70000-4294967295",
		"--default-user= ", "--default-pids-limit=0", "--default-pids-limit=0%", "--default-pids-limit=0.5", "--default-pids-limit=150%",
	} {
		output, err := n.Command(flag, "--print-config").CombinedOutput()
		require.Error(t, err, flag)
		key, _, _ := strings.Cut(flag[2:], "=")
		require.Contains(t, string(output), key+": give ", flag)
	}
}
