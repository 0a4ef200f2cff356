package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"path/filepath"
	"time"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/rpcerror"
)

// checkpointConfig is config.dump in a checkpoint's archive, as checkpointctl reads it.
type checkpointConfig struct {
	ID              runtime.ID `json:"id"`
	Name            string     `json:"name"`
	RootfsImage     string     `json:"rootfsImage"`
	RootfsImageRef  string     `json:"rootfsImageRef"`
	RootfsImageName string     `json:"rootfsImageName"`
	Runtime         string     `json:"runtime,omitempty"`
	Created         time.Time  `json:"createdTime"`
	Checkpointed    time.Time  `json:"checkpointedTime"`
}

// checkpointStatus is the file status there. Its times are in nanoseconds.
type checkpointStatus struct{ CreatedAt, StartedAt int64 }

// CheckpointContainer implements CRI. The container goes on running.
func (s *Service) CheckpointContainer(ctx context.Context, req *pb.CheckpointContainerRequest) (*pb.CheckpointContainerResponse, error) {
	if !filepath.IsAbs(req.GetLocation()) {
		return nil, invalid("the location of a checkpoint must be an absolute path, not %.200q", req.GetLocation())
	}
	c, err := s.container(req.GetContainerId())
	if err != nil {
		return nil, err
	}
	files, err := s.describeForCheckpoint(ctx, c)
	if err != nil {
		return nil, err
	}
	if req.GetTimeout() > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, seconds(req.GetTimeout()))
		defer cancel()
	}
	if err := s.rt.Checkpoint(ctx, c.id, runtime.Checkpoint{Path: req.GetLocation(), Files: files}); err != nil {
		return nil, rpcerror.From(cmp.Or(ctx.Err(), err))
	}
	return &pb.CheckpointContainerResponse{}, nil
}

// describeForCheckpoint gives the files by which containerd's archives say whose they are.
func (s *Service) describeForCheckpoint(ctx context.Context, c *container) (map[string][]byte, error) {
	answer, err := s.ContainerStatus(ctx, &pb.ContainerStatusRequest{ContainerId: string(c.id)})
	if err != nil {
		return nil, err
	}
	status := answer.GetStatus()
	config, configErr := json.Marshal(checkpointConfig{
		ID: c.id, Name: status.GetMetadata().GetName(), Runtime: c.Handler,
		RootfsImage: c.Image.Name, RootfsImageName: c.Image.Name, RootfsImageRef: c.Image.Digest,
		Created: time.Unix(0, status.GetCreatedAt()), Checkpointed: time.Now(),
	})
	times, timesErr := json.Marshal(checkpointStatus{CreatedAt: status.GetCreatedAt(), StartedAt: status.GetStartedAt()})
	whole, wholeErr := json.Marshal(status)
	return map[string][]byte{"config.dump": config, "status": times, "status.dump": whole}, cmp.Or(configErr, timesErr, wholeErr)
}
