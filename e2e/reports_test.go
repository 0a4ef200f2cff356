//go:build linux

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
)

// launchIdle launches tasks that run for ever, and returns their IDs.
func (n node) launchIdle(count int) (ids []string) {
	for i := range count {
		ids = append(ids, n.launch(fmt.Sprint("idle", i), forever).GetSpec().GetId())
	}
	return ids
}

// The Mesos agent answered while its recovery was half done.
func TestMESOS4066(t *testing.T) {
	n := newNode(t)
	ids, stub := n.launchIdle(100), n.Plain()
	var answers atomic.Int64
	ask := func(ctx context.Context) error {
		listed, err := stub.ListTasks(ctx, &pb.ListTasksRequest{}, grpc.WaitForReady(false))
		if err == nil && len(listed.GetTasks()) != len(ids) {
			return fmt.Errorf("a listing has %d tasks", len(listed.GetTasks()))
		}
		reconciled, err := stub.Reconcile(ctx, &pb.ReconcileRequest{TaskIds: ids}) // which waits for the first moment of a new daemon
		for _, update := range reconciled.GetUpdates() {
			if update.GetStatus().GetState() != running {
				return fmt.Errorf("a live task is %v", update)
			}
		}
		if err == nil {
			answers.Add(1)
		}
		return err
	}
	ctx, stop := context.WithCancel(n.Ctx)
	defer stop()
	asking, ctx := errgroup.WithContext(ctx)
	asking.Go(func() error {
		for {
			if err := ask(ctx); status.Code(err) == codes.Canceled {
				return nil
			} else if err != nil && status.Code(err) != codes.Unavailable {
				return err
			}
		}
	})
	for range 5 {
		n.Restart()
		before := answers.Load()
		n.until("the new daemon has answered", func() bool { return answers.Load() > before+1 || ctx.Err() != nil })
	}
	stop()
	require.NoError(t, asking.Wait())
}

// One orphan that could not be destroyed failed the Mesos agent's whole recovery.
func TestMESOS2367(t *testing.T) {
	n := newCgroupNode(t)
	task, orphan := n.launch("a", gate+"exit 3"), runtime.NewID()
	n.KillDaemon()
	obstacle := filepath.Join(n.Records().Dir, string(orphan), "busy")
	require.NoError(t, os.MkdirAll(obstacle, 0o755))
	n.Start()
	n.until("the orphan is reported, and tried again", func() bool { return strings.Count(n.Log(), string(orphan)) >= 2 })

	n.open(task)
	require.EqualValues(t, 3, n.wait(task).GetExitCode())
	n.register("f")
	require.Equal(t, finished, n.wait(n.launch("b", "true", in("f"))).GetState())
	require.NoError(t, n.teardown("f"))
	require.NoError(t, cgroup.Remove(obstacle))
	n.awaitClean()
}

// Mesos buffered events without limit for a reader that had stopped.
func TestMESOS7748(t *testing.T) {
	const tasks, thatRun, deafSubscribers, mostKiBEach = 5000, 100, 16, 20
	n := newCgroupNode(t)
	n.needNoSystemd()
	n.register("f")
	before := testbed.MemoryKiB(t, n.DaemonPID(), "Anonymous")
	deaf, hangUp := context.WithCancel(n.Ctx)
	defer hangUp()
	for range deafSubscribers {
		require.NoError(t, admitted[pb.SubscribeResponse](n.Plain().Subscribe(deaf, &pb.SubscribeRequest{FrameworkId: "f"})))
	}
	var launches errgroup.Group
	launches.SetLimit(4)
	for i := range tasks {
		req := request(fmt.Sprint(i), "true", in("f"))
		if i >= thatRun { // most fail at once, which costs far less
			req.Spec.Command.User = "nobody of that name"
		}
		launches.Go(func() error {
			_, err := n.LaunchTask(n.Ctx, req)
			return err
		})
	}
	require.NoError(t, launches.Wait())
	require.Equal(t, finished, n.wait(n.launch("other", "true")).GetState(), "on the deaf subscribers' own connection")
	require.Less(t, testbed.MemoryKiB(t, n.DaemonPID(), "Anonymous")-before, tasks*mostKiBEach)

	hangUp()
	for id, updates := range n.receive("f", tasks, finished, failed) {
		want := []pb.TaskState{failed}
		if len(id) < len(fmt.Sprint(thatRun)) {
			want = []pb.TaskState{starting, running, finished}
		}
		require.Equal(t, want, statesOf(updates), id)
	}
}

// Others have a process of about 18 MB for each task.
func TestAHundredIdleTasksStayWithinTheirBudget(t *testing.T) {
	const tasks, mostKiBEach = 100, 256
	n := newNode(t)
	memory := func() int {
		return testbed.MemoryKiB(t, n.DaemonPID(), "Anonymous") + testbed.MemoryKiB(t, n.KeeperPID(t), "Anonymous")
	}
	before := memory()
	n.launchIdle(tasks)
	require.Less(t, memory()-before, tasks*mostKiBEach)
	n.until("the keeper has no child but the tasks, two launchers and the descriptor store", func() bool { return len(proc.ChildrenOf(n.KeeperPID(t))) <= tasks+3 })
}
