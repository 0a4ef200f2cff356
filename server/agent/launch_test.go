package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/fake"
	"tasklet/server/servertest"
)

var errHost = errors.New("the host is in trouble")

func TestEachOutcomeHasItsStatusAndFreesTheTasksResources(t *testing.T) {
	for name, c := range map[string]struct {
		outcome runtime.Outcome
		state   pb.TaskState
		reason  pb.Reason
		message string
	}{
		"success":   {runtime.Outcome{Exit: &runtime.Exit{}}, finished, 0, "status 0"},
		"failure":   {runtime.Outcome{Exit: &runtime.Exit{Code: 3}}, failed, 0, "status 3"},
		"signal":    {runtime.Outcome{Exit: &runtime.Exit{Signal: 11, SignalName: "SIGSEGV"}}, failed, 0, "SIGSEGV, which tasklet did not send"},
		"no status": {runtime.Outcome{}, gone, pb.Reason_REASON_EXECUTOR_TERMINATED, "unknown"},
		"OOM":       {runtime.Outcome{OOM: &runtime.OOM{LimitBytes: 1 << 20, OwnLimit: true}}, failed, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, "limit of 1MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n node) {
				task := n.launch("a", "sleep", oneCPU)
				require.Equal(t, running, task.GetStatus().GetState())
				require.Equal(t, "1", n.used("cpus"))
				n.done(n.Host.End(unitOf(task), c.outcome))
				require.Equal(t, "0", n.used("cpus"))
				require.Empty(t, n.records())
				n.Restart() // Only the history has it now.
				end := n.is(c.state, task)
				require.Equal(t, c.reason, end.GetReason())
				require.Contains(t, end.GetMessage(), c.message)
			})
		})
	}
}

func TestARefusedLaunchLeavesNothing(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", oneCPU)
		n.refuses(codes.AlreadyExists, request("a", "sleep"))
		n.refuses(codes.ResourceExhausted, request("b", "sleep", `spec {resources {name: "cpus" scalar: 3.001}}`))
		n.refuses(codes.NotFound, request("b", "sleep", inF))
		n.refuses(codes.InvalidArgument, request("..", "sleep"))
		repair := n.Host.Fail(fake.Create, errHost)
		n.refuses(codes.Unavailable, request("b", "sleep", oneCPU))
		repair()
		require.Equal(t, []runtime.ID{unitOf(task)}, n.records())
		n.is(running, n.launch("b", "sleep", `spec {resources {name: "cpus" scalar: 3}}`))
	})
}

func TestATaskThatCannotStartFailsAndKeepsNoSandbox(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "", `spec {command {argv: "no-such-thing"}}`)
		end := n.is(failed, task)
		require.Equal(t, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, end.GetReason())
		require.Contains(t, end.GetMessage(), "no-such-thing")
		require.NoDirExists(t, task.GetSandbox())
	})
}

func TestATokenRunsItsTaskOnceUntilItExpires(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		req := request("a", "exit 0")
		req.Token = client.NewToken(time.Minute)
		first, err := n.try(req)
		n.done(err)
		n.Restart()
		pass(time.Minute - moment)
		again, err := n.try(req)
		n.done(err)
		require.Equal(t, first.GetIncarnation(), again.GetIncarnation())

		other := request("b", "exit 0")
		other.Token = req.GetToken()
		n.refuses(codes.InvalidArgument, other)

		pass(moment)
		require.Empty(t, n.records())
		_, err = n.try(req)
		require.ErrorContains(t, err, "expired")
		require.Len(t, n.Host.Runs(), 1)
	})
}

func TestALaunchOutlivesItsCaller(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		release := n.Host.Hold(fake.Start)
		ctx, cancel := context.WithTimeout(n.Ctx, time.Second)
		defer cancel()
		req := request("a", "sleep")
		_, err := n.LaunchTask(ctx, req)
		requireCode(t, codes.DeadlineExceeded, err)
		task := &pb.Task{Spec: req.GetSpec()}
		n.is(staging, task)
		release()
		pass(0)
		n.is(running, task)
	})
}

func TestAStuckStartHoldsUpNoOtherTask(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		n.Host.Hold(fake.Start)
		stuck := n.launch("stuck", "sleep", noWait)
		n.Host.Intercept(nil)
		n.is(finished, n.launch("other", "exit 0"))
		n.is(staging, stuck)
		pass(time.Minute + time.Second) // The start times out, and is tried again.
		n.is(running, stuck)
	})
}

func TestAStartThatFailsIsRepeatedWithGrowingPauses(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		tries := 0
		n.Host.Intercept(func(_ context.Context, call fake.Call) error {
			if call.Method != fake.Start {
				return nil
			}
			tries++
			return errHost
		})
		task := n.launch("a", "sleep", noWait)
		pass(time.Minute)
		n.is(staging, task)
		require.InDelta(t, 15, tries, 5)
		n.Host.Intercept(nil)
		pass(10 * time.Second)
		n.is(running, task)
	})
}

// MESOS-9950.
func TestAFailingCleanUpChangesNoOutcome(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		repair := n.Host.Fail(fake.Release, errHost)
		task := n.launch("a", "eat 64; sleep", `spec {resources {name: "mem" scalar: 32}}`)
		pass(time.Minute)
		require.EqualValues(t, 32<<20, n.is(failed, task).GetOutOfMemory().GetLimitBytes())
		require.Len(t, n.records(), 1)
		repair()
		pass(10 * time.Second)
		require.Empty(t, n.records())
		require.NotNil(t, n.is(failed, task).GetOutOfMemory())
	})
}

