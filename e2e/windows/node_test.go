//go:build windows

// Package windows tests the Windows programs, on Windows or under Wine. It needs
// an administrator, and the built programs in the folder TASKLET_TEST_BIN.
package windows

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/Microsoft/go-winio"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/kernel/section"
	"tasklet/platform_windows/protocol/bootstrap"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
	"tasklet/runtime/conformance/transcript"
	"tasklet/runtime/record"
)

const (
	patience = 3 * time.Minute
	// echoRole makes the test program print its other arguments as JSON.
	echoRole = "-echo"
	// pidFileRole makes it write its PID to the file that is named next, and stay.
	pidFileRole = "-pid-file"
	// idleVariable makes it stay, whatever its arguments are.
	idleVariable = "TASKLET_TEST_IDLE"
)

var (
	bin     = os.Getenv("TASKLET_TEST_BIN")
	self, _ = os.Executable()
	// underWine is told by a function that only Wine has.
	underWine = windows.NewLazySystemDLL("ntdll.dll").NewProc("wine_get_version").Find() == nil
)

func TestMain(m *testing.M) {
	if underWine && windows.Stdout == 0 { // Wine gives a process on a pseudoconsole no standard handles
		os.Stdin, _ = os.OpenFile("CONIN$", os.O_RDWR, 0)
		os.Stdout, _ = os.OpenFile("CONOUT$", os.O_RDWR, 0)
	}
	conformance.Puppet()
	if role := roleOf(os.Args[1:]); role != nil {
		if err := role(); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	} else if bin == "" {
		fmt.Println("skipped: TASKLET_TEST_BIN must name the built programs; see docs/reference/windows.md")
	} else {
		os.Exit(m.Run())
	}
}

// roleOf is nil unless the test program was started to play some other program.
func roleOf(args []string) func() error {
	switch first := append(args, "")[0]; {
	case first == echoRole:
		return func() error { return json.NewEncoder(os.Stdout).Encode(args[1:]) }
	case first == pidFileRole:
		return func() error { return errors.Join(os.WriteFile(args[1], fmt.Appendln(nil, os.Getpid()), 0o644), idle()) }
	case first == powersRole:
		return printPowers
	case first == workerRole:
		return func() error { return work(args[1], args[2], args[3]) }
	case first == shimRole:
		return fakeShim
	case first == daemonRole:
		return func() error { return fakeDaemon(args[1], args[2], args[3]) }
	case os.Getenv("CNI_COMMAND") != "":
		return cniPlugin
	case os.Getenv(idleVariable) != "":
		return idle
	}
	return nil
}

func idle() error {
	time.Sleep(time.Hour)
	return nil
}

func awaitPID(t testing.TB, path string) int {
	eventually(t, "a PID is written", func() bool { return strings.HasSuffix(contents(path), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(contents(path)))
	require.NoError(t, err)
	return pid
}

func needRealWindows(t *testing.T, why string) {
	t.Helper()
	if underWine {
		t.Skip("needs real Windows: Wine " + why)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(began), patience, "gave up waiting until %s", what)
	}
}

func alive(pid int) bool {
	handle, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
	defer process.Handle(handle).Close()
	return err == nil && !process.Handle(handle).Exited(0)
}

// kill is for a process that the test has started.
func kill(t testing.TB, pid int) {
	t.Helper()
	victim, err := os.FindProcess(pid)
	require.NoError(t, err)
	require.NoError(t, victim.Kill())
	_, err = victim.Wait()
	require.NoError(t, err)
}

func commandLine(t testing.TB, pid int) string {
	handle, err := windows.OpenProcess(windows.PROCESS_QUERY_INFORMATION|windows.PROCESS_VM_READ, false, uint32(pid))
	require.NoError(t, err)
	defer windows.Close(handle)
	read := func(address uintptr, size uintptr) []byte {
		memory := make([]byte, size)
		require.NoError(t, windows.ReadProcessMemory(handle, address, &memory[0], size, nil))
		return memory
	}
	follow := func(address uintptr) uintptr { return uintptr(binary.LittleEndian.Uint64(read(address, 8))) }
	var basic [6]uintptr // the second is the address of its PEB
	require.NoError(t, windows.NtQueryInformationProcess(handle, windows.ProcessBasicInformation, unsafe.Pointer(&basic), uint32(unsafe.Sizeof(basic)), nil))
	line := follow(basic[1]+unsafe.Offsetof(windows.PEB{}.ProcessParameters)) + unsafe.Offsetof(windows.RTL_USER_PROCESS_PARAMETERS{}.CommandLine)
	wide := read(follow(line+unsafe.Offsetof(windows.NTUnicodeString{}.Buffer)), uintptr(binary.LittleEndian.Uint16(read(line, 2))))
	return strings.ReplaceAll(string(wide), "\x00", "")
}

// instance is where one tasklet keeps its things.
type instance struct{ name, dir string }

func newInstance(t testing.TB) instance {
	in := instance{name: "test-" + rand.Text()}
	var err error
	in.dir, err = os.MkdirTemp("", "task let") // no path may depend on having no space
	require.NoError(t, err)
	t.Cleanup(func() {
		// A program that has just ended is locked a moment longer.
		eventually(t, "the files can be removed", func() bool { return os.RemoveAll(in.dir) == nil })
		for _, kind := range []object.Kind{object.Record, object.Job} {
			eventually(t, "no object is left", func() bool {
				ids, err := in.objects().List(kind)
				return err == nil && len(ids) == 0
			})
		}
	})
	return in
}

func (in instance) objects() object.Instance { return object.InstanceOf(in.name) }

// hasJob reports whether a unit has any process.
func (in instance) hasJob(id string) bool {
	j, err := job.Open(in.objects().Name(object.Job, runtime.ID(id)))
	if err != nil {
		return false
	}
	defer j.Close()
	populated, _ := j.Populated()
	return populated
}

// mainPID is that of a container's supervisor.
func (in instance) mainPID(t testing.TB, id string) int {
	records := section.NewStore(in.objects())
	defer records.Close()
	main, err := record.Table{Store: records}.Process(runtime.ID(id))
	require.NoError(t, err)
	return main.PID
}

func (in instance) keeperPID(t testing.TB) int {
	t.Helper()
	var pid uint32
	eventually(t, "the keeper listens", func() bool {
		conn, err := winio.DialPipe(bootstrap.Pipe(in.objects()), nil)
		if err != nil {
			return false
		}
		defer conn.Close()
		return windows.GetNamedPipeServerProcessId(windows.Handle(conn.(interface{ Fd() uintptr }).Fd()), &pid) == nil && alive(int(pid))
	})
	return int(pid)
}

// node is an instance with a real taskletd.
type node struct {
	instance
	*client.Client
	t      *testing.T
	ctx    context.Context
	pipe   string
	flags  []string
	daemon *exec.Cmd
}

func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{instance: newInstance(t), t: t}
	n.pipe = "npipe:////./pipe/" + n.name
	n.flags = []string{"--config=", "--socket", n.pipe, "--run-dir", n.dir + `\run`, "--data-dir", n.dir + `\data`, "--cgroup-root", n.name}
	var cancel context.CancelFunc
	n.ctx, cancel = context.WithTimeout(context.Background(), 2*patience)
	var err error
	n.Client, err = client.New(n.pipe, client.Options{Patience: patience})
	require.NoError(t, err)
	t.Cleanup(func() {
		defer cancel()
		_ = n.Close()
		if n.killDaemon(); t.Failed() {
			t.Logf("taskletd's log:\n%s\nthe keeper's log:\n%s", contents(n.dir+`\taskletd.log`), contents(n.dir+`\run\keeper.log`))
		}
		succeeds(t, n.taskletd("--purge"))
	})
	return n
}

