//go:build linux

package services

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/podbed"
	"tasklet/e2e/testbed"
)

// guestBook is examples/stack on a node, and the entries that it has acknowledged.
type guestBook struct {
	node
	entries string
}

// apply applies the example with each pair of texts replaced.
func (b *guestBook) apply(edits ...string) (string, error) {
	text, err := os.ReadFile(b.Dir + "/stack/stack.yaml")
	require.NoError(b.t, err)
	// The test bed has the programs in a folder of its own.
	edits = append(edits, "\nenv:\n", "\nenv:\n  PATH: {from_env: PATH}\n  LD_LIBRARY_PATH: {from_env: LD_LIBRARY_PATH}\n")
	file := b.Dir + "/stack/edited.yaml"
	require.NoError(b.t, os.WriteFile(file, []byte(strings.NewReplacer(edits...).Replace(string(text))), 0o644))
	command := exec.CommandContext(b.t.Context(), filepath.Join(b.Bin, "taskctl"), "--endpoint", b.Socket, "apply", "-f", file)
	command.Env = append(os.Environ(), "DB_PASSWORD=hunter2")
	output, err := command.CombinedOutput()
	return string(output), err
}

func requestPage(method, body string) (page string, ok bool) {
	request, err := http.NewRequest(method, "http://127.0.0.1:31080/", strings.NewReader(body))
	if err != nil {
		return "", false
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err == nil && response.StatusCode == http.StatusOK
}

// requireWhole waits until the stack serves, finds every entry, and adds one.
func (b *guestBook) requireWhole(greeting, when string) {
	b.t.Helper()
	var page string
	testbed.Eventually(b.t, "the stack serves "+when, func() (ok bool) {
		page, ok = requestPage(http.MethodGet, "")
		return ok
	})
	require.Equal(b.t, greeting+"\n"+b.entries, page, when)
	_, ok := requestPage(http.MethodPost, when)
	require.True(b.t, ok, when)
	b.entries += when + "\n"
}

// awaitHealthy waits for a healthy attempt other than the one with the PID old.
func (b *guestBook) awaitHealthy(id string, old int) {
	b.t.Helper()
	testbed.Eventually(b.t, id+" is healthy again", func() bool {
		task := b.inspect(id)
		return task.Healthy && task.PID != old
	})
}

func TestTheStackExampleKeepsItsDataThroughChangesCrashesAndAReboot(t *testing.T) {
	podbed.Need(t)
	if os.Getenv("TASKLET_TEST_SERVICES") == "" {
		t.Skip("needs nginx and PostgreSQL; run `make e2e-services`")
	}
	b := &guestBook{node: node{podbed.New(t), t}}
	b.Ctx = t.Context()
	b.Start()
	require.NoError(t, os.CopyFS(b.Dir+"/stack", os.DirFS("examples/stack")))
	services := []string{"db", "app", "web"}

	output, err := b.apply()
	require.NoError(t, err, output)
	b.requireWhole("Welcome", "at first")

	db := b.inspect("db").PID
	output, err = b.apply("Welcome", "Hello")
	require.NoError(t, err, output)
	require.Equal(t, "db: unchanged\napp: replacing\n  env.GREETING: \"Welcome\" -> \"Hello\"\napp: replaced; it is healthy\nweb: unchanged\n", output)
	require.Equal(t, db, b.inspect("db").PID)
	b.requireWhole("Hello", "after a change")

	output, err = b.apply("Welcome", "Broken", "DB_PORT: 31432", "DB_PORT: none")
	require.Error(t, err)
	require.Contains(t, output, "app was rolled back")
	require.Equal(t, "DB_PORT must be a number\n", b.previousOutput("app"))
	b.requireWhole("Hello", "after a rollback")

	output, err = b.apply("Welcome", "Hello", "shared_buffers=32MB", "shared_buffers=48MB")
	require.NoError(t, err, output)
	require.Contains(t, output, "db: replaced; it is healthy")
	b.requireWhole("Hello", "after a change of the database")

	for _, id := range services {
		pid := b.inspect(id).PID
		testbed.Kill(t, pid)
		b.awaitHealthy(id, pid)
		b.requireWhole("Hello", "after a crash of "+id)
	}

	db = b.inspect("db").PID
	b.KillDaemon()
	b.requireWhole("Hello", "with the daemon dead")
	testbed.Kill(t, db)
	b.Start()
	b.awaitHealthy("db", db)
	b.requireWhole("Hello", "after a crash that no daemon saw")

	b.PowerOff()
	_, serves := requestPage(http.MethodGet, "")
	require.False(t, serves)
	b.Start()
	for _, id := range services {
		b.awaitHealthy(id, 0)
	}
	b.requireWhole("Hello", "after a reboot")
	b.requireWhole("Hello", "at last")

	var view struct{ Attempts []struct{ Message string } }
	require.NoError(t, json.Unmarshal([]byte(b.taskctl("inspect", "-o", "json", "db")), &view))
	require.Regexp(t, "to be restarted.*SIGKILL.*SIGKILL.*rebooted", fmt.Sprint(view.Attempts))
}

func (n node) previousOutput(id string) string {
	output, err := exec.CommandContext(n.Ctx, filepath.Join(n.Bin, "taskctl"), "--endpoint", n.Socket, "logs", "--previous", id).CombinedOutput()
	require.NoError(n.t, err, "%s", output)
	return string(output)
}
