//go:build linux

package cli

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

func TestDrainWaitsAcrossARestart(t *testing.T) {
	n := newNode(t)
	n.start("slow", "trap '"+n.gate("go")+"exit' TERM; echo ready; while :; do sleep 1 & wait; done", "--grace", "2h")
	n.until("ready", "logs", "slow")
	before := decode[object](n, "node")
	require.NotContains(t, before, "drain")
	n.refuses("all frameworks", "drain", "--framework", "f")

	drain := n.begin("drain", "--max-grace", "1h", "--mark-gone", "--wait")
	n.until("draining, 1 task left, marked gone", "node")
	n.Restart()
	require.Subset(t, decode[object](n, "node")["drain"], object{"state": "DRAINING", "remainingTasks": 1.0, "maxGraceSeconds": 3600.0, "markGone": true})
	n.refuses("reactivate", "run", "true")
	require.Contains(t, n.ok("describe", "slow"), "`taskctl kill --grace 0 slow` ends it now")
	require.Empty(t, drain.stdout.String())
	n.write("go", "")
	got := drain.end()
	require.Equal(t, result{"the node is drained, marked gone\n", got.stderr, 0}, got)
	require.Regexp(t, "slow was killed after .*: the node was drained", n.ok("describe", "slow"))

	require.Equal(t, "the node is active\n", n.ok("reactivate"))
	require.NotEqual(t, before["id"], decode[object](n, "node")["id"])
	n.ok("run", "true")
}

func TestUpdateAndSignal(t *testing.T) {
	n := newNode(t)
	n.start("a", "trap 'echo hup' HUP; echo ready; while :; do sleep 1 & wait; done", "--cpus", "1", "--mem", "32")
	n.until("ready", "logs", "a")
	require.Subset(t, decode[object](n, "update", "a", "--mem", "64Mi", "--cpu-limit", "1500m"),
		object{"resources": object{"cpus": 1.0, "mem": 64.0}, "limits": object{"cpus": 1.5}})
	if n.Driver != "none" {
		require.Subset(t, decode[object](n, "stats", "a"), object{"memoryLimitBytes": float64(64 << 20), "cpuLimit": 1.5})
	}
	n.refuses("say what to change", "update", "a")
	n.refuses("no room", "update", "a", "--mem", "1Ti")

	n.ok("signal", "a", "hup")
	n.until("hup", "logs", "a")
	n.refuses("BOGUS", "signal", "a", "BOGUS")
	n.ok("signal", "--all", "a", "9")
	require.Subset(t, decode[object](n, "wait", "a"), object{"signal": "SIGKILL"})
	n.refuses("is not running; `taskctl describe` says why", "signal", "a", "hup")
}

func TestExec(t *testing.T) {
	n := newNode(t)
	n.start("a", forever, "-e", "A=1")
	require.Equal(t, result{"1 2 in\n", "err\n", 3},
		n.fed("in\n").taskctl("exec", "-i", "-e", "B=2", "a", "--", "sh", "-c", "echo $A $B $(cat); echo err >&2; exit 3"))
	require.Equal(t, "-i --\n", n.ok("exec", "a", "echo", "-i", "--"))
	require.Empty(t, n.fed("unread").ok("exec", "a", "cat"))
	large := strings.Repeat("0123456789abcde\n", 1<<18)
	require.True(t, large == n.fed(large).ok("exec", "a", "-i", "--", "cat"), "4 MiB came back changed")
	require.Equal(t, "24 80\r\n", n.ok("exec", "-t", "a", "stty", "size"))
	n.refuses("usage: taskctl exec", "exec", "a", "--")
	n.refuses("absent", "exec", "a", "absent")

	session := n.begin("exec", "a", "--shell", "echo began; "+n.gate("go")+"echo done; exit 6")
	session.await("began")
	n.StopDaemon()
	n.Start()
	n.write("go", "")
	require.Equal(t, result{"began\ndone\n", "", 6}, session.end())
}

