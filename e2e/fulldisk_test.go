//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

const mebibyte = 1 << 20

// smallDisk is a node on a tmpfs, and has yet to be started.
func smallDisk(t *testing.T, options string, flags ...string) node {
	t.Parallel()
	n := node{testbed.NewNode(t, testbed.Driver(), flags...), t}
	n.UseTmpfs(options)
	return n
}

func newSmallNode(t *testing.T, flags ...string) node {
	n := smallDisk(t, "size=64m,nr_inodes=8k", flags...)
	n.Start()
	n.awaitSurvey(func(model.DiskSurvey) bool { return true })
	return n
}

// awaitSurvey waits until the node's last survey of its disk is one that is wanted.
func (n node) awaitSurvey(wanted func(model.DiskSurvey) bool) {
	n.t.Helper()
	n.until("the disk is surveyed", func() bool {
		text, _ := os.ReadFile(n.DataDir + "/disk-survey.json")
		survey, err := versioned.Decode[model.DiskSurvey](text)
		return err == nil && wanted(survey)
	})
}

func (n node) freeBytes() int64 {
	var disk unix.Statfs_t
	require.NoError(n.t, unix.Statfs(n.DataDir, &disk))
	return int64(disk.Bavail) * disk.Bsize
}

// putForeign writes a file that is no task's, as far as there is room.
func (n node) putForeign(name string, mib int) {
	_ = os.WriteFile(filepath.Join(n.DataDir, name), make([]byte, mib*mebibyte), 0o600)
}

// launchBig starts a task that writes so much and then rests, and waits until the node has seen most of that.
func (n node) launchBig(mib int) *pb.Task {
	n.t.Helper()
	task := n.launch("big", fmt.Sprintf("fallocate -l %dM file; echo ready; %s", mib, forever))
	n.awaitOutput(task, "ready")
	n.awaitSurvey(func(survey model.DiskSurvey) bool {
		unseen := int64(mib*mebibyte) - int64(survey.Holders[runtime.ID(task.GetIncarnation())].Used.Bytes)
		return unseen < n.freeBytes()*2/3
	})
	return task
}

func (n node) requireOutOfDisk(task *pb.Task, text string) {
	n.t.Helper()
	end := n.wait(task)
	require.Equal(n.t, failed, end.GetState(), end.GetMessage())
	require.Equal(n.t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, end.GetReason(), end.GetMessage())
	require.Contains(n.t, end.GetMessage(), text)
}

func (n node) requireRunsSmallTasks() {
	n.t.Helper()
	task := n.launch("small", "echo hi | tee file")
	require.Equal(n.t, finished, n.wait(task).GetState())
	require.Equal(n.t, "hi\n", n.logs(task))
}

// launchNeighbour returns a function that has the neighbour print, and checks that all of it is kept.
func (n node) launchNeighbour() (requireSpared func()) {
	task := n.launch("neighbour", gate+"seq 1000")
	n.until("the neighbour is at its gate", func() bool { return len(globbed(task.GetSandbox()+"/gate")) > 0 })
	return func() {
		n.t.Helper()
		n.open(task)
		require.Equal(n.t, finished, n.wait(task).GetState())
		require.Len(n.t, strings.Fields(n.logs(task)), 1000)
		n.requireRunsSmallTasks()
	}
}

func (n node) awaitRoomBack() {
	n.t.Helper()
	n.until("the room and the reserve are back", func() bool {
		reserve, err := os.Stat(n.DataDir + "/reserve/blocks")
		return err == nil && reserve.Size() == mebibyte && len(globbed(n.DataDir+"/reserve/inode-*")) == 128 && n.freeBytes() > 56*mebibyte
	})
}

