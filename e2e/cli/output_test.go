//go:build linux

package cli

import (
	"bufio"
	"os"
	"os/exec"
	ossignal "os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
	"tasklet/runtime/logs"
)

func fullDisk(t *testing.T) *os.File {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = full.Close() })
	return full
}

// into runs taskctl with a file as its standard output.
func (n node) into(stdout *os.File, args ...string) result {
	var stderr strings.Builder
	command := n.command(args...)
	command.Stdout, command.Stderr = stdout, &stderr
	_ = command.Run()
	return result{stderr: stderr.String(), code: command.ProcessState.ExitCode()}
}

func TestRunFailsIfOutputCannotBeWritten(t *testing.T) {
	n := newNode(t)
	group := n.write("group.yaml", "tasks: [{id: quiet, command: "+forever+"}, {id: loud, command: 'echo a; "+forever+"'}]")
	for _, args := range [][]string{
		{"--", "seq", "1000"},
		{"--id", "plain", "--shell", "echo a; " + forever},
		{"--id", "input", "-i", "--shell", "echo a; " + forever},
		{"--id", "terminal", "-t", "--shell", "echo a; " + forever},
		{"-f", group},
	} {
		got := n.into(fullDisk(t), append([]string{"run"}, args...)...)
		require.Equal(t, 1, got.code, args)
		require.Contains(t, got.stderr, "no space left on device", args)
		require.Empty(t, n.ok("ps", "-q"), args)
	}
	run := n.command("run", "--shell", "echo a >&2")
	run.Stderr = fullDisk(t)
	require.EqualError(t, run.Run(), "exit status 1")
	require.Zero(t, n.into(fullDisk(t), "run", "true").code, "there was nothing to write")
}

func TestAClosedPipeEndsRun(t *testing.T) {
	n := newNode(t)
	const chatter = "while :; do echo y; sleep 0.02; done"
	group := n.write("group.yaml", "tasks: [{command: "+forever+"}, {command: '"+chatter+"'}]")
	for _, args := range [][]string{{"--shell", chatter}, {"-i", "--shell", chatter}, {"-f", group}} {
		run := n.command(append([]string{"run"}, args...)...)
		pipe, err := run.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, run.Start())
		require.True(t, bufio.NewScanner(pipe).Scan())
		require.NoError(t, pipe.Close())
		require.EqualError(t, run.Wait(), "exit status 141", args)
		require.Empty(t, n.ok("ps", "-q"), args)
	}
}

func TestEveryCommandFailsIfItsOutputCannotBeWritten(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", "f")
	n.ok("run", "--framework", "f", "--id", "done", "true")
	n.start("a", "while :; do echo y; sleep 0.02; done")
	n.until("y", "logs", "a")
	reader, closedPipe, err := os.Pipe()
	require.NoError(t, err)
	defer closedPipe.Close()
	require.NoError(t, reader.Close())
	for _, line := range []string{
		"logs a", "logs -f a", "attach a", "exec a echo", "ps", "ps -q", "ps -o json", "inspect a -o yaml", "describe a", "stats", "node", "images",
		"framework ls", "events --framework f", "events --framework f --ack", "wait --framework f done", "run --dry-run true",
		"--help", "help run", "--version", "completion bash", "certs " + n.Dir + "/pki --client c",
	} {
		got := n.into(fullDisk(t), strings.Fields(line)...)
		assert.Equal(t, 1, got.code, line)
		assert.Contains(t, got.stderr, "no space left on device", line)
		assert.Equal(t, 141, n.into(closedPipe, strings.Fields(line)...).code, line)
	}
	require.Equal(t, "TASK_RUNNING", n.inspect("a")["state"], "a reader's failure does nothing to the task")
	require.Contains(t, n.ok("reconcile", "--framework", "f"), "TASK_STARTING", "an update that was not printed was acknowledged")

	got := n.into(closedPipe, "run", "-d", "--id", "unannounced", "sleep", "3600")
	require.Equal(t, 1, got.code)
	require.Contains(t, got.stderr, `started ["unannounced"]`)
}

