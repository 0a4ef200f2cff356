//go:build linux

package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/testbed"
)

// TestAnUpgradeFromTheReleaseLosesNothing drives both versions with the release's taskctl.
// TASKLET_TEST_RELEASE names the folder that hack/testbed/release.sh made.
func TestAnUpgradeFromTheReleaseLosesNothing(t *testing.T) {
	n := newNode(t)
	release := os.Getenv("TASKLET_TEST_RELEASE")
	if release == "" {
		t.Skip("needs the release's programs; run `make e2e-upgrade`")
	}
	oldTaskctl := func(args ...string) string {
		t.Helper()
		return succeeds(t, exec.CommandContext(n.Ctx, filepath.Join(release, "taskctl"), append([]string{"--endpoint", n.Socket}, args...)...))
	}
	n.Bin = n.Dir + "/bin"
	testbed.Install(t, release, n.Bin)
	n.start()
	keeper := n.KeeperPID(t)

	g := n.newGate()
	awaitHostGate := strings.ReplaceAll(awaitGate, "/gate", string(g))
	oldTaskctl("framework", "add", "f")
	oldTaskctl("run", "--id", "ended", "echo", "done before")
	oldTaskctl("run", "-d", "--framework", "f", "--id", "unacknowledged", "--shell", "exit 9")
	oldTaskctl("run", "-d", "--id", "plain", "--mem", "64Mi", "--shell", awaitHostGate+"exit 42")
	oldTaskctl("run", "-d", "--id", "rotated", "--output-limit", "4Mi", "--shell", "seq 200000; "+awaitHostGate+"seq 200001 400000")
	// The shell prints "Terminated" on stderr only if the signal finds it in a sleep.
	oldTaskctl("run", "-d", "--id", "saver", "--grace", "1h", "--shell",
		`exec 2>/dev/null; sh -c "trap 'echo saving; `+awaitHostGate+`echo saved; exit' TERM; echo ready; while :; do sleep 0.02; done"; echo too far`)
	oldTaskctl("run", "-d", "--id", "web", "--image", n.busybox, "--network", "cni", "-p", "18080:80", "--grace", "0", "--", "httpd", "-f", "-h", "/var/www")
	oldTaskctl("run", "-d", "-f", write(t, n.Dir+"/group.yaml", fmt.Sprintf(`
volumes: [data]
tasks:
- {id: writer, command: "echo before >data/file; %secho after >data/more"}
- {id: reader, user: nobody, command: "until [ -s data/more ]; do sleep 0.02; done; cat data/file data/more"}
`, awaitHostGate)))
	oldTaskctl("run", "-d", "--id", "terminal", "-t", "--shell", "echo before; "+awaitHostGate+"echo after")
	oldTaskctl("run", "-d", "--id", "files", "--shell", "echo before; "+awaitHostGate+"echo after >&2")
	n.awaitTaskOutput("terminal", "before")
	p := n.runPod()
	c := p.run("echo before; "+awaitGate+"echo after; exit 7", g.mount)
	c.awaitLog("before")
	n.awaitTaskOutput("saver", "ready")
	n.awaitTaskOutput("rotated", "200000\n")

	n.StopDaemon()
	testbed.Install(t, testbed.Bin, n.Bin)
	n.Start()
	n.Plain()
	testbed.Eventually(t, "the keeper runs the new program", func() bool { return testbed.RunsInstalled(keeper, n.Bin) })

	require.Equal(t, "done before\n", oldTaskctl("logs", "ended"))
	require.Contains(t, oldTaskctl("reconcile", "--framework", "f", "-o", "json"), `"latestState": "TASK_FAILED"`)
	require.Equal(t, "0\n", oldTaskctl("exec", "plain", "--", "id", "-u"), "a task keeps the user that it was launched with")
	oldTaskctl("update", "plain", "--mem", "128Mi")
	awaitPage(t, "10.88.0.1:18080")
	require.Contains(t, fails(t, n.publish("rival", "-p", "18080:80")), `published by the task "web"`)
	require.Equal(t, cri.PodSandboxState_SANDBOX_READY, p.status().GetState())
	oldTaskctl("kill", "saver")
	n.awaitTaskOutput("saver", "saving")

	g.open(t)
	require.Contains(t, oldTaskctl("wait", "plain"), "it exited with status 42")
	require.Contains(t, oldTaskctl("wait", "saver"), "TASK_KILLED")
	require.Equal(t, "ready\nsaving\nsaved\n", oldTaskctl("logs", "saver"))
	require.Contains(t, oldTaskctl("wait", "reader"), "TASK_FINISHED")
	require.Equal(t, "before\nafter\n", oldTaskctl("logs", "reader"))
	require.Contains(t, oldTaskctl("wait", "rotated"), "TASK_FINISHED")
	require.NotEmpty(t, glob(n.view("inspect", "rotated").Sandbox+"/stdout.old/*"))
	require.True(t, succeeds(t, exec.Command("seq", "400000")) == oldTaskctl("logs", "rotated"), "the rotated output differs")
	oldTaskctl("wait", "terminal")
	require.Equal(t, "before\r\nafter\r\n", oldTaskctl("logs", "terminal"))
	oldTaskctl("wait", "files")
	require.Regexp(t, `^\S+Z before\n\S+Z after\n$`, combined(t, n.taskctl("logs", "-t", "files")))
	require.EqualValues(t, 7, c.awaitExit().GetExitCode())
	require.Equal(t, "before\nafter\n", c.log())

	require.Equal(t, "new\n", oldTaskctl("run", "--image", n.busybox, "--pull", "never", "echo", "new"))
	require.Equal(t, keeper, n.KeeperPID(t))
	oldTaskctl("kill", "--wait", "web")
	n.removePod(p.id)
	n.awaitClean()
}