func TestAFloodSparesItsNeighbours(t *testing.T) {
	const filled, noInodes = "filling the node's disk", "using up the inodes"
	const allThatIsFree = "$(($(stat -fc '%a * %S' .)))"
	for name, flood := range map[string]struct {
		script, cause string
		options       []option
	}{
		"of output":                     {script: "yes | head -c 200M; " + forever, cause: filled},
		"of copied output":              {script: "yes", cause: filled, options: []option{rotatedAt(1 << 30)}},
		"of files":                      {script: "mkdir a; while :; do i=$((i+1)); head -c 1M /dev/zero >a/$i; done 2>&-", cause: filled},
		"of inodes":                     {script: "seq 100000 | xargs touch 2>&-; " + forever, cause: noInodes},
		"in a deleted file":             {script: "exec 3>file; rm file; yes >&3; " + forever, cause: filled},
		"in one call":                   {script: "fallocate -l " + allThatIsFree + " file; " + forever, cause: filled},
		"that fails by itself":          {script: "fallocate -l 59M file; exec yes", cause: filled},
		"that claims to have succeeded": {script: "yes; exit 0", cause: filled},
		"that ignores signals":          {script: stubborn + "while :; do yes; done", cause: filled, options: []option{withGrace(time.Hour)}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newSmallNode(t)
			requireSpared := n.launchNeighbour()
			for round := range 2 {
				n.requireOutOfDisk(n.launch(fmt.Sprint("flood", round), flood.script, flood.options...), flood.cause)
				n.awaitRoomBack()
			}
			requireSpared()
		})
	}
}

func TestAFloodLosesTheRestOfItsOutputAndReadersAreTold(t *testing.T) {
	n := newSmallNode(t)
	flood := n.launch("flood", "echo why >&2; echo kept >file; exec seq 100000000")
	n.requireOutOfDisk(flood, "in its sandbox")
	n.awaitRoomBack()
	var stdout, stderr bytes.Buffer
	requireCode(t, n.Logs(n.Ctx, client.Ref(flood), false, &stdout, &stderr), codes.FailedPrecondition, "short of room")
	require.True(t, strings.HasPrefix(stdout.String(), "1\n2\n3\n"))
	require.True(t, strings.HasPrefix(stderr.String(), "why\n"))
	require.FileExists(t, flood.GetSandbox()+"/file")

	stream, err := n.Plain().ReadLogs(n.Ctx, &pb.ReadLogsRequest{Task: client.Ref(flood), StdoutOffset: mebibyte})
	require.NoError(t, err)
	_, err = stream.Recv()
	requireCode(t, err, codes.FailedPrecondition, "short of room") // and not the beginning again
}

func TestAFloodDuringAGracePeriodEndsIt(t *testing.T) {
	n := newSmallNode(t)
	flood := n.launch("flood", stubborn+gate+"yes; "+forever, withGrace(time.Hour))
	n.until("it is at its gate", func() bool { return len(globbed(flood.GetSandbox()+"/gate")) > 0 })
	n.kill(flood, nil)
	n.open(flood)
	n.requireOutOfDisk(flood, "filling the node's disk")
}

func TestAFloodOfAGroupsVolumeEndsTheGroup(t *testing.T) {
	n := newSmallNode(t)
	requireSpared := n.launchNeighbour()
	req := groupOf("", member("x", gate+"yes >v/file; "+forever), member("y", stubborn+forever, withGrace(time.Hour)))
	req.Group.Volumes = []*pb.SharedVolume{{Name: "v"}}
	tasks := n.launchGroup(req)
	n.open(tasks[0])
	n.requireOutOfDisk(tasks[0], "its group's volumes")
	n.wait(tasks[1])
	n.awaitRoomBack()
	requireSpared()
}

func TestAFloodOfAFetchEndsItsTask(t *testing.T) {
	n := newSmallNode(t)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 80*mebibyte))
	}))
	defer web.Close()
	requireSpared := n.launchNeighbour()
	for _, cache := range []bool{false, true} {
		n.requireOutOfDisk(n.launch(fmt.Sprint("cache-", cache), "true", fetching(&pb.Uri{Value: web.URL + "/large", Cache: cache})), "disk")
		n.awaitRoomBack()
	}
	requireSpared()
}

