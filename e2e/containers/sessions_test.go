//go:build linux

package containers

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

func withStdin(config *cri.ContainerConfig)    { config.Stdin = true }
func withTerminal(config *cri.ContainerConfig) { config.Stdin, config.Tty = true, true }

// session is a client at work, on pipes or on a terminal.
type session struct {
	t        testing.TB
	command  *exec.Cmd
	input    io.WriteCloser
	terminal *os.File

	transcript.Buffer
}

func begin(t testing.TB, command *exec.Cmd, terminal bool) *session {
	t.Helper()
	s := &session{t: t, command: command}
	var err error
	if terminal {
		s.terminal, err = pty.StartWithSize(command, &pty.Winsize{Rows: 24, Cols: 80})
		s.input = s.terminal
		go func() { _, _ = io.Copy(s, s.terminal) }()
	} else {
		command.Stdout, command.Stderr = s, s
		s.input, _ = command.StdinPipe()
		err = command.Start()
	}
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = command.Process.Kill(), command.Wait(), s.input.Close() })
	return s
}

func (c container) attach(terminal bool) *session {
	if terminal {
		return begin(c.t, c.crictl("attach", "-i", "-t", c.id), true)
	}
	return begin(c.t, c.crictl("attach", "-i", c.id), false)
}

func (s *session) send(text string) {
	s.t.Helper()
	_, err := io.WriteString(s.input, text)
	require.NoError(s.t, err)
}

func (s *session) await(text string) {
	s.t.Helper()
	defer func() { require.Contains(s.t, s.String(), text) }()
	testbed.Eventually(s.t, "the client shows "+text, func() bool { return strings.Contains(s.String(), text) })
}

const reportSize = "while :; do stty size; sleep 0.1; done"

func (s *session) checkResize() {
	s.t.Helper()
	s.await("24 80\r\n")
	require.NoError(s.t, pty.Setsize(s.terminal, &pty.Winsize{Rows: 50, Cols: 132}))
	s.await("50 132\r\n")
}

func TestTerminalsFollowTheClient(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run(reportSize, withTerminal)
	c.attach(true).checkResize()
	begin(t, n.crictl("exec", "-i", "-t", c.id, "sh", "-c", reportSize), true).checkResize()

	shell := begin(t, n.crictl("exec", "-i", "-t", c.id, "sh"), true)
	shell.await("# ")
	shell.send("echo $TERM-$((6*7)); exit 3\r")
	shell.await("xterm-42\r\n")
	shell.await("exit code 3")
}

func TestInputEndsOnlyWithStdinOnce(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod(onHost)
	open, once := p.run("cat; echo end", withStdin), p.run("cat; echo end", withStdin, func(c *cri.ContainerConfig) { c.StdinOnce = true })
	n.restart()
	for _, c := range []container{open, once, open} {
		client := c.attach(false)
		client.send("no line end")
		client.await("no line end")
		require.NoError(t, client.input.Close())
		require.NoError(t, client.command.Wait())
		require.Equal(t, c == once, strings.HasSuffix(client.String(), "end"+"end\n"), client.String())
	}
	require.Zero(t, once.awaitExit().GetExitCode())
	require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, open.status().GetState())
}

func TestAnAttachedClientThatIsCutOffIsTold(t *testing.T) {
	n := newNode(t).start()
	g := n.newGate()
	// The flood is more than all the buffers on the way hold.
	c := n.runPod(onHost).run("until [ -e /gate/open ]; do echo waiting; sleep 0.02; done; head -c 32000000 /dev/zero", g.mount)
	var complaint strings.Builder
	client := n.crictl("attach", c.id)
	client.Stderr = &complaint
	output, err := client.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, client.Start())
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)
	g.open(t)
	c.awaitExit()
	count, err := io.Copy(io.Discard, output)
	require.NoError(t, err)
	require.Less(t, count, int64(32_000_000))
	require.Error(t, client.Wait())
	require.Contains(t, complaint.String(), "the output was cut off")
}

func TestAClientThatAttachesAgainToAContainerIsTold(t *testing.T) {
	n := newNode(t).start()
	g := n.newGate()
	c := n.runPod(onHost).run("until [ -e /gate/open ]; do echo waiting; sleep 0.02; done", g.mount)
	client := begin(t, n.taskctl("attach", c.id), false)
	client.await("waiting")
	n.restart()
	client.await("some output may be missing: the daemon was away")
	g.open(t)
	require.EqualError(t, client.command.Wait(), "exit status 1")
}

