package client

import (
	"context"
	"io"

	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
)

// Logs copies a task's output, each byte once: what there is or, with
// untilEnded, all until the task has ended. If it finds that some is missing,
// it copies the rest and then returns an *IncompleteOutputError.
func (c *Client) Logs(ctx context.Context, task *pb.TaskRef, untilEnded bool, stdout, stderr io.Writer) error {
	return c.CopyLogs(ctx, &pb.ReadLogsRequest{Task: task, Follow: untilEnded}, stdout, stderr)
}

// CopyLogs is Logs with all of ReadLogs's options.
func (c *Client) CopyLogs(ctx context.Context, req *pb.ReadLogsRequest, stdout, stderr io.Writer) error {
	return c.StreamLogs(ctx, req, Streams{Stdout: stdout, Stderr: stderr})
}

// StreamLogs is CopyLogs with a Streams's OnGap and OnOutput. It takes no input.
func (c *Client) StreamLogs(ctx context.Context, req *pb.ReadLogsRequest, streams Streams) error {
	got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: req.GetTask()})
	if err != nil {
		return err
	}
	req = proto.CloneOf(req)
	req.Task = Ref(got.GetTask()) // the offsets hold for this incarnation only
	copier := &outputCopier{streams: streams}
	if req.TailLines != nil && req.GetFollow() {
		// The tail is read by itself. Asked for again after an outage, it would skip what came meanwhile.
		if req.GetTailLines() == 0 {
			err = c.skipLogs(ctx, req)
		} else {
			req.Follow = false
			err = c.copyLogs(ctx, req, copier)
		}
		if err != nil {
			return err
		}
		req.TailLines = nil
		req.Follow = true
	}
	return copier.result(c.copyLogs(ctx, req, copier))
}

func isCRI(task *pb.TaskRef) bool { return task.GetFrameworkId() == "cri" }

// skipLogs moves req's offsets to the ends of the streams.
func (c *Client) skipLogs(ctx context.Context, req *pb.ReadLogsRequest) error {
	req.TailLines = new(uint32(1))
	req.Follow = false
	return c.copyLogs(ctx, req, discardingCopier())
}

// copyLogs moves req's offsets past what it has copied.
func (c *Client) copyLogs(ctx context.Context, req *pb.ReadLogsRequest, copier *outputCopier) error {
	return follow(ctx, c, func(ctx context.Context) (pb.TaskService_ReadLogsClient, error) {
		return c.ReadLogs(ctx, req)
	}, func(chunk *pb.ReadLogsResponse) error {
		// Offsets from the beginning of a CRI container's log would not hold, since the kubelet removes old files.
		if isCRI(req.GetTask()) && !proto.Equal(req.GetSinceTime(), chunk.GetTime()) {
			req.SinceTime = chunk.GetTime()
			req.StdoutOffset = 0
			req.StderrOffset = 0
		}
		return copier.copyChunk(chunk, &req.StdoutOffset, &req.StderrOffset)
	})
}
