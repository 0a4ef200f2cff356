//go:build windows

package hcssupervisor

import (
	"context"

	eventtypes "github.com/containerd/containerd/api/events"
	events "github.com/containerd/containerd/api/services/ttrpc/events/v1"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/pipe"
	"tasklet/platform_windows/kernel/section"
	"tasklet/runtime"
)

// serveEvents returns the pipe for a shim's events. A shim fails any call whose event it
// cannot deliver, so they go to the supervisor that lives as long as it does, and not to the daemon.
func serveEvents(instance object.Instance, id runtime.ID, records *section.Store) (string, error) {
	path := pipe.Private(instance, "events-"+string(id))
	listener, err := pipe.Listen(path)
	if err != nil {
		return "", err
	}
	server, err := ttrpc.NewServer()
	if err != nil {
		return "", err
	}
	events.RegisterTTRPCEventsService(server, recordHolder{records})
	go func() { _ = server.Serve(context.Background(), listener) }()
	return path, nil
}

// recordHolder holds the record of each container that the shim creates. A container of
// a pod then keeps its exit code, even if it ends while both daemon and keeper are down.
type recordHolder struct{ records *section.Store }

func (h recordHolder) Forward(_ context.Context, req *events.ForwardRequest) (*emptypb.Empty, error) {
	var created eventtypes.TaskCreate
	if req.GetEnvelope().GetEvent().UnmarshalTo(&created) == nil && runtime.ID(created.GetContainerID()).Valid() {
		h.records.Hold(runtime.ID(created.GetContainerID()))
	}
	return &emptypb.Empty{}, nil
}