func TestAFloodWhileTheDaemonIsDown(t *testing.T) {
	for name, then := range map[string]string{"goes on": forever, "is over": "exit 3"} {
		t.Run(name, func(t *testing.T) {
			n := newSmallNode(t)
			requireSpared := n.launchNeighbour()
			flood := n.launch("flood", gate+"mkdir full; yes | head -c 30M; rmdir full; "+then)
			big := n.launchBig(40)
			n.KillDaemon()
			n.open(flood)
			n.until("the disk is full", func() bool { return n.freeBytes() == 0 && len(globbed(flood.GetSandbox()+"/full")) == 0 })
			if then != forever {
				n.awaitOutcome(flood)
			}
			n.Start()
			if then == forever {
				n.requireOutOfDisk(flood, "filling the node's disk")
			} else {
				require.EqualValues(t, 3, n.wait(flood).GetExitCode())
			}
			n.until("the room is back", func() bool { return n.freeBytes() > 16*mebibyte })
			requireSpared()
			require.Equal(t, running, n.state(big))
		})
	}
}

func TestWhileThereIsRoomAllOutputIsKept(t *testing.T) {
	n := newSmallNode(t)
	task := n.launch("a", "yes | head -c 58M")
	require.Equal(t, finished, n.wait(task).GetState())
	n.requireRunsSmallTasks()
	require.Len(t, n.logs(task), 58*mebibyte)
}

func TestABigTaskThatIsQuietIsNotTheOffender(t *testing.T) {
	n := newSmallNode(t)
	big := n.launchBig(50)
	n.requireOutOfDisk(n.launch("flood", "yes; "+forever), "filling the node's disk")
	n.requireRunsSmallTasks()
	require.Equal(t, running, n.state(big))
}

func TestATaskWithinItsRequestIsTheLastToPay(t *testing.T) {
	n := newSmallNode(t, "--resources", "disk:64")
	big := n.launchBig(30)
	// It leaves 1 MiB, which is below the floor, and so no write of its own fails.
	within := n.launch("within", "fallocate -l 32M file && echo ready; "+forever, asking("disk:40"))
	n.requireOutOfDisk(big, "filling the node's disk")
	n.awaitOutput(within, "ready")
	n.requireRunsSmallTasks()
	require.Equal(t, running, n.state(within))
}

func TestNoTaskPaysForOtherPeoplesFiles(t *testing.T) {
	n := newSmallNode(t)
	requireSpared := n.launchNeighbour()
	big := n.launchBig(20)
	n.putForeign("foreign", 64)
	n.until("the reserve is given out", func() bool { return n.freeBytes() > 0 })
	requireSpared()
	n.Restart()
	n.requireOutOfDisk(n.launch("flood", "while :; do yes; done 2>&-"), "filling the node's disk")
	require.Equal(t, running, n.state(big))
}

func TestADeletedFileCountsAgainstTheLimit(t *testing.T) {
	n := newNode(t, "--disk-interval", "50ms")
	n.requireOutOfDisk(n.launch("a", "exec 3>file; rm file; head -c 3M /dev/urandom >&3; "+forever, asking("disk:2")), "over the limit of 2MiB")
}

// runOld runs a task to its end, and has its sandbox look that old.
func (n node) runOld(id, script string, age time.Duration, options ...option) *pb.Task {
	n.t.Helper()
	task := n.launch(id, script, options...)
	require.Equal(n.t, finished, n.wait(task).GetState())
	n.until("its result is written", func() bool {
		for _, path := range globbed(n.DataDir + "/history/*/*/result.json") {
			if result, _ := os.ReadFile(path); bytes.Contains(result, []byte(task.GetIncarnation())) {
				return true
			}
		}
		return false
	})
	require.NoError(n.t, os.Chtimes(task.GetSandbox(), time.Time{}, time.Now().Add(-age)))
	return task
}

// awaitCollection waits until a whole collection has come and gone. Each begins with what is past the delay.
func (n node) awaitCollection() {
	n.t.Helper()
	for range 2 {
		stray := filepath.Join(n.DataDir, "sandboxes", strings.Repeat("0", 24)+".marks")
		require.NoError(n.t, os.WriteFile(stray, nil, 0o600))
		n.awaitCollected(stray)
	}
}

