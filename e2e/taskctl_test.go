//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func (n node) taskctlCommand(args ...string) *exec.Cmd {
	command := exec.CommandContext(n.Ctx, filepath.Join(n.Bin, "taskctl"), args...)
	command.Env = append(os.Environ(), "TASKLET_ENDPOINT=unix://"+n.Socket)
	return command
}

type result struct {
	stdout, stderr string
	code           int
}

func (n node) taskctl(args ...string) result {
	var stdout, stderr strings.Builder
	command := n.taskctlCommand(args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	_ = command.Run()
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func (n node) ok(args ...string) string {
	n.t.Helper()
	got := n.taskctl(args...)
	require.Zero(n.t, got.code, got.stderr)
	return got.stdout
}

// object is JSON as a script sees it.
type object = map[string]any

func decode[T object | []object](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// stream starts taskctl, and returns a reader of its lines.
func (n node) stream(args ...string) (*exec.Cmd, func() string) {
	command := n.taskctlCommand(args...)
	pipe, err := command.StdoutPipe()
	require.NoError(n.t, err)
	require.NoError(n.t, command.Start())
	lines := bufio.NewScanner(pipe)
	return command, func() string {
		require.True(n.t, lines.Scan())
		return lines.Text()
	}
}

func TestRunPassesOnOutputAndCode(t *testing.T) {
	n := newNode(t)
	require.Equal(t, result{"out -d\n", "err\n", 42}, n.taskctl("run", "-e", "A=out", "--", "sh", "-c", "echo $A $0; echo err >&2; exit 42", "-d"))
	require.Equal(t, 139, n.taskctl("run", "--shell", "ulimit -c 0; kill -SEGV $$").code)
	for text, args := range map[string][]string{
		`"nope" was not found`: {"run", "-d", "--", "nope"},
		"no room":              {"run", "-d", "--cpus", "9999", "--", "true"},
		"NaN":                  {"run", "--cpus", "NaN", "--", "true"},
		"negative":             {"run", "--mem", "-1", "--", "true"},
		"not a size":           {"run", "--mem", "lots", "--", "true"},
		"ID is empty":          {"run", "--id", "", "--", "true"},
		"not UTF-8":            {"run", "echo", "\xff"},
		"usage: taskctl run":   {"run"},
		`no task "absent"`:     {"inspect", "absent"},
		"PARTITION_AWARE":      {"framework", "add", "f", "--capability", "psychic"},
		"no daemon answers":    {"--endpoint", n.Dir + "/absent.sock", "ps"},
	} {
		got := n.taskctl(args...)
		require.Equal(t, result{"", got.stderr, 1}, got, text)
		require.Contains(t, got.stderr, text)
	}
}

func TestCtrlCKillsTheTaskEvenAfterARestart(t *testing.T) {
	n := newNode(t)
	command, line := n.stream("run", "--id", "a", "--grace", "1h", "--shell", "trap 'echo term' TERM; echo ready; while :; do sleep 1 & wait; done")
	require.Equal(t, "ready", line())
	n.Restart()
	require.NoError(t, command.Process.Signal(os.Interrupt))
	require.Equal(t, "term", line())
	require.NoError(t, command.Process.Signal(os.Interrupt))
	require.Error(t, command.Wait())
	require.Equal(t, 137, command.ProcessState.ExitCode())
	require.Equal(t, killed, n.list(true)["a"].GetStatus().GetState())
}

func TestJSONOutput(t *testing.T) {
	n := newNode(t, "--resources", "cpus:4;mem:1Gi")
	require.JSONEq(t, "[]", n.ok("ps", "-o", "json"))
	n.ok("framework", "add", "f", "--capability", "PARTITION_AWARE")
	require.JSONEq(t, "[]", n.ok("reconcile", "--framework", "f", "-o", "json"))
	require.Equal(t, "live\n", n.ok("run", "-d", "--id", "live", "--cpus", "0.5", "--mem", "64M", "--", "sleep", "3600"))
	n.ok("run", "--framework", "f", "--id", "done", "--", "echo", "hi")
	n.ok("wait", "--framework", "f", "done")
	require.Equal(t, "hi\n", n.ok("logs", "-f", "--framework", "f", "done"))

	live := decode[[]object](t, n.ok("ps", "-o", "json"))
	require.Len(t, live, 1)
	task := n.list(false)["live"]
	require.Subset(t, live[0], object{"id": "live", "framework": "default", "state": "TASK_RUNNING",
		"pid": float64(task.GetPid()), "cgroup": task.GetWorkload(), "sandbox": task.GetSandbox()})
	require.NotContains(t, live[0], "exitCode")
	require.NotContains(t, live[0], "reason")
	require.Len(t, decode[[]object](t, n.ok("ps", "-a", "-o", "json")), 2)
	require.Subset(t, decode[object](t, n.ok("inspect", "--framework", "f", "done", "-o", "json")), object{"state": "TASK_FINISHED", "exitCode": 0.0})

	info := decode[object](t, n.ok("node", "-o", "json"))
	require.Subset(t, info["total"], object{"cpus": 4.0, "mem": 1024.0})
	require.Subset(t, info["used"], object{"cpus": 0.5, "mem": 64.0})
	require.Subset(t, info["free"], object{"cpus": 3.5, "mem": 960.0})
	require.Equal(t, n.Driver != "none", info["limitsEnforced"])

	peek, line := n.stream("events", "--framework", "f", "--no-ack", "-o", "json")
	first := decode[object](t, line())
	events, line := n.stream("events", "--framework", "f", "--ack", "-o", "json")
	require.Equal(t, first, decode[object](t, line()))
	require.Len(t, first["uuid"], 36)
	for _, state := range []string{"TASK_RUNNING", "TASK_FINISHED"} {
		require.Subset(t, decode[object](t, line()), object{"id": "done", "state": state})
	}
	for _, command := range []*exec.Cmd{peek, events} {
		require.NoError(t, command.Process.Signal(os.Interrupt))
		require.NoError(t, command.Wait())
	}

	require.Subset(t, decode[[]object](t, n.ok("reconcile", "--framework", "f", "x", "-o", "json"))[0], object{"id": "x", "state": "TASK_GONE"})
	n.ok("framework", "update", "f", "--capability", "task-killing-state")
	require.Equal(t, []any{"TASK_KILLING_STATE"}, decode[[]object](t, n.ok("framework", "ls", "-o", "json"))[1]["capabilities"])
	n.ok("framework", "teardown", "f")
	n.ok("kill", "live")
	require.Subset(t, decode[object](t, n.ok("wait", "live", "-o", "json")), object{"state": "TASK_KILLED", "signal": "SIGTERM"})
}

func TestTablesKeepUsersTextAsText(t *testing.T) {
	n := newNode(t)
	n.ok("run", "--id", "a\u202eb", "--name", "\x1b[2J", "--", "true", "\x1b]0;x\a\n\tz")
	for _, table := range []string{n.ok("ps", "-a"), n.ok("inspect", "a\u202eb")} {
		require.NotRegexp(t, "[\x1b\a\t\u202e]", table)
		require.Contains(t, table, `\x1b]0;x\a\n\tz`)
	}
	require.Regexp(t, `(?m)^ID +FRAMEWORK +STATE +RESULT .*\n\S+ +default +TASK_FINISHED +exit 0 .*\n\z`, n.ok("ps", "-a"))
}
