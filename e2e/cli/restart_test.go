//go:build linux

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

// counting is a shell fragment that prints which attempt this is, and has that in $n.
const counting = `echo >>runs; n=$(wc -l <runs); echo attempt $n; `

func TestARunWithAPolicyShowsEveryAttemptAndExitsAsTheLast(t *testing.T) {
	n := newNode(t)
	got := n.taskctl("run", "--id", "a", "--restart", "on-failure:2", "--shell", counting+"exit $((n + 10))")
	require.Equal(t, result{"attempt 1\nattempt 2\nattempt 3\n", "", 13}, got)
	require.Subset(t, n.inspect("a"), object{"restart": "on-failure:2", "restarts": 2.0, "state": "TASK_FAILED"})
	require.Regexp(t, `(?s)ATTEMPT.*\n1 .*status 11\n2 .*status 12\n`, n.ok("describe", "a"))

	require.Equal(t, "attempt 2\n", n.ok("logs", "--previous", "a"))

	n.taskctl("run", "--id", "b", "--restart", "on-failure:2", "--output-limit", "1Mi", "--shell", counting+"echo last $n; echo oops $n >&2; false")
	require.Equal(t, result{"last 2\n", "oops 2\n", 0}, n.taskctl("logs", "--previous", "--tail", "1", "-f", "b"))
	n.ok("run", "--id", "c", "true")
	n.refuses("no attempt before this one", "logs", "--previous", "c")
	n.refuses("only the first attempt would get the input", "run", "-i", "--restart", "always", "cat")

	require.Equal(t, "attempt 1\nattempt 2\n", n.ok("run", "--restart", "on-failure", "--shell", counting+"[ $n = 2 ]"))
	n.refuses("use no, on-failure, on-failure:N or always", "run", "--restart", "always:2", "true")
	n.refuses("TASK_FAILED", "run", "-d", "--restart", "always", "--", "/no/such/program")
}

func TestAServiceComesBackUntilItIsKilled(t *testing.T) {
	n := newNode(t)
	n.start("a", counting+forever, "--restart", "always", "--cpus", "1")
	n.until("attempt 1", "logs", "a")
	n.KillDaemon()
	n.Start()
	testbed.Kill(t, int(n.inspect("a")["pid"].(float64)))
	n.until("attempt 2", "logs", "a")
	require.Equal(t, "a\n", n.ok("restart", "a"))
	n.until("attempt 3", "logs", "a")
	require.Equal(t, "3\n", n.ok("exec", "--shell", "a", "wc -l <runs"))
	require.Regexp(t, `RESTARTS.*\na .*TASK_RUNNING.* 2 `, n.ok("ps"))

	reboot := func() {
		n.KillDaemon()
		n.Purge()
		n.Start()
	}
	reboot()
	n.until("attempt 4", "logs", "a")
	require.Equal(t, "attempt 3\n", n.ok("logs", "--previous", "a"))
	require.Regexp(t, `(?s)\n1 .*SIGKILL.*\n2 .*to be restarted.*\n3 .*rebooted`, n.ok("describe", "a"))
	n.ok("kill", "--wait", "a")
	n.until("TASK_KILLED", "ps", "-a")

	require.Equal(t, "a\n", n.ok("restart", "a"), "an ended task is launched anew")
	n.ok("kill", "a")
	reboot()
	require.Empty(t, n.ok("ps", "-q"))

	n.with("KEY=hunter2").ok("run", "--id", "b", "--secret-env", "KEY", "true")
	n.refuses("has not kept its secrets", "restart", "b")
}

