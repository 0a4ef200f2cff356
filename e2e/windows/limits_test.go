//go:build windows

package windows

import (
	"cmp"
	"os"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_windows/backend/containers"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/protocol/bootstrap"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

func asking(spec *pb.TaskSpec, name string, amount float64) *pb.TaskSpec {
	spec.Resources = append(spec.Resources, &pb.Resource{Name: name, Value: &pb.Resource_Scalar{Scalar: amount}})
	return spec
}

func TestTheNodeSaysWhetherLimitsHold(t *testing.T) {
	n := newNode(t).start()
	answer, err := n.GetNode(n.ctx, &pb.GetNodeRequest{})
	require.NoError(t, err)
	require.Equal(t, !underWine, answer.GetNode().GetLimitsEnforced())
}

func TestAMemoryLimitHitIsReported(t *testing.T) {
	needRealWindows(t, "enforces no limit")
	n := newNode(t).start()
	own, child := n.launch("", asking(puppet("own", "eat 512", "sleep"), "mem", 128)), n.launch("", asking(puppet("child", "fork eat 512", "sleep"), "mem", 128))
	adopted := n.launch("", asking(puppet("adopted", "await go", "eat 512", "sleep"), "mem", 128))
	n.wait(own)
	n.wait(child)
	kill(t, n.keeperPID(t))
	n.keeperPID(t)
	n.release(adopted)
	for _, task := range []*pb.Task{own, child, adopted} {
		end := n.wait(task)
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, end.GetReason(), task.GetSpec().GetId())
		require.EqualValues(t, 128<<20, end.GetOutOfMemory().GetLimitBytes())
	}
}

func TestACPUCapHolds(t *testing.T) {
	needRealWindows(t, "has no CPU rate control")
	n := newNode(t).start()
	spec := asking(puppet("capped", "spin"), "cpus", 0.1)
	spec.Limits = &pb.Limits{Cpus: new(0.1)}
	began, task := time.Now(), n.launch("", spec)
	eventually(t, "it has used a second", func() bool {
		stats, err := n.GetTaskStats(n.ctx, &pb.GetTaskStatsRequest{Task: client.Ref(task)})
		require.NoError(t, err)
		return stats.GetStats().GetCpuTime().AsDuration() >= time.Second
	})
	require.Greater(t, time.Since(began), 5*time.Second) // a slow host only makes it longer
}

func TestLimitsOfProcessesHoldAndChange(t *testing.T) {
	needRealWindows(t, "enforces no limit")
	in := newInstance(t)
	b := in.opener(t)()
	defer b.Close()
	id, sandbox := runtime.NewID(), in.dir+`\sandbox`
	argv := []string{self, conformance.PuppetFlag, "fork sleep", "fork sleep", "fork sleep", "fork sleep", "say refused", "await go", "fork sleep", "say lifted", "sleep"}
	require.NoError(t, b.Create(t.Context(), runtime.Definition{ID: id, Kind: runtime.KindTask}))
	require.NoError(t, b.Start(t.Context(), id, runtime.Launch{Program: self, Argv: argv, Sandbox: sandbox, Limits: runtime.Limits{Processes: 3}}))
	children := func(after string) int {
		eventually(t, "it says "+after, func() bool { return strings.Contains(contents(sandbox+`\stdout`), after) })
		return strings.Count(contents(sandbox+`\stdout`), "child")
	}
	before := children("refused")
	require.LessOrEqual(t, before, 2) // its console's host may count too
	require.NoError(t, b.Update(t.Context(), id, runtime.Limits{}))
	require.NoError(t, os.WriteFile(sandbox+`\go`, nil, 0o644))
	require.Equal(t, before+1, children("lifted"))
}

// asOrdinaryUser runs try on a thread whose token has the administrators' group switched off.
func asOrdinaryUser(t *testing.T, try func()) {
	administrators, err := windows.CreateWellKnownSid(windows.WinBuiltinAdministratorsSid)
	require.NoError(t, err)
	var own, restricted, impersonation windows.Token
	require.NoError(t, windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_ALL_ACCESS, &own))
	defer own.Close()
	const dropPrivileges = 1
	ok, _, err := windows.NewLazySystemDLL("advapi32.dll").NewProc("CreateRestrictedToken").Call(
		uintptr(own), dropPrivileges, 1, uintptr(unsafe.Pointer(&windows.SIDAndAttributes{Sid: administrators})), 0, 0, 0, 0, uintptr(unsafe.Pointer(&restricted)))
	require.NotZero(t, ok, err)
	defer restricted.Close()
	require.NoError(t, windows.DuplicateTokenEx(restricted, windows.TOKEN_ALL_ACCESS, nil, windows.SecurityImpersonation, windows.TokenImpersonation, &impersonation))
	defer impersonation.Close()
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	require.NoError(t, windows.SetThreadToken(nil, impersonation))
	defer func() { require.NoError(t, windows.RevertToSelf()) }()
	try()
}

func TestOnlyAdministratorsGetIn(t *testing.T) {
	needRealWindows(t, "enforces no access list")
	n := newNode(t).start()
	task := n.launch("", puppet("guarded", "sleep"))
	address, _ := client.Address(n.pipe)
	doors := map[string]func() error{
		"job": func() error {
			j, err := job.Open(task.GetWorkload())
			j.Close()
			return err
		},
		"record": func() error {
			record, err := object.OpenSection(n.objects().Name(object.Record, runtime.ID(task.GetIncarnation())))
			return cmp.Or(err, windows.Close(record))
		},
		"sandbox": func() error {
			_, err := os.ReadDir(task.GetSandbox())
			return err
		},
	}
	for _, pipe := range []string{address, bootstrap.Pipe(n.objects())} {
		doors[pipe] = func() error {
			conn, err := winio.DialPipe(pipe, nil)
			if err != nil {
				return err
			}
			return conn.Close()
		}
	}
	for name, open := range doors {
		require.NoError(t, open(), name)
		asOrdinaryUser(t, func() { require.Error(t, open(), name) })
	}
}

// The container runs as the image's own user, and must be able to write to its sandbox.
func TestARealContainer(t *testing.T) {
	needRealWindows(t, "has no HCS")
	image := os.Getenv("TASKLET_TEST_IMAGE")
	if image == "" {
		t.Skip("TASKLET_TEST_IMAGE must name an image for this version of Windows")
	}
	n := newNode(t).start()
	succeeds(t, n.taskctl("pull", image))
	run := func(id, shell string) *pb.Task {
		task := n.launch("", &pb.TaskSpec{Id: id, Container: &pb.Container{Image: image}, Command: &pb.Command{Shell: shell}})
		require.NotNil(t, task.GetStartTime(), task.GetStatus().GetMessage())
		return task
	}
	exits, stays := run("exits", "echo hello&& echo>made&& for /l %i in (0,0,1) do @if exist go exit 42"), run("stays", "for /l %i in (0,0,1) do @rem")
	n.killDaemon()
	kill(t, n.keeperPID(t))
	n.start()
	n.release(exits)
	require.EqualValues(t, 42, n.wait(exits).GetExitCode())
	require.Equal(t, "hello\r\n", output(exits))
	require.Equal(t, pb.TaskState_TASK_KILLED, n.kill(stays).GetState())
	eventually(t, "HCS has none of ours", func() bool {
		systems, err := containers.Host{}.List()
		return err == nil && !slices.ContainsFunc(systems, func(s hcsshim.ContainerProperties) bool {
			return s.ID == exits.GetIncarnation() || s.ID == stays.GetIncarnation()
		})
	})
	succeeds(t, n.taskctl("rmi", image))
}
