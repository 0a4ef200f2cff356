//go:build linux

package containers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/e2e/testbed"
)

// On cgroup v1 the count of OOM kills is in the scope, which systemd removes as soon as it is empty.
func TestASlowKeeperTellsAnOOMFromAKill(t *testing.T) {
	needSystemd(t)
	const overeat = "dd if=/dev/zero of=/dev/null bs=200M count=1"
	n := newNode(t).start()
	p, g := n.runPod(onHost), n.newGate()
	hungry, parent := p.run(awaitGate+"exec "+overeat, g.mount, limitMemory), p.run(awaitGate+overeat+"; exit $?", g.mount, limitMemory)
	killed := p.run("dd of=/sparse bs=1M seek=64 count=0; dd if=/sparse of=/dev/null bs=64k; echo full; exec sleep 3600", limitMemory)
	killed.awaitLog("full") // its page cache has taken it to its limit too
	keeper, victim := n.KeeperPID(t), killed.pid()
	var scopes []string
	for _, c := range []container{hungry, parent, killed} {
		scopes = append(scopes, n.Workloads.Find(c.cgroup("memory")).Memory)
		require.DirExists(t, scopes[len(scopes)-1])
	}
	testbed.Eventually(t, "the keeper has set its alarms", func() bool { return n.Workloads.Unified || hasAlarms(keeper, 2*len(scopes)) })

	n.KillDaemon() // or it would wake the keeper
	require.NoError(t, unix.Kill(keeper, unix.SIGSTOP))
	g.open(t)
	testbed.Kill(t, victim)
	testbed.Eventually(t, "the scopes are gone", func() bool { return len(glob(scopes...)) == 0 })
	require.NoError(t, unix.Kill(keeper, unix.SIGCONT))
	n.restart()

	for _, c := range []container{hungry, parent} {
		end := c.awaitExit()
		require.Equal(t, "OOMKilled", end.GetReason())
		require.Contains(t, end.GetMessage(), "its limit of 32MiB")
	}
	require.Equal(t, "Error", killed.awaitExit().GetReason())
}

// hasAlarms is false while one is being set. Go's own poller has an eventfd too.
func hasAlarms(pid, count int) bool {
	open := func() string { return strings.Join(testbed.OpenFiles(pid), "\n") }
	return strings.Count(open(), "[eventfd]") > count && !strings.Contains(open(), "/memory.")
}
