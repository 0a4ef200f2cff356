//go:build linux

// Package services runs Debian's Redis, nginx and PostgreSQL as tasks, through
// taskctl. It uses their usual ports, so it runs only in a test bed: see docs/internals/testing.md.
//
// TASKLET_TEST_SERVICES names the folder that hack/testbed/services.sh made.
package services

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/e2e/podbed"
	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

// programs is where the test bed has the services, for any user to run.
const programs = "/run/services"

func TestMain(m *testing.M) {
	if source := os.Getenv("TASKLET_TEST_SERVICES"); source != "" && os.Getenv("TASKLET_TEST_PRIVATE") != "" {
		if err := mountPrograms(source); err != nil {
			fmt.Fprintln(os.Stderr, "cannot mount the services:", err)
			os.Exit(1)
		}
	}
	os.Exit(testbed.Main(m))
}

func mountPrograms(source string) error {
	if err := os.Mkdir(programs, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, programs, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	libraries := podbed.Glob(programs+"/usr/lib/*-linux-gnu", programs+"/lib/*-linux-gnu")
	path := []string{programs + "/usr/bin", programs + "/usr/sbin", programs + "/postgresql", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	if err := os.Setenv("LD_LIBRARY_PATH", strings.Join(libraries, ":")); err != nil {
		return err
	}
	return os.Setenv("PATH", strings.Join(path, ":"))
}

// service is a real server, with its data in a folder of the host.
type service interface {
	// prepare fills the folder, and returns the server's command, with no word that a shell would change.
	prepare(n node, dir string) (argv, flags []string)
	// connect returns a function that makes one request, and returns nil once that is acknowledged.
	connect(n node) (write func(number int) error)
	// reload sends SIGHUP, and waits for any effect that it should have.
	reload(n node)
	// requireCleanStop looks at what the server has left.
	requireCleanStop(n node)
	// requireWrites is for a server that has been started again. It must have those from 1 to last.
	requireWrites(n node, last int)
}

// taskID is every service's.
const taskID = "service"

type node struct {
	*podbed.Node
	t *testing.T
}

func (n node) taskctl(args ...string) string {
	n.t.Helper()
	return transcript.Success(n.t, exec.CommandContext(n.Ctx, filepath.Join(n.Bin, "taskctl"), append([]string{"--endpoint", n.Socket}, args...)...))
}

// run is `taskctl run` with the services in the task's PATH.
func (n node) run(args ...string) {
	n.t.Helper()
	n.taskctl(append([]string{"run", "-e", "PATH", "-e", "LD_LIBRARY_PATH"}, args...)...)
}

type taskView struct {
	State, Message, Sandbox string
	Healthy                 bool
	PID                     int
}

func (n node) inspect(id string) (task taskView) {
	n.t.Helper()
	require.NoError(n.t, json.Unmarshal([]byte(n.taskctl("inspect", "-o", "json", id)), &task))
	return task
}

func (n node) awaitHealthy() {
	n.t.Helper()
	testbed.Eventually(n.t, "the service is healthy", func() bool {
		task := n.inspect(taskID)
		require.Equal(n.t, "TASK_RUNNING", task.State, "%s\n%s", task.Message, n.taskctl("describe", taskID))
		return task.Healthy
	})
}

// form gives the end of a `taskctl run` command line.
type form func(n node, argv []string) []string

func asList(_ node, argv []string) []string { return append([]string{"--"}, argv...) }

func asString(_ node, argv []string) []string { return []string{"--shell", strings.Join(argv, " ")} }

// inContainer lends an image the host's programs. Its PID 1 is an entry point that exits at once on SIGTERM.
func inContainer(n node, argv []string) []string {
	args := []string{"--image", n.Busybox, "-v", n.Dir + "/service:" + n.Dir + "/service"}
	for _, dir := range podbed.Glob("/usr", "/lib", "/lib64", programs) {
		args = append(args, "-v", dir+":"+dir+":ro")
	}
	return append(args, "--shell", "trap 'exit 0' TERM; "+strings.Join(argv, " ")+" & wait")
}

// load makes one request after another, until one fails.
type load struct {
	acknowledged atomic.Int64
	failure      chan error
}

func beginLoad(write func(number int) error) *load {
	const mostRequests = 10_000_000
	l := &load{failure: make(chan error, 1)}
	go func() {
		defer close(l.failure)
		for number := 1; number <= mostRequests; number++ {
			if err := write(number); err != nil {
				l.failure <- err
				return
			}
			l.acknowledged.Add(1)
		}
	}()
	return l
}

// requireProgress waits for some more requests, none of which may fail.
func (l *load) requireProgress(t *testing.T, when string) {
	t.Helper()
	goal := l.acknowledged.Load() + 100
	testbed.Eventually(t, "requests are served "+when, func() bool {
		select {
		case err := <-l.failure:
			t.Fatalf("a request failed %s: %v", when, err)
		default:
		}
		return l.acknowledged.Load() >= goal
	})
}

func TestServices(t *testing.T) {
	podbed.Need(t)
	if os.Getenv("TASKLET_TEST_SERVICES") == "" {
		t.Skip("needs Redis, nginx and PostgreSQL; run `make e2e-services`")
	}
	for name, newService := range map[string]func() service{
		"Redis":      func() service { return &redis{} },
		"nginx":      func() service { return &nginx{} },
		"PostgreSQL": func() service { return &postgres{} },
	} {
		t.Run(name+" as a list", func(t *testing.T) { exercise(t, newService(), asList) })
		t.Run(name+" as a string", func(t *testing.T) { exercise(t, newService(), asString) })
		t.Run(name+" in a container", func(t *testing.T) { exercise(t, newService(), inContainer) })
	}
}

func exercise(t *testing.T, s service, as form) {
	n := node{podbed.New(t), t}
	n.Start()
	dir := n.Dir + "/service"
	require.NoError(t, os.Mkdir(dir, 0o777))
	require.NoError(t, os.Chmod(dir, 0o777))
	argv, flags := s.prepare(n, dir)
	launch := func() {
		args := []string{"-d", "--id", taskID, "--cpus", "0.5", "--mem", "256Mi", "--grace", "2m", "--health-delay", "0", "--health-interval", "100ms", "--health-grace", "2m"}
		n.run(append(append(args, flags...), as(n, argv)...)...)
		n.awaitHealthy()
	}
	launch()
	pid := n.inspect(taskID).PID
	requests := beginLoad(s.connect(n))
	requests.requireProgress(t, "at first")

	n.taskctl("update", taskID, "--cpus", "1", "--cpu-limit", "1.5", "--mem", "384Mi")
	var stats struct{ MemoryLimitBytes int }
	require.NoError(t, json.Unmarshal([]byte(n.taskctl("stats", "-o", "json", taskID)), &stats))
	require.Equal(t, 384<<20, stats.MemoryLimitBytes)
	requests.requireProgress(t, "after a resize")

	s.reload(n)
	requests.requireProgress(t, "after SIGHUP")

	for how, stop := range map[string]func(){
		"killed":  n.KillDaemon,
		"stopped": n.StopDaemon,
		"killed, and then the keeper": func() {
			keeper := n.KeeperPID(t)
			n.KillDaemon()
			testbed.Kill(t, keeper)
		},
	} {
		stop()
		requests.requireProgress(t, "with the daemon "+how)
		n.Start()
		requests.requireProgress(t, "with the daemon back")
	}
	n.awaitHealthy()
	require.Equal(t, pid, n.inspect(taskID).PID)

	// The load goes on until the server refuses it, and the daemon dies in the middle of the kill.
	n.taskctl("kill", taskID)
	require.Error(t, <-requests.failure)
	n.Restart()
	n.taskctl("wait", taskID)
	require.Equal(t, "TASK_KILLED", n.inspect(taskID).State)
	s.requireCleanStop(n)

	launch()
	s.requireWrites(n, int(requests.acknowledged.Load()))
	n.taskctl("signal", taskID, "TERM")
	n.taskctl("wait", taskID)
	require.Equal(t, "it exited with status 0", n.inspect(taskID).Message, "the server, and not a shell, had the signal")
}
