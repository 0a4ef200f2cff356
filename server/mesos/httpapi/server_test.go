package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"tasklet/api/mesos/recordio"
	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
	"tasklet/server/mesos/httpcall"
	"tasklet/server/mesos/master"
)

const (
	patience  = 3 * time.Minute
	subscribe = `{"type": "SUBSCRIBE", "subscribe": {"framework_info": {"user": "", "name": "n", "failover_timeout": 3600}}}`
)

// server has a real master with no nodes.
type server struct {
	*master.Master
	address string
	t       *testing.T
}

func newServer(t *testing.T, edit func(*Limits)) server {
	t.Parallel()
	m, err := master.Open(t.Context(), master.Config{Address: &mesos.Address{Port: new(int32(0))}, Heartbeat: time.Hour})
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	config := Config{Lead: func() (*master.Master, string) { return m, "" }, Limits: DefaultLimits}
	edit(&config.Limits)
	s := NewServer(config)
	go func() { _ = s.Serve(httpcall.LimitHeads(listener)) }()
	t.Cleanup(func() { m.Close(); _ = s.Close() })
	return server{m, listener.Addr().String(), t}
}

// post takes headers as names and values in turn. An empty value removes one.
func (s server) post(body io.Reader, headers ...string) *http.Response {
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, "http://"+s.address+wire.Path, body)
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", string(wire.JSON))
	for ; len(headers) > 0; headers = headers[2:] {
		if request.Header.Set(headers[0], headers[1]); headers[1] == "" {
			request.Header.Del(headers[0])
		}
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (s server) subscribe() *scheduler.Session {
	session, err := scheduler.Master{URL: "http://" + s.address}.Subscribe(s.t.Context(),
		&mesos.Call_Subscribe{FrameworkInfo: &mesos.FrameworkInfo{User: new(""), Name: new("n"), FailoverTimeout: new(3600.0)}})
	require.NoError(s.t, err)
	return session
}

func (s server) dial() net.Conn {
	conn, err := net.Dial("tcp", s.address)
	require.NoError(s.t, err)
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestStatusCodes(t *testing.T) {
	s := newServer(t, func(l *Limits) { l.BodyBytes = 1000 })
	session := s.subscribe()
	id := session.FrameworkID.GetValue()
	call := func(rest string) string { return `{"framework_id": {"value": "` + id + `"}, ` + rest + `}` }
	ours := []string{wire.StreamIDHeader, session.StreamID}
	for _, test := range []struct {
		body    string
		headers []string
		want    int
	}{
		{subscribe, []string{"Content-Type", ""}, 400},
		{subscribe, []string{"Content-Type", "text/plain"}, 415},
		{subscribe, []string{"Content-Type", "Application/JSON; charset=utf-8"}, 200},
		{subscribe, []string{"Content-Type", string(wire.Protobuf)}, 400},
		{subscribe, []string{"Accept", "text/html"}, 406},
		{subscribe, []string{"Origin", "http://page.invalid"}, 403},
		{subscribe, ours, 400},
		{subscribe + strings.Repeat(" ", 1000), nil, 413},
		{`{`, nil, 400},
		{`{"type": "SUBSCRIBE"}`, nil, 400},
		{`{"type": "REVIVE"}`, ours, 400},
		{call(subscribe[1 : len(subscribe)-1]), nil, 400},
		{call(`"type": "LATER"`), ours, 400},
		{call(`"type": "KILL"`), ours, 400},
		{call(`"type": "ACKNOWLEDGE", "acknowledge": {"agent_id": {"value": "a"}, "task_id": {"value": "t"}, "uuid": "AA=="}`), ours, 400},
		{`{"framework_id": {"value": "other"}, "type": "REVIVE"}`, ours, 400},
		{call(`"type": "REVIVE"`), nil, 400},
		{call(`"type": "REVIVE"`), ours, 202},
		{call(`"type": "REQUEST"`), ours, 202},
		{call(`"type": "DECLINE", "decline": {}`), ours, 202},
		{call(`"type": "UPDATE_FRAMEWORK", "update_framework": {"framework_info": {"id": {"value": "` + id + `"}, "user": "", "name": "m"}}`), ours, 200},
		{call(`"type": "TEARDOWN"`), ours, 202},
	} {
		require.Equal(t, test.want, s.post(strings.NewReader(test.body), test.headers...).StatusCode, "%s %v", test.body, test.headers)
	}
	ofUnknownLength := io.MultiReader(strings.NewReader(subscribe + strings.Repeat(" ", 1000)))
	require.Equal(t, http.StatusRequestEntityTooLarge, s.post(ofUnknownLength).StatusCode)
	response, err := http.Get("http://" + s.address + wire.Path)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusMethodNotAllowed, response.StatusCode)
}

func TestAcceptPicksTheEncoding(t *testing.T) {
	s := newServer(t, func(*Limits) {})
	for accept, want := range map[string]wire.Encoding{
		"": wire.JSON, "*/*": wire.JSON, "application/x-protobuf, application/json": wire.JSON,
		"application/x-protobuf": wire.Protobuf, "application/*, application/json;q=0": wire.Protobuf,
	} {
		response := s.post(strings.NewReader(subscribe), "Accept", accept)
		require.Equal(t, string(want), response.Header.Get("Content-Type"))
		require.Equal(t, []string{"chunked"}, response.TransferEncoding)
		record, err := recordio.NewReader(response.Body, 1000).Read()
		require.NoError(t, err)
		event := &mesos.Event{}
		require.NoError(t, want.Unmarshal(record, event))
		require.Equal(t, mesos.Event_SUBSCRIBED, event.GetType())
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	s := newServer(t, func(l *Limits) { l.Connections, l.Header = 2, time.Hour })
	first, _ := s.dial(), s.dial()
	_, err := s.dial().Read(make([]byte, 1))
	require.Equal(t, io.EOF, err)
	require.NoError(t, first.Close())
	require.Eventually(t, func() bool {
		response, err := http.Get("http://" + s.address + "/health")
		return err == nil && response.Body.Close() == nil
	}, patience, 10*time.Millisecond)
}

func TestAnIdleConnectionStaysUntilItsRoomIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := DefaultLimits
		limits.Connections = 2
		listener := bufconn.Listen(4 << 10)
		s := NewServer(Config{Limits: limits})
		go func() { _ = s.Serve(httpcall.LimitHeads(listener)) }()
		defer s.Close()
		ask := func(conn net.Conn) error {
			defer synctest.Wait()
			if _, err := io.WriteString(conn, "GET /health HTTP/1.1\r\nHost: shim\r\n\r\n"); err != nil {
				return err
			}
			_, err := http.ReadResponse(bufio.NewReader(conn), nil)
			return err
		}
		connect := func() net.Conn {
			conn, err := listener.Dial()
			require.NoError(t, err)
			require.NoError(t, ask(conn))
			return conn
		}
		first := connect()
		second := connect()
		time.Sleep(24 * time.Hour)
		require.NoError(t, ask(first))
		connect()
		require.Error(t, ask(second))
		require.NoError(t, ask(first))
	})
}

