//go:build linux

package cli

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInspectPrintsAFileThatLaunchesTheSameTask(t *testing.T) {
	n := newNode(t)
	first := n.ok("run", "-f", n.write("task.yaml", `
id: job
command: [sh, -c, 'echo $MODE $(ulimit -n); cat ../words; date >>log']
env: {MODE: "0755"}
mem: 64.5
uris: [words]
volumes: [notes]
workdir: notes
ulimits: {nofile: 100}
health_check: {tcp: 80, delay: 1h}
`+"# "+n.write("words", "hello\n")))
	require.Equal(t, "0755 100\nhello\n", first)
	shown := n.ok("inspect", "job")
	for _, part := range []string{"name: notes", "value: " + n.Dir + "/words", "port: 80", "nofile:"} {
		require.Contains(t, shown, part)
	}
	spec := n.inspect("job")["spec"]
	require.Equal(t, first, n.ok("run", "-f", n.write("again.yaml", n.ok("inspect", "--spec", "job"))))
	require.Equal(t, spec, n.inspect("job")["spec"])

	n.ok("run", "--id", "secretive", "--secret-file", "TOKEN="+n.write("token", "hunter2"), "--uri", n.Dir+"/words", "true")
	require.Contains(t, n.ok("inspect", "--spec", "secretive"), "from_env: TOKEN")
	require.NotContains(t, n.ok("inspect", "secretive")+n.ok("inspect", "-o", "json", "secretive"), "hunter2")
}

func TestAGroupCanBeDescribedAndPrinted(t *testing.T) {
	n := newNode(t)
	file := n.write("group.yaml", `
volumes: [shared]
tasks:
  - {id: a, command: touch shared/up; exec sleep 3600}
  - {id: b, command: "until [ -e shared/up ]; do sleep 0.05; done; echo broken >&2; exit 3"}
`)
	require.Equal(t, 3, n.taskctl("run", "-f", file).code)
	n.Restart()
	group := n.inspect("a")["group"].(string)
	require.Regexp(t, `(?s)^The group \w+ has 2 tasks: 0 live, 2 ended. The first that did not finish was b,.*\na +- +TASK_KILLED.*b failed after.*broken`, n.ok("describe", group[:8]))
	require.Len(t, decode[object](n, "describe", group)["tasks"], 2)
	want := n.ok("run", "--dry-run", "-f", file)
	require.Equal(t, want, n.ok("inspect", "--spec", group))
	require.Equal(t, want, n.taskctl("inspect", "--spec", "b").stdout)

	n.ok("run", "--id", "a", "true")
	require.Contains(t, n.taskctl("inspect", "--spec", group).stderr, "no longer has the whole of that group")
}

func TestDescribeShowsWhatAFailedCheckSaid(t *testing.T) {
	n := newNode(t)
	quick := []string{"run", "--health-delay", "0", "--health-interval", "0.1", "--secret-file", "TOKEN=" + n.write("token", "hunter2")}
	n.taskctl(append(quick, "--id", "db", "--health-grace", "0", "--health-cmd", "seq 5000; echo no role for $TOKEN; exit 2", "sleep", "3600")...)
	n.Restart()
	story := n.ok("describe", "db")
	require.Regexp(t, `(?s)Its health check last failed at .*: it exited with status 2, and said:\n.*  5000\n  no role for REDACTED\n`, story)
	require.NotContains(t, story, "  1000\n")

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "the queue is down: "+r.URL.String(), http.StatusServiceUnavailable)
	}))
	defer server.Close()
	port := server.URL[strings.LastIndex(server.URL, ":")+1:]
	n.ok(append(quick, "-d", "--id", "web", "--health-grace", "1h", "--health-http", port+"/up?key=private", "sleep", "3600")...)
	n.until("it got the status 503, and said:\n  the queue is down: /up?REDACTED\n", "describe", "web")
}

func TestMemoryIsTheWorkingSet(t *testing.T) {
	n := newNode(t)
	if n.Driver == "none" {
		t.Skip("only a cgroup counts the page cache")
	}
	n.ok("run", "-d", "--id", "copier", "--mem", "128", "--shell", "head -c 48M /dev/zero >file; stat -fc 'on %T' .; exec sleep 3600")
	n.until("on ", "logs", "copier")
	if strings.Contains(n.ok("logs", "copier"), "tmpfs") {
		t.Skip("the sandbox is in memory, where files are part of the working set")
	}
	stats := decode[object](n, "stats", "copier")
	require.Greater(t, stats["memoryWithCacheBytes"], float64(32<<20))
	require.Less(t, stats["memoryBytes"], float64(16<<20))
}