func contents(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func (n *node) taskletd(extra ...string) *exec.Cmd {
	return exec.CommandContext(n.ctx, filepath.Join(bin, "taskletd.exe"), append(n.flags, extra...)...)
}

func (n *node) taskctl(args ...string) *exec.Cmd {
	return exec.CommandContext(n.ctx, filepath.Join(bin, "taskctl.exe"), append([]string{"--endpoint", n.pipe}, args...)...)
}

var succeeds, fails = transcript.Success, transcript.Failure

func (n *node) start() *node {
	n.t.Helper()
	log, err := files.OpenOutput(n.dir + `\taskletd.log`)
	require.NoError(n.t, err)
	defer log.Close()
	n.daemon = n.taskletd()
	n.daemon.Stderr, n.daemon.Env = log, append(os.Environ(), "DAEMON_SECRET=1")
	require.NoError(n.t, n.daemon.Start())
	_, err = n.GetNode(n.ctx, &pb.GetNodeRequest{})
	require.NoError(n.t, err)
	return n
}

func (n *node) killDaemon() {
	if n.daemon != nil {
		_, _ = n.daemon.Process.Kill(), n.daemon.Wait()
		n.daemon = nil
	}
}

func puppet(id string, steps ...string) *pb.TaskSpec {
	return &pb.TaskSpec{Id: id, Command: &pb.Command{Argv: append([]string{self, conformance.PuppetFlag}, steps...)}}
}

func (n *node) launch(framework string, spec *pb.TaskSpec) *pb.Task {
	n.t.Helper()
	launched, err := n.LaunchTask(n.ctx, &pb.LaunchTaskRequest{FrameworkId: framework, Spec: spec})
	require.NoError(n.t, err)
	return launched.GetTask()
}

func (n *node) get(task *pb.Task) *pb.Task {
	n.t.Helper()
	found, err := n.GetTask(n.ctx, &pb.GetTaskRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return found.GetTask()
}

func (n *node) wait(task *pb.Task) *pb.Status {
	n.t.Helper()
	ended, err := n.WaitTask(n.ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return ended.GetTask().GetStatus()
}

func (n *node) kill(task *pb.Task) *pb.Status {
	n.t.Helper()
	_, err := n.KillTask(n.ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return n.wait(task)
}

func output(task *pb.Task) string { return contents(stdout(task)) }

// release lets a puppet past "await go", and waits for its end.
func (n *node) release(task *pb.Task) {
	proceed(n.t, task, "go")
	eventually(n.t, "the task has exited", func() bool { return !alive(int(task.GetPid())) })
}

func (n *node) childOf(task *pb.Task) int {
	eventually(n.t, "it has a child", func() bool { return strings.Contains(output(task), "\n") })
	pid, err := strconv.Atoi(strings.Fields(output(task))[1])
	require.NoError(n.t, err)
	return pid
}
