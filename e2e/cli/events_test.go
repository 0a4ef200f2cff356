//go:build linux

package cli

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

func (p *process) interrupt() result {
	require.NoError(p.t, p.Process.Signal(os.Interrupt))
	return p.end()
}

func TestEventsOnlyWatchesUnlessToldToAcknowledge(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", "f")
	n.taskctl("run", "--framework", "f", "--id", "before", "false")
	watch := n.begin("events", "--framework", "f")
	watch.await("TASK_FAILED    before")
	n.ok("run", "--framework", "f", "--id", "after", "true")
	watch.await("TASK_FINISHED  after")
	require.Regexp(t, `(?m)^after +TASK_STARTING .*\nbefore +TASK_STARTING `, n.ok("reconcile", "--framework", "f"))

	scheduler := n.begin("events", "--framework", "f", "--ack")
	scheduler.await("TASK_FAILED    before")
	n.until("[]", "reconcile", "--framework", "f", "-o", "json")
	n.ok("run", "--framework", "f", "--id", "beside", "true")
	watch.await("TASK_FINISHED  beside")
	require.Zero(t, scheduler.interrupt().code)
	require.Regexp(t, `^(.* TASK_STARTING .*\n.* TASK_RUNNING .*\n.* TASK_F.*\n){3}$`, watch.interrupt().stdout, "each update comes once")
	n.refuses("none of the others can be", "events", "--ack", "--no-ack")
}

func TestAWatcherIsNotTheScheduler(t *testing.T) {
	n := newNode(t)
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "f", FailoverTimeout: durationpb.New(time.Millisecond)}})
	require.NoError(t, err)
	n.start("a", forever, "--framework", "f")
	scheduler := n.begin("events", "--framework", "f", "--ack")
	scheduler.await("TASK_RUNNING")
	require.NoError(t, scheduler.Process.Signal(syscall.SIGSTOP))
	n.start("unacknowledged", forever, "--framework", "f")
	watch := n.begin("events", "--framework", "f")
	watch.await("unacknowledged")

	subscribe := func(ctx context.Context, watching bool) bool {
		stream, err := n.Subscribe(ctx, &pb.SubscribeRequest{FrameworkId: "f", Watch: watching})
		require.NoError(t, err)
		headers, _ := stream.Header()
		return headers != nil
	}
	for range model.MaxSubscribers - 1 {
		require.True(t, subscribe(n.Ctx, true))
	}
	n.refuses("limit of 32 watchers", "events", "--framework", "f")
	require.EqualValues(t, 1, decode[[]object](n, "framework", "ls")[1]["subscribers"])
	second, leave := context.WithCancel(n.Ctx)
	require.True(t, subscribe(second, false), "the watchers have taken a scheduler's place")
	leave()

	require.NoError(t, scheduler.Process.Kill())
	scheduler.end()
	require.Contains(t, watch.end().stderr, "has been torn down", "the failover timeout runs while others watch")
}
