package agent_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/fake"
	"tasklet/server/servertest"
)

func (n node) describeNode() *pb.Node {
	got, err := n.GetNode(n.Ctx, &pb.GetNodeRequest{})
	n.done(err)
	return got.GetNode()
}

// cutPower takes the records, and the results that were not synced.
func (n node) cutPower() {
	n.Kill()
	n.Host.Reboot()
	unsynced, err := filepath.Glob(filepath.Join(n.DataDir(), "history", "??"))
	n.done(err)
	for _, dir := range unsynced {
		n.done(os.RemoveAll(dir))
	}
	n.Start()
}

func TestALaunchThatIsRepeatedAcrossARebootDoesNotRunAgain(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		req := request("a", "sleep")
		req.Token = client.NewToken(tokenLife)
		req.Token.BootId = n.describeNode().GetBootId()
		_, err := n.try(req)
		n.done(err)
		n.cutPower()
		_, err = n.try(req)
		requireCode(t, codes.FailedPrecondition, err)
		require.ErrorContains(t, err, "rebooted")
		require.Len(t, n.Host.Runs(), 1)
	})
}

func TestAResultThatWasReportedOutlastsAPowerCut(t *testing.T) {
	for name, meanwhile := range map[string]func(node){
		"the daemon saw the end": func(node) { pass(time.Minute) },
		"the daemon found it ended": func(n node) {
			n.Kill()
			pass(time.Minute)
			n.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n node) {
				task := n.launch("a", "sleep 1s; exit 3")
				meanwhile(n)
				require.EqualValues(t, 3, n.awaitEnd(task).GetExitCode())
				n.cutPower()
				require.EqualValues(t, 3, n.awaitEnd(task).GetExitCode())
			})
		})
	}
}

func TestAnUpdateThatTheOSRefusesAfterACrashIsUndoneAndReported(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("a", "sleep", `spec {resources {name: "mem" scalar: 128}}`)
		n.Host.Intercept(func(_ context.Context, call fake.Call) error {
			if call.Method == fake.Update {
				n.Crash()
			}
			return nil
		})
		_, err := n.UpdateTaskResources(n.Ctx, servertest.Text(&pb.UpdateTaskResourcesRequest{Task: client.Ref(task)}, `resources {name: "mem" scalar: 64}`))
		require.Error(t, err)
		tries := 0
		n.Host.Intercept(func(_ context.Context, call fake.Call) error {
			if call.Method != fake.Update {
				return nil
			}
			tries++
			return errHost
		})
		n.Restart()
		usedMemory := func() float64 {
			for _, resource := range n.describeNode().GetUsed() {
				if resource.GetName() == "mem" {
					return resource.GetScalar()
				}
			}
			return 0
		}
		require.EqualValues(t, 128, usedMemory(), "what may be taken back is not free")

		pass(time.Minute)
		triesSoFar := tries
		pass(10 * time.Minute)
		require.Equal(t, triesSoFar, tries, "it is tried for ever")
		got, err := n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: client.Ref(task)})
		n.done(err)
		require.EqualValues(t, 128, got.GetTask().GetSpec().GetResources()[0].GetScalar())
		require.EqualValues(t, 128, usedMemory())
		undone := got.GetTask().GetTimeline()[2]
		require.Equal(t, pb.Reason_REASON_CONTAINER_UPDATE_FAILED, undone.GetReason())
		require.Contains(t, undone.GetMessage(), "undone")
		require.Contains(t, undone.GetMessage(), errHost.Error())
	})
}
