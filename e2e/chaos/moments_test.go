//go:build linux

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/testbed"
	"tasklet/runtime/crashpoint"
)

// Elsewhere an unmount under disk load outlasted its caller, and what was left stayed for good.
func TestARemovalOutlastsASlowUnmountAndItsCaller(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	p := w.runPod(cri.NamespaceMode_POD)
	c := p.create(stays)
	require.True(t, c.start(p.ctx))
	unmounting, resume := w.points.trap(func(point crashpoint.Point) bool { return point.Effect == crashpoint.Unmount })
	defer resume()
	c.stop()
	<-unmounting
	require.True(t, c.look(), "the exit shows before the clean-up")

	hurried, cancel := context.WithTimeout(p.ctx, time.Second)
	defer cancel()
	w.mark(checker.Kill, p.name)
	_, err := w.pods.RemovePodSandbox(hurried, &cri.RemovePodSandboxRequest{PodSandboxId: p.id})
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))
	resume()
	w.awaitClean()
	requireNoViolation(t, w.judge())
}

// So it is after a crash, when a call is repeated whose first try failed and began to clean up.
func TestACreateDoesNotAnswerWithAContainerThatIsBeingRemoved(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	p := w.runPod(cri.NamespaceMode_POD)
	doomed := p.create(stays)
	ending, resume := w.points.trap(func(point crashpoint.Point) bool {
		return point.Effect == crashpoint.WriteRecord && point.Detail == "outcome"
	})
	defer resume()
	go func() { _, _ = w.pods.RemoveContainer(p.ctx, &cri.RemoveContainerRequest{ContainerId: doomed.id}) }()
	<-ending

	time.AfterFunc(300*time.Millisecond, resume)
	again, err := w.pods.CreateContainer(p.ctx, doomed.request)
	require.NoError(t, err)
	require.NotEqual(t, doomed.id, again.GetContainerId())
	_, err = w.pods.StartContainer(p.ctx, &cri.StartContainerRequest{ContainerId: again.GetContainerId()})
	require.NoError(t, err)
	p.remove()
}

func TestLastWordsOutliveAKeeperThatDiesJustAfterTheLaunch(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	gate := filepath.Join(w.Dir, "gate")
	require.NoError(t, unix.Mkfifo(gate, 0o666))
	require.NoError(t, os.Chmod(gate, 0o666))
	launched, resume := w.points.trap(func(point crashpoint.Point) bool {
		return point.Effect == crashpoint.AskKeeper && point.Detail == "start" && point.After
	})
	defer resume()
	spec := &pb.TaskSpec{Id: "brief", Stdin: true, Command: &pb.Command{Shell: "echo $$ >" + gate + "; read _ <" + gate + "; echo last words"}}
	_, err := w.tasks.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: spec, NoWait: true})
	require.NoError(t, err)
	<-launched
	said, err := os.ReadFile(gate)
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(said)))
	require.NoError(t, err)
	testbed.Kill(t, w.keeper)
	require.NoError(t, os.WriteFile(gate, []byte("\n"), 0o600))
	testbed.Eventually(t, "it has exited", func() bool { return !testbed.Alive(pid) })
	resume()

	ref := &pb.TaskRef{TaskId: spec.GetId()}
	_, err = w.tasks.WaitTask(t.Context(), &pb.WaitTaskRequest{Task: ref})
	require.NoError(t, err)
	output, err := w.readLogs(t.Context(), &pb.ReadLogsRequest{Task: ref})
	require.NoError(t, err)
	require.Equal(t, "last words\n", output.stdout)
}

// Only the mount keeps an image for its container.
func TestACreateThatACrashCutShortKeepsItsImageWhenRepeated(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	p := w.runPod(cri.NamespaceMode_POD)
	mounting, resume := w.points.trap(func(point crashpoint.Point) bool { return point.Effect == crashpoint.Mount })
	defer resume()
	created := make(chan *container, 1)
	go func() { created <- p.create(stays) }()
	<-mounting
	w.crash(checker.KillDaemon, "", resume)
	c := <-created
	require.NotNil(t, c)

	w.removeImage(w.Busybox)
	require.True(t, c.start(p.ctx), "it did not start")
	p.remove()
}

// A shell that is refused a fork exits with 2.
func TestAKilledTaskEndsByTheSignalAndNotForWantOfAFork(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	spec := &pb.TaskSpec{
		Id: "forks", Command: &pb.Command{Shell: "while :; do sleep 0.01; done"}, KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(0)},
	}
	_, err := w.tasks.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: spec})
	require.NoError(t, err)
	defer w.points.watch(func(point crashpoint.Point) {
		if point.Detail == "pids.max" && point.After {
			time.Sleep(200 * time.Millisecond)
		}
	})()

	ref := &pb.TaskRef{TaskId: spec.GetId()}
	_, err = w.tasks.KillTask(t.Context(), &pb.KillTaskRequest{Task: ref})
	require.NoError(t, err)
	ended, err := w.tasks.WaitTask(t.Context(), &pb.WaitTaskRequest{Task: ref})
	require.NoError(t, err)
	require.Contains(t, ended.GetTask().GetStatus().GetMessage(), "ended by SIGKILL")
}
