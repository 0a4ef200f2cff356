package taskapi

import (
	"context"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/volumes"
	"tasklet/server/agent"
)

type volumeService struct {
	pb.UnimplementedVolumeServiceServer
	volumes *agent.Volumes
}

func (s *volumeService) ListVolumes(context.Context, *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	return &pb.ListVolumesResponse{Volumes: s.volumes.List()}, nil
}

func (s *volumeService) GetVolume(ctx context.Context, req *pb.GetVolumeRequest) (*pb.GetVolumeResponse, error) {
	volume, err := s.volumes.Get(ctx, volumes.Key{Name: req.GetName(), Owner: req.GetOwner()})
	return &pb.GetVolumeResponse{Volume: volume}, err
}

func (s *volumeService) RemoveVolume(ctx context.Context, req *pb.RemoveVolumeRequest) (*pb.RemoveVolumeResponse, error) {
	return &pb.RemoveVolumeResponse{}, s.volumes.Remove(ctx, volumes.Key{Name: req.GetName(), Owner: req.GetOwner()})
}
