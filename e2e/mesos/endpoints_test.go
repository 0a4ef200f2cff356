//go:build linux

package mesos

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/mesos/recordio"
	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	masterv1 "tasklet/api/mesos/v1/master"
	"tasklet/api/mesos/wire"
	"tasklet/e2e/testbed"
)

// annAndBob writes the credentials of two principals, whose secrets are their names.
func annAndBob(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(path, []byte("ann ann\nbob bob\n"), 0o600))
	return path
}

func (c *cluster) as(principal string) scheduler.Master {
	return scheduler.Master{URL: c.master().URL, Principal: principal, Secret: principal}
}

// request is a POST if there is a body, which is JSON or a form. It follows no redirect.
func request(t *testing.T, principal, url, body string) *http.Response {
	t.Helper()
	method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""]
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	r.Header.Set("Content-Type", map[bool]string{true: string(wire.JSON), false: "application/x-www-form-urlencoded"}[strings.HasPrefix(body, "{")])
	if principal != "" {
		r.SetBasicAuth(principal, principal)
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func fetch(t *testing.T, principal, url, body string) string {
	t.Helper()
	response := request(t, principal, url, body)
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s: %s", url, text)
	return string(text)
}

func TestEachEndpointShowsAPrincipalOnlyItsOwn(t *testing.T) {
	c := newCluster(t, 1, "--credentials", annAndBob(t))
	n, base := c.nodes[0], c.master().URL
	f := newFramework(t, `role: "annsrole"`).subscribe(c.as("ann"))
	f.start(n, "annstask", forever)
	f.launch(n, task(n, "annsjob", "true", ""))
	f.await("annsjob", finished)
	f.settle()

	for path, sign := range map[string]string{
		"/state": "annstask", "/master/tasks": `"id":"annsjob"`, "/frameworks": f.id(), "/roles.json": "annsrole", "/state-summary": `"TASK_RUNNING":1`,
		"/metrics/snapshot": `"master/tasks_finished":1`,
	} {
		require.Contains(t, fetch(t, "ann", base+path, ""), sign, path)
		require.NotContains(t, fetch(t, "bob", base+path, ""), sign, path)
		require.Equal(t, http.StatusUnauthorized, request(t, "", base+path, "").StatusCode, path)
	}
	require.NotContains(t, fetch(t, "ann", base+"/tasks?limit=1&order=asc", ""), "annsjob")
	require.Contains(t, fetch(t, "bob", base+"/slaves", ""), n.id)
	require.Contains(t, fetch(t, "", base+"/", ""), "tasklet-mesos")
	require.Equal(t, "//"+c.Address, request(t, "", base+"/redirect", "").Header.Get("Location"))

	for name := range masterv1.Call_Type_value {
		if strings.HasPrefix(name, "GET_") {
			require.Contains(t, fetch(t, "ann", base+"/api/v1", `{"type": "`+name+`"}`), `"`+strings.ToLower(name)+`":{`)
			require.NotContains(t, fetch(t, "bob", base+"/api/v1", `{"type": "`+name+`"}`), "anns")
		}
	}
	require.Contains(t, fetch(t, "ann", base+"/api/v1", `{"type": "GET_TASKS"}`), "annstask")
	require.Equal(t, http.StatusNotImplemented, request(t, "ann", base+"/api/v1", `{"type": "SET_QUOTA"}`).StatusCode)
	require.Equal(t, http.StatusForbidden, request(t, "ann", base+"/api/v1", `{"type": "DRAIN_AGENT", "drain_agent": {"agent_id": {"value": "`+n.id+`"}}}`).StatusCode)

	require.Equal(t, http.StatusBadRequest, request(t, "bob", base+"/teardown", "frameworkId="+f.id()).StatusCode)
	fetch(t, "ann", base+"/master/teardown", "frameworkId="+f.id())
	n.awaitRidOf(f)
}

func TestAnAgentsEndpointsAreAtTheURLOfItsOffers(t *testing.T) {
	c := newCluster(t, 2, "--credentials", annAndBob(t))
	n := c.nodes[1]
	f := newFramework(t, "").subscribe(c.as("ann"))
	url := f.awaitOffered(n, 4)[0].GetUrl()
	base := fmt.Sprintf("%s://%s:%d", url.GetScheme(), url.GetAddress().GetIp(), url.GetAddress().GetPort())
	f.start(n, "a", `mkdir folder; printf 'a\377b' >folder/file; ln -s /etc/passwd out; mkfifo fifo; echo printed; `+forever)
	testbed.Eventually(t, "it has printed", func() bool { return n.stdout(f, "a") != "" })

	var state struct {
		ID         string
		Frameworks []struct{ Executors []struct{ Directory string } }
	}
	require.NoError(t, json.Unmarshal([]byte(fetch(t, "ann", base+url.GetPath()+"/state", "")), &state))
	require.Equal(t, n.id, state.ID)
	sandbox := state.Frameworks[0].Executors[0].Directory
	files := func(verb, query string) string { return base + "/files/" + verb + "?path=" + sandbox + query }
	require.JSONEq(t, `{"data": "", "offset": 8}`, fetch(t, "ann", files("read", "/stdout&offset=-1"), ""))
	require.JSONEq(t, `{"data": "int", "offset": 2}`, fetch(t, "ann", files("read", "/stdout&offset=2&length=3"), ""))
	require.JSONEq(t, `{"data": "a?b", "offset": 0}`, fetch(t, "ann", files("read", "/folder/file&offset=0"), ""))
	require.Equal(t, "a\377b", fetch(t, "ann", files("download", "/folder/file"), ""))
	require.Regexp(t, `/stdout","mode":"-r[^}]*"size":8,`, fetch(t, "ann", files("browse", ""), ""))
	require.Contains(t, fetch(t, "ann", base+"/files/browse?path=/frameworks/"+f.id()+"/executors/a/runs/latest/folder", ""), "latest/folder/file")
	for _, outside := range []string{"/out", "/fifo", "/../../../../../../etc/passwd", "/missing"} {
		require.GreaterOrEqual(t, request(t, "ann", files("download", outside), "").StatusCode, http.StatusBadRequest, outside)
	}
	require.Regexp(t, `"executor_id":"a".*"cpus_limit":1,.*"mem_limit_bytes":67108864`, fetch(t, "ann", base+"/monitor/statistics", ""))

	require.Equal(t, http.StatusNotFound, request(t, "bob", files("read", "/stdout&offset=0"), "").StatusCode)
	require.NotContains(t, fetch(t, "bob", base+"/state", ""), f.id())
	require.JSONEq(t, "[]", fetch(t, "bob", base+"/monitor/statistics", ""))
}

func TestAnOperatorWatchesAndDrains(t *testing.T) {
	policy := filepath.Join(t.TempDir(), "policy.toml")
	require.NoError(t, os.WriteFile(policy, []byte("[principals.ann]\nunlimited = true\n"), 0o600))
	c := newCluster(t, 1, "--credentials", annAndBob(t), "--policy", policy)
	n, api := c.nodes[0], c.master().URL+"/api/v1"
	records := recordio.NewReader(request(t, "ann", api, `{"type": "SUBSCRIBE"}`).Body, 1<<20)
	expect := func(kind masterv1.Event_Type) *masterv1.Event {
		for event := (&masterv1.Event{}); ; {
			record, err := records.Read()
			require.NoError(t, err)
			require.NoError(t, wire.JSON.Unmarshal(record, event))
			if event.GetType() != masterv1.Event_HEARTBEAT && event.GetType() != masterv1.Event_FRAMEWORK_UPDATED {
				require.Equal(t, kind, event.GetType())
				return event
			}
		}
	}
	require.Len(t, expect(masterv1.Event_SUBSCRIBED).GetSubscribed().GetGetState().GetGetAgents().GetAgents(), 1)
	newFramework(t, "").subscribe(c.as("bob")).call("type: TEARDOWN") // Nothing of this is for ann.
	f := newFramework(t, "").subscribe(c.as("ann"))
	require.Equal(t, f.id(), expect(masterv1.Event_FRAMEWORK_ADDED).GetFrameworkAdded().GetFramework().GetFrameworkInfo().GetId().GetValue())
	f.start(n, "a", forever)
	expect(masterv1.Event_TASK_ADDED)

	agent := `{"agent_id": {"value": "` + n.id + `"}`
	fetch(t, "ann", api, `{"type": "DRAIN_AGENT", "drain_agent": `+agent+`, "max_grace_period": "1.5s"}}`)
	require.Equal(t, mesos.TaskStatus_REASON_AGENT_DRAINING, f.await("a", killed).GetReason())
	for _, state := range []mesos.TaskState{starting, running, killed} {
		require.Equal(t, state, expect(masterv1.Event_TASK_UPDATED).GetTaskUpdated().GetState())
	}
	testbed.Eventually(t, "the agent is drained", func() bool {
		return strings.Contains(fetch(t, "ann", api, `{"type": "GET_AGENTS"}`), `"state":"DRAINED","config":{"max_grace_period":{"nanoseconds":1500000000}`)
	})
	fetch(t, "ann", api, `{"type": "REACTIVATE_AGENT", "reactivate_agent": `+agent+`}}`)
	f.awaitOffered(n, 4)
	fetch(t, "ann", api, `{"type": "TEARDOWN", "teardown": {"framework_id": {"value": "`+f.id()+`"}}}`)
	expect(masterv1.Event_FRAMEWORK_REMOVED)
}

// standby starts another shim for the same nodes.
func (c *cluster) standby() *cluster {
	second := &cluster{Shim: testbed.NewShim(c.t, c.Flags...).Start(), nodes: c.nodes, t: c.t}
	testbed.Eventually(c.t, "it knows the leader", func() bool { return second.logged("leader=" + c.Address) })
	return second
}

func (c *cluster) awaitLeading() {
	testbed.Eventually(c.t, "the shim leads", func() bool { return request(c.t, "", c.master().URL+"/state", "").StatusCode == http.StatusOK })
}

func TestASecondShimRedirectsAndTakesOver(t *testing.T) {
	first := newCluster(t, 2, "--recovery-timeout", "100ms")
	second := first.standby()
	require.Equal(t, "//"+first.Address+"/state?x=1", request(t, "", second.master().URL+"/state?x=1", "").Header.Get("Location"))
	f := newFramework(t, "failover_timeout: 600").subscribe(second.master())
	f.start(first.nodes[0], "a", forever)
	require.False(t, second.logged("found a framework"))

	first.Kill()
	second.awaitLeading()
	f.subscribe(second.master())
	require.Equal(t, running, f.reconcile("a", "").GetState())
	require.Equal(t, "//"+second.Address, request(t, "", second.standby().master().URL+"/redirect", "").Header.Get("Location"))
}
