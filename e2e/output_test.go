//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/runtime/logs"
)

// streams reads a task's stdout and stderr apart.
func (n node) streams(task *pb.Task) (stdout, stderr string) {
	n.t.Helper()
	var out, errOut strings.Builder
	require.NoError(n.t, n.Logs(n.Ctx, client.Ref(task), false, &out, &errOut))
	return out.String(), errOut.String()
}

func withTerminal(r *pb.LaunchTaskRequest) { r.Spec.Terminal = true }

func TestReopeningAStreamLosesNothing(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", "echo one >&2; echo two >/dev/stderr; echo three; echo four >/dev/stdout; echo five | tee /dev/stderr")
	require.Equal(t, finished, n.wait(task).GetState())
	stdout, stderr := n.streams(task)
	require.Equal(t, "three\nfour\nfive\n", stdout)
	require.Equal(t, "one\ntwo\nfive\n", stderr)
}

func TestOutputOutlivesACleanUp(t *testing.T) {
	n := newNode(t)
	task := n.launch("build", "set -e; echo one; rm -rf ./*; echo two; echo error >&2; exit 3")
	require.EqualValues(t, 3, n.wait(task).GetExitCode())
	stdout, stderr := n.streams(task)
	require.Equal(t, "one\ntwo\n", stdout)
	require.Equal(t, "error\n", stderr)
	require.Equal(t, stdout, printed(task), "the sandbox shows it again")
	shown, err := os.Lstat(filepath.Join(task.GetSandbox(), "stdout"))
	require.NoError(t, err)
	require.True(t, shown.Mode().IsRegular(), "a copy of the sandbox would lack the output")
}

