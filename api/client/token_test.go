//go:build unix

package client_test

import (
	"context"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// rebooting is a node that can reboot between a launch and its answer.
type rebooting struct {
	pb.UnimplementedTaskServiceServer
	mu     sync.Mutex
	bootID string
	runs   int
}

func (n *rebooting) GetNode(context.Context, *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return &pb.GetNodeResponse{Node: &pb.Node{BootId: n.bootID}}, nil
}

func (n *rebooting) LaunchTask(_ context.Context, req *pb.LaunchTaskRequest) (*pb.LaunchTaskResponse, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if given := req.GetToken().GetBootId(); given != "" && given != n.bootID {
		return nil, status.Error(codes.FailedPrecondition, "rebooted")
	}
	n.runs++
	if req.GetSpec().GetId() == "reboot" && n.bootID == "first" {
		n.bootID = "second"
		return nil, status.Error(codes.Unavailable, "going down")
	}
	return &pb.LaunchTaskResponse{}, nil
}

func TestALaunchIsNotRepeatedAcrossARebootButTheNextOneRuns(t *testing.T) {
	node := &rebooting{bootID: "first"}
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := grpc.NewServer()
	pb.RegisterTaskServiceServer(server, node)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	c, err := client.New(socket, client.Options{})
	require.NoError(t, err)
	defer c.Close()

	_, err = c.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{Id: "reboot"}})
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
	require.Equal(t, 1, node.runs)
	_, err = c.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{Id: "next"}})
	require.NoError(t, err)
	require.Equal(t, 2, node.runs)
}
