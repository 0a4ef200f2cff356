package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
)

// CopyFrom writes a tar archive of a task's file or folder. It waits for a daemon
// that is away, but fails if that goes away during the copy.
func (c *Client) CopyFrom(ctx context.Context, req *pb.CopyFromTaskRequest, archive io.Writer) error {
	got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: req.GetTask()})
	if err != nil {
		return err
	}
	req = proto.CloneOf(req)
	req.Task = Ref(got.GetTask())
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.CopyFromTask(ctx, req)
	for err == nil {
		var piece *pb.CopyFromTaskResponse
		if piece, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			_, err = archive.Write(piece.GetData())
		}
	}
	return explainCutCopy(err)
}

// CopyTo unpacks a tar archive in a running task. It waits for the daemon as CopyFrom does.
func (c *Client) CopyTo(ctx context.Context, start *pb.CopyToStart, archive io.Reader) error {
	got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: start.GetTask()})
	if err != nil {
		return err
	}
	start = proto.CloneOf(start)
	start.Task = Ref(got.GetTask())
	// A read that fails must cancel the call, or the node would take what has come for the whole.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.CopyToTask(ctx)
	if err != nil {
		return explainCutCopy(err)
	}
	// CloseAndRecv gives the cause of any failure to send.
	sendErr := stream.Send(&pb.CopyToTaskRequest{Event: &pb.CopyToTaskRequest_Start{Start: start}})
	for ended := false; sendErr == nil && !ended; {
		buffer := make([]byte, pieceBytes)
		count, err := archive.Read(buffer)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return err
		}
		sendErr = stream.Send(&pb.CopyToTaskRequest{Event: &pb.CopyToTaskRequest_Data{Data: buffer[:count]}})
	}
	_, err = stream.CloseAndRecv()
	return explainCutCopy(err)
}

func explainCutCopy(err error) error {
	if status.Code(err) == codes.Unavailable {
		return status.Error(codes.Unavailable, "the daemon went away during the copy, so some files may be missing; copy again")
	}
	return err
}
