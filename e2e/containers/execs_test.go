//go:build linux

package containers

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/testbed"
)

// family starts processes that keep their parent, their session, one of the two, and neither.
const family = "sleep 1001 & setsid sleep 1002 & (sleep 1003 &); (env -i setsid sleep 1004 &); echo began; touch /tmp/began; sleep 1005"

func (c container) awaitFamily(count string) {
	c.t.Helper()
	testbed.Eventually(c.t, "the exec's processes are "+count, func() bool { return c.sh("ps | grep -c ' sleep 100[0-9]$' || :") == count+"\n" })
}

func TestAnExecInAContainerOutlivesTheDaemon(t *testing.T) {
	n := newNode(t).start()
	succeeds(t, n.taskctl("run", "-d", "--id", "db", "--image", n.busybox, "sleep", "9999"))
	piped := begin(t, n.taskctl("exec", "-i", "db", "--shell", "cat; exit 3"), false)
	typed := begin(t, n.taskctl("exec", "-it", "db", "--shell", "stty -echo; echo ready; read a; read b; echo $a $b; exit 4"), true)
	piped.send("one\n")
	piped.await("one\n")
	typed.await("ready")
	typed.send("one\r")
	n.StopDaemon()
	piped.send("two\n")
	n.Start()
	piped.await("two\n")
	n.KillDaemon()
	piped.send("three\n")
	require.NoError(t, piped.input.Close())
	typed.send("two\r")
	n.Start()
	require.EqualError(t, piped.command.Wait(), "exit status 3")
	require.Equal(t, "one\ntwo\nthree\n", piped.String())
	require.EqualError(t, typed.command.Wait(), "exit status 4")
	typed.await("one two\r\n")
}

func TestAnExecInAContainerEndsWholeWithItsClient(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("sleep 9999 & exec sleep 9998")
	c.sh("(setsid sleep 9997 &)")
	for _, client := range []*exec.Cmd{n.taskctl("exec", c.id, "--shell", family), n.crictl("exec", c.id, "sh", "-c", family)} {
		begin(t, client, false).await("began")
		c.awaitFamily("5")
		require.NoError(t, client.Process.Kill())
		c.awaitFamily("0")
	}

	// CRI's client cannot come back.
	begin(t, n.crictl("exec", c.id, "sh", "-c", family), false).await("began")
	n.restart()
	c.awaitFamily("0")
	require.Equal(t, "3\n", c.sh("ps | grep -c ' sleep 999[789]$'"), "the container's own processes are spared, and so is what an earlier exec left")
}

func TestAHookCanLeaveAHelperRunning(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999")
	// The helper writes more than a pipe holds, long after the call has returned.
	const hook = `(until [ -e /tmp/go ]; do sleep 0.02; done; seq 100000 && echo x >&2 && echo lives >>/tmp/helpers; sleep 9999) & echo begun`
	require.Equal(t, "begun\n", c.sh(hook))
	require.Equal(t, "begun\n", succeeds(t, n.crictl("exec", c.id, "sh", "-c", hook)))
	require.Equal(t, "begun\n", succeeds(t, n.taskctl("exec", c.id, "--shell", hook)))
	n.restart()
	c.sh("touch /tmp/go /tmp/helpers")
	testbed.Eventually(t, "each helper lives", func() bool { return c.sh("cat /tmp/helpers") == strings.Repeat("lives\n", 3) })
}

func TestExecStreamsAreWhole(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999")
	data := make([]byte, 24<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	inward := n.crictl("exec", "-i", c.id, "sh", "-c", "cat >/tmp/f")
	inward.Stdin = bytes.NewReader(data)
	succeeds(t, inward)
	got, err := n.crictl("exec", c.id, "cat", "/tmp/f").Output()
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, got), "%d bytes came back, or they differ", len(got))
}

// A slow client still has output to read when the server is done, and pings it every few
// seconds. This client speaks WebSocket by hand, so that it can do both at the very moment.
func TestASlowReaderOfAnExecGetsAllItsOutput(t *testing.T) {
	const outputBytes = 512 << 10 // more than the client's socket holds, and less than the server's
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999")
	answer, err := n.Exec(n.Ctx, &cri.ExecRequest{
		ContainerId: c.id, Stdout: true, Cmd: []string{"sh", "-c", `head -c 524288 /dev/zero | tr '\0' '~'; touch /tmp/done; exit 3`},
	})
	require.NoError(t, err)
	address, err := url.Parse(answer.GetUrl())
	require.NoError(t, err)
	conn, err := net.Dial("tcp", address.Host)
	require.NoError(t, err)
	defer conn.Close()
	request := &http.Request{Method: http.MethodGet, URL: address, Header: http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"},
		"Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="}, "Sec-Websocket-Protocol": {"v4.channel.k8s.io"},
	}}
	require.NoError(t, request.Write(conn))

	c.sh("until [ -e /tmp/done ]; do sleep 0.02; done")
	testbed.Eventually(t, "the server is done", func() bool { return serverHasFinished(t, conn) })
	const ping = "\x89\x80\x00\x00\x00\x00"
	_, err = io.WriteString(conn, ping)
	require.NoError(t, err)
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.GreaterOrEqual(t, bytes.Count(got, []byte("~")), outputBytes)
	require.Contains(t, string(got[outputBytes:]), `"message":"3"`)
}

// serverHasFinished reports whether the other end of a connection on loopback has closed its half.
func serverHasFinished(t *testing.T, conn net.Conn) bool {
	const established = "01"
	server := fmt.Sprintf(":%04X", conn.RemoteAddr().(*net.TCPAddr).Port)
	client := fmt.Sprintf(":%04X", conn.LocalAddr().(*net.TCPAddr).Port)
	for line := range strings.Lines(read(t, "/proc/net/tcp")) {
		if fields := strings.Fields(line); strings.HasSuffix(fields[1], server) && strings.HasSuffix(fields[2], client) {
			return fields[3] != established
		}
	}
	return false
}