func TestOfferConstraintsAreRefusedByName(t *testing.T) {
	s := newServer(t, func(*Limits) {})
	with := func(constraints string) *http.Response {
		return s.post(strings.NewReader(strings.Replace(subscribe, `"framework_info"`, `"offer_constraints": `+constraints+`, "framework_info"`, 1)))
	}
	require.Equal(t, http.StatusOK, with(`{}`).StatusCode)
	refusal, err := io.ReadAll(io.LimitReader(with(`{"role_constraints": {"web": {"groups": []}}}`).Body, 40))
	require.NoError(t, err)
	require.Contains(t, string(refusal), "offer_constraints are not supported")
}

func TestEachHeadHasFewLines(t *testing.T) {
	s := newServer(t, func(*Limits) {})
	conn := s.dial()
	responses := bufio.NewReader(conn)
	send := func(lines int) error {
		body := strings.Repeat(" \n", 500)
		_, err := fmt.Fprintf(conn, "GET /health HTTP/1.1\r\nHost: shim\r\nContent-Length: %d\r\n%s\r\n%s", len(body), strings.Repeat("A: b\r\n", lines-3), body)
		require.NoError(t, err)
		response, err := http.ReadResponse(responses, nil)
		if err != nil {
			return err
		}
		require.Equal(t, http.StatusOK, response.StatusCode)
		return response.Body.Close()
	}
	require.NoError(t, send(100))
	require.NoError(t, send(100))
	require.Error(t, send(101))
}

func TestSlowWritersAreDroppedButStreamsAreNot(t *testing.T) {
	s := newServer(t, func(l *Limits) { l.Header, l.Read, l.Write = 3*time.Second, 3*time.Second, 3*time.Second })
	session := s.subscribe()
	head := "POST " + wire.Path + " HTTP/1.1\r\nHost: shim\r\nContent-Type: application/json\r\nContent-Length: 10\r\n"
	conns := map[string]net.Conn{head: s.dial(), head + "\r\n{": s.dial()}
	for begun, conn := range conns {
		_, err := io.WriteString(conn, begun)
		require.NoError(t, err)
	}
	for _, conn := range conns {
		_, err := io.ReadAll(conn)
		require.NoError(t, err)
	}
	require.NoError(t, session.Call(t.Context(), reconcile(1)))
	for event := (*mesos.Event)(nil); event.GetUpdate() == nil; {
		var err error
		event, err = session.Next()
		require.NoError(t, err)
	}
}

// reconcile has the master make so many events.
func reconcile(count int) *mesos.Call {
	call := &mesos.Call{Type: mesos.Call_RECONCILE.Enum(), Reconcile: &mesos.Call_Reconcile{}}
	for i := range count {
		call.Reconcile.Tasks = append(call.Reconcile.Tasks, &mesos.Call_Reconcile_Task{TaskId: mesos.NewID(fmt.Sprintf("%0200d", i))})
	}
	return call
}

func TestAReaderThatStopsIsDisconnected(t *testing.T) {
	s := newServer(t, func(l *Limits) { l.Write = time.Second })
	session := s.subscribe()
	for range 100 { // more than the sockets hold, and less than the backlog
		_ = session.Call(t.Context(), reconcile(1000))
	}
	require.Eventually(t, func() bool { return !s.State("").Frameworks[0].Connected }, patience, 10*time.Millisecond)
}

func TestTheBacklogIsBounded(t *testing.T) {
	s := newServer(t, func(*Limits) {})
	stream, err := s.Subscribe(&mesos.Call_Subscribe{FrameworkInfo: &mesos.FrameworkInfo{User: new(""), Name: new("n")}})
	require.NoError(t, err)
	first, err := stream.Next(t.Context())
	require.NoError(t, err)
	ask := func(count int) error {
		call := reconcile(count)
		call.FrameworkId = first.GetSubscribed().GetFrameworkId()
		return s.Call(t.Context(), master.Caller{StreamID: stream.ID}, call)
	}
	require.ErrorContains(t, ask(1<<16+1), "at most 65536")
	require.NoError(t, ask(1<<16))
	require.NoError(t, ask(1<<16))
	_, err = stream.Next(t.Context())
	require.Equal(t, io.EOF, err)
}
