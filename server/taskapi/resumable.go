package taskapi

import (
	"context"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
)

func (s *service) CreateSession(ctx context.Context, req *pb.CreateSessionRequest) (*pb.CreateSessionResponse, error) {
	return &pb.CreateSessionResponse{}, s.agent.Sessions.Create(ctx, req)
}

func (s *service) JoinSession(stream pb.TaskService_JoinSessionServer) error {
	first, err := stream.Recv()
	start := first.GetStart()
	if start == nil {
		return orNoStart(err)
	}
	return s.agent.Sessions.Join(stream.Context(), start, sessionClient{stream})
}

func (s *service) EndSession(ctx context.Context, req *pb.EndSessionRequest) (*pb.EndSessionResponse, error) {
	return &pb.EndSessionResponse{}, s.agent.Sessions.End(ctx, req)
}

// sessionClient implements agent.SessionClient. It skips the messages that the other end has no word for.
type sessionClient struct {
	stream pb.TaskService_JoinSessionServer
}

func (c sessionClient) Receive() (runtime.SessionMessage, error) {
	for {
		req, err := c.stream.Recv()
		if err != nil {
			return runtime.SessionMessage{}, err
		}
		switch event := req.GetEvent().(type) {
		case *pb.JoinSessionRequest_Input:
			return runtime.SessionMessage{Kind: runtime.SessionInput, Offset: event.Input.GetOffset(), Data: event.Input.GetData()}, nil
		case *pb.JoinSessionRequest_CloseInput:
			if event.CloseInput {
				return runtime.SessionMessage{Kind: runtime.SessionCloseInput}, nil
			}
		case *pb.JoinSessionRequest_Resize:
			return runtime.SessionMessage{Kind: runtime.SessionResize, Size: model.TerminalSize(event.Resize)}, nil
		case *pb.JoinSessionRequest_OutputAck:
			return runtime.SessionMessage{Kind: runtime.SessionOutputAck, Offset: event.OutputAck}, nil
		}
	}
}

func (c sessionClient) Send(message runtime.SessionMessage) error {
	response := &pb.JoinSessionResponse{}
	data := &pb.SessionData{Offset: message.Offset, Data: message.Data}
	switch message.Kind {
	case runtime.SessionStdout:
		response.Event = &pb.JoinSessionResponse_Stdout{Stdout: data}
	case runtime.SessionStderr:
		response.Event = &pb.JoinSessionResponse_Stderr{Stderr: data}
	case runtime.SessionInputAck:
		response.Event = &pb.JoinSessionResponse_InputAck{InputAck: message.Offset}
	case runtime.SessionExit:
		response.Event = &pb.JoinSessionResponse_ExitCode{ExitCode: uint32(message.ExitCode)}
	default:
		return nil
	}
	return c.stream.Send(response)
}
