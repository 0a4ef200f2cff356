//go:build linux

package mesos

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
	"tasklet/e2e/testbed"
)

// shimMiB is the memory that docs/reference/mesos.md says is enough.
const shimMiB = 256

// post gives the code 0 if the shim hung up before it had all of the body.
func (c *cluster) post(encoding wire.Encoding, body io.Reader) (code int, answer string) {
	response, err := http.Post(c.master().URL+wire.Path, string(encoding), body)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// acceptOf is an ACCEPT whose operations are given in protobuf.
func acceptOf(operations []byte) []byte {
	return append([]byte("\x10\x03"), testbed.Field(operations, 4)...)
}

func TestACallIsBounded(t *testing.T) {
	c := newCluster(t, 1)
	empty := testbed.Field(nil, 2)
	for name, test := range map[string]struct {
		encoding wire.Encoding
		body     string
		code     int
		want     string
	}{
		"empty operations": {wire.Protobuf, string(acceptOf(bytes.Repeat(empty, 8_000_000))), 413, "limit of 64 MiB"},
		"empty roles":      {wire.Protobuf, string(testbed.Field(bytes.Repeat(empty, 8_000_000), 3)), 413, "limit of 64 MiB"},
		"empty objects":    {wire.JSON, `{"accept": {"operations": [` + strings.Repeat("{},", 5_000_000) + `{}]}}`, 413, "limit of 64 MiB"},
		"nesting":          {wire.JSON, `{"later": ` + strings.Repeat("[", 9000), 400, "64 levels"},
		"a long name": {wire.JSON, `{"type": "SUBSCRIBE", "subscribe": {"framework_info": {"user": "", "name": "` + strings.Repeat("\x7f", 15<<20) + `"}}}`,
			400, "over the limit of 32768"},
	} {
		code, answer := c.post(test.encoding, strings.NewReader(test.body))
		require.Less(t, testbed.PeakMemoryMiB(t, c.PID()), shimMiB, name)
		require.Equal(t, test.code, code, name)
		require.Contains(t, answer, test.want, name)
	}
}

func TestCallsTogetherAreBounded(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	// These are nearly as many as the limit on the memory for one call lets through.
	emptyTasks := acceptOf(testbed.Field(bytes.Repeat(testbed.Field(nil, 1), 200_000), 2, 2))
	longText := acceptOf(testbed.Field(make([]byte, 15<<20), 1, 1))
	_, answer := c.post(wire.Protobuf, bytes.NewReader(emptyTasks))
	require.Contains(t, answer, "required field", "one alone is decoded")
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { c.post(wire.Protobuf, bytes.NewReader(emptyTasks)) })
		callers.Go(func() { c.post(wire.Protobuf, bytes.NewReader(longText)) })
		callers.Go(func() { c.post(wire.Protobuf, io.MultiReader(bytes.NewReader(longText))) }) // with no length
	}
	f.start(n, "meanwhile", forever)
	callers.Wait()
	peak := testbed.PeakMemoryMiB(t, c.PID())
	t.Log("peak MiB:", peak)
	require.Less(t, peak, shimMiB)
}

func TestRequestsThatStallAreBounded(t *testing.T) {
	const start = "POST " + wire.Path + " HTTP/1.1\r\nHost: shim\r\nContent-Type: application/json\r\nContent-Length: 1000000\r\n"
	shortLines := start
	for i := range 1200 {
		shortLines += fmt.Sprintf("%x:\r\n", i)
	}
	for name, request := range map[string]string{
		"in a head of short lines": shortLines,
		"in the body":              start + "Long: " + strings.Repeat("x", 7000) + "\r\n\r\n" + strings.Repeat(" ", 16_000),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			for range 2000 {
				conn, err := net.Dial("tcp", c.Address)
				require.NoError(t, err)
				defer conn.Close()
				_, _ = io.WriteString(conn, request) // The shim may hang up.
			}
			c.subscribe("").start(c.nodes[0], "meanwhile", forever)
			peak := testbed.PeakMemoryMiB(t, c.PID())
			t.Log("peak MiB:", peak)
			require.Less(t, peak, shimMiB)
		})
	}
}

// reconcileOf asks about tasks on an agent that is not known, with IDs of the given length.
func reconcileOf(count, idBytes int) *mesos.Call {
	call := &mesos.Call{Type: mesos.Call_RECONCILE.Enum(), Reconcile: &mesos.Call_Reconcile{}}
	for i := range count {
		id := fmt.Sprintf("%08d", i) + strings.Repeat("x", idBytes-8)
		call.Reconcile.Tasks = append(call.Reconcile.Tasks, &mesos.Call_Reconcile_Task{TaskId: mesos.NewID(id), AgentId: mesos.NewID(strings.Repeat("a", 36))})
	}
	return call
}

func (c *cluster) session(encoding wire.Encoding) *scheduler.Session {
	master := c.master()
	master.Encoding = encoding
	session, err := master.Subscribe(c.t.Context(), &mesos.Call_Subscribe{FrameworkInfo: newFramework(c.t, "").info})
	require.NoError(c.t, err)
	return session
}

func TestTheLargestReconciliationIsAnswered(t *testing.T) {
	c := newCluster(t, 1)
	const most = 1 << 16
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		session := c.session(encoding)
		require.NoError(t, session.Call(t.Context(), reconcileOf(most, 64)))
		for answers := 0; answers < most; {
			event, err := session.Next()
			require.NoError(t, err)
			if event.GetUpdate() != nil {
				answers++
			}
		}
	}
	require.Less(t, testbed.PeakMemoryMiB(t, c.PID()), shimMiB)
}

func TestUnreadAnswersAreBounded(t *testing.T) {
	c := newCluster(t, 1)
	reader, deaf := c.subscribe(""), c.session(wire.Protobuf)
	for range 40 {
		_ = deaf.Call(t.Context(), reconcileOf(8, 1<<20)) // It may be cut off already.
	}
	require.Less(t, testbed.PeakMemoryMiB(t, c.PID()), shimMiB)
	require.True(t, c.logged("does not read its events"))
	reader.settle()
}

func TestTheShimShowsNoSecret(t *testing.T) {
	const signed = "http://user:canary@127.0.0.1:1/file?signature=canary"
	c := newCluster(t, 1, "--log-level", "debug")
	n, f := c.nodes[0], c.subscribe(`webui_url: "`+signed+`"`)
	f.launch(n,
		task(n, "runs", forever, `command {environment {variables {name: "A" secret {value {data: "canary"}}}}}`),
		task(n, "malformed", "true", `command {uris {value: "user:canary@host/file?signature=canary"}}`),
		task(n, "local", "true", `command {uris {value: "file:///file?signature=canary"}}`))
	f.await("runs", running)
	shown := f.await("malformed", invalid).String() + f.await("local", invalid).String()

	for _, command := range []string{`{"uris": ["` + signed + `"]}`, `{"environment": {"variables": [{"secret": {"value": {"data": "canary!"}}}]}}`, `{"value": canary}`} {
		code, answer := c.post(wire.JSON, strings.NewReader(`{"accept": {"operations": [{"launch": {"task_infos": [{"command": `+command+`}]}}]}}`))
		require.Equal(t, http.StatusBadRequest, code)
		require.Contains(t, answer, "line 1:")
		shown += answer
	}
	response, err := http.Get(c.master().URL + "/state")
	require.NoError(t, err)
	defer response.Body.Close()
	state, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NotContains(t, shown+string(state)+c.Log(), "canary")
	require.Contains(t, string(state), `"http://REDACTED@127.0.0.1:1/file?REDACTED"`)
}
