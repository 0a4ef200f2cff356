//go:build linux

package mesos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

const inRoleDB = `role: "db" `

// reserved is a resource in the text form. more comes inside it.
func reserved(name string, amount float64, more string) string {
	return fmt.Sprintf(`{name: %q type: SCALAR scalar {value: %g} role: "db" reservation {labels {labels {key: "for" value: "x"}}} %s}`, name, amount, more)
}

var (
	reservedCPU  = reserved("cpus", 1, "")
	reservedDisk = reserved("disk", 64, "")
	volume       = reserved("disk", 64, `disk {persistence {id: "app#data#1"} volume {container_path: "data" mode: RW}}`)
)

func operation(text string) *mesos.Offer_Operation { return parse(&mesos.Offer_Operation{}, text) }

func onVolume(n *node, id, command string) *mesos.Offer_Operation {
	info := task(n, id, command, "")
	info.Resources = nil
	return launchOf(parse(info, "resources: ["+reservedCPU+","+volume+"]"))
}

// takeAll waits until all of a node is on offer, whatever is reserved of it.
func (f *framework) takeAll(n *node) []*mesos.ID { return f.take(n, 4) }

func (f *framework) awaitOperation(id string, state mesos.OperationState) *mesos.OperationStatus {
	f.t.Helper()
	status := f.awaitEvent(mesos.Event_UPDATE_OPERATION_STATUS).GetUpdateOperationStatus().GetStatus()
	require.Equal(f.t, id+" "+state.String(), status.GetOperationId().GetValue()+" "+status.GetState().String(), status.GetMessage())
	return status
}

func (f *framework) acknowledgeOperation(status *mesos.OperationStatus) {
	require.NoError(f.t, f.Call(f.t.Context(), &mesos.Call{
		Type:                       mesos.Call_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
		AcknowledgeOperationStatus: &mesos.Call_AcknowledgeOperationStatus{OperationId: status.GetOperationId(), Uuid: status.GetUuid().GetValue()},
	}))
}

func TestAVolumeLastsFromCreateToDestroy(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(inRoleDB)
	create := operation(`type: CREATE create {volumes ` + volume + `}`)
	f.accept(f.takeAll(n), operation(`type: RESERVE reserve {resources: [`+reservedCPU+`,`+reservedDisk+`]}`), create, onVolume(n, "write", "echo kept >data/file"))
	f.await("write", finished)
	f.accept(f.takeAll(n), onVolume(n, "read", "cat data/file"))
	f.await("read", finished)
	require.Equal(t, "kept\n", n.stdout(f, "read"))

	// No other role, and no other client of the node, can have what is reserved.
	_, err := n.LaunchTask(n.Ctx, &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{
		Id: "greedy", Command: &pb.Command{Shell: "true"}, Resources: []*pb.Resource{{Name: "cpus", Value: &pb.Resource_Scalar{Scalar: 4}}},
	}})
	require.ErrorContains(t, err, "no room")
	f.decline(f.takeAll(n), 3600)
	other := c.subscribe(`role: "web"`)
	other.awaitOffered(n, 3)
	other.call("type: TEARDOWN")
	f.call("type: REVIVE")

	f.accept(f.takeAll(n), operation(`type: DESTROY destroy {volumes `+volume+`}`), create, onVolume(n, "anew", "ls data"))
	f.await("anew", finished)
	require.Empty(t, n.stdout(f, "anew"))

	f.accept(f.takeAll(n), operation(`type: DESTROY destroy {volumes `+volume+`}`), operation(`type: UNRESERVE unreserve {resources: [`+reservedCPU+`,`+reservedDisk+`]}`))
	testbed.Eventually(t, "nothing is reserved", func() bool { return n.info().GetReservations() == nil })
	volumes, err := n.Volumes.ListVolumes(n.Ctx, &pb.ListVolumesRequest{})
	require.NoError(t, err)
	require.Empty(t, volumes.GetVolumes())
	f.awaitOffered(n, 4)
}

