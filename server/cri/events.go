package cri

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/model"
)

// maxBacklog is how many events a subscriber may leave unread.
const maxBacklog = 4096

// announce never blocks: a subscriber that has fallen behind is cut off. The caller must hold s.mu.
func (s *Service) announce(id runtime.ID, p *pod, kind pb.ContainerEventType) {
	if len(s.subscribers) == 0 {
		return
	}
	event := &pb.ContainerEventResponse{
		ContainerId: string(id), ContainerEventType: kind, CreatedAt: time.Now().UnixNano(),
		PodSandboxStatus: p.status(), ContainersStatuses: p.containerStatuses(),
	}
	for events := range s.subscribers {
		select {
		case events <- event:
		default:
			delete(s.subscribers, events)
			close(events)
		}
	}
}

// GetContainerEvents implements CRI. The headers are sent when the subscription is in place.
func (s *Service) GetContainerEvents(_ *pb.GetEventsRequest, stream pb.RuntimeService_GetContainerEventsServer) error {
	events := make(chan *pb.ContainerEventResponse, maxBacklog)
	s.mu.Lock()
	full := len(s.subscribers) >= model.MaxSubscribers
	if !full {
		s.subscribers[events] = true
	}
	s.mu.Unlock()
	if full {
		return status.Errorf(codes.ResourceExhausted, "the node has its limit of %d subscribers to container events", model.MaxSubscribers)
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers, events)
	}()
	err := stream.SendHeader(nil)
	for err == nil {
		select {
		case event, open := <-events:
			if !open {
				return status.Errorf(codes.ResourceExhausted, "over %d events were left unread; list the containers, and subscribe again", maxBacklog)
			}
			err = stream.Send(event)
		case <-stream.Context().Done():
			err = status.FromContextError(stream.Context().Err()).Err()
		}
	}
	return err
}
