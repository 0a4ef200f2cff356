//go:build linux

// Package relay lets a test be a custom executor. A node answers only an executor's own processes, so the
// executor's command is a copy of the test program that passes connections on, and the test speaks through that.
package relay

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"tasklet/api/mesos/recordio"
	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/v1/executor"
	"tasklet/api/mesos/wire"
	"tasklet/e2e/testbed"
)

const socketVariable = "TASKLET_TEST_RELAY"

// ExitCode is that of a relay that is told to exit.
const ExitCode = 3

// folder has the copy of the test program, where any user can run it.
var folder string

var program = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	// A copy made by this process could still be open for writing in a child that is being forked, and would not run.
	path := filepath.Join(folder, "relay")
	return path, exec.Command("install", "-m", "755", self, path).Run()
})

// Main is testbed.Main for tests that use a relay.
func Main(m *testing.M) int {
	if socket := os.Getenv(socketVariable); socket != "" {
		fmt.Println(strings.Join(os.Environ(), "\n"))
		fmt.Fprintln(os.Stderr, serve(socket))
		return 1
	}
	var err error
	if folder, err = os.MkdirTemp("", "tasklet-relay"); err == nil {
		defer os.RemoveAll(folder)
		err = os.Chmod(folder, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return testbed.Main(m)
}

func serve(socket string) error {
	exit, err := net.Listen("unix", socket+".exit")
	if err != nil {
		return err
	}
	go func() {
		_, _ = exit.Accept()
		os.Exit(ExitCode)
	}()
	listener, err := net.Listen("unix", socket)
	for err == nil {
		var test net.Conn
		if test, err = listener.Accept(); err == nil {
			go pass(test)
		}
	}
	return err
}

func pass(test net.Conn) {
	defer test.Close()
	node, err := net.Dial("tcp", os.Getenv("MESOS_AGENT_ENDPOINT"))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(node, test)
		_ = node.Close()
	}()
	_, _ = io.Copy(test, node)
}

// Executor is a test's side of one.
type Executor struct {
	FrameworkID, ID string
	Encoding        wire.Encoding
	// HTTP goes through the relay, whatever the URL.
	HTTP *http.Client
	// URL may be replaced, with HTTP, to call as a stranger.
	URL    string
	socket string
}

// New prepares an executor, which a launch must then start.
func New(frameworkID, id string) *Executor {
	e := &Executor{FrameworkID: frameworkID, ID: id, Encoding: wire.Protobuf, URL: "http://node", socket: "@tasklet-" + uuid.NewString()}
	e.HTTP = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", e.socket)
	}}}
	return e
}

// Shell is the executor's command.
func (e *Executor) Shell() (string, error) {
	path, err := program()
	return fmt.Sprintf("%s=%s exec %s", socketVariable, e.socket, path), err
}

// Exit has the relay exit with ExitCode.
func (e *Executor) Exit() error {
	conn, err := net.Dial("unix", e.socket+".exit")
	if err != nil {
		return err
	}
	return conn.Close()
}

func (e *Executor) post(ctx context.Context, call *executor.Call) (*http.Response, error) {
	call.FrameworkId = mesos.NewID(e.FrameworkID)
	call.ExecutorId = mesos.NewID(e.ID)
	body, err := e.Encoding.Marshal(call)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL+"/api/v1/executor", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", string(e.Encoding))
	request.Header.Set("Accept", string(e.Encoding))
	response, err := e.HTTP.Do(request)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	message, _ := io.ReadAll(response.Body)
	return nil, &scheduler.StatusError{Code: response.StatusCode, Message: string(message)}
}

// Call makes any call but SUBSCRIBE.
func (e *Executor) Call(ctx context.Context, call *executor.Call) error {
	response, err := e.post(ctx, call)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// NewUpdate has a UUID of its own.
func NewUpdate(taskID string, state mesos.TaskState) *executor.Call_Update {
	id := uuid.New()
	return &executor.Call_Update{Status: &mesos.TaskStatus{TaskId: mesos.NewID(taskID), State: &state, Uuid: id[:]}}
}

// Update sends one.
func (e *Executor) Update(ctx context.Context, update *executor.Call_Update) error {
	return e.Call(ctx, &executor.Call{Type: executor.Call_UPDATE.Enum(), Update: update})
}

// Stream is a subscription.
type Stream struct {
	io.Closer
	encoding wire.Encoding
	records  *recordio.Reader
}

// Subscribe tries once.
func (e *Executor) Subscribe(ctx context.Context, request *executor.Call_Subscribe) (*Stream, error) {
	response, err := e.post(ctx, &executor.Call{Type: executor.Call_SUBSCRIBE.Enum(), Subscribe: request})
	if err != nil {
		return nil, err
	}
	return &Stream{Closer: response.Body, encoding: e.Encoding, records: recordio.NewReader(response.Body, 16<<20)}, nil
}

// Next waits for an event.
func (s *Stream) Next() (*executor.Event, error) {
	record, err := s.records.Read()
	if err != nil {
		return nil, err
	}
	event := &executor.Event{}
	return event, s.encoding.Unmarshal(record, event)
}
