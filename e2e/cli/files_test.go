//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheExamplesRun(t *testing.T) {
	n := newNode(t).with("API_TOKEN=hunter2")
	example := func(name string) string { return filepath.Join("../../examples", name) }
	require.Equal(t, "hello, world\n", n.ok("run", "-f", example("hello.yaml")))
	require.Equal(t, "3 pear", strings.TrimSpace(n.ok("run", "-f", example("batch.yaml"))))
	require.Equal(t, "reader | 100 numbers\n", n.ok("run", "-f", example("group.yaml")))
	require.Equal(t, "heartbeat\n", n.ok("run", "-d", "-f", example("service.json")))
	n.until(`"healthy": true`, "inspect", "heartbeat", "-o", "json")
	n.ok("run", "--dry-run", "-f", example("container.yaml")) // e2e/containers runs it

	all, err := filepath.Glob(example("*.*"))
	require.NoError(t, err)
	require.Len(t, all, 6, "run the new example here")
}

func TestTheCommandLineWinsOverAFile(t *testing.T) {
	n := newNode(t).fed("\ufeffid: a\r\ncommand: echo $A $B\r\nenv: {A: 1, B: 2}\r\nmem: 32M\r\ncpus: 1\r\n")
	require.Equal(t, "1 3\n", n.ok("run", "-f", "-", "-e", "B=3", "--mem", "48", "--id", "b"))
	require.Equal(t, object{"cpus": 1.0, "mem": 48.0}, n.inspect("b")["resources"])
	require.Equal(t, "1\n", n.ok("run", "-f", "-", "--", "printenv", "A"))
	n.fed("tasks: [{command: x}]").refuses("--mem is for one task", "run", "-f", "-", "--mem", "1")
	n.refuses("absent.yaml: no such file", "run", "-f", n.Dir+"/absent.yaml")
	n.fed("command: x\nmme: 1").refuses(`standard input: line 2: unknown key "mme"; did you mean "mem"?`, "run", "-f", "-")
	require.NotContains(t, n.fed("command: x\n\"\\e[2J\": {}\nenv:\n  \"\\e[2J\": []").taskctl("run", "-f", "-").stderr, "\x1b")
}

func TestADryRunNeedsNoDaemonAndPrintsAFileThatRuns(t *testing.T) {
	n := idleNode(t).with("TOKEN=hunter2")
	data := n.write("input", "fetched\n")
	file := n.ok("run", "--dry-run", "--cpus", "250m", "--disk", "1G", "--uri", data, "--secret-env", "TOKEN", "--max-time", "1h", "--output-limit", "1Mi",
		"--health-tcp", "80", "--health-delay", "1h", "--health-interval", "2", "--health-timeout", "3s", "--health-grace", "4s", "--health-retries", "0",
		"--shell", "cat input; echo ${#TOKEN}")
	require.YAMLEq(t, `{version: 1, command: "cat input; echo ${#TOKEN}", secrets: {TOKEN: {from_env: TOKEN}}, cpus: 0.25, disk: 1024Mi,
  max_completion_time: 1h0m0s, uris: [{value: `+data+`}], output: {max_size: 1Mi},
  health_check: {tcp: {port: 80}, delay: 1h0m0s, interval: 2s, timeout: 3s, grace_period: 4s, consecutive_failures: 0}}`, file)
	n.refuses("below the request", "run", "--dry-run", "--mem", "2", "--mem-limit", "1", "true")
	n.refuses("--health-delay: it needs --health-cmd", "run", "--dry-run", "--health-delay", "1", "true")
	n.refuses("only one of", "run", "--dry-run", "--health-tcp", "1", "--health-cmd", "x", "true")
	n.Start()
	n.fed(file).ok("run", "--dry-run", "-f", "-")
	require.Empty(t, n.ok("ps", "-aq"))
	require.Equal(t, "fetched\n7\n", n.fed(file).ok("run", "-f", "-"))
}

func TestASecretIsShownNowhere(t *testing.T) {
	n := newNode(t).with("A=hunter2")
	n.write("token", "\ufeffhunter22\r\n")
	file := n.write("task.yaml", "id: s\ncommand: echo ${#A} ${#B} ${#C} ${#D}\nsecrets:\n  C: {from_file: token}\n  D: hunter222")
	run := []string{"run", "-f", file, "--secret-env", "A", "--secret-file", "B=" + n.Dir + "/token"}
	require.Equal(t, "7 8 8 9\n", n.ok(run...))
	n.with("RAW=\xff").refuses(`the value of "RAW" is not UTF-8`, "run", "--secret-env", "RAW", "true")
	require.ElementsMatch(t, []any{"A", "B", "C", "D"}, n.inspect("s")["secrets"])
	for _, args := range [][]string{
		append(run, "--dry-run"), append(run, "-d"), {"ps", "-a"}, {"inspect", "s"}, {"describe", "s"}, {"run", "--secret-env", "A=hunter2", "true"},
	} {
		for _, format := range []string{"wide", "json", "yaml"} {
			got := n.taskctl(append([]string{"-o", format}, args...)...)
			require.NotEmpty(t, got.stdout+got.stderr)
			require.NotContains(t, got.stdout+got.stderr, "hunter2", args)
		}
	}
}

func TestAGroupExitsAsTheMemberThatFailed(t *testing.T) {
	n := newNode(t)
	file := n.write("group.yaml", "tasks:\n- {id: a, command: 'printf partial; "+forever+"'}\n- {id: long, command: 'echo up; "+n.gate("go")+"echo oops >&2; exit 7'}")
	run := n.begin("run", "-f", file)
	run.await("long | up\n")
	n.until("partial", "logs", "a")
	n.Restart()
	group := n.inspect("a")["group"].(string)
	require.Regexp(t, `(?s)GROUP.*`+group[:12]+`.*`+group[:12], n.ok("ps"))
	require.Equal(t, "a\nlong\n", n.ok("ps", "-q", "--filter", "group="+group[:6]))
	n.write("go", "")
	got := run.end()
	require.Equal(t, result{"long | up\na    | partial\n", got.stderr, 7}, got)
	require.Regexp(t, `^long \| oops\ntaskctl: a is TASK_KILLED: .*"long".*\ntaskctl: long is TASK_FAILED`, got.stderr)
	require.Contains(t, n.ok("describe", "a"), "--filter group="+group)

	n = n.fed("tasks: [{id: b, command: " + forever + "}, {command: 'echo up; " + forever + "'}]")
	members := decode[[]object](n, "run", "-d", "-f", "-")
	require.Len(t, members, 2)
	require.Equal(t, members[0]["group"], members[1]["group"])
	n.fed("tasks: [{command: 'true'}, {command: 'true', cpus: 99}]").refuses("no room", "run", "-f", "-")

	run = n.begin("run", "-f", n.write("two.yaml", "tasks: [{id: c, command: "+forever+"}, {id: d, command: 'echo up; "+forever+"'}]"))
	run.await("up")
	require.NoError(t, run.Process.Signal(os.Interrupt))
	require.NotZero(t, run.end().code)
	require.Equal(t, "TASK_KILLED", n.inspect("c")["state"])
}