func TestUnreadOutputOutlivesAFullishDisk(t *testing.T) {
	n := smallDisk(t, "size=100m", "--gc-interval", "20ms")
	n.putForeign("foreign", 91)
	n.Start()
	small := n.runOld("small", "echo the result | tee result.txt", 100*time.Hour)
	noHelp := n.runOld("no-help", "yes | head -c 1M", 100*time.Hour)
	n.awaitCollection()
	require.Equal(t, "the result\n", n.logs(small))
	require.FileExists(t, small.GetSandbox()+"/result.txt")
	require.Len(t, n.logs(noHelp), mebibyte)
}

func TestAShortDiskLosesItsCacheAndThenOnlyEnoughOfWhatIsLarge(t *testing.T) {
	n := smallDisk(t, "size=100m", "--gc-interval", "20ms", "--gc-headroom", "30%")
	n.Start()
	web := serveFile(t, make([]byte, 10*mebibyte))
	close(web.finish)
	small := n.runOld("small", "rm large; echo small", 3*time.Hour, fetching(&pb.Uri{Value: web.URL, OutputFile: "large", Cache: true}))
	files := n.runOld("files", "head -c 20M /dev/zero >file; echo done", time.Hour)
	output := n.runOld("output", "yes | head -c 12M", 2*time.Hour)
	recent := n.runOld("recent", "yes | head -c 21M", -time.Hour) // which counts as just used
	owner, err := os.Lstat(files.GetSandbox())
	require.NoError(t, err)
	require.Len(t, globbed(n.DataDir+"/fetched/*"), 1)

	n.putForeign("a", 12)
	n.awaitCollection()
	require.Empty(t, globbed(n.DataDir+"/fetched/*"))
	require.FileExists(t, files.GetSandbox()+"/file")

	n.putForeign("b", 12)
	n.awaitCollection()
	require.NoFileExists(t, files.GetSandbox()+"/file")
	require.Equal(t, "done\n", n.logs(files))
	kept, err := os.Lstat(files.GetSandbox())
	require.NoError(t, err)
	require.True(t, os.SameFile(owner, kept) && kept.ModTime().Equal(owner.ModTime()))
	require.Len(t, n.logs(output), 12*mebibyte)

	require.NoError(t, os.Chtimes(recent.GetSandbox(), time.Time{}, time.Now()))
	n.putForeign("c", 20)
	n.awaitCollection()
	requireCode(t, n.Logs(n.Ctx, client.Ref(output), false, io.Discard, io.Discard), codes.FailedPrecondition, "short of room")
	require.Len(t, n.logs(recent), 21*mebibyte)
	require.Equal(t, "small\n", n.logs(small))
}

func TestSmallSandboxesGoOnlyWhenTheyAreWhatFillsTheDisk(t *testing.T) {
	n := smallDisk(t, "size=16m", "--gc-interval", "20ms")
	n.Start()
	var tasks []*pb.Task
	for i := range 12 {
		tasks = append(tasks, n.runOld(fmt.Sprint(i), "yes | head -c 60K", time.Duration(100-i)*time.Hour))
	}
	require.NoError(t, os.WriteFile(n.DataDir+"/foreign", make([]byte, n.freeBytes()-900<<10), 0o600))
	n.awaitCollection()
	requireCode(t, n.Logs(n.Ctx, client.Ref(tasks[0]), false, io.Discard, io.Discard), codes.FailedPrecondition, "short of room")
	require.Len(t, n.logs(tasks[11]), 60<<10)
}

func TestRemovedOutputNamesItsCause(t *testing.T) {
	n := newNode(t, "--gc-interval", "20ms")
	removed := n.runOld("removed", "true", 0)
	require.NoError(t, os.RemoveAll(removed.GetSandbox()))
	requireCode(t, n.Logs(n.Ctx, client.Ref(removed), false, io.Discard, io.Discard), codes.FailedPrecondition, "something other than taskletd")

	n.Flags = append(n.Flags, "--gc-delay", "1ms")
	n.Restart()
	got, err := n.LaunchTask(n.Ctx, request("old", "true")) // whose token keeps it on record
	require.NoError(t, err)
	n.wait(got.GetTask())
	n.awaitCollected(got.GetTask().GetSandbox())
	requireCode(t, n.Logs(n.Ctx, client.Ref(got.GetTask()), false, io.Discard, io.Discard), codes.FailedPrecondition, "its age")
}
