//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

// outage is something that befalls a node, which then serves again.
type outage struct {
	name   string
	strike func(node)
}

var (
	cleanRestart = outage{"a clean restart", func(n node) { n.StopDaemon(); n.Start() }}
	daemonKill   = outage{"a kill of the daemon", func(n node) { n.Restart() }}
	keeperKill   = outage{"a kill of the keeper", func(n node) { testbed.Kill(n.t, n.KeeperPID(n.t)) }}
	bothKill     = outage{"a kill of both", func(n node) { n.KillBoth(); n.Start() }}
)

// outages are those that the node's tasks outlive.
func (n node) outages() []outage {
	if n.Driver == "none" { // The records are then in the memory of the two.
		return []outage{cleanRestart, daemonKill, keeperKill}
	}
	return []outage{cleanRestart, daemonKill, keeperKill, bothKill}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// slowCopy is a script that copies its input to the file "got", 256 KiB for each line that is written to the FIFO "turn".
// Meanwhile every buffer on the way fills up. Once the file "rest" exists, it copies the rest.
const slowCopy = `mkfifo turn; exec 3<>turn; until [ -e rest ]; do head -c 262144 >>got; read _ <&3; done; cat >>got`

// strikeMidStream has each outage come while input for slowCopy is on its way.
func (n node) strikeMidStream(task *pb.Task) {
	turn := filepath.Join(task.GetSandbox(), "turn")
	for i, o := range n.outages() {
		n.until("the input has moved on before "+o.name, func() bool {
			got, err := os.Stat(filepath.Join(task.GetSandbox(), "got"))
			return err == nil && got.Size() == int64(i+1)<<18
		})
		o.strike(n)
		require.NoError(n.t, os.WriteFile(turn, []byte("\n"), 0))
	}
	fifo, err := os.OpenFile(turn, os.O_RDWR, 0) // The script may end before the line is written.
	require.NoError(n.t, err)
	defer fifo.Close()
	require.NoError(n.t, os.WriteFile(filepath.Join(task.GetSandbox(), "rest"), nil, 0o644))
	_, err = fifo.WriteString("\n")
	require.NoError(n.t, err)
}

func (n node) requireGot(task *pb.Task, want []byte) {
	got, err := os.ReadFile(filepath.Join(task.GetSandbox(), "got"))
	require.NoError(n.t, err)
	require.True(n.t, bytes.Equal(want, got), "%d bytes came of %d, or they differ", len(got), len(want))
}

// sessions lists the sockets of the helpers.
func (n node) sessions() []string {
	execs, _ := filepath.Glob(n.RunDir + "/*/execs/*")
	inputs, _ := filepath.Glob(n.RunDir + "/*/inputs/*")
	return append(execs, inputs...)
}

func (n node) awaitNoSessions() {
	n.t.Helper()
	n.until("no session is left", func() bool { return len(n.sessions()) == 0 })
}

func withStdin(r *pb.LaunchTaskRequest) { r.Spec.Stdin = true }

func TestInputArrivesOnceThroughEveryOutage(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", slowCopy, withStdin)
	input := noise(8 << 20)
	result := make(chan error, 1)
	go func() {
		result <- n.Attach(n.Ctx, client.Ref(task), true, client.Streams{Stdin: bytes.NewReader(input), Stdout: io.Discard, Stderr: io.Discard})
	}()
	n.strikeMidStream(task)
	require.NoError(t, <-result)
	n.requireGot(task, input)
	n.awaitNoSessions()
}

func TestAnExecGoesOnThroughEveryOutage(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	input := noise(8 << 20)
	var stdout, stderr bytes.Buffer
	var code uint32
	result := make(chan error, 1)
	go func() {
		var err error
		script := "echo ran >&2; (" + strings.ReplaceAll(slowCopy, ">>got", "| tee -a got") + "); exit 42"
		code, err = n.Exec(n.Ctx, execOf(task, script), client.Streams{Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr})
		result <- err
	}()
	n.strikeMidStream(task)
	require.NoError(t, <-result)
	require.EqualValues(t, 42, code)
	require.Equal(t, "ran\n", stderr.String())
	n.requireGot(task, input)
	require.True(t, bytes.Equal(input, stdout.Bytes()), "%d bytes came back, or they differ", stdout.Len())
	n.awaitNoSessions()
}

func TestAnExecsResultWaitsForTheDaemonEvenIfItsTaskHasEnded(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", gate)
	var stdout transcript.Buffer
	result := make(chan string, 1)
	go func() {
		code, err := n.Exec(n.Ctx, execOf(task, "echo $$; until [ -e go ]; do sleep 0.02; done; echo last; exit 7"), client.Streams{Stdout: &stdout})
		result <- fmt.Sprint(code, " ", err)
	}()
	var pid int
	n.until("the exec has begun", func() bool { _, err := fmt.Sscanln(stdout.String(), &pid); return err == nil })
	n.KillDaemon()
	require.NoError(t, os.WriteFile(filepath.Join(task.GetSandbox(), "go"), nil, 0o644))
	n.until("the exec has ended", func() bool { return !testbed.Alive(pid) })
	n.open(task)
	n.awaitOutcome(task)
	n.Start()
	require.Equal(t, "7 <nil>", <-result)
	require.Equal(t, fmt.Sprintln(pid)+"last\n", stdout.String())
	n.awaitNoSessions()
}

func TestAnExecThatOutlivesTheDaemonStillTakesTheBlameForItsOOM(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", forever, asking("mem:32"))
	stream := n.join(task, n.create(task, "s", "echo began; until [ -e go ]; do sleep 0.02; done; "+hog, nil), 0)
	_, err := stream.Recv()
	require.NoError(t, err)
	n.Restart()
	require.NoError(t, os.WriteFile(filepath.Join(task.GetSandbox(), "go"), nil, 0o644))
	response, err := n.join(task, "s", uint64(len("began\n"))).Recv()
	require.NoError(t, err)
	require.EqualValues(t, 128+9, response.GetExitCode())
	code, err := n.Exec(n.Ctx, execOf(task, "true"), client.Streams{})
	require.NoError(t, err, "the task has ended")
	require.Zero(t, code)
}

// create makes an exec through the bare API, and returns its ID. edit may be nil.
func (n node) create(task *pb.Task, id, script string, edit func(*pb.CreateSessionRequest)) string {
	n.t.Helper()
	request := &pb.CreateSessionRequest{SessionId: id, Kind: &pb.CreateSessionRequest_Exec{Exec: execOf(task, script)}, ResumeTimeout: durationpb.New(testbed.Patience * 2)}
	if edit != nil {
		edit(request)
	}
	_, err := n.CreateSession(n.Ctx, request)
	require.NoError(n.t, err)
	return id
}

func (n node) join(task *pb.Task, id string, offset uint64) pb.TaskService_JoinSessionClient {
	n.t.Helper()
	stream, err := n.Plain().JoinSession(n.Ctx)
	require.NoError(n.t, err)
	start := &pb.JoinStart{Task: client.Ref(task), SessionId: id, OutputOffset: offset}
	require.NoError(n.t, stream.Send(&pb.JoinSessionRequest{Event: &pb.JoinSessionRequest_Start{Start: start}}))
	return stream
}

func TestAnExecIsKilledWithoutTheDaemonWhenItsClientOrItsTimeHasGone(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	// Neither limit may be met before the exec has begun, however slow the machine. One that is, is doubled.
	begin := func(name string, limit func(*pb.CreateSessionRequest, *durationpb.Duration)) (id string, detached int) {
		for span := 500 * time.Millisecond; ; span *= 2 {
			id := n.create(task, fmt.Sprint(name, span), "(setsid sleep 3600 & echo $!); "+forever, func(r *pb.CreateSessionRequest) { limit(r, durationpb.New(span)) })
			response, _ := n.join(task, id, 0).Recv()
			if _, err := fmt.Sscan(string(response.GetStdout().GetData()), &detached); err == nil {
				return id, detached
			}
		}
	}
	abandoned, first := begin("abandoned", func(r *pb.CreateSessionRequest, span *durationpb.Duration) { r.ResumeTimeout = span })
	overdue, second := begin("overdue", func(r *pb.CreateSessionRequest, span *durationpb.Duration) { r.Timeout = span })
	n.KillDaemon()
	n.until("all of both execs is dead", func() bool { return !testbed.Alive(first) && !testbed.Alive(second) })
	n.until("the abandoned session is over", func() bool { return len(n.sessions()) <= 1 })
	waiting := len(n.sessions()) == 1 // It is not if its time was up before the daemon's death.
	n.Start()

	_, err := n.join(task, abandoned, 0).Recv()
	requireCode(t, err, codes.NotFound, "away for too long")
	if waiting {
		_, err = n.join(task, overdue, uint64(len(fmt.Sprintln(second)))).Recv()
		requireCode(t, err, codes.DeadlineExceeded, "timed out")
	}
	require.Equal(t, running, n.state(task))
	n.awaitNoSessions()
}

func TestASessionRunsOnceAndNotBeforeItIsJoined(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	const script = "echo ran >>runs; cat runs"
	n.create(task, "s", script, nil)
	n.Restart()
	n.create(task, "s", script, nil)
	require.Len(t, n.sessions(), 1)
	require.NoFileExists(t, filepath.Join(task.GetSandbox(), "runs"))
	for range 2 { // What was not acknowledged comes again, and so does the exit code.
		stream := n.join(task, "s", 0)
		response, err := stream.Recv()
		require.NoError(t, err)
		require.Equal(t, "ran\n", string(response.GetStdout().GetData()))
		response, err = stream.Recv()
		require.NoError(t, err)
		require.IsType(t, &pb.JoinSessionResponse_ExitCode{}, response.GetEvent())
		n.Restart()
	}
	stream := n.join(task, "s", 4)
	require.NoError(t, stream.CloseSend())
	_, err := stream.Recv()
	require.NoError(t, err)
	_, err = stream.Recv()
	require.ErrorIs(t, err, io.EOF)
	n.awaitNoSessions()

	n.create(task, "never joined", script, nil)
	n.kill(task, graceOf(0))
	n.awaitNoSessions()
}

func TestASessionRefusesWhatWouldLoseData(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	for cause, input := range map[string]*pb.SessionData{
		"send again from the last acknowledgement": {Offset: 1, Data: []byte("x")},
		"ahead of the last acknowledgement":        {Data: make([]byte, 1<<20+1)},
	} {
		stream := n.join(task, n.create(task, cause, forever, func(r *pb.CreateSessionRequest) { r.GetExec().Stdin = true }), 0)
		require.NoError(t, stream.Send(&pb.JoinSessionRequest{Event: &pb.JoinSessionRequest_Input{Input: input}}))
		_, err := stream.Recv()
		requireCode(t, err, codes.InvalidArgument, cause)
	}
	_, err := n.join(task, n.create(task, "ahead", forever, nil), 5).Recv()
	requireCode(t, err, codes.InvalidArgument, "no offset 5")
	n.awaitNoSessions()

	input := &pb.CreateSessionRequest{SessionId: "s", Kind: &pb.CreateSessionRequest_Input{Input: client.Ref(task)}}
	_, err = n.CreateSession(n.Ctx, input)
	requireCode(t, err, codes.InvalidArgument, "resume_timeout")
	input.ResumeTimeout = durationpb.New(time.Minute)
	_, err = n.CreateSession(n.Ctx, input)
	requireCode(t, err, codes.FailedPrecondition, "takes no input")
}

func TestAClientIsToldIfTheHelperOfItsInputIsKilled(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", "cat", withStdin)
	input, keyboard := io.Pipe()
	defer keyboard.Close()
	result := make(chan error, 1)
	go func() {
		result <- n.Attach(n.Ctx, client.Ref(task), true, client.Streams{Stdin: input, Stdout: io.Discard})
	}()
	_, err := io.WriteString(keyboard, "first\n")
	require.NoError(t, err)
	n.awaitOutput(task, "first\n")
	testbed.Kill(t, testbed.ChildNamed(t, n.DaemonPID(), "tasklet-input"))
	requireCode(t, <-result, codes.Aborted, "may not have got all of its input")
	require.Equal(t, running, n.state(task), "it must not see an end of its input")
	n.awaitNoSessions()
}

// The release's clients have only ExecTask, whose command has nobody to come back for it.
func TestAnExecOnOneStreamEndsWithTheDaemon(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	ctx, cancel := context.WithCancel(n.Ctx)
	defer cancel()
	stream, err := n.ExecTask(ctx)
	require.NoError(t, err)
	start := execOf(task, "read word; (setsid sleep 3600 & echo $word $!); "+forever)
	start.Stdin = true
	require.NoError(t, stream.Send(&pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Start{Start: start}}))
	require.NoError(t, stream.Send(&pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Input{Input: &pb.Input{Event: &pb.Input_Data{Data: []byte("pid\n")}}}}))
	response, err := stream.Recv()
	require.NoError(t, err)
	var detached int
	_, err = fmt.Sscanf(string(response.GetStdout()), "pid %d", &detached)
	require.NoError(t, err)
	n.KillDaemon()
	n.until("all of the exec is dead", func() bool { return !testbed.Alive(detached) })
}

func TestAnExecThatIsCancelledWhileTheDaemonIsAwayEndsWhenThatIsBack(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", forever)
	ctx, cancel := context.WithCancel(n.Ctx)
	defer cancel()
	var stdout transcript.Buffer
	go func() { _, _ = n.Exec(ctx, execOf(task, "echo $$; "+forever), client.Streams{Stdout: &stdout}) }()
	var pid int
	n.until("the exec has begun", func() bool { _, err := fmt.Sscanln(stdout.String(), &pid); return err == nil })
	n.KillDaemon()
	cancel()
	n.Start()
	// The session's own time to resume is longer than this wait.
	n.until("the exec is dead", func() bool { return !testbed.Alive(pid) })
	n.awaitNoSessions()
}
