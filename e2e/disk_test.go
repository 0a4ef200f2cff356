//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

func filling(mib int, path string) string {
	return fmt.Sprintf("head -c %dM /dev/urandom >%s; ", mib, path)
}

func TestADiskLimitHoldsAcrossARestart(t *testing.T) {
	n := newNode(t, "--disk-interval", "50ms")
	task := n.launch("a", gate+filling(3, "file")+stubborn+forever, asking("disk:2"), withGrace(time.Hour))
	within := n.launch("within", filling(1, "file")+"ln file twin; ln file triplet; ln -s /usr link; echo ready; "+forever, asking("disk:2"))
	lifted := request("lifted", filling(3, "file")+"echo ready; "+forever, asking("disk:2"))
	lifted.Spec.Limits = &pb.Limits{Disk: new(math.Inf(1))}
	free, err := n.try(lifted)
	require.NoError(t, err)
	n.awaitOutput(within, "ready")
	n.awaitOutput(free, "ready")
	n.KillDaemon()
	n.open(task)
	n.awaitOutput(task, "ready")
	n.Start()
	end := n.wait(task)
	require.Equal(t, failed, end.GetState())
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, end.GetReason())
	require.EqualValues(t, 2<<20, end.GetOutOfDisk().GetLimitBytes())
	require.InDelta(t, 3<<20, end.GetOutOfDisk().GetUsedBytes(), 1<<18)
	n.until("the other is measured", func() bool {
		got, err := n.GetTaskStats(n.Ctx, &pb.GetTaskStatsRequest{Task: client.Ref(within)})
		require.NoError(t, err)
		return got.GetStats().GetDiskBytes() >= 1<<20
	})
	require.Equal(t, running, n.state(free))

	req := groupOf("", member("x", filling(5, "v/file")+forever, asking("disk:2")), member("y", forever, asking("disk:2")))
	req.Group.Volumes = []*pb.SharedVolume{{Name: "v"}}
	tasks := n.launchGroup(req)
	require.ElementsMatch(t, []pb.Reason{0, pb.Reason_REASON_CONTAINER_LIMITATION_DISK}, []pb.Reason{n.wait(tasks[0]).GetReason(), n.wait(tasks[1]).GetReason()})
	require.Equal(t, running, n.state(within))
}

func rotatedAt(bytes uint64) option {
	return func(r *pb.LaunchTaskRequest) { r.Spec.OutputRotation = &pb.OutputRotation{MaxBytes: bytes} }
}

