package taskapi

import (
	"bufio"

	pb "tasklet/api/tasklet/v1"
)

// archivePieceBytes is how much of an archive goes in one response.
const archivePieceBytes = 128 << 10

func (s *service) CopyFromTask(req *pb.CopyFromTaskRequest, stream pb.TaskService_CopyFromTaskServer) error {
	archive := bufio.NewWriterSize(writerFunc(func(data []byte) error {
		return stream.Send(&pb.CopyFromTaskResponse{Data: data})
	}), archivePieceBytes)
	if err := s.agent.Sessions.CopyFrom(stream.Context(), req, archive); err != nil {
		return err
	}
	return archive.Flush()
}

func (s *service) CopyToTask(stream pb.TaskService_CopyToTaskServer) error {
	first, err := stream.Recv()
	start := first.GetStart()
	if start == nil {
		return orNoStart(err)
	}
	if err := s.agent.Sessions.CopyTo(stream.Context(), start, &archiveReader{stream: stream}); err != nil {
		return err
	}
	return stream.SendAndClose(&pb.CopyToTaskResponse{})
}

// archiveReader reads the data of a call's requests. It gives io.EOF only if the client has ended them.
type archiveReader struct {
	stream pb.TaskService_CopyToTaskServer
	unread []byte
}

func (r *archiveReader) Read(buffer []byte) (int, error) {
	for len(r.unread) == 0 {
		req, err := r.stream.Recv()
		if err != nil {
			return 0, err
		}
		r.unread = req.GetData()
	}
	count := copy(buffer, r.unread)
	r.unread = r.unread[count:]
	return count, nil
}
