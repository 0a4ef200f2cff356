//go:build linux

package cli

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDescribeGivesTheCauseOfDeath(t *testing.T) {
	n := newNode(t, "--disk-interval", "100ms")
	type death struct {
		script string
		flags  []string
		words  string
	}
	deaths := map[string]death{
		"done":    {"true", nil, `^done finished after \S+: it exited with status 0\.\n\n`},
		"typo":    {"echo out; printf '\\033[31mred\\033[2J\\n' >&2; absent", nil, `(?s)status 127, .* not found.*taskctl logs typo.*Its last output:\n  red\\x1b\[2J\n  .*absent: `},
		"it's me": {"ulimit -c 0; kill -SEGV $$", nil, `SIGSEGV.* bad memory address\.\nNext:  See .taskctl logs 'it'\\''s me'`},
		"late":    {forever, []string{"--max-time", "50ms"}, `not finished in the 50ms that it was allowed\.\n.*--max-time`},
		"fat":     {"head -c 3000000 /dev/zero >f; " + forever, []string{"--disk", "1Mi"}, `its disk limit is 1MiB\.\n.*--disk`},
		"unborn":  {"true", []string{"--uri", n.Dir + "/absent"}, `^unborn never started: .*absent`},
		"mute": {forever, []string{"--health-cmd", "no-such-probe", "--health-delay", "0", "--health-grace", "0", "--health-retries", "1"},
			`Next:  The check said ".*no-such-probe: .*not found"`},
		"sick": {forever, []string{"--health-cmd", "exit 8", "--health-delay", "0", "--health-grace", "0", "--health-interval", "0.1", "--health-retries", "2"},
			`(?s)^sick was killed after \S+: its health check had 2 failures in a row.* 8.*--health-grace.*accepted\n.*running\n.*became unhealthy.*TASK_KILLING.*TASK_KILLED`},
	}
	if n.Driver != "none" {
		deaths["hog"] = death{"exec dd if=/dev/zero of=/dev/null bs=64M count=1", []string{"--mem", "16"}, `more memory than its limit of 16MiB\.\n.*--mem`}
		deaths["forks"] = death{"for i in $(seq 50); do sleep 60 & done", []string{"--pids-limit", "20"}, `Next: .*--pids-limit`}
		deaths["kept"] = death{"true", []string{"-v", "notes:data:ro"}, `\nVolumes: +notes:data:ro\n`}
		deaths["web"] = death{"echo 'httpd: bind: Permission denied' >&2; exit 1", nil, `Next: .*--cap-add NET_BIND_SERVICE`}
	}
	for id, d := range deaths {
		n.taskctl(append(append([]string{"run", "--id", id, "--shell"}, d.flags...), d.script)...)
	}
	n.Restart()
	for id, d := range deaths {
		require.Regexp(t, d.words, n.ok("describe", id))
	}
	require.Regexp(t, `fat +default +TASK_FAILED +out of disk`, n.ok("ps", "-a"))
	story := decode[object](n, "describe", "done")
	require.Contains(t, story["summary"], "finished")
	require.Len(t, story["timeline"], 3)
}

func TestDescribeGivesTheStageOfASlowLaunch(t *testing.T) {
	n := newNode(t)
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	defer server.Close()
	defer server.CloseClientConnections()
	run := n.begin("run", "-d", "--id", "slow", "--uri", server.URL+"/file", "sleep", "3600")
	n.until("slow has not started yet: it has been fetching its URIs for ", "describe", "slow")
	require.Regexp(t, `STAGE +COMMAND\nslow .*TASK_STAGING .* fetch `, n.ok("ps"))
	require.Subset(t, n.inspect("slow"), object{"stage": "fetch"})
	close(release)
	require.Equal(t, result{"slow\n", "", 0}, run.end())
	require.Contains(t, n.ok("describe", "slow"), "slow has been running for ")
}