func outputBytes(task *pb.Task) (total int64) {
	for _, path := range append(globbed(task.GetSandbox()+"/stdout.old/*"), task.GetSandbox()+"/stdout") {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestRotationHoldsWithTheDaemonUpAndDown(t *testing.T) {
	n := newNode(t)
	const limit, half, lineBytes = 10 << 20, 100 << 20, 1 << 10
	flood := func(first int) string {
		return fmt.Sprintf("seq -f %%0%d.0f %d %d; ", lineBytes-1, first, first+half/lineBytes-1)
	}
	task := n.launch("a", flood(0)+gate+flood(half/lineBytes)+"echo done >/dev/stderr", rotatedAt(limit))
	watch := func(what string, done func() bool) {
		n.until(what, func() bool {
			require.LessOrEqual(t, outputBytes(task), int64(limit+limit/4), "a file can be counted under both its names")
			return done()
		})
	}
	watch("half is written", func() bool { return len(globbed(task.GetSandbox()+"/gate")) > 0 })
	n.KillDaemon()
	n.open(task)
	watch("all is written", func() bool { return !testbed.Alive(int(task.GetPid())) })
	n.awaitOutcome(task)
	require.LessOrEqual(t, outputBytes(task), int64(limit))

	n.Start()
	require.Equal(t, finished, n.wait(task).GetState())
	var stdout, stderr bytes.Buffer
	var incomplete *client.IncompleteOutputError
	require.ErrorAs(t, n.Logs(n.Ctx, client.Ref(task), false, &stdout, &stderr), &incomplete)
	require.Equal(t, []client.Gap{{Stream: pb.OutputStream_OUTPUT_STREAM_STDOUT, Cause: pb.GapCause_GAP_CAUSE_ROTATED, Bytes: 2*half - limit}}, incomplete.Gaps)
	require.Equal(t, "done\n", stderr.String())
	lines := strings.Fields(stdout.String())
	require.Len(t, lines, limit/lineBytes)
	for i, line := range lines {
		number, _ := strconv.Atoi(line)
		require.Equal(t, 2*half/lineBytes-len(lines)+i, number)
	}
	n.awaitClean()
	require.Empty(t, globbed(n.RunDir+"/*/consoles/*"))
}

func TestRotatedOutputOutlivesBothAndDistrustsTheSandbox(t *testing.T) {
	n := newCgroupNode(t)
	victim := filepath.Join(n.Dir, "victim")
	require.NoError(t, os.WriteFile(victim, nil, 0o600))
	task := n.launch("a", "echo one; "+gate+"rm stderr; ln -s "+victim+" stderr; echo two; echo three >&2; touch said; "+forever, rotatedAt(1<<20), runAs("nobody"))
	n.awaitOutput(task, "one")
	n.KillBoth()
	n.open(task)
	n.until("it has written with nobody reading", func() bool { return len(globbed(task.GetSandbox()+"/said")) > 0 })
	n.Start()
	n.awaitOutput(task, "one\ntwo\n")
	n.kill(task, graceOf(0))
	n.wait(task)
	_, stderr := n.streams(task)
	require.Equal(t, "three\n", stderr)
	text, _ := os.ReadFile(victim)
	require.Empty(t, text)
}

func (n node) read(req *pb.ReadLogsRequest) (text string) {
	stream, err := n.Plain().ReadLogs(n.Ctx, req)
	for err == nil {
		var part *pb.ReadLogsResponse
		part, err = stream.Recv()
		text += string(part.GetData())
	}
	require.ErrorIs(n.t, err, io.EOF)
	return text
}

func TestOutputFromItsTailOrSinceATime(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", "echo 1; echo 2; "+gate+"echo 3; printf 4")
	n.awaitOutput(task, "2")
	between := timestamppb.Now()
	n.Restart()
	n.open(task)
	n.wait(task)
	require.Equal(t, "3\n4", n.read(&pb.ReadLogsRequest{Task: client.Ref(task), SinceTime: between}))
	require.Equal(t, "1\n2\n3\n4", n.read(&pb.ReadLogsRequest{Task: client.Ref(task), SinceTime: task.GetCreateTime()}))
	require.Empty(t, n.read(&pb.ReadLogsRequest{Task: client.Ref(task), SinceTime: timestamppb.New(time.Now().Add(time.Minute))}))
	require.Equal(t, "2\n3\n4", n.read(&pb.ReadLogsRequest{Task: client.Ref(task), TailLines: new(uint32(3))}))
}

func (n node) awaitCollected(path string) {
	n.t.Helper()
	n.until(path+" is collected", func() bool {
		_, err := os.Lstat(path)
		return errors.Is(err, fs.ErrNotExist)
	})
}

func TestOnlyWhatIsNotInUseIsCollected(t *testing.T) {
	n := newNode(t, "--gc-delay", "never", "--gc-interval", "20ms")
	n.register("f")
	outside := filepath.Join(n.Dir, "outside")
	require.NoError(t, os.MkdirAll(outside+"/kept", 0o755))
	live, owed := n.launch("live", "touch -d 2001-01-01 .; "+forever), n.launch("owed", "true", in("f"))
	old := n.launch("old", "ln -s "+outside+" link; mkdir -p a/b; chmod 0 a; touch -d 2099-01-01 .")
	n.wait(owed)
	n.wait(old)
	n.Flags = append(n.Flags, "--gc-delay", "100ms")
	n.Restart()
	n.awaitCollected(old.GetSandbox())
	n.until("its result is collected", func() bool { return n.list(true)["old"] == nil })
	later := n.launch("later", "true")
	n.awaitCollected(later.GetSandbox())
	require.DirExists(t, outside+"/kept")
	require.DirExists(t, live.GetSandbox())
	require.DirExists(t, owed.GetSandbox())

	require.NoError(t, n.Ack(n.Ctx, last(n.receive("f", 1, finished)["owed"])))
	n.kill(live, nil)
	n.until("all is collected", func() bool { return len(globbed(n.DataDir+"/sandboxes/*"))+len(globbed(n.DataDir+"/history/*/*")) == 0 })
}
