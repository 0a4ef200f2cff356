package agent_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/fake"
	"tasklet/server/servertest"
)

func TestAGroupIsAdmittedWholeOrNotAtAll(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		_, err := n.LaunchTaskGroup(n.Ctx, groupOf("sleep", "sleep", "sleep", "sleep", "sleep"))
		requireCode(t, codes.ResourceExhausted, err)

		written := 0
		n.Host.Intercept(func(_ context.Context, call fake.Call) error {
			if call.Method == fake.Create && call.Done {
				if written++; written == 2 {
					return errHost
				}
			}
			return nil
		})
		_, err = n.LaunchTaskGroup(n.Ctx, groupOf("sleep", "sleep", "sleep"))
		requireCode(t, codes.Unavailable, err)
		pass(0)
		require.Empty(t, n.Host.Runs())
		require.Empty(t, n.records())
		require.Equal(t, "0", n.used("cpus"))
	})
}

func TestOnlyAMemberThatFailsEndsItsGroup(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		members := n.launchGroup(groupOf("sleep", "sleep", "sleep"))
		n.exit(members[0], 0)
		pass(time.Minute)
		n.is(running, members[2])
		require.Empty(t, n.Users.Cleaned(), "the members have one user")

		n.Kill()
		n.exit(members[1], 3)
		n.Start()
		require.Contains(t, n.is(killed, members[2]).GetMessage(), "m1")
		require.NotEmpty(t, n.Users.Cleaned())
		require.Empty(t, n.records())
	})
}

func TestMembersShareAnAddressAndVolumes(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		members := n.launchGroup(servertest.Text(groupOf("await v/note", "write v/note; sleep"), `group {network: NETWORK_CNI volumes {name: "v"}}`))
		require.Len(t, members[0].GetAddresses(), 1)
		require.Equal(t, members[0].GetAddresses(), members[1].GetAddresses())
		pass(time.Second)
		n.is(finished, members[0])
	})
}

func reserving(port int) string {
	return fmt.Sprintf(`spec {resources {name: "ports" ranges {ranges {begin: %d end: %[1]d}}}}`, port)
}

func publishing(port int) string {
	return fmt.Sprintf(`spec {container {image: "app" network: NETWORK_CNI port_mappings {host_port: %d container_port: 80}}}`, port)
}

func TestAPortHasOneHolder(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		holders := []*pb.Task{n.launch("reserves", "sleep", reserving(31000)), n.launch("publishes", "sleep", publishing(31001))}
		n.Restart()
		require.Equal(t, "[31000-31001]", n.used("ports"))
		for _, claim := range []string{reserving(31000), reserving(31001), publishing(31000), publishing(31001)} {
			n.refuses(codes.ResourceExhausted, request("rival", "sleep", claim))
		}
		for _, holder := range holders {
			n.exit(holder, 0)
		}
		n.is(running, n.launch("reserves", "sleep", reserving(31001)))
		n.is(running, n.launch("publishes", "sleep", publishing(31000)))
	})
}

func TestAPortsNextHolderWaitsUntilTheOldNetworkIsGone(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		old := n.launch("old", "sleep", publishing(31000))
		release := n.Host.Hold(fake.Release)
		n.exit(old, 0)
		next := n.launch("next", "sleep", publishing(31000), noWait)
		n.is(staging, next)
		require.Equal(t, pb.LaunchStage_LAUNCH_STAGE_NETWORK, n.get(next).GetStage())
		release()
		pass(0)
		n.is(running, next)
	})
}

// What is left of a half-made group has the IDs and the token of the launch that was repeated after it.
func TestWhatIsLeftOfAHalfMadeGroupHidesNothingOfItsRepetition(t *testing.T) {
	for range 12 { // The order of a listing is that of random names.
		onNode(t, func(t *testing.T, n node) {
			written := 0
			n.Host.Intercept(func(_ context.Context, call fake.Call) error {
				if call.Method == fake.Create && !call.Done {
					if written++; written == 2 {
						return errHost
					}
				}
				if call.Method == fake.Destroy {
					return errHost
				}
				return nil
			})
			request := groupOf("sleep", "sleep")
			request.Token = client.NewToken(time.Minute)
			_, err := n.LaunchTaskGroup(n.Ctx, request)
			requireCode(t, codes.Unavailable, err)
			first := n.launchGroup(request)
			for range 2 { // The first daemon releases what is left, which gives that an outcome.
				n.Restart()
				require.Equal(t, first[0].GetIncarnation(), n.launchGroup(request)[0].GetIncarnation())
			}

			n.Kill()
			n.Host.Reboot()
			n.Start()
			_, err = n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: &pb.TaskRef{FrameworkId: first[0].GetFrameworkId(), TaskId: first[0].GetSpec().GetId()}})
			requireCode(t, codes.NotFound, err)
		})
	}
}
