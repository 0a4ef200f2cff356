//go:build linux

package containers

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// runShell runs a script in busybox, and returns its output.
func (n *node) runShell(script string, flags ...string) string {
	n.t.Helper()
	return succeeds(n.t, n.taskctl(append(append([]string{"run", "--image", n.busybox}, flags...), "--shell", script)...))
}

func TestAContainerHasDockersSettings(t *testing.T) {
	n := newNode(t).start()
	const openFiles = "echo $(ulimit -Sn) $(ulimit -Hn)"
	require.Equal(t, succeeds(t, n.taskctl("run", "--shell", openFiles)), n.runShell(openFiles))
	require.Equal(t, "100 200\n", n.runShell(openFiles, "--ulimit", "nofile=100:200"))
	require.Equal(t, "CapEff:\t0000000000001000\n", n.runShell("grep CapEff /proc/self/status", "--cap-drop", "ALL", "--cap-add", "NET_ADMIN"))

	n.runShell("! touch /file 2>&- && touch /run/file file", "--read-only", "--tmpfs", "/run")
	n.runShell("cp /bin/busybox /a/true; cp /bin/busybox /b/true; ! /a/true 2>&- && /b/true", "--tmpfs", "/a", "--tmpfs", "/b:exec", "--user", "www-data")
	const size = `sized() { echo $(($(stat -fc '%b * %S' $1) >> 20)); }; `
	require.Equal(t, "8\n700 33\n", n.runShell(size+"sized /a; stat -c '%a %u' /a", "--tmpfs", "/a:size=8m,mode=700,uid=33"))
	require.Equal(t, "256\n", n.runShell(size+"sized /dev/shm", "--shm-size", "256m"))

	n.runShell("test -c /dev/mine && head -c1 /dev/mine >/dev/null", "--device", "/dev/zero:/dev/mine:r")
	const mounts = "mkdir /m; mount -t tmpfs none /m 2>&-"
	n.runShell(mounts, "--privileged")
	n.runShell(mounts + "; test $? != 0")

	n.runShell("trap 'echo quit; exit' USR1; echo ready; sleep 3600 & wait", "-d", "--id", "nginx", "--stop-signal", "SIGUSR1", "--grace", "1h")
	n.awaitTaskOutput("nginx", "ready")
	succeeds(t, n.taskctl("kill", "--wait", "nginx"))
	n.awaitTaskOutput("nginx", "quit")

	require.Equal(t, "alive\n", n.runShell("sleep 0.3; dd if=/dev/zero of=/dev/null bs=200M count=1 2>&-; sleep 0.3; echo alive", "--mem", "32Mi", "--oom-policy", "continue"))
	n.awaitClean()
}

func TestAnInitReapsOrphansAndDeliversASignalOnce(t *testing.T) {
	n := newNode(t).start()
	// The orphan's PID is gone only once something has reaped it.
	n.runShell(`(sleep 0.1 & echo $! >orphan); exec sh -c 'while [ -e /proc/$(cat orphan) ]; do sleep 0.05; done; test $$ != 1'`, "--init", "--read-only", "--user", "www-data")
	require.Contains(t, fails(t, n.taskctl("run", "--image", n.busybox, "--init", "absent")), `cannot run "absent"`)

	// As PID 1, sleep would not get the signal, and would sit the hour out.
	n.runShell("echo ready; exec sleep 3600", "-d", "--id", "plain", "--init", "--grace", "1h")
	n.awaitTaskOutput("plain", "ready")
	succeeds(t, n.taskctl("kill", "--wait", "plain"))

	g := n.newGate()
	n.runShell("trap 'echo hup' HUP; trap 'echo term' TERM; echo ready; "+awaitGate, "-d", "--id", "counts", "--init", "--grace", "1h", "-v", string(g)+":/gate")
	n.awaitTaskOutput("counts", "ready")
	succeeds(t, n.taskctl("exec", "counts", "kill", "-HUP", "1"))
	n.awaitTaskOutput("counts", "hup")
	n.restart()
	succeeds(t, n.taskctl("kill", "counts"))
	n.awaitTaskOutput("counts", "term")
	g.open(t)
	require.Equal(t, "ready\nhup\nterm\n", read(t, n.view("wait", "counts").Sandbox+"/stdout"))
	n.awaitClean()
}

func TestAPortCanBePublishedOnOneAddress(t *testing.T) {
	n := newNode(t).start()
	serve := func(id, mapping string) {
		n.runShell("exec httpd -f -h /var/www", "-d", "--id", id, "--network", "cni", "-p", mapping, "--grace", "0")
	}
	serve("private", "127.0.0.1:18081:80")
	awaitPage(t, "127.0.0.1:18081")
	_, err := net.Dial("tcp", "10.88.0.1:18081")
	require.ErrorContains(t, err, "connection refused")
	serve("public", "10.88.0.1:18081:80")
	awaitPage(t, "10.88.0.1:18081")
	require.Contains(t, fails(t, n.taskctl("run", "--image", n.busybox, "--network", "cni", "-p", "18081:80", "true")), "is published by")
	succeeds(t, n.taskctl("kill", "--wait", "private", "public"))
	n.awaitClean()
}
