//go:build linux

package mesos

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mtls"
	"tasklet/e2e/testbed"
)

func TestAPrincipalControlsOnlyItsOwnFrameworks(t *testing.T) {
	pki := certs(t, "--node", "127.0.0.1", "--client", "test")
	file := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(file, []byte("\ufeffalice wonderland\r\nbob builder\r\n"), 0o600))
	c := newCluster(t, 1, "--credentials", file, "--tls-dir", pki+"/nodes/127.0.0.1")
	identity, err := mtls.Load(pki + "/clients/test")
	require.NoError(t, err)
	trust := identity.ClientConfig()
	trust.NextProtos = nil
	https := &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}
	as := func(principal, secret string) scheduler.Master {
		return scheduler.Master{URL: "https://" + c.Address, Principal: principal, Secret: secret, HTTP: https}
	}
	try := func(master scheduler.Master, info string) error {
		_, err := master.Subscribe(t.Context(), &mesos.Call_Subscribe{FrameworkInfo: newFramework(t, info).info})
		return err
	}
	get := func(path string, master scheduler.Master) (int, string) {
		request, err := http.NewRequest(http.MethodGet, master.URL+path, nil)
		require.NoError(t, err)
		if master.Principal != "" {
			request.SetBasicAuth(master.Principal, master.Secret)
		}
		response, err := https.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(body)
	}

	n, f := c.nodes[0], newFramework(t, "").subscribe(as("alice", "wonderland"))
	f.start(n, "job", forever)
	for _, stranger := range []scheduler.Master{as("", ""), as("alice", ""), as("alice", "builder"), as("carol", "wonderland")} {
		words := "the principal or its secret is wrong"
		if stranger.Principal == "" {
			words = "basic authentication"
		}
		requireRefused(t, try(stranger, ""), http.StatusUnauthorized, words)
		require.Equal(t, stranger.Principal != "", strings.Contains(c.Log(), `msg="refused a wrong principal or secret" principal=alice`))
		for path, public := range map[string]bool{"/master/state": false, "/health": true, "/version": true} {
			code, body := get(path, stranger)
			require.Equal(t, public && stranger.Principal == "", code == http.StatusOK, path)
			require.NotContains(t, body, f.id())
		}
	}

	requireOnlyAlices := func() {
		bob := as("bob", "builder")
		requireRefused(t, try(bob, `principal: "alice"`), http.StatusBadRequest, `authenticated as "bob"`)
		require.ErrorContains(t, try(bob, `id {value: "`+f.id()+`"}`), "belongs to another principal")
		own := newFramework(t, "").subscribe(bob)
		borrowed := *own.Session
		borrowed.FrameworkID, borrowed.StreamID = f.FrameworkID, f.StreamID
		requireRefused(t, borrowed.Call(t.Context(), parse(&mesos.Call{}, `type: TEARDOWN`)), http.StatusBadRequest, "of this principal")
		_, body := get("/master/state", bob)
		require.Contains(t, body, own.id())
		require.NotContains(t, body, f.id())
	}
	requireOnlyAlices()
	c.Kill()
	c.Start()
	requireOnlyAlices()
	require.Equal(t, running, f.subscribe(as("alice", "wonderland")).reconcile("job", n.id).GetState())
	require.NotContains(t, c.Log(), "wonderland")
}

func TestFlagsAreChecked(t *testing.T) {
	dir := t.TempDir()
	socket := filepath.Join(dir, "absent.sock")
	for want, args := range map[string][]string{
		"either --credentials":        {"--node", socket},
		"accepted only on loopback":   {"--node", socket, "--no-auth", "--listen", ":0"},
		"at least one --node":         {"--no-auth"},
		"given twice":                 {"--no-auth", "--node", socket, "--node", socket},
		"cannot read the credentials": {"--node", socket, "--credentials", filepath.Join(dir, "absent")},
		"cannot read the policy":      {"--node", socket, "--no-auth", "--policy", filepath.Join(dir, "absent")},
		"needs a client certificate":  {"--no-auth", "--node", "tcp://127.0.0.1:0", "--node-tls-dir="},
	} {
		output, err := exec.CommandContext(t.Context(), filepath.Join(testbed.Bin, "tasklet-mesos"), append([]string{"--listen", "127.0.0.1:0"}, args...)...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), want)
	}
}

func TestState(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe("")
	f.launch(n, task(n, "job", forever, `resources {name: "ports" type: RANGES ranges {range {begin: 31002 end: 31002}}}`))
	f.await("job", running)
	f.awaitOffered(n, 3)
	s := c.state()
	require.Equal(t, "master@"+c.Address, s.Leader)
	agent := s.Slaves[0]
	require.Equal(t, n.id, agent.ID)
	require.True(t, agent.Active)
	require.JSONEq(t, `"a"`, string(agent.Attributes["rack"]))
	require.JSONEq(t, `3`, string(agent.Attributes["level"]))
	require.Equal(t, amounts{4, 1024, "[31000-31009]"}, agent.Total)
	require.Equal(t, amounts{1, 64, "[31002-31002]"}, agent.Used)
	require.Equal(t, amounts{3, 960, "[31000-31001,31003-31009]"}, agent.Offered)
	job := s.Frameworks[0].Tasks[0]
	require.Equal(t, []string{"job", "TASK_RUNNING", n.id}, []string{job.ID, job.State, job.Agent})
}