func TestApplyStartsReplacesLeavesAndRollsBack(t *testing.T) {
	n := newNode(t).with("KEY=hunter2")
	stack := func(version, then string) node {
		return n.fed(fmt.Sprintf(`
id: db
command: %s
---
id: app
command: echo $VERSION $KEY; %s
restart: always
env: {VERSION: %s}
secrets: {KEY: {from_env: KEY}}
health_check: {command: 'test -e up-$VERSION', delay: 0, interval: 100ms, grace_period: 1h}
`, forever, then, version))
	}
	const good = "touch up-$VERSION; " + forever
	require.Equal(t, "db: would be started\napp: would be started\n", stack("1", good).ok("apply", "--dry-run", "-f", "-"))
	require.Empty(t, n.ok("ps", "-aq"))
	require.Equal(t, "db: started; it is running\napp: started; it is healthy\n", stack("1", good).ok("apply", "-f", "-"))
	require.Equal(t, "db: unchanged\napp: unchanged\n", stack("1", good).ok("apply", "-f", "-"))
	db := n.inspect("db")["pid"]

	require.Equal(t, "db: unchanged\napp: would be replaced\n  env.VERSION: \"1\" -> \"2\"\n", stack("2", good).ok("apply", "--dry-run", "-f", "-"))
	require.Equal(t, []object{{"id": "db", "action": "none"}, {"id": "app", "action": "replace", "differences": []any{object{"key": "env.VERSION", "old": "1", "new": "2"}}}},
		decode[[]object](stack("2", good), "apply", "-f", "-"))

	// Only the node has the old secret by now, and the rollback must bring that back too.
	n.env = append(n.env, "KEY=other")
	require.Equal(t, "db: unchanged\napp: would be replaced\n  hidden: the value of a secret, or the credentials in a URL\n",
		stack("2", good).ok("apply", "--dry-run", "-f", "-"))
	bad := stack("3", "exit 4").taskctl("apply", "-f", "-")
	require.Equal(t, 1, bad.code)
	require.Contains(t, bad.stderr, "app was rolled back, since the new spec failed: it exited with status 4. With the earlier spec it is healthy")
	n.until("1 hunter2\n2 hunter2\n3 other\n2 hunter2\n", "logs", "app")
	require.Equal(t, db, n.inspect("db")["pid"])

	n.ok("kill", "db")
	require.Equal(t, "db: started; it is running\n", n.fed("{id: db, command: "+forever+"}").ok("apply", "-f", "-"))
	n.fed("id: x\ncommand: x\n---\ncommand: y").refuses(`line 4: a task has no "id"`, "apply", "-f", "-")
	n.fed("id: x\ncommand: x\n---\nid: x\ncommand: y").refuses(`the ID "x" is given twice`, "apply", "-f", "-")
	n.fed("id: x\ncommand: x\n---\nid: y\ncommand: y\nrestart: maybe").refuses("line 6: restart", "apply", "-f", "-")
	require.Equal(t, "app\ndb\n", n.ok("ps", "-aq"), "a file with a fault must change nothing")
}

func TestTheNodeRollsBackWithoutTaskctlAndThroughACrash(t *testing.T) {
	n := newNode(t)
	n.fed("{id: a, command: 'echo old; "+forever+"'}").ok("apply", "-f", "-")
	apply := n.begin("apply", "-f", n.write("new.yaml", "id: a\ncommand: echo new; "+n.gate("fail")+"exit 1\nhealth_check: {command: 'false', delay: 1h}"))
	n.until("new", "logs", "a")
	require.NoError(t, apply.Process.Kill())
	apply.end()
	n.KillDaemon()
	n.write("fail", "")
	n.Start()
	n.until("new\nold\n", "logs", "a")
}

func TestApplyChangesAMemberWithinItsGroup(t *testing.T) {
	n := newNode(t)
	group := func(volume, word string) node {
		return n.fed("volumes: [" + volume + "]\ntasks:\n- {id: a, command: " + forever + "}\n" +
			"- {id: b, command: 'echo " + word + " >>v/log; " + forever + "', health_check: {command: grep " + word + " v/log, delay: 0, interval: 100ms, grace_period: 1h}}")
	}
	group("v", "one").ok("apply", "-f", "-")
	require.Regexp(t, "(?s)^a: unchanged\nb: replacing\n.*b: replaced; it is healthy\n$", group("v", "two").ok("apply", "-f", "-"))
	require.Equal(t, "one\ntwo\n", n.ok("exec", "a", "--", "cat", "v/log"))
	group("w", "two").refuses("a live group cannot change", "apply", "-f", "-")
}

func TestABatchWaitsInTheQueueAndWaitGivesItsFirstFailure(t *testing.T) {
	n := newNode(t)
	n.start("first", n.gate("go"), "--cpus", "8", "-l", "batch=1")
	n.start("second", "exit 3", "--cpus", "8", "--queue", "-l", "batch=1")
	n.fed("{id: third, command: exit 4, queue: true, labels: {batch: 1}}").ok("run", "-d", "-f", "-")
	require.Regexp(t, `WAITS FOR.*\nfirst .*\nsecond .*queue +cpus \(#1\).*\nthird .*queue +its turn \(#2\)`, n.ok("ps"))
	require.Contains(t, n.ok("describe", "second"), "it waits for cpus: it needs 8, and 0 of 8 is free")
	n.refuses("no wait would help", "run", "--queue", "--cpus", "9", "true")

	wait := n.begin("wait", "--exit-code", "-l", "batch=1")
	n.Restart()
	n.write("go", "")
	got := wait.end()
	require.Equal(t, 3, got.code, got.stderr)
	require.Regexp(t, "^first is TASK_FINISHED.*\nsecond is TASK_FAILED.*\nthird is TASK_FAILED.*\n$", got.stdout)
	require.Equal(t, 4, n.taskctl("wait", "--exit-code", "first", "third", "second").code)
	n.ok("wait", "--exit-code", "first")
	require.Len(t, decode[[]object](n, "wait", "second", "third"), 2)
	n.refuses("no task has the label", "wait", "-l", "batch=2")
}

