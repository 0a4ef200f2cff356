//go:build linux

package containers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

func TestRootInAContainerCanReadItsLogAndCannotChangeIt(t *testing.T) {
	n := newNode(t).start()
	script := `cd "$MESOS_SANDBOX"; echo one >&2; echo two >/dev/stderr; until grep -q two stderr; do sleep 0.02; done
		(: >stderr) 2>/dev/null; (echo forged >>stderr) 2>/dev/null; rm -rf ../*.log 2>/dev/null; rm -rf ./* && echo three >/dev/stderr`
	for _, user := range []string{"root", "1234"} {
		output, err := n.taskctl("run", "--image", n.busybox, "--user", user, "--shell", script).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Equal(t, "one\ntwo\nthree\n", string(output), user)
	}
}

func TestACRILogIsExactThroughKillsOfTheKeeper(t *testing.T) {
	n := newNode(t).start()
	g := n.newGate()
	p := n.runPod(onHost)
	script := testbed.CountUntil("/gate/open")
	plain := p.run(script, g.mount)
	onTerminal := p.run("stty -opost; "+script, g.mount, func(c *cri.ContainerConfig) { c.Tty = true })
	path := plain.status().GetLogPath()
	size := func() int64 {
		info, err := os.Stat(path)
		require.NoError(t, err)
		return info.Size()
	}
	for round := range 10 {
		before := size()
		testbed.Eventually(t, "output flows", func() bool { return size() > before })
		keeper := n.KeeperPID(t)
		if round%3 == 0 {
			n.KillDaemon()
			testbed.Kill(t, keeper)
			n.Start()
		} else {
			testbed.Kill(t, keeper)
		}
	}
	g.open(t)
	for name, c := range map[string]container{"plain": plain, "terminal": onTerminal} {
		c.awaitExit()
		testbed.RequireCounted(t, c.log(), name)
	}
}

func TestTaskctlFollowsACRIContainerThroughRotationAndRestart(t *testing.T) {
	n := newNode(t).start()
	first := n.newGate()
	p := n.runPod(onHost)
	c := p.run("printf 'skipped\\none\\n'; echo two >&2; "+awaitGate+"echo three; until [ -e /gate/more ]; do sleep 0.02; done; printf four", first.mount)
	testbed.Eventually(t, "both streams are logged", func() bool { return strings.Contains(read(t, c.status().GetLogPath()), "two") })
	var shown transcript.Buffer
	follow := n.taskctl("logs", "-f", "--tail", "1", c.id[:12])
	follow.Stdout = &shown
	follow.Stderr = &shown
	require.NoError(t, follow.Start())
	await := func(text string) {
		testbed.Eventually(t, "taskctl shows "+text, func() bool { return strings.Contains(shown.String(), text) })
	}
	await("two")

	path := c.status().GetLogPath()
	require.NoError(t, os.Rename(path, path+".20260101-000000"))
	_, err := n.ReopenContainerLog(n.Ctx, &cri.ReopenContainerLogRequest{ContainerId: c.id})
	require.NoError(t, err)
	first.open(t)
	await("three")
	require.Equal(t, "skipped\none\ntwo\nthree\n", combined(t, n.taskctl("logs", c.id)))

	n.KillDaemon()
	require.NoError(t, os.Remove(path+".20260101-000000"))
	write(t, filepath.Join(string(first), "more"), "")
	n.Start()
	require.NoError(t, follow.Wait())
	require.Equal(t, "one\ntwo\nthree\nfour", shown.String())
	require.Regexp(t, `^\S+ \| \S+Z three\n\S+ \| \S+Z four\n$`, combined(t, n.taskctl("logs", "-t", p.id[:12])))
}

func combined(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}
