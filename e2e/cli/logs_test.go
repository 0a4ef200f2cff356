//go:build linux

package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// both runs taskctl with its two streams in one pipe.
func (n node) both(args ...string) string {
	n.t.Helper()
	output, err := n.command(args...).CombinedOutput()
	require.NoError(n.t, err, "%s", output)
	return string(output)
}

func TestLogsInterleavesAndShowsTimes(t *testing.T) {
	n := newNode(t)
	began := time.Now()
	require.Equal(t, "one\ntwo\nthree\nfour", n.both("run", "--id", "a", "--shell", "echo one; echo two >&2; echo three; printf four >&2"))
	ended := time.Now()
	var times []string
	for i, line := range strings.Split(n.both("logs", "-t", "a"), "\n") {
		stamp, text, _ := strings.Cut(line, " ")
		require.Equal(t, []string{"one", "two", "three", "four"}[i], text)
		written, err := time.Parse(time.RFC3339Nano, stamp)
		require.NoError(t, err)
		require.WithinRange(t, written, began, ended)
		times = append(times, stamp)
	}
	require.IsIncreasing(t, times)
	require.Equal(t, "three\nfour", n.both("logs", "--since", times[2], "a"))
}

func TestLogsReadsSeveralTasksInOrder(t *testing.T) {
	n := newNode(t)
	n.start("a", "echo 1; "+n.gate("third")+"echo 3 >&2", "--label", "app=shop")
	n.until("1", "logs", "a")
	n.start("bb", "echo 2; "+n.gate("fourth")+"printf 4", "--label", "app=shop")
	n.until("2", "logs", "bb")
	follow := n.begin("logs", "-f", "bb", "a")
	follow.await("a  | 1\n")
	follow.await("bb | 2\n")
	n.write("third", "")
	n.ok("wait", "a")
	n.write("fourth", "")
	got := follow.end()
	require.Equal(t, result{got.stdout, "a  | 3\n", 0}, got)
	require.True(t, strings.HasSuffix(got.stdout, "bb | 4\n"), got.stdout)

	const all = "a  | 1\nbb | 2\na  | 3\nbb | 4\n"
	require.Equal(t, all, n.both("logs", "bb", "a", "bb"))
	require.Equal(t, all, n.both("logs", "-l", "app=shop"))
	n.refuses(`no task has the labels`, "logs", "-l", "app=other")
	n.refuses(`has no task "c"`, "logs", "a", "c")
	n.refuses("usage", "logs")
}

func TestLogsReadsAGroup(t *testing.T) {
	n := newNode(t)
	n.fed("tasks: [{id: a, command: echo first}, {id: b, command: echo second}]").ok("run", "-f", "-")
	group := n.inspect("a")["group"].(string)
	for _, args := range [][]string{{"logs", group}, {"logs", "--group", group[:8]}} {
		require.ElementsMatch(t, []string{"a | first", "b | second", ""}, strings.Split(n.ok(args...), "\n"))
	}
	n.refuses("no group or pod", "logs", "--group", "nothing")
}

func TestLogsEndsAtAnInterruptThoughNobodyReadsIt(t *testing.T) {
	n := newNode(t)
	n.start("a", "seq 1000000; sleep 3600")
	// A script's background commands begin with SIGINT ignored.
	for _, preamble := range []string{"", "trap '' INT; "} {
		command := exec.CommandContext(n.Ctx, "sh", "-c", preamble+`exec "$0" logs -f a`, filepath.Join(n.Bin, "taskctl"))
		command.Env = append(os.Environ(), n.env...)
		output, err := command.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, command.Start())
		_, err = output.Read(make([]byte, 1))
		require.NoError(t, err)
		require.NoError(t, command.Process.Signal(os.Interrupt))
		require.Regexp(t, "interrupt|exit status 130", command.Wait())
	}
	require.Equal(t, "TASK_RUNNING", n.inspect("a")["state"])
}
