//go:build linux

package e2e

import (
	"bytes"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// daemonMiB is half of the memory that a small node gives its daemon.
const daemonMiB = 256

// rawCodec sends bytes as they are, so that a test need not build what it would not have the daemon build.
type rawCodec struct{ encoding.CodecV2 }

func (c rawCodec) Marshal(request any) (mem.BufferSlice, error) {
	if data, isRaw := request.([]byte); isRaw {
		return mem.BufferSlice{mem.SliceBuffer(data)}, nil
	}
	return c.CodecV2.Marshal(request)
}

var raw = grpc.ForceCodecV2(rawCodec{encoding.GetCodecV2(proto.Name)})

// send calls a method of any kind with these requests, and returns how the call ends.
func (n node) send(conn *grpc.ClientConn, method string, requests ...any) error {
	stream, err := conn.NewStream(n.Ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, raw)
	if err != nil {
		return err
	}
	for _, request := range requests {
		_ = stream.SendMsg(request) // RecvMsg has the cause.
	}
	err = stream.CloseSend()
	for err == nil {
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	return err
}

func TestARequestIsBounded(t *testing.T) {
	n := newNode(t)
	const count = 2_000_000
	for method, request := range map[string][]byte{
		pb.TaskService_LaunchTaskGroup_FullMethodName:     testbed.Field(bytes.Repeat(testbed.Field(nil, 1), count), 2),
		pb.TaskService_ExecTask_FullMethodName:            testbed.Field(bytes.Repeat(testbed.Field(nil, 4), count), 1, 2),
		pb.TaskService_RegisterFramework_FullMethodName:   testbed.Field(make([]byte, count), 1, 5),
		cri.RuntimeService_CreateContainer_FullMethodName: testbed.Field(bytes.Repeat(testbed.Field(nil, 7), count), 2),
	} {
		requireCode(t, n.send(n.Conn, method, request), codes.InvalidArgument, "limit of 32 MiB")
	}
	require.Less(t, testbed.PeakMemoryMiB(t, n.DaemonPID()), daemonMiB)

	requireCode(t, n.send(n.Conn, pb.TaskService_GetNode_FullMethodName), codes.InvalidArgument, "no request")
	requireCode(t, n.send(n.Conn, pb.TaskService_GetNode_FullMethodName, []byte{}, []byte{}), codes.InvalidArgument, "more than one")
	_, err := n.Plain().GetNode(metadata.AppendToOutgoingContext(n.Ctx, "long", strings.Repeat("x", 16<<10)), &pb.GetNodeRequest{})
	require.ErrorContains(t, err, "16384")
}

func TestInputThatIsRefusedFailsItsSession(t *testing.T) {
	n := newNode(t)
	start := execOf(n.launch("a", forever), "cat")
	start.Stdin = true
	err := n.send(n.Conn, pb.TaskService_ExecTask_FullMethodName,
		&pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Start{Start: start}}, testbed.Field(make([]byte, 4<<20), 2, 1))
	requireCode(t, err, codes.ResourceExhausted, "4194304")
}

func TestRequestsTogetherAreBounded(t *testing.T) {
	n := newNode(t)
	emptyTasks := testbed.Field(bytes.Repeat(testbed.Field(nil, 1), 60_000), 2)
	longText := testbed.Field(make([]byte, 4_000_000), 1)
	const callsOfEach = 150
	results := make(chan error, 2*callsOfEach)
	var callers sync.WaitGroup
	for range callsOfEach {
		callers.Go(func() { results <- n.send(n.Conn, pb.TaskService_LaunchTaskGroup_FullMethodName, emptyTasks) })
		callers.Go(func() { results <- n.send(n.Conn, pb.TaskService_LaunchTaskGroup_FullMethodName, longText) })
	}
	require.Equal(t, finished, n.wait(n.launch("meanwhile", "true")).GetState())
	callers.Wait()
	close(results)
	for err := range results {
		require.Contains(t, []codes.Code{codes.InvalidArgument, codes.Unavailable}, status.Code(err), err)
	}
	peak := testbed.PeakMemoryMiB(t, n.DaemonPID())
	t.Log("peak MiB:", peak)
	require.Less(t, peak, daemonMiB)

	// Each has given its room back, or these would not all fit.
	for range 10 {
		requireCode(t, n.send(n.Conn, pb.TaskService_LaunchTaskGroup_FullMethodName, emptyTasks), codes.InvalidArgument, "not 60000")
	}
}