func TestASignalEndsRunAndItsTask(t *testing.T) {
	// If these tests run under nohup, taskctl would inherit an ignored SIGHUP. A
	// signal that we handle has its default action in our children.
	ossignal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	n := newNode(t)
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGTERM, syscall.SIGQUIT} {
		gate := "saved-" + strconv.Itoa(int(signal))
		run := n.begin("run", "--id", "a", "--grace", "1h", "--shell",
			"trap 'echo saving; "+n.gate(gate)+"echo saved; exit' TERM; echo ready; while :; do sleep 1 & wait; done 2>&-")
		run.await("ready")
		require.NoError(t, run.Process.Signal(signal))
		run.await("saving")
		require.NoError(t, run.Process.Signal(signal), "a second one must not cut the grace period short")
		require.Equal(t, "TASK_KILLING", n.inspect("a")["state"])
		n.write(gate, "")
		got := run.end()
		require.Equal(t, "ready\nsaving\nsaved\n", got.stdout, signal)
		require.NotZero(t, got.code)
		require.Equal(t, "TASK_KILLED", n.inspect("a")["state"])
	}
}

func TestRunUnderNohupOutlivesAHangUp(t *testing.T) {
	n := newNode(t)
	run := exec.CommandContext(n.Ctx, "nohup", filepath.Join(n.Bin, "taskctl"), "run", "--id", "a", "--shell", n.gate("go"))
	run.Env = n.command().Env
	require.NoError(t, run.Start())
	n.until("TASK_RUNNING", "ps")
	require.NoError(t, run.Process.Signal(syscall.SIGHUP))
	require.Equal(t, "TASK_RUNNING", n.inspect("a")["state"])
	n.write("go", "")
	require.NoError(t, run.Wait())
}

func TestAReaderIsToldWhatRotationDropped(t *testing.T) {
	n := newNode(t)
	const flood, written = "head -c 1000000 /dev/zero; echo; echo last; ", len("ready\n") + 1000000 + len("\nlast\n")
	run := n.begin("run", "--id", "a", "--output-limit", "64Ki", "--shell", "echo ready; "+n.gate("go")+flood)
	run.await("ready")
	follow := n.begin("logs", "-f", "a")
	follow.await("ready")
	sandbox := n.inspect("a")["sandbox"].(string)
	n.KillDaemon() // so that both fall behind
	n.write("go", "")
	testbed.Eventually(t, "the flood is written", func() bool {
		text, _ := os.ReadFile(filepath.Join(sandbox, "stdout"))
		return strings.HasSuffix(string(text), "last\n")
	})
	n.Start()
	for _, got := range []result{run.end(), follow.end(), n.taskctl("logs", "a")} {
		require.Equal(t, 1, got.code)
		require.True(t, strings.HasSuffix(got.stdout, "\nlast\n"))
		require.Regexp(t, `^taskctl: a: `+strconv.Itoa(written-len(got.stdout))+` bytes of stdout are missing: rotation .*\n$`, got.stderr)
	}
	require.Equal(t, result{stdout: "last\n"}, n.taskctl("logs", "--tail", "1", "a"), "nothing that was asked for is missing")
}

func TestAReaderIsToldWhatWasDoneToTheLogFromOutside(t *testing.T) {
	n := newNode(t)
	for id, c := range map[string]struct {
		damage func(path string) error
		cause  string
	}{
		"truncated": {func(path string) error { return os.Truncate(path, 0) }, "truncated"},
		"removed":   {os.Remove, "removed or replaced"},
	} {
		run := n.begin("run", "--id", id, "--shell", "echo first; "+n.gate(id))
		run.await("first")
		require.NoError(t, c.damage(filepath.Join(logs.Folder(n.inspect(id)["sandbox"].(string)), "stdout")))
		n.write(id, "")
		got := run.end()
		assert.Equal(t, result{"first\n", got.stderr, 1}, got, id)
		assert.Regexp(t, `^taskctl: `+id+`: some of stdout may be missing: .*`+c.cause+`.*\n$`, got.stderr)
	}
	n.refuses("was removed", "logs", "removed")
}

func TestAReaderIsToldWhatTheKeeperDropped(t *testing.T) {
	n := newNode(t)
	running := n.begin("run", "--id", "a", "--output-limit", "64Ki", "--shell", "echo ready; "+n.gate("go")+"head -c 200000 /dev/zero")
	running.await("ready")
	// A file in the place of the older files' folder makes rotation fail.
	require.NoError(t, os.WriteFile(filepath.Join(logs.Folder(n.inspect("a")["sandbox"].(string)), "stdout.old"), nil, 0o600))
	n.write("go", "")
	run := running.end()
	n.Restart()
	for _, got := range []result{run, n.taskctl("logs", "a")} {
		require.Equal(t, 1, got.code)
		require.Contains(t, got.stderr, "some of stdout is missing: the node could not write it")
	}
}
