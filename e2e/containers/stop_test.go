//go:build linux

package containers

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

func (n *node) awaitTaskOutput(id, text string) {
	n.t.Helper()
	testbed.Eventually(n.t, id+" prints "+text, func() bool { return strings.Contains(succeeds(n.t, n.taskctl("logs", id)), text) })
}

// The kernel kills every process of a PID namespace when its first one exits.
func TestTheGracePeriodOutlastsAContainersMainProcess(t *testing.T) {
	n := newNode(t).start()
	const script = `trap 'echo leaving; exit 3' TERM
		sh -c "trap 'echo saving; ` + awaitGate + `echo saved; exit' TERM; echo ready; while :; do sleep 0.02; done" &
		wait`
	begin := func(id string) gate {
		g := n.newGate()
		succeeds(t, n.taskctl("run", "-d", "--id", id, "--image", n.busybox, "--grace", "1h", "-v", string(g)+":/gate", "--shell", script))
		n.awaitTaskOutput(id, "ready")
		succeeds(t, n.taskctl("kill", id))
		n.awaitTaskOutput(id, "saving")
		n.awaitTaskOutput(id, "leaving")
		n.restart()
		require.Equal(t, "TASK_KILLING", n.view("inspect", id).State)
		return g
	}
	begin("patient").open(t)
	require.Contains(t, succeeds(t, n.taskctl("wait", "patient")), "killed on request; it exited with status 3")
	require.Contains(t, succeeds(t, n.taskctl("logs", "patient")), "saved")

	begin("hasty")
	require.Contains(t, succeeds(t, n.taskctl("kill", "--wait", "--grace", "0", "hasty")), "killed on request; it exited with status 3")
	require.NotContains(t, succeeds(t, n.taskctl("logs", "hasty")), "saved")
	n.awaitClean()
}

func TestASignalReachesTheProgramInAContainer(t *testing.T) {
	n := newNode(t).start()
	succeeds(t, n.taskctl("run", "-d", "--id", "a", "--image", n.busybox, "--shell",
		`sh -c "trap 'echo reloaded' HUP; echo ready; while :; do sleep 0.02; done"; echo too far`))
	n.awaitTaskOutput("a", "ready")
	succeeds(t, n.taskctl("signal", "a", "HUP"))
	n.awaitTaskOutput("a", "reloaded")
	require.Equal(t, "TASK_RUNNING", n.view("inspect", "a").State)
}

func TestAnExecThatRunsOutOfMemorySparesItsContainer(t *testing.T) {
	n := newNode(t).start()
	const hog = "dd if=/dev/zero of=/dev/null bs=200M count=1"
	g := n.newGate()
	for id, then := range map[string]string{"calm": "exit 0", "greedy": hog + "; sleep 9999"} {
		succeeds(t, n.taskctl("run", "-d", "--id", id, "--image", n.busybox, "--mem", "64Mi", "-v", string(g)+":/gate", "--shell", awaitGate+then))
		for range 2 {
			exit, _ := n.taskctl("exec", id, "--shell", hog).Run().(*exec.ExitError) //nolint:errorlint // Run gives it bare
			require.Equal(t, 137, exit.ExitCode())
			n.restart()
		}
		require.Equal(t, "TASK_RUNNING", n.view("inspect", id).State)
	}
	g.open(t)
	require.Equal(t, "TASK_FINISHED", n.view("wait", "calm").State)
	require.Equal(t, "REASON_CONTAINER_LIMITATION_MEMORY", n.view("wait", "greedy").Reason)

	succeeds(t, n.taskctl("run", "-d", "--id", "picked", "--image", n.busybox, "--mem", "64Mi", "--shell", "until [ -e go ]; do sleep 0.02; done; exec "+hog))
	_ = n.taskctl("exec", "picked", "--shell", "touch go; sleep 9999").Run()
	require.Equal(t, "REASON_CONTAINER_LIMITATION_MEMORY", n.view("wait", "picked").Reason, "a service's own OOM counts beside an exec")
	n.awaitClean()
}