func TestOperationFeedbackOutlivesTheShimAndTheDaemon(t *testing.T) {
	c := newCluster(t, 1)
	n, f := c.nodes[0], c.subscribe(`roles: "db" capabilities: [{type: MULTI_ROLE}, {type: RESERVATION_REFINEMENT}]`)
	refined := `{name: "cpus" type: SCALAR scalar {value: 1} reservations {type: DYNAMIC role: "db"}}`
	f.accept(f.takeAll(n),
		operation(`type: RESERVE id {value: "too much"} reserve {resources `+reserved("cpus", 5, "")+`}`),
		operation(`type: RESERVE id {value: "one"} reserve {resources `+refined+`}`))
	require.Contains(t, f.awaitOperation("too much", mesos.OperationState_OPERATION_ERROR).GetMessage(), "the offers have 4 left")
	first := f.awaitOperation("one", mesos.OperationState_OPERATION_FINISHED)
	require.Equal(t, "db", first.GetConvertedResources()[0].GetReservations()[0].GetRole())

	c.Kill()
	n.Restart()
	c.Start()
	f.subscribe(c.master())
	second := f.awaitOperation("one", mesos.OperationState_OPERATION_FINISHED)
	require.Equal(t, first.GetUuid().GetValue(), second.GetUuid().GetValue())
	f.call(`type: RECONCILE_OPERATIONS reconcile_operations {}`)
	require.Nil(t, f.awaitOperation("one", mesos.OperationState_OPERATION_FINISHED).GetUuid())
	f.acknowledgeOperation(second)
	testbed.Eventually(t, "the node has the acknowledgement", func() bool { return len(n.info().GetReservations().GetOperations()) == 0 })
	f.call(`type: RECONCILE_OPERATIONS reconcile_operations {operations {operation_id {value: "one"}}}`)
	f.awaitOperation("one", mesos.OperationState_OPERATION_UNKNOWN)
}

func TestAReservationIsOnlyForItsPrincipalAndOutlivesItsFramework(t *testing.T) {
	c := newCluster(t, 1, "--credentials", annAndBob(t))
	n := c.nodes[0]
	ann := newFramework(t, inRoleDB).subscribe(c.as("ann"))
	by := func(principal string) string {
		return `reserve {resources {name: "cpus" type: SCALAR scalar {value: 1} role: "db" reservation {principal: "` + principal + `"}}}`
	}
	ann.accept(ann.takeAll(n), operation(`type: RESERVE id {value: "forged"} `+by("bob")), operation(`type: RESERVE id {value: "own"} `+by("ann")))
	ann.awaitOperation("forged", mesos.OperationState_OPERATION_ERROR)
	ann.awaitOperation("own", mesos.OperationState_OPERATION_FINISHED)
	ann.call("type: TEARDOWN")
	bob := newFramework(t, inRoleDB).subscribe(c.as("bob"))
	bob.awaitOffered(n, 3)

	taskctl := func(args ...string) string {
		return run(t, filepath.Join(testbed.Bin, "taskctl"), append([]string{"--endpoint", n.Socket, "reservation"}, args...)...)
	}
	require.Regexp(t, `db +ann +cpus:1 +cpus:1`, taskctl("ls"))
	taskctl("rm", taskctl("ls", "-q")[:12])
	bob.awaitOffered(n, 4)
}

func TestTheStatefulExampleFindsItsDataAfterAReboot(t *testing.T) {
	testbed.NeedCgroups(t)
	example := os.Getenv("TASKLET_TEST_MESOS_VOLUME")
	if example == "" {
		example = filepath.Join(t.TempDir(), "example")
		run(t, "go", "build", "-o", example, "tasklet/examples/mesos-volume")
	}
	c := newCluster(t, 1)
	n := c.nodes[0]
	count := func(args ...string) string {
		output, err := exec.Command(example, append([]string{"-master", c.master().URL}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	require.Contains(t, count(), "this was run 1")
	n.KillDaemon()
	n.Purge() // With it go all records and processes, as in a reboot.
	n.Start()
	require.Contains(t, count(), "this was run 2")
	count("-destroy")
	testbed.Eventually(t, "nothing is reserved", func() bool { return n.info().GetReservations() == nil })
	require.Contains(t, count(), "this was run 1")
}
