//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func execOf(task *pb.Task, script string) *pb.ExecStart {
	return &pb.ExecStart{Task: client.Ref(task), Command: &pb.Command{Shell: script}}
}

func TestAnExecHasTheTasksUserFolderAndEnvironment(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", forever, runAs("nobody"), asking("mem:64"))
	n.Restart()
	var stdout, stderr bytes.Buffer
	const inputBytes = 3 << 20
	code, err := n.Exec(n.Ctx, execOf(task, `id -un; pwd; echo $MESOS_EXECUTOR_ID$DAEMON_SECRET; ls /proc/self/fd | xargs; cat >/dev/stderr; sleep 3600 & exit 7`),
		client.Streams{Stdin: bytes.NewReader(make([]byte, inputBytes)), Stdout: &stdout, Stderr: &stderr})
	require.NoError(t, err)
	require.EqualValues(t, 7, code)
	require.Equal(t, "nobody\n"+task.GetSandbox()+"\na\n0 1 2 3\n", stdout.String())
	require.Equal(t, inputBytes, stderr.Len())
	pids, err := n.group(task).Procs()
	require.NoError(t, err)
	require.Len(t, pids, 2, "what it leaves is the task's")

	stdout.Reset()
	start := execOf(task, "stty size; test -O $(tty) && echo $TERM >/dev/tty; kill -TERM $$")
	start.Terminal = &pb.TerminalSize{Width: 100, Height: 30}
	code, err = n.Exec(n.Ctx, start, client.Streams{Stdout: &stdout})
	require.NoError(t, err)
	require.EqualValues(t, 128+15, code)
	require.Equal(t, "30 100\r\nxterm\r\n", stdout.String())

	start.Command = &pb.Command{Argv: []string{"absent"}}
	_, err = n.Exec(n.Ctx, start, client.Streams{Stdout: &stdout})
	requireCode(t, err, codes.InvalidArgument, "not found in the task's PATH")
	n.kill(task, nil)
	n.awaitClean()
}

func TestAnExecEndsWithItsClientOrItsTask(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	for _, end := range []func(leave func()){
		func(leave func()) { leave() },
		func(func()) { require.Equal(t, running, n.state(task)); n.kill(task, graceOf(0)) },
	} {
		ctx, leave := context.WithCancel(n.Ctx)
		output, pipe := io.Pipe()
		over := make(chan struct{})
		go func() {
			defer close(over)
			code, err := n.Exec(ctx, execOf(task, "(setsid sleep 3600 & echo $!); "+forever), client.Streams{Stdout: pipe})
			assert.True(t, err != nil || code == 128+9)
			pipe.CloseWithError(err)
		}()
		var detached int
		_, err := fmt.Fscanln(bufio.NewReader(output), &detached)
		require.NoError(t, err)
		require.True(t, testbed.Alive(detached))
		end(leave)
		n.until("all of the exec is dead", func() bool { return !testbed.Alive(detached) })
		<-over
		leave()
	}
	n.awaitClean()
}

// attach returns the task's input, and a call that waits for the session's end and gives its output.
func (n node) attach(task *pb.Task, resize <-chan *pb.TerminalSize) (io.WriteCloser, func() string) {
	input, keyboard := io.Pipe()
	var output bytes.Buffer
	result := make(chan error, 1)
	go func() {
		result <- n.Attach(n.Ctx, client.Ref(task), true, client.Streams{Stdin: input, Stdout: &output, Stderr: &output, Resize: resize})
	}()
	return keyboard, func() string {
		require.NoError(n.t, <-result)
		return output.String()
	}
}

// say repeats a line until the task has acted on it, since a terminal's size may come after it.
func (n node) say(keyboard io.Writer, line string, heard func() bool) {
	n.until("the task hears "+line, func() bool {
		if heard() {
			return true
		}
		_, _ = fmt.Fprintln(keyboard, line)
		return false
	})
}

func TestAnAttachedTaskKeepsItsInputThroughCrashes(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", `echo early; cat; echo closed`, withStdin)
	keyboard, output := n.attach(task, nil)
	for _, word := range []string{"first", "daemon", "keeper"} {
		switch word {
		case "daemon":
			n.Restart()
		case "keeper":
			testbed.Kill(t, n.KeeperPID(t))
		}
		_, err := fmt.Fprintln(keyboard, word)
		require.NoError(t, err)
		n.until("the task hears "+word, func() bool { return strings.Contains(printed(task), word) })
	}
	require.NoError(t, keyboard.Close())
	require.Equal(t, "early\nfirst\ndaemon\nkeeper\nclosed\n", output())

	deaf := n.launch("deaf", forever)
	requireCode(t, n.Attach(n.Ctx, client.Ref(deaf), false, client.Streams{Stdin: strings.NewReader("")}), codes.FailedPrecondition, "takes no input")
}

func TestATasksTerminalOutlivesTheDaemon(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", `trap 'exit 9' INT; echo ready >/dev/tty; while read _; do stty size; done`,
		func(r *pb.LaunchTaskRequest) { r.Spec.Stdin, r.Spec.Terminal = true, true })
	n.awaitOutput(task, "ready\r\n")
	n.Restart()
	sizes := make(chan *pb.TerminalSize, 1)
	sizes <- &pb.TerminalSize{Width: 120, Height: 40}
	keyboard, output := n.attach(task, sizes)
	n.say(keyboard, "size", func() bool { return strings.Contains(printed(task), "40 120") })
	_, err := keyboard.Write([]byte("\x03"))
	require.NoError(t, err)
	require.Contains(t, output(), "ready\r\n")
	require.EqualValues(t, 9, n.wait(task).GetExitCode())
}
