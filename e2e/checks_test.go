//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

const (
	healthUpdated = pb.Reason_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED
	checkUpdated  = pb.Reason_REASON_TASK_CHECK_STATUS_UPDATED
)

// often has a check run at once, and as often as any may.
func often(check *pb.Check) *pb.Check {
	check.Delay, check.Interval = durationpb.New(0), durationpb.New(0)
	return check
}

func scriptCheck(script string) *pb.Check {
	return often(&pb.Check{Probe: &pb.Check_Command{Command: &pb.Command{Shell: script}}})
}

func healthBy(check *pb.Check, grace time.Duration, failures uint32) option {
	return func(r *pb.LaunchTaskRequest) {
		r.Spec.HealthCheck = &pb.HealthCheck{Check: check, GracePeriod: durationpb.New(grace), ConsecutiveFailures: &failures}
	}
}

func checkedBy(check *pb.Check) option { return func(r *pb.LaunchTaskRequest) { r.Spec.Check = check } }

func (n node) awaitStatus(task *pb.Task, what string, done func(*pb.Status) bool) {
	n.t.Helper()
	n.until(what, func() bool { return done(n.get(task).GetStatus()) })
}

func isHealthy(status *pb.Status) bool   { return status.GetHealthy() }
func isUnhealthy(status *pb.Status) bool { return status.Healthy != nil && !status.GetHealthy() }

func healthOf(updates []*pb.Update) (story []string) {
	for _, update := range updates {
		line := update.GetStatus().GetState().String()
		if healthy := update.GetStatus().Healthy; healthy != nil {
			line += fmt.Sprint(" ", *healthy)
		}
		story = append(story, line)
	}
	return story
}

func TestMESOS6170(t *testing.T) {
	n := newNode(t)
	n.register("f")
	task := n.launch("a", forever, in("f"), healthBy(scriptCheck("test ! -e sick"), time.Hour, 2))
	n.awaitStatus(task, "it is healthy", isHealthy)
	n.KillDaemon()
	require.NoError(t, os.WriteFile(task.GetSandbox()+"/sick", nil, 0o644))
	n.Start()
	updates := n.receive("f", 1, killed)["a"]
	require.Equal(t, []string{"TASK_STARTING", "TASK_RUNNING", "TASK_RUNNING true", "TASK_RUNNING false", "TASK_RUNNING false", "TASK_KILLED false"}, healthOf(updates))
	require.Equal(t, healthUpdated, updates[3].GetStatus().GetReason())
	require.Zero(t, last(updates).GetStatus().GetReason())
	require.Contains(t, last(updates).GetStatus().GetMessage(), "2 failures in a row; the last time the health check exited with status 1")
}

func TestFailuresAreCountedAcrossARestartButNotInTheGrace(t *testing.T) {
	n := newNode(t)
	spared := n.launch("spared", forever, healthBy(scriptCheck("echo >>tries; false"), time.Hour, 1))
	// The third try waits, and its daemon dies in it.
	task := n.launch("a", forever, healthBy(scriptCheck(`echo >>tries; [ $(wc -l <tries) != 3 ] || { setsid sleep 3600 & echo $! >stray; wait; }; false`), 0, 3))
	var stray int
	n.until("the check has written a PID", func() bool {
		text, _ := os.ReadFile(task.GetSandbox() + "/stray")
		_, err := fmt.Sscanln(string(text), &stray)
		return err == nil
	})
	n.KillDaemon()
	n.until("the check dies with its daemon", func() bool { return !testbed.Alive(stray) })
	n.Start()
	require.Equal(t, killed, n.wait(task).GetState())
	tries, _ := os.ReadFile(task.GetSandbox() + "/tries")
	require.Len(t, tries, 4)

	n.until("the other has failed often", func() bool {
		tries, _ := os.ReadFile(spared.GetSandbox() + "/tries")
		return len(tries) > 3
	})
	require.Equal(t, running, n.state(spared))
	require.Nil(t, n.get(spared).GetStatus().Healthy)
}

func TestACommandCheckRunsAsTheTaskDoes(t *testing.T) {
	n := newCgroupNode(t)
	check := scriptCheck(`{ id -un; echo $OWN $ADDED; grep -E 'memory|pids' /proc/self/cgroup || cat /proc/self/cgroup; } >seen; exit 7`)
	check.GetCommand().Environment = []*pb.EnvironmentVariable{{Name: "ADDED", Value: "check"}}
	check.Interval = durationpb.New(time.Hour)
	req := request("a", forever, runAs("nobody"), checkedBy(check))
	req.Spec.Command.Environment = []*pb.EnvironmentVariable{{Name: "OWN", Value: "task"}}
	task, err := n.try(req)
	require.NoError(t, err)
	n.awaitStatus(task, "the check has a result", func(s *pb.Status) bool { return s.GetCheck().GetExitCode() == 7 })
	seen, _ := os.ReadFile(task.GetSandbox() + "/seen")
	lines := strings.Split(strings.TrimSpace(string(seen)), "\n")
	require.Equal(t, []string{"nobody", "task check"}, lines[:2])
	require.Greater(t, len(lines), 2)
	for _, line := range lines[2:] {
		require.Contains(t, line, task.GetIncarnation())
	}
	require.Equal(t, running, n.state(task), "a check never kills")
}