func TestAListingRepairsALostHint(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		task := n.launch("a", "sleep")
		n.Host.LoseHints()
		n.exit(task, 0)
		n.is(running, task)
		pass(30 * time.Second)
		n.is(finished, task)
	})
}

func TestAFetchedFileIsThereForTheCommand(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		file := filepath.Join(t.TempDir(), "input")
		require.NoError(t, os.WriteFile(file, []byte("content"), 0o644))
		task := n.launch("a", "show input", fmt.Sprintf("spec {uris {value: %q}}", file))
		require.Equal(t, "content", n.printed(task))
		task = n.launch("b", "sleep", fmt.Sprintf("spec {uris {value: %q}}", file+"-missing"))
		require.Contains(t, n.is(failed, task).GetMessage(), "input-missing")
	})
}

func TestLogsAreFollowedToTheEnd(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "say first; sleep 5s; say last")
		stream, err := n.ReadLogs(n.Ctx, &pb.ReadLogsRequest{Task: client.Ref(task), Follow: true})
		require.NoError(t, err)
		var text []byte
		chunk, err := stream.Recv()
		for ; err == nil; chunk, err = stream.Recv() {
			text = append(text, chunk.GetData()...)
		}
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, "first\nlast\n", string(text))
	})
}

func TestPagesListEachTaskOnce(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		var want, got []string
		for i := range 7 {
			want = append(want, n.launch(fmt.Sprint(i), []string{"sleep", "exit 0"}[i%2]).GetIncarnation())
		}
		req := &pb.ListTasksRequest{IncludeEnded: true, PageSize: 2}
		for more := true; more; more = req.GetPageToken() != "" {
			page, err := n.ListTasks(n.Ctx, req)
			require.NoError(t, err)
			require.LessOrEqual(t, len(page.GetTasks()), 2)
			for _, task := range page.GetTasks() {
				got = append(got, task.GetIncarnation())
			}
			req.PageToken = page.GetNextPageToken()
		}
		require.ElementsMatch(t, want, got)
		_, err := n.ListTasks(n.Ctx, &pb.ListTasksRequest{PageToken: "../x"})
		requireCode(t, codes.InvalidArgument, err)
	})
}

func TestAResizeTakesEffectWholeOrNotAtAll(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "eat 48; sleep", `spec {resources {name: "mem" scalar: 64}}`)
		resize := func(mebibytes int) error {
			req := &pb.UpdateTaskResourcesRequest{Task: client.Ref(task)}
			_, err := n.UpdateTaskResources(n.Ctx, servertest.Text(req, fmt.Sprintf(`resources {name: "mem" scalar: %d}`, mebibytes)))
			return err
		}
		n.done(resize(128))
		requireCode(t, codes.FailedPrecondition, resize(32))
		requireCode(t, codes.ResourceExhausted, resize(2048))
		repair := n.Host.Fail(fake.Update, errHost)
		require.ErrorContains(t, resize(256), errHost.Error())
		repair()
		n.Restart()
		require.Equal(t, "128", n.used("mem"))
		require.EqualValues(t, 128<<20, n.Host.Limits(unitOf(task)).MemoryLimitBytes)
	})
}

func TestATaskOverItsDiskLimitIsKilled(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", stubborn, `spec {resources {name: "disk" scalar: 1}}`)
		pass(servertest.DiskInterval)
		n.is(running, task)
		require.NoError(t, os.WriteFile(filepath.Join(task.GetSandbox(), "big"), make([]byte, 2<<20), 0o644))
		pass(servertest.DiskInterval)
		require.EqualValues(t, 1<<20, n.is(failed, task).GetOutOfDisk().GetLimitBytes())
	})
}

func TestADynamicUserIsTakenWhileItHasATaskOrASandbox(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Kill()
		n.Users.IDs = runtime.UserRange{First: 70000, Last: 70001}
		n.Start()
		ended, live := n.launch("ended", "exit 0"), n.launch("live", "sleep")
		require.True(t, live.GetDynamicUser())
		require.NotEqual(t, ended.GetUser(), live.GetUser())
		require.Equal(t, []runtime.UserID{n.Host.Runs()[0].DynamicUser}, n.Users.Cleaned())

		n.Restart()
		n.refuses(codes.ResourceExhausted, request("third", "sleep"))
		require.False(t, n.launch("named", "sleep", `spec {command {user: "nobody"}}`).GetDynamicUser())
		require.NoError(t, os.RemoveAll(ended.GetSandbox()))
		require.NoError(t, os.RemoveAll(live.GetSandbox()))
		require.Equal(t, ended.GetUser(), n.launch("third", "sleep").GetUser())
		n.refuses(codes.ResourceExhausted, request("fourth", "sleep"))
	})
}

func TestADefaultUserReplacesDynamicOnes(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.DefaultUser = "nobody"
		n.Restart()
		n.launch("a", "sleep")
		require.Equal(t, "nobody", n.Host.Runs()[0].User)
		require.Zero(t, n.Host.Runs()[0].DynamicUser)
	})
}