func TestATaskCanReadItsLogAndCannotChangeIt(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", `echo one; until grep -q one stdout; do sleep 0.02; done
		for harm in ': >stdout' 'echo forged >>stdout' 'chmod 666 stdout' 'rm "$PWD".log/stdout' 'mv "$PWD".log x' 'touch "$PWD".log/stdout.old'; do
			sh -c "$harm" 2>/dev/null && echo "could $harm"
		done; echo own >file; mv -f file stdout; echo two`, runAs("nobody"))
	n.wait(task)
	require.Equal(t, "one\ntwo\n", n.logs(task))
	require.Equal(t, "own\n", printed(task), "a file of the task's own is left alone")
}

func TestTheTwoStreamsKeepTheirOrder(t *testing.T) {
	n := newNode(t)
	const rounds = 300
	task := n.launch("a", gate+`for i in $(seq `+strconv.Itoa(rounds)+`); do echo a$i; echo b$i; echo c$i >&2; echo d$i; echo e$i >/dev/stderr; done`)
	var want strings.Builder
	for i := 1; i <= rounds; i++ {
		fmt.Fprintf(&want, "a%[1]d\nb%[1]d\nc%[1]d\nd%[1]d\ne%[1]d\n", i)
	}
	// The keeper finds all of it waiting at once, which is the hardest case and the same on any machine.
	keeper := n.KeeperPID(t)
	n.KillDaemon()
	require.NoError(t, unix.Kill(keeper, unix.SIGSTOP))
	n.until("the keeper is stopped", func() bool { return testbed.Stopped(keeper) })
	n.open(task)
	n.until("the task has exited", func() bool { return !testbed.Alive(int(task.GetPid())) })
	require.NoError(t, unix.Kill(keeper, unix.SIGCONT))
	n.Start()
	n.wait(task)
	var both strings.Builder
	require.NoError(t, n.Logs(n.Ctx, client.Ref(task), false, &both, &both))
	require.Equal(t, want.String(), both.String())
}

func TestSinceIsExactThoughNoDaemonRan(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", "echo old; "+gate+"echo new")
	n.KillDaemon()
	n.awaitOutput(task, "old")
	between := time.Now()
	n.open(task)
	n.awaitOutput(task, "new")
	after := time.Now()
	n.Start()

	var chunks []*pb.ReadLogsResponse
	req := &pb.ReadLogsRequest{Task: client.Ref(task), SinceTime: timestamppb.New(between), Timestamps: true}
	require.NoError(t, n.StreamLogs(n.Ctx, req, client.Streams{OnOutput: func(chunk *pb.ReadLogsResponse) error {
		chunks = append(chunks, chunk)
		return nil
	}}))
	require.Len(t, chunks, 1)
	require.Equal(t, "new\n", string(chunks[0].GetData()))
	require.WithinRange(t, chunks[0].GetTime().AsTime(), between, after)
}

func TestOutputIsExactThroughKillsOfTheKeeper(t *testing.T) {
	n := newNode(t)
	script := testbed.CountUntil(n.Dir + "/stop")
	tasks := map[string]*pb.Task{
		"plain":    n.launch("plain", script),
		"terminal": n.launch("terminal", "stty -opost; "+script, withTerminal),
		"rotated": n.launch("rotated", script, func(r *pb.LaunchTaskRequest) {
			r.Spec.OutputRotation = &pb.OutputRotation{MaxBytes: 100 << 20, Files: 100}
		}),
	}
	size := func() int64 { return logs.Output{Sandbox: tasks["terminal"].GetSandbox()}.Sizes().Stdout }
	for round := range 10 {
		before := size()
		n.until("output flows", func() bool { return size() > before })
		if round%3 == 0 {
			n.KillBoth()
			n.Start()
		} else {
			testbed.Kill(t, n.KeeperPID(t))
		}
	}
	require.NoError(t, os.WriteFile(n.Dir+"/stop", nil, 0o600))
	for name, task := range tasks {
		n.wait(task)
		testbed.RequireCounted(t, n.logs(task), name)
	}
}

func TestWhatIsWrittenWithBothDeadIsKept(t *testing.T) {
	n := newCgroupNode(t)
	script := gate + "echo last; echo words >&2"
	plain := n.launch("plain", script)
	onTerminal := n.launch("terminal", script, withTerminal)
	if n.Driver != "systemd" {
		// The store is replaced first, and the new one must have been given all that the old one had.
		testbed.Kill(t, n.StorePID(t))
		n.until("a new store has both consoles", func() bool { return n.stores("ptmx") && n.stores(plain.GetIncarnation()) })
	}
	n.KillBoth()
	for _, task := range []*pb.Task{plain, onTerminal} {
		n.open(task)
		n.awaitReaped(task)
	}
	n.Start()
	n.wait(plain)
	n.wait(onTerminal)
	stdout, stderr := n.streams(plain)
	require.Equal(t, "last\n", stdout)
	require.Equal(t, "words\n", stderr)
	require.Equal(t, "last\r\nwords\r\n", n.logs(onTerminal))
	n.until("the store holds nothing", func() bool { return !n.stores(plain.GetIncarnation()) && !n.stores(onTerminal.GetIncarnation()) })
}

// stores reports whether the descriptor store has a file with some text in its path.
func (n node) stores(text string) bool {
	store := 1
	if n.Driver != "systemd" {
		store = n.StorePID(n.t)
	}
	return strings.Contains(strings.Join(testbed.OpenFiles(store), " "), text)
}

func TestInputDoesNotEndWithBothDead(t *testing.T) {
	n := newCgroupNode(t)
	// dd does not block. It fails if there is no input yet, and succeeds at the input's end.
	task := n.launch("a", gate+"dd iflag=nonblock count=1 2>/dev/null && echo ended; touch looked; exec 0</dev/stdin; cat", withStdin)
	n.KillBoth()
	n.open(task)
	n.until("the task has looked at its input", func() bool { return len(globbed(task.GetSandbox()+"/looked")) > 0 })
	n.Start()
	require.NoError(t, n.Attach(n.Ctx, client.Ref(task), true, client.Streams{Stdin: strings.NewReader("typed\n"), Stdout: io.Discard, Stderr: io.Discard}))
	n.wait(task)
	require.Equal(t, "typed\n", n.logs(task))
}

func TestOutputWaitsForRoomOnAFullDisk(t *testing.T) {
	n := newSmallNode(t)
	task := n.launch("a", gate+"seq 10000; : >written; "+forever)
	n.until("the task is at its gate", func() bool { return len(globbed(task.GetSandbox()+"/gate")) > 0 })
	n.KillDaemon() // which would give out the reserve
	n.putForeign("foreign", 64)
	n.open(task)
	n.until("the task has written", func() bool { return len(globbed(task.GetSandbox()+"/written")) > 0 })
	require.Empty(t, printed(task))
	require.NoError(t, os.Remove(n.DataDir+"/foreign"))
	n.awaitOutput(task, "\n10000\n")
	testbed.RequireCounted(t, printed(task), "what had to wait")
}

func TestABusyNeighbourOfAFloodLosesNoOutput(t *testing.T) {
	n := newSmallNode(t)
	neighbour := n.launch("neighbour", `i=0; until [ -e `+n.Dir+`/stop ]; do seq $((i+1)) $((i+50)); i=$((i+50)); done`)
	for id, flood := range map[string]string{"output": "yes", "allocation": "while :; do fallocate -l 1G a; yes >b; done"} {
		n.requireOutOfDisk(n.launch(id, flood), "filling the node's disk")
		n.awaitRoomBack()
	}
	require.NoError(t, os.WriteFile(n.Dir+"/stop", nil, 0o600))
	require.Equal(t, finished, n.wait(neighbour).GetState())
	testbed.RequireCounted(t, n.logs(neighbour), "the neighbour's output")
}

func TestOutputCountsAgainstTheDiskLimit(t *testing.T) {
	n := newNode(t, "--disk-interval", "20ms")
	n.requireOutOfDisk(n.launch("a", "head -c 3000000 /dev/zero; "+forever, asking("disk:2")), "limit")
}