func TestAProbeThatHangsOrCannotRunIsAFailure(t *testing.T) {
	n := newNode(t)
	hangs := scriptCheck("sleep 3600")
	hangs.Timeout = durationpb.New(200 * time.Millisecond)
	absent := often(&pb.Check{Probe: &pb.Check_Command{Command: &pb.Command{Argv: []string{"absent"}}}})
	require.Contains(t, n.wait(n.launch("a", forever, healthBy(hangs, 0, 1))).GetMessage(), "timed out after 200ms")
	require.Contains(t, n.wait(n.launch("b", forever, healthBy(absent, 0, 1))).GetMessage(), "was not found in the task's PATH")
	n.awaitClean()

	for text, check := range map[string]*pb.Check{
		"has no probe":  {},
		"needs a port":  {Probe: &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: 70000}}},
		"must begin":    {Probe: &pb.Check_Http{Http: &pb.HttpProbe{Port: 80, Path: "@elsewhere"}}},
		"negative time": {Probe: absent.GetProbe(), Delay: durationpb.New(-1)},
		"leave its own": {Probe: &pb.Check_Command{Command: &pb.Command{Shell: "true", User: "root"}}},
	} {
		_, err := n.try(request("c", forever, checkedBy(check)))
		requireCode(t, err, codes.InvalidArgument, text)
	}
}

func TestHTTPAndTCPChecks(t *testing.T) {
	n := newNode(t)
	n.register("f")
	var code atomic.Int32
	code.Store(http.StatusOK)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/":
			http.Redirect(w, r, "/health", http.StatusFound)
		case "/away":
			http.Redirect(w, r, "http://elsewhere.invalid/", http.StatusFound)
		default:
			w.WriteHeader(int(code.Load()))
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	port := func(s *httptest.Server) uint32 {
		return uint32(netip.MustParseAddrPort(s.Listener.Addr().String()).Port())
	}
	get := func(probe *pb.HttpProbe) *pb.Check { return often(&pb.Check{Probe: &pb.Check_Http{Http: probe}}) }

	web := n.launch("web", forever, in("f"), checkedBy(get(&pb.HttpProbe{Port: port(plain)})))
	tls := n.launch("tls", forever, healthBy(get(&pb.HttpProbe{Port: port(secure), Https: true}), 0, 0))
	away := n.launch("away", forever, checkedBy(get(&pb.HttpProbe{Port: port(plain), Path: "/away"})))
	tcp := n.launch("tcp", forever, healthBy(often(&pb.Check{Probe: &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: port(plain)}}}), 0, 1))
	answers := func(task *pb.Task, want uint32) {
		n.awaitStatus(task, fmt.Sprint("the status is ", want), func(s *pb.Status) bool { return s.GetCheck().GetStatusCode() == want })
	}
	answers(web, http.StatusOK)
	answers(away, http.StatusFound)
	n.awaitStatus(tls, "it is healthy", isHealthy)
	n.awaitStatus(tcp, "it is healthy", isHealthy)
	n.Restart()
	code.Store(http.StatusServiceUnavailable)
	answers(web, http.StatusServiceUnavailable)
	n.awaitStatus(tls, "it is unhealthy", isUnhealthy)

	n.kill(web, nil)
	var codes []uint32
	for _, update := range n.receive("f", 1, killed)["web"] {
		require.Equal(t, pb.ProbeType_PROBE_TYPE_HTTP, update.GetStatus().GetCheck().GetType(), "it is on every update")
		if update.GetStatus().GetReason() == checkUpdated {
			codes = append(codes, update.GetStatus().GetCheck().GetStatusCode())
		}
	}
	require.Equal(t, []uint32{200, 503}, codes, "only changes are sent")
	plain.Close()
	require.Contains(t, n.wait(tcp).GetMessage(), "connection refused")
	require.Equal(t, running, n.state(tls), "a limit of zero never kills")
}

func TestMaxCompletionTimeCountsFromTheStart(t *testing.T) {
	n := newNode(t)
	n.register("f", killingState)
	within := func(most time.Duration) option {
		return func(r *pb.LaunchTaskRequest) { r.Spec.MaxCompletionTime = durationpb.New(most) }
	}
	const most = 1500 * time.Millisecond
	task, unlimited := n.launch("a", stubborn+forever, in("f"), within(most), withGrace(time.Hour)), n.launch("b", forever, within(0))
	n.Restart()
	updates := n.receive("f", 1, failed)["a"]
	require.Equal(t, []pb.TaskState{starting, running, failed}, statesOf(updates))
	end := last(updates).GetStatus()
	require.Equal(t, pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED, end.GetReason())
	require.Equal(t, "SIGKILL", end.GetSignal().GetName())
	require.GreaterOrEqual(t, end.GetTime().AsTime().Sub(task.GetStartTime().AsTime()), most)
	require.Equal(t, running, n.state(unlimited))
}
