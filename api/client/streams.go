package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	pb "tasklet/api/tasklet/v1"
)

// Tasks returns all pages of a listing. An empty framework means all of them.
func (c *Client) Tasks(ctx context.Context, framework string, includeEnded bool) ([]*pb.Task, error) {
	var tasks []*pb.Task
	for token := ""; ; {
		page, err := c.ListTasks(ctx, &pb.ListTasksRequest{FrameworkId: framework, IncludeEnded: includeEnded, PageToken: token})
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, page.GetTasks()...)
		token = page.GetNextPageToken()
		if token == "" {
			return tasks, nil
		}
	}
}

// Updates calls handle with a framework's updates until handle fails, ctx ends
// or the framework is torn down. An update may come more than once, and the
// next of its task comes only after Ack.
func (c *Client) Updates(ctx context.Context, framework string, handle func(*pb.Update) error) error {
	return c.subscribe(ctx, &pb.SubscribeRequest{FrameworkId: framework}, handle)
}

// Watch is Updates for one who is not the framework's scheduler. It needs no Ack,
// and has no effect on the framework. After a restart of the daemon it begins
// again with the updates that the scheduler has yet to acknowledge.
func (c *Client) Watch(ctx context.Context, framework string, handle func(*pb.Update) error) error {
	return c.subscribe(ctx, &pb.SubscribeRequest{FrameworkId: framework, Watch: true}, handle)
}

func (c *Client) subscribe(ctx context.Context, req *pb.SubscribeRequest, handle func(*pb.Update) error) error {
	return follow(ctx, c, func(ctx context.Context) (pb.TaskService_SubscribeClient, error) {
		return c.Subscribe(ctx, req)
	}, func(event *pb.SubscribeResponse) error {
		if event.GetUpdate() == nil {
			return nil
		}
		return handle(event.GetUpdate())
	})
}

// Ack acknowledges an update.
func (c *Client) Ack(ctx context.Context, update *pb.Update) error {
	_, err := c.Acknowledge(ctx, &pb.AcknowledgeRequest{FrameworkId: update.GetFrameworkId(), TaskId: update.GetTaskId(), Uuid: update.GetUuid()})
	return err
}

// follow reads a stream to its end, and opens it again if the daemon goes away.
func follow[T any](ctx context.Context, c *Client, open func(context.Context) (grpc.ServerStreamingClient[T], error), handle func(*T) error) error {
	// The handler's error is kept from retry. If it were Unavailable, as from a call that the
	// handler made, it would be taken for a broken stream.
	var handleErr error
	err := c.retry(ctx, func(daemon *peer.Peer) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := open(ctx)
		if err != nil {
			return err
		}
		if reached, ok := peer.FromContext(stream.Context()); ok {
			*daemon = *reached
		}
		for handleErr == nil {
			message, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			handleErr = handle(message)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return handleErr
}