func TestPipedInputOutlivesARestart(t *testing.T) {
	n := newNode(t)
	run := n.begin("run", "-i", "--shell", "read _; echo began; "+n.gate("go")+"wc -l")
	go func() {
		_, _ = io.WriteString(run.input, strings.Repeat("a line\n", 1_000_001))
		_ = run.input.Close()
	}()
	run.await("began")
	n.StopDaemon()
	n.Start()
	n.write("go", "")
	require.Equal(t, result{"began\n1000000\n", "", 0}, run.end())
}

func TestInputAndOutputOutliveTheDaemon(t *testing.T) {
	n := newNode(t)
	run := n.begin("run", "-i", "--id", "a", "--shell", "read a; echo $a; "+n.gate("go")+"echo meanwhile; touch "+n.Dir+"/said; cat; exit 5")
	run.say("one\n")
	run.await("one\n")
	n.KillDaemon()
	n.write("go", "")
	testbed.Eventually(t, "the task has spoken", func() bool { _, err := os.Stat(n.Dir + "/said"); return err == nil })
	n.Start()
	run.await("meanwhile\n")
	run.say("two\n")
	require.NoError(t, run.input.Close())
	require.Equal(t, result{"one\nmeanwhile\ntwo\n", "", 5}, run.end())
}

func TestAttachLeavesTheTaskAsItWas(t *testing.T) {
	n := newNode(t)
	n.start("a", "echo old; cat; exit 4", "-i")
	n.until("old", "logs", "a")
	first := n.begin("attach", "a")
	first.say("one\n")
	require.NoError(t, first.input.Close())
	first.await("one\n")
	require.NoError(t, first.Process.Signal(os.Interrupt))
	require.Equal(t, "one\n", first.end().stdout)
	require.Equal(t, result{"two\n", "", 4}, n.fed("two\n").taskctl("attach", "--close-stdin", "a"))
	n.refuses("`taskctl logs` has its output", "attach", "a")
	n.start("deaf", forever)
	n.refuses("takes no input", "attach", "-i", "deaf")
}

func TestLogsFromTheTailOrATime(t *testing.T) {
	n := newNode(t)
	n.start("a", "seq 5; seq 6 8 >&2; "+n.gate("one")+"while [ ! -e "+n.Dir+"/two ]; do echo tick >&2; sleep 0.05; done; seq 10 19")
	n.until("5", "logs", "a")
	testbed.Eventually(t, "stderr is written", func() bool { return n.taskctl("logs", "--tail", "2", "a") == result{"4\n5\n", "7\n8\n", 0} })
	require.Equal(t, result{}, n.taskctl("logs", "-n", "0", "a"))
	require.Equal(t, "1\n2\n3\n4\n5\n", n.ok("logs", "--since", "1h", "a"))
	testbed.Eventually(t, "the output is known to be old", func() bool { return n.ok("logs", "--since", "1ms", "a") == "" })
	n.refuses("--since", "logs", "--since", "noon", "a")
	n.refuses("--tail", "logs", "--tail", "some", "a")

	one, none := n.begin("logs", "-f", "--tail", "1", "a"), n.begin("logs", "-f", "--tail", "0", "a")
	one.await("5\n")
	n.write("one", "")
	testbed.Eventually(t, "both follow", func() bool {
		return strings.Contains(none.stderr.String(), "tick") && strings.Contains(one.stderr.String(), "tick")
	})
	n.KillDaemon()
	n.write("two", "")
	n.Start()
	const meanwhile = "10\n11\n12\n13\n14\n15\n16\n17\n18\n19\n"
	require.Equal(t, "5\n"+meanwhile, one.end().stdout)
	require.Equal(t, meanwhile, none.end().stdout)
}

func TestSessionsReachATaskThatHasBeenRestarted(t *testing.T) {
	n := newNode(t)
	n.start("a", `[ -e failed ] || { touch failed; exit 1; }; echo again; cat; echo end`, "-i", "--restart", "on-failure")
	n.until("again", "logs", "a")
	require.Equal(t, "in\n", n.ok("exec", "a", "echo", "in"))
	n.ok("cp", n.write("file", "text"), "a:.")
	require.Equal(t, result{"two\nend\n", "", 0}, n.fed("two\n").taskctl("attach", "--close-stdin", "a"))
}
