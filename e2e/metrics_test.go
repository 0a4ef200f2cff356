//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func httpGet(t *testing.T, transport *http.Transport, url string) (status int, body string) {
	t.Helper()
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func (n node) debugGet(path string) string {
	n.t.Helper()
	status, body := httpGet(n.t, &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", filepath.Join(n.RunDir, "debug.sock"))
	}}, "http://tasklet"+path)
	require.Equal(n.t, http.StatusOK, status)
	return body
}

// scrape gives each value by its series as that is written, without "tasklet_".
func (n node) scrape() map[string]float64 {
	n.t.Helper()
	text := n.debugGet("/metrics")
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(n.t, err)
	require.Empty(n.t, problems)
	values := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^tasklet_(.*) (\S+)$`).FindAllStringSubmatch(text, -1) {
		values[match[1]], err = strconv.ParseFloat(match[2], 64)
		require.NoError(n.t, err)
	}
	return values
}

// loggedAddress is where the daemon says that it serves something.
func (n node) loggedAddress(what string) string {
	n.t.Helper()
	match := regexp.MustCompile(`msg="serving ` + what + `" address=(\S+)`).FindStringSubmatch(n.Log())
	require.NotNil(n.t, match)
	return match[1]
}

func TestMetrics(t *testing.T) {
	n := newCgroupNode(t, "--resources", "cpus:4")
	n.register("f")
	n.launch("web", forever, in("f"), asking("cpus:0.5;mem:32"))
	n.wait(n.launch("done", "true", in("f")))
	n.wait(n.launch("hog", hog, asking("mem:16")))
	state := map[string]float64{
		`resource_capacity{resource="cpus"}`:                4,
		`resource_allocated{resource="cpus"}`:               0.5,
		`tasks{framework="f",state="TASK_RUNNING"}`:         1,
		`tasks{framework="f",state="TASK_FINISHED"}`:        1,
		`unacknowledged_updates{framework="f"}`:             5,
		`unacknowledged_updates{framework="default"}`:       0,
		`task_memory_limit_bytes{framework="f",task="web"}`: 32 << 20,
		`task_processes{framework="f",task="web"}`:          1,
		`node_draining`: 0,
	}
	n.until("the OOM is counted", func() bool { return n.scrape()["oom_kills_total"] == 1 })
	got := n.scrape()
	require.Subset(t, got, state)
	require.Subset(t, got, map[string]float64{
		`tasks_ended_total{reason="",state="TASK_FINISHED"}`:                                 1,
		`tasks_ended_total{reason="REASON_CONTAINER_LIMITATION_MEMORY",state="TASK_FAILED"}`: 1,
	})
	require.Positive(t, got[`task_memory_bytes{framework="f",task="web"}`])
	require.NotContains(t, got, `task_disk_limit_bytes{framework="f",task="web"}`)
	n.until("each launch is timed", func() bool { return n.scrape()[`launch_stage_seconds_count{stage="process"}`] == 3 })

	n.Restart()
	got = n.scrape()
	require.Subset(t, got, state)
	require.Positive(t, got["recovery_seconds"])
	n.receive("f", 1, finished)
	n.until("the backlog has shrunk", func() bool { return n.scrape()[`unacknowledged_updates{framework="f"}`] <= 3 })
}

func TestMetricsCountATaskThatEndedUnseen(t *testing.T) {
	n := newCgroupNode(t)
	n.register("f")
	task := n.launch("hog", gate+hog, in("f"), asking("mem:16"))
	n.KillDaemon()
	n.open(task)
	n.awaitOutcome(task)
	n.Start()
	n.until("the OOM is counted", func() bool { return n.scrape()["oom_kills_total"] == 1 })
	n.awaitHistory(1)
	n.Restart()
	n.wait(n.launch("after", "true"))
	n.until("the next end is logged", func() bool { return strings.Contains(n.Log(), `"task ended" framework=default task=after`) })
	require.Zero(t, n.scrape()["oom_kills_total"], "it is counted once")
}

// tcpListeners counts the daemon's.
func (n node) tcpListeners() (count int) {
	tcp4, _ := os.ReadFile("/proc/self/net/tcp")
	tcp6, _ := os.ReadFile("/proc/self/net/tcp6")
	for _, target := range testbed.OpenFiles(n.DaemonPID()) {
		for line := range strings.Lines(string(tcp4) + string(tcp6)) {
			if fields := strings.Fields(line); fields[3] == "0A" && target == "socket:["+fields[9]+"]" {
				count++
			}
		}
	}
	return count
}

func TestMetricsAreOnTCPOnlyIfAsked(t *testing.T) {
	n := newNode(t)
	require.Zero(t, n.tcpListeners())
	require.Contains(t, n.debugGet("/debug/pprof/goroutine?debug=1"), "tasklet/server/agent")
	info, err := os.Stat(filepath.Join(n.RunDir, "debug.sock"))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	for flag, want := range map[string]string{
		"--metrics-address=:9105": "metrics-tls-dir", "--metrics-address=9105": "an address and a port", "--debug-address=0.0.0.0:6060": "loopback",
	} {
		output, err := n.Command("--print-config", flag).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), want)
	}

	n.Flags = []string{"--metrics-address", "127.0.0.1:0"}
	n.Restart()
	require.Equal(t, 1, n.tcpListeners())
	_, body := httpGet(t, &http.Transport{}, "http://"+n.loggedAddress("metrics")+"/metrics")
	require.Contains(t, body, "tasklet_node_info")
	status, _ := httpGet(t, &http.Transport{}, "http://"+n.loggedAddress("metrics")+"/debug/pprof/heap")
	require.Equal(t, http.StatusNotFound, status)
}

func TestATakenMetricsPortStopsNoTask(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	n := newNode(t, "--metrics-address", taken.Addr().String(), "--debug-address", "127.0.0.1:0")
	require.Equal(t, finished, n.wait(n.launch("a", "true")).GetState())
	require.Contains(t, n.Log(), "cannot serve metrics")
	status, _ := httpGet(t, &http.Transport{}, "http://"+n.loggedAddress("metrics and profiles")+"/debug/pprof/heap")
	require.Equal(t, http.StatusOK, status)
}

func TestMetricsOverMutualTLS(t *testing.T) {
	own := newPKI(t)
	n := newNode(t, "--metrics-address", "127.0.0.1:0", "--metrics-tls-dir", own.node())
	url := "https://" + n.loggedAddress("metrics") + "/metrics"
	_, body := httpGet(t, &http.Transport{TLSClientConfig: tlsOf(t, own.admin()), ForceAttemptHTTP2: true}, url)
	require.Contains(t, body, "tasklet_node_info")

	stranger := tlsOf(t, own.admin())
	stranger.GetClientCertificate = nil
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: stranger, ForceAttemptHTTP2: true}}).Get(url)
	require.Error(t, err, "%v", response)
}

func TestLogsAsJSONNameTheTask(t *testing.T) {
	n := newNode(t, "--log-format", " JSON")
	n.wait(n.launch("a", "exit 3"))
	n.until("the end is logged", func() bool { return strings.Contains(n.Log(), "task ended") })
	n.StopDaemon()
	about := map[string]map[string]any{}
	for line := range strings.Lines(n.Log()) {
		var entry map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &entry), line)
		about[fmt.Sprint(entry["msg"])] = entry
	}
	require.Subset(t, about["task ended"], map[string]any{"framework": "default", "task": "a", "state": pb.TaskState_TASK_FAILED.String()})
	require.Subset(t, about["task started"], map[string]any{"framework": "default", "task": "a"})
	require.Subset(t, about["serving"], map[string]any{"socket": n.Socket})
}