func TestABatchIsCancelledWithoutStartingAnyJobAndRunsAgain(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", "other")
	n.start("bystander", forever, "--framework", "other", "-l", "batch=1")
	n.start("first", forever, "--cpus", "8", "-l", "batch=1")
	var ids []string
	for i := range 20 {
		ids = append(ids, fmt.Sprint("job", i))
		n.start(ids[i], forever, "--cpus", "8", "--queue", "-l", "batch=1")
	}
	require.Equal(t, 21, strings.Count(n.ok("kill", "--wait", "-l", "batch=1"), "TASK_KILLED"))
	for _, id := range ids {
		require.NotContains(t, n.inspect(id), "startedAt")
	}
	require.Equal(t, "bystander\n", n.ok("ps", "-q"))

	n.ok("restart", "--queue", "first", "job0", "job1")
	require.Regexp(t, `first .*TASK_RUNNING.*\njob0 .*\(#1\).*\njob1 .*\(#2\)`, n.until("TASK_RUNNING", "ps", "--framework", "default"))
}

func TestApplySaysWhyItWaitsForAHealthCheck(t *testing.T) {
	n := newNode(t)
	apply := n.begin("apply", "-f", n.write("web.yaml", "{id: web, command: "+forever+", health_check: {command: 'true'}}"))
	n.until("TASK_RUNNING", "ps")
	n.ok("kill", "web")
	require.Contains(t, apply.end().stderr, `the health check of "web" begins after 15s`)
}

func TestAnEndedTaskKeepsItsUsage(t *testing.T) {
	testbed.NeedCgroups(t)
	n := newNode(t)
	n.start("a", n.gate("go")+"dd if=/dev/zero of=/dev/null bs=32M count=4; touch done")
	sandbox := n.inspect("a")["sandbox"].(string)
	n.KillDaemon()
	n.write("go", "")
	testbed.Eventually(t, "it is done", func() bool { _, err := os.Stat(filepath.Join(sandbox, "done")); return err == nil })
	n.Start()
	usage := decode[object](n, "wait", "a")["usage"].(object)
	require.Positive(t, usage["cpuSeconds"])
	require.Greater(t, usage["memoryPeakBytes"], float64(32<<20))
}

func TestTheBatchExampleRuns(t *testing.T) {
	n := newNode(t, "--resources", "cpus:2")
	script := n.command()
	script.Path = "../../examples/queue/run.sh"
	output, err := script.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, 20, strings.Count(string(output), "TASK_FINISHED"), "%s", output)
	require.Equal(t, "7: 7\n", n.ok("logs", "factor-7"))
	require.True(t, slices.Contains(strings.Split(string(output), "\n"), "20: 2 2 5"), "%s", output)
}

func TestOutputStaysInOrderWhenANewSpecHasNoRotation(t *testing.T) {
	n := newNode(t)
	n.fed("{id: a, command: 'seq 10000; "+forever+"', output: 128Ki}").ok("apply", "-f", "-")
	n.until("10000\n", "logs", "a")
	n.fed("{id: a, command: echo new}").ok("apply", "-f", "-")
	n.ok("wait", "a")
	before := n.ok("logs", "--previous", "a")
	require.Equal(t, 10000, strings.Count(before, "\n"))
	require.Equal(t, before+"new\n", n.ok("logs", "a"))
}

// The guide to backups names these paths.
func TestAServiceAndItsDataComeBackFromABackupOfTheNode(t *testing.T) {
	testbed.NeedCgroups(t)
	n := newNode(t)
	n.ok("run", "-d", "--id", "a", "--restart", "always", "-v", "v:data", "--shell", "echo ran >>data/runs; cat data/runs; "+forever)
	n.until("ran", "logs", "a")
	n.KillDaemon()
	n.Purge()

	entries, err := os.ReadDir(n.DataDir)
	require.NoError(t, err)
	for _, entry := range entries {
		if !slices.Contains([]string{"volumes", "tasks", "frameworks", "reservations.json", "node.json"}, entry.Name()) {
			require.NoError(t, os.RemoveAll(filepath.Join(n.DataDir, entry.Name())))
		}
	}
	n.Start()
	n.until("ran\nran\n", "logs", "a")
}
