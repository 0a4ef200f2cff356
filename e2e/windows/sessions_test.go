//go:build windows

package windows

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Microsoft/go-winio"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
	"google.golang.org/protobuf/types/known/timestamppb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
	"tasklet/runtime/conformance/transcript"
	"tasklet/runtime/logs"
)

// capture is a file to give a session as its output, and to read meanwhile.
func (in instance) capture(t *testing.T) *os.File {
	file, err := os.CreateTemp(in.dir, "capture")
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func awaitText(t *testing.T, path, text string) {
	t.Helper()
	eventually(t, "there is the text "+text, func() bool { return strings.Contains(contents(path), text) })
}

func pidsIn(text string) (pids []int) {
	for word := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(word); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func stdout(task *pb.Task) string { return filepath.Join(task.GetSandbox(), runtime.Stdout) }

func proceed(t *testing.T, task *pb.Task, step string) {
	require.NoError(t, os.WriteFile(filepath.Join(task.GetSandbox(), step), nil, 0o644))
}

func (n *node) signal(task *pb.Task, name string) error {
	_, err := n.SignalTask(n.ctx, &pb.SignalTaskRequest{Task: client.Ref(task), Signal: name})
	return err
}

func TestExecAndSignalsThroughARestart(t *testing.T) {
	n := newNode(t).start()
	task := n.launch("", puppet("host", "trap -1", "say ready", "sleep"))
	exec := func(out io.Writer, steps ...string) error {
		_, err := n.Exec(n.ctx, &pb.ExecStart{Task: client.Ref(task), Command: puppet("", steps...).GetCommand()}, client.Streams{Stdout: out, Stderr: out})
		return err
	}
	var left strings.Builder
	require.NoError(t, exec(&left, "detach sleep"))
	out, ended := n.capture(t), make(chan error)
	go func() { ended <- exec(out, "pid", "detach sleep", "say ready", "sleep") }()
	awaitText(t, out.Name(), "ready")
	tree, leftover := pidsIn(contents(out.Name())), pidsIn(left.String())[0]
	n.killDaemon()
	require.Error(t, <-ended)
	eventually(t, "the exec's tree has ended with the daemon", func() bool { return !alive(tree[0]) && !alive(tree[1]) })
	require.True(t, alive(leftover), "what an exec has left when it exits is the task's")
	n.start()

	shell := n.taskctl("exec", "-i", "host", "--", self, conformance.PuppetFlag, "env MESOS_EXECUTOR_ID", "echo", "exit 300")
	shell.Stdin = strings.NewReader("typed")
	require.Equal(t, "host\ntyped", fails(t, shell))
	require.Equal(t, 300, shell.ProcessState.ExitCode())

	require.ErrorContains(t, n.signal(task, "HUP"), "give INT for Ctrl-C")
	awaitText(t, stdout(task), "ready")
	require.NoError(t, n.signal(task, "int"))
	awaitText(t, stdout(task), "trapped")
	require.NoError(t, n.signal(task, "KILL"))
	require.EqualValues(t, 137, n.wait(task).GetExitCode())
	eventually(t, "the leftover has ended with the task", func() bool { return !alive(leftover) })
}

func TestCtrlBreakArrives(t *testing.T) {
	needRealWindows(t, "delivers no Ctrl-Break")
	n := newNode(t).start()
	task := n.launch("", puppet("dump", "trap 5", "say ready", "sleep"))
	awaitText(t, stdout(task), "ready")
	require.NoError(t, n.signal(task, "BREAK"))
	require.EqualValues(t, 5, n.wait(task).GetExitCode())
}

func TestATerminalIsResized(t *testing.T) {
	needRealWindows(t, "cannot resize a pseudoconsole")
	n := newNode(t).start()
	task := n.launch("", puppet("host", "sleep"))
	out, sizes := n.capture(t), make(chan *pb.TerminalSize, 1)
	sizes <- &pb.TerminalSize{Width: 99, Height: 33}
	start := &pb.ExecStart{Task: client.Ref(task), Command: puppet("", "await-size 99x33").GetCommand(), Terminal: &pb.TerminalSize{Width: 80, Height: 24}}
	code, err := n.Exec(n.ctx, start, client.Streams{Stdout: out, Stderr: out, Resize: sizes})
	require.NoError(t, err)
	require.Zero(t, code)
}

func TestAnAttachmentOutlastsDaemonAndKeeper(t *testing.T) {
	n := newNode(t).start()
	piped, terminal := puppet("piped", "echo", "exit 42"), puppet("terminal", "trap 5", "size", "shout", "sleep")
	piped.Stdin, terminal.Stdin, terminal.Terminal = true, true, true
	task, onTerminal := n.launch("", piped), n.launch("", terminal)
	keys, keyboard := io.Pipe()
	out, ended := n.capture(t), make(chan error)
	go func() {
		ended <- n.Attach(n.ctx, client.Ref(task), true, client.Streams{Stdin: keys, Stdout: out, Stderr: out})
	}()
	_, _ = io.WriteString(keyboard, "before\n")
	awaitText(t, out.Name(), "before")
	awaitText(t, stdout(onTerminal), "80x24")
	n.killDaemon()
	kill(t, n.keeperPID(t))
	n.start()
	_, _ = io.WriteString(keyboard, "after\n")
	require.NoError(t, keyboard.Close())
	require.NoError(t, <-ended)
	require.Equal(t, "before\nafter\n", contents(out.Name()))
	require.EqualValues(t, 42, n.wait(task).GetExitCode())

	out = n.capture(t)
	go func() {
		ended <- n.Attach(n.ctx, client.Ref(onTerminal), false, client.Streams{Stdin: strings.NewReader("typed\r"), LeaveOpen: true, Stdout: out, Stderr: out})
	}()
	awaitText(t, out.Name(), "TYPED")
	require.EqualValues(t, 5, n.kill(onTerminal).GetExitCode(), "Ctrl-C reaches a terminal too")
	require.NoError(t, <-ended)
}

func (n *node) logs(req *pb.ReadLogsRequest) string {
	var text strings.Builder
	require.NoError(n.t, n.CopyLogs(n.ctx, req, &text, io.Discard))
	return text.String()
}

func (n *node) stats(task *pb.Task) *pb.TaskStats {
	answer, err := n.GetTaskStats(n.ctx, &pb.GetTaskStatsRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return answer.GetStats()
}

func (in instance) supervisorPID(t *testing.T, task *pb.Task) int {
	conn, err := winio.DialPipe(string(consoleapi.AddressOf(in.objects(), runtime.ID(task.GetIncarnation()))), nil)
	require.NoError(t, err)
	defer conn.Close()
	var pid uint32
	require.NoError(t, windows.GetNamedPipeServerProcessId(windows.Handle(conn.(interface{ Fd() uintptr }).Fd()), &pid))
	return int(pid)
}

func TestRotationNeedsNeitherDaemonNorKeeper(t *testing.T) {
	const bound = 64 << 10
	n := newNode(t).start()
	spec := puppet("chatty", "say first", "await read", "count 8000", "await flood", "count 100000", "say old", "await go", "say new", "await again", "count 40000", "sleep")
	spec.OutputRotation = &pb.OutputRotation{MaxBytes: bound, Files: 4}
	task := n.launch("", spec)
	ref := client.Ref(task)
	awaitText(t, stdout(task), "first")

	// Like most programs, Go forbids the rename of a file that it has open.
	reader, err := os.Open(stdout(task))
	require.NoError(t, err)
	proceed(t, task, "read")
	awaitText(t, stdout(task), "\n7999\n")
	require.True(t, strings.HasPrefix(output(task), "first\n0\n"))
	require.Zero(t, n.stats(task).GetDroppedOutputBytes())
	require.NoError(t, reader.Close())

	n.killDaemon()
	kill(t, n.keeperPID(t))
	proceed(t, task, "flood")
	// An os.Root forbids nothing, so it reads as the daemon does.
	sandbox, err := os.OpenRoot(task.GetSandbox())
	require.NoError(t, err)
	defer sandbox.Close()
	eventually(t, "the flood is over", func() bool {
		text, _ := sandbox.ReadFile(runtime.Stdout)
		return strings.HasSuffix(string(text), "old\n")
	})
	marks := func() string { return contents(task.GetSandbox() + logs.MarksSuffix) }
	earlier := marks()
	n.start()
	var kept strings.Builder
	require.ErrorContains(t, n.Logs(n.ctx, ref, false, &kept, io.Discard), "rotation dropped them")
	require.InDelta(t, bound*7/8, kept.Len(), bound/8)
	require.Zero(t, n.stats(task).GetDroppedOutputBytes())
	require.Equal(t, "99999\nold\n", n.logs(&pb.ReadLogsRequest{Task: ref, TailLines: new(uint32(2))}))
	eventually(t, "the output has its mark", func() bool { return marks() != earlier })
	marked := time.Now().UnixMilli()
	eventually(t, "the mark's millisecond is over", func() bool { return time.Now().UnixMilli() > marked })
	since := timestamppb.Now()
	proceed(t, task, "go")
	eventually(t, "only the new line is since then", func() bool { return n.logs(&pb.ReadLogsRequest{Task: ref, SinceTime: since}) == "new\n" })

	reader, err = os.Open(stdout(task))
	require.NoError(t, err)
	defer reader.Close()
	proceed(t, task, "again")
	eventually(t, "past the bound, output is dropped", func() bool { return n.stats(task).GetDroppedOutputBytes() > 0 })
	require.Len(t, output(task), bound)

	kill(t, n.supervisorPID(t, task))
	require.Positive(t, n.stats(task).GetProcesses(), "a task outlives its supervisor")
	require.NoError(t, n.signal(task, "KILL"))
	require.EqualValues(t, 137, n.wait(task).GetExitCode())
}

// A process is made suspended and then resumed. One that is left between the two keeps
// its program locked for good, which the node's clean-up finds.
func TestAKillWhileASignalIsSentLeavesNoProcess(t *testing.T) {
	n := newNode(t).start()
	task := n.launch("", puppet("host", "trap -1", "say ready", "sleep"))
	awaitText(t, stdout(task), "ready")
	for delay := range 8 {
		var sending sync.WaitGroup
		ctx, cancel := context.WithCancel(n.ctx)
		for range 4 {
			sending.Go(func() { _, _ = n.SignalTask(ctx, &pb.SignalTaskRequest{Task: client.Ref(task), Signal: "INT"}) })
		}
		time.Sleep(time.Duration(delay) * 5 * time.Millisecond)
		n.killDaemon()
		cancel()
		sending.Wait()
		n.start()
	}
	require.NoError(t, n.signal(task, "INT"))
}

func TestFilesAreCopiedToAndFromASandbox(t *testing.T) {
	n := newNode(t).start()
	task := n.launch("", puppet("host", "sleep"))
	local := t.TempDir()
	require.NoError(t, os.MkdirAll(local+`\in\deep`, 0o755))
	require.NoError(t, os.WriteFile(local+`\in\deep\file`, []byte("text"), 0o644))
	transcript.Success(t, n.taskctl("cp", local+`\in`, "host:."))
	require.Equal(t, "text", contents(task.GetSandbox()+`\in\deep\file`))
	n.kill(task)
	transcript.Success(t, n.taskctl("cp", "host:in/deep", local+`\out`))
	require.Equal(t, "text", contents(local+`\out\file`))
	require.Contains(t, transcript.Failure(t, n.taskctl("cp", `host:..\x`, local)), "outside the sandbox")
}