func TestClientsThatLeaveASilentContainerLeaveNothing(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999", withStdin)
	descriptors := func() (count int) {
		for _, pid := range []int{n.KeeperPID(t), n.DaemonPID()} {
			count += len(glob(fmt.Sprintf("/proc/%d/fd/*", pid)))
		}
		return count
	}
	before := descriptors()
	for range 20 {
		succeeds(t, n.crictl("attach", "-i", c.id))
	}
	testbed.Eventually(t, "their descriptors are closed", func() bool { return descriptors() < before+15 })
}

func TestExecSyncLeavesNoProcess(t *testing.T) {
	const count = "ps | grep -c 'sleep 100[0-9]$' || :"
	n := newNode(t).start()
	c := n.runPod(onHost).run("sleep 9999 & exec sleep 9998")
	_, err := n.ExecSync(n.Ctx, &cri.ExecSyncRequest{ContainerId: c.id, Cmd: []string{"sh", "-c", family}, Timeout: 2})
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))
	require.Equal(t, "0\n", c.sh(count))

	// If the daemon dies first, the command is killed all the same.
	c.sh("rm -f /tmp/began")
	go func() {
		_, _ = n.ExecSync(n.Ctx, &cri.ExecSyncRequest{ContainerId: c.id, Cmd: []string{"sh", "-c", family}, Timeout: 1000}, grpc.WaitForReady(false))
	}()
	c.sh("until [ -e /tmp/began ]; do sleep 0.02; done")
	require.NotEqual(t, "0\n", c.sh(count))
	n.restart()
	c.awaitFamily("0")
	require.Equal(t, "2\n", c.sh("ps | grep -c 'sleep 999[89]$'"), "the container's own processes are spared")
}

func TestExecSyncResults(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999", func(c *cri.ContainerConfig) {
		c.WorkingDir, c.Envs = "/var/www", []*cri.KeyValue{{Key: "WORD", Value: []byte("two words")}}
		c.Linux.SecurityContext.RunAsUsername = "www-data"
	})
	run := func(argv ...string) (*cri.ExecSyncResponse, error) {
		return n.ExecSync(n.Ctx, &cri.ExecSyncRequest{ContainerId: c.id[:12], Cmd: argv}, grpc.MaxCallRecvMsgSize(16<<20))
	}
	answer, err := run("sh", "-c", `echo "$WORD $PWD $HOME $(id -u)"; echo oops >&2; exit 255`)
	require.NoError(t, err)
	require.Equal(t, "two words /var/www /var/www 33\n", string(answer.GetStdout()))
	require.Equal(t, "oops\n", string(answer.GetStderr()))
	require.EqualValues(t, 255, answer.GetExitCode())

	_, err = run("no-such-program")
	require.ErrorContains(t, err, "no-such-program")
	answer, err = run("sh", "-c", "head -c 20000000 /dev/zero; head -c 20000000 /dev/zero >&2")
	require.NoError(t, err, "the answer must fit the kubelet's limit")
	require.Len(t, answer.GetStdout(), 8<<20-1024)
	require.Regexp(t, `the last 11612416 bytes of stdout were dropped.*\n\n.*the last 11612416 bytes of stderr were dropped`, string(answer.GetStderr()[8<<20-1024:]))
}

func TestLogsAsCrictlReadsThem(t *testing.T) {
	n := newNode(t).start()
	g := n.newGate()
	long := strings.Repeat("x", 100_000)
	c := n.runPod(onHost).run(`echo first >/dev/stdout; head -c 100000 /dev/zero | tr '\0' x; echo; echo; printf 'waiting...'; `+awaitGate+"echo second", g.mount,
		func(c *cri.ContainerConfig) { c.Linux.SecurityContext.RunAsUser = &cri.Int64Value{Value: 1234} })
	c.awaitLog("waiting...")
	require.True(t, "first\n"+long+"\n\nwaiting..." == succeeds(t, n.crictl("logs", c.id)))

	path := c.status().GetLogPath()
	require.NoError(t, os.Rename(path, path+".1"))
	_, err := n.ReopenContainerLog(n.Ctx, &cri.ReopenContainerLogRequest{ContainerId: c.id})
	require.NoError(t, err)
	g.open(t)
	c.awaitExit()
	require.Equal(t, "second\n", c.log())
	require.NoError(t, os.Remove(path))
	_, err = n.ReopenContainerLog(n.Ctx, &cri.ReopenContainerLogRequest{ContainerId: c.id})
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
	require.NoFileExists(t, path)
}
