package taskapi

import (
	"context"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/agent"
)

type mesosService struct {
	pb.UnimplementedMesosServiceServer
	agent *agent.Agent
}

func (s *mesosService) ConvertResources(_ context.Context, req *pb.ConvertResourcesRequest) (*pb.ConvertResourcesResponse, error) {
	return &pb.ConvertResourcesResponse{}, s.agent.Reservations.Convert(req)
}

func (s *mesosService) AcknowledgeOperation(_ context.Context, req *pb.AcknowledgeOperationRequest) (*pb.AcknowledgeOperationResponse, error) {
	return &pb.AcknowledgeOperationResponse{}, s.agent.Reservations.Acknowledge(req)
}

func (s *mesosService) SendMessage(_ context.Context, req *pb.SendMessageRequest) (*pb.SendMessageResponse, error) {
	return &pb.SendMessageResponse{}, s.agent.Executors.SendToExecutor(req)
}

func (s *mesosService) ReadSandbox(ctx context.Context, req *pb.ReadSandboxRequest) (*pb.ReadSandboxResponse, error) {
	return s.agent.Sessions.ReadSandbox(ctx, req)
}

func (s *mesosService) Contend(stream pb.MesosService_ContendServer) error {
	seat := s.agent.Contenders.Join()
	defer seat.Leave()
	for {
		req, err := stream.Recv()
		if err != nil {
			return err
		}
		response, err := seat.Renew(req.GetContender())
		if err != nil {
			return err
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}
